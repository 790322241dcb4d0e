"""The built wheel, installed and used away from the checkout."""

import json
import shutil
import subprocess
import sys
import venv
from pathlib import Path

import onnx
import pytest

from nlnet.cli.main import COMMANDS
from runs import QUICK, result_of, rows_of, write_classes

ROOT = Path(__file__).parents[1]
# All in one process, which imports torch once.
RUN_ALL = """
import json, sys, nlnet.configs
from nlnet.cli.main import main
assert nlnet.__file__.startswith(sys.prefix) and nlnet.configs.__file__.startswith(sys.prefix)
for command in json.loads(sys.argv[1]):
    try:
        main(command)
    except SystemExit as error:
        print(command[0], "stopped:", error)
"""


def install_wheel(folder):
    for name in ("src", "configs"):
        shutil.copytree(ROOT / name, folder / "checkout" / name)
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, folder / "checkout")
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", folder]
    subprocess.run([*build, folder / "checkout"], check=True)
    shutil.rmtree(folder / "checkout")

    venv.create(folder / "env", symlinks=True)
    pip = [sys.executable, "-m", "pip", "--python", folder / "env/bin/python"]
    subprocess.run([*pip, "install", "--no-deps", "--no-index", *folder.glob("*.whl")], check=True)
    # A bare path lends this environment's dependencies, but not its editable install of nlnet.
    (packages,) = folder.glob("env/lib/*/site-packages")
    (packages / "dependencies.pth").write_text(str(Path(onnx.__file__).parents[1]))
    return folder / "env/bin", packages / "nlnet"


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    return install_wheel(tmp_path_factory.mktemp("wheel"))


def run_all(scripts, commands, folder):
    arguments = [scripts / "python", "-c", RUN_ALL, json.dumps(commands)]
    done = subprocess.run(arguments, capture_output=True, text=True, cwd=folder)
    assert done.returncode == 0, done.stderr
    return done.stdout, [line for line in done.stdout.splitlines() if "stopped:" in line]


def test_the_wheel_holds_every_file_and_every_command_works(installed, tmp_path):
    scripts, package = installed
    for source, target, pattern in (("src/nlnet", "", "*.py"), ("configs", "configs", "*.yaml")):
        for path in (ROOT / source).rglob(pattern):
            assert (package / target / path.relative_to(ROOT / source)).is_file()
    subprocess.run([scripts / "nlnet", "--help"], check=True, cwd=tmp_path)

    write_classes(tmp_path / "videos")
    (tmp_path / "mine/data").mkdir(parents=True)
    (tmp_path / "mine/data/ours.yaml").write_text("defaults: [folder, _self_]\nroot: videos\n")
    ours = ["--config-dir", "mine", "data=ours", *QUICK]
    commands = [
        ["check-data", *ours],
        ["summary", *ours],
        ["train", *ours, "model.nl=gaussian", "run_dir=run"],
        ["evaluate", "run", "run_dir=again", "data.workers=0"],
        ["sweep", "variants", *ours, "--dry-run", "seed=0"],
        ["table", "run", "--out", "table.tex"],
        ["predict", "run", "videos/ant"],
        ["attention", "run", "videos/ant/ant0.mp4", "--out", "attention.png"],
        ["explain", "run", "data.workers=0"],
        ["features", "run", "videos", "--out", "features.npz"],
        ["export", "run", "--out", "model.onnx"],
        ["prepare", "videos", "prepared", "--workers", "1"],
        ["import", "--help"],
    ]
    assert {command[0] for command in commands} == set(COMMANDS)
    assert run_all(scripts, commands, tmp_path)[1] == ["import stopped: 0"]
    again, first = (rows_of(tmp_path / name / "predictions.csv") for name in ("again", "run"))
    assert (again, len(again)) == (first, 3)
    for name in ("table.tex", "attention.png", "features.npz", "model.onnx"):
        assert (tmp_path / name).stat().st_size > 0


def test_the_example_plugin_sweeps_on_two_processes_and_then_works_everywhere(installed, tmp_path):
    write_classes(tmp_path / "videos")
    shutil.copytree(ROOT / "examples/my_configs", tmp_path / "my_configs")
    shutil.copy(ROOT / "examples/my_lab.py", tmp_path / "my_configs")
    options = ["data=folder", "data.root=videos", *QUICK, "model.arch=my_net", "model.width=null"]
    options += ["recipe.epochs=1"]
    options += ["--config-dir", "my_configs", "trainer.devices=2", "seed=0", "run_dir=a"]
    printed, stopped = run_all(installed[0], [["sweep", "mine", *options]], tmp_path)
    assert not stopped, printed
    kinds = ["baseline", "gaussian", "embedded_gaussian", "dot_product", "concatenation", "mine"]
    rows = rows_of(tmp_path / "a/table.csv")
    assert [(row["model"], row["seeds"]) for row in rows] == [(kind, "1") for kind in kinds]
    assert [row["baseline"] for row in rows[1:]] == ["baseline"] * 5
    assert result_of(tmp_path / "a/mine/seed0")["training"]["devices"] == 2

    first, *_ = rows_of(tmp_path / "a/mine/seed0/predictions.csv")
    run = ["a/mine/seed0", "--plugins", "my_configs/my_lab.py"]
    commands = [
        ["table", "a"],
        ["predict", "a/mine/seed0", "videos"],
        ["predict", *run, f"videos/{first['video']}", "--top", "1"],
        ["export", *run, "--out", "mine.onnx"],
    ]
    printed, (refused,) = run_all(installed[0], commands, tmp_path)
    assert "--plugins my_lab" in refused
    assert f"{float(first['probability']):.1%}  {first['predicted']}" in printed
    onnx.checker.check_model(tmp_path / "mine.onnx")
