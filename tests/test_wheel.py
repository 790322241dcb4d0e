"""The built wheel, installed and used away from the checkout."""

import os
import re
import shutil
import subprocess
import sys
import venv
from pathlib import Path

import matplotlib
import onnx
import pytest

from nlnet.cli.main import COMMANDS
from runs import QUICK, result_of, rows_of, write_classes

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[1]
# All in one process, which imports torch once.
RUN_ALL = """
import subprocess, sys, nlnet.configs, nlnet.data.builtin
from nlnet.cli.main import main
assert nlnet.__file__.startswith(sys.prefix) and nlnet.configs.__file__.startswith(sys.prefix)
nlnet.data.builtin.SPLITS.update(train=40, val=4, test=24)
for line in sys.argv[1:]:
    program, *arguments = line.split()
    try:
        main(arguments) if program == "nlnet" else subprocess.run(line, shell=True, check=True)
    except SystemExit as error:
        print(arguments[0], "stopped:", error)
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
    """As a new user with no network. Only matplotlib's list of fonts is lent, to save time."""
    own = {"HOME": str(folder), "HF_HUB_OFFLINE": "1", "MPLCONFIGDIR": matplotlib.get_cachedir()}
    environment = os.environ | own | {"XDG_CACHE_HOME": str(folder / ".cache")}
    arguments = [scripts / "python", "-c", RUN_ALL, *commands]
    done = subprocess.run(arguments, capture_output=True, text=True, cwd=folder, env=environment)
    assert done.returncode == 0, done.stderr
    return done.stdout, [line for line in done.stdout.splitlines() if "stopped:" in line]


def test_the_wheel_holds_every_file(installed):
    scripts, package = installed
    for source, target, pattern in (("src/nlnet", "", "*.py"), ("configs", "configs", "*.yaml")):
        for path in (ROOT / source).rglob(pattern):
            assert (package / target / path.relative_to(ROOT / source)).is_file()
    subprocess.run([scripts / "nlnet", "--help"], check=True)


def test_the_tutorial_works_and_so_does_every_other_command(installed, tmp_path):
    page = (ROOT / "docs/tutorial.md").read_text("utf-8")
    prose = re.sub(r"```.*?```", "", page, flags=re.DOTALL)
    small = re.search(r"add `(.*?)` to every command", prose)[1] + " recipe.epochs=1 data.workers=0"
    commands = re.findall(r"^    (\S.*)", prose, re.MULTILINE)
    commands = [f"{line} {small}" if "data.root" in line else line for line in commands]

    (tmp_path / "mine/data").mkdir(parents=True)
    (tmp_path / "mine/data/ours.yaml").write_text("defaults: [folder, _self_]\nroot: videos\n")
    commands += [
        f"nlnet summary --config-dir mine data=ours {small}",
        f"nlnet sweep variants --config-dir mine data=ours {small} --dry-run seed=0",
        "nlnet evaluate runs/first run_dir=again data.workers=0",
        "nlnet report runs/compare",
        "nlnet explain runs/first data.workers=0",
        "nlnet features runs/first videos --out features.npz",
        "nlnet export runs/first --out model.safetensors",
        "nlnet export runs/first --out model.onnx",
        "nlnet prepare videos prepared --workers 1",
        "nlnet import --help",
    ]
    assert {line.split()[1] for line in commands if line.startswith("nlnet")} == set(COMMANDS)
    printed, stopped = run_all(installed[0], commands, tmp_path)
    assert stopped == ["import stopped: 0"]

    # The page's output is from more videos and epochs, so its numbers and its caveat may differ.
    shown = "".join(re.findall(r"```text\n(.*?)```", page, re.DOTALL))
    without_caveats = re.sub(r" Val (was drawn|may share) .*", "", printed)
    assert set(shapes_of(shown)) <= set(shapes_of(without_caveats))
    named = re.findall(r"`([\w/]+\.\w{2,3})`", prose)
    named += ["attention.png", "features.npz", "model.safetensors", "model.onnx"]
    for name in set(named) - {"model.nl"}:
        assert next(tmp_path.rglob(name)).stat().st_size > 0

    baseline, block = rows_of(tmp_path / "runs/compare/table.csv")
    jobs = [f"model.nl={nl}/seed{n}" for nl in ("none", "embedded_gaussian") for n in range(3)]
    top1 = [result_of(tmp_path / "runs/compare" / job)["video_top1"] for job in jobs]
    assert (baseline["seeds"], block["seeds"], block["baseline"]) == ("3", "3", "nl=none")
    assert float(block["difference"]) == pytest.approx((sum(top1[3:]) - sum(top1[:3])) / 3)
    again, first = (rows_of(tmp_path / run / "predictions.csv") for run in ("again", "runs/first"))
    assert again == first
    assert 8 <= len(again) <= 10  # about a fifth, since look-alikes stay together


def shapes_of(text):
    """Each line's words, with # for a number."""
    return [" ".join(re.sub(r"[+-]?\d[\d.]*", "#", line).split()) for line in text.splitlines()]


def test_the_example_plugin_sweeps_on_two_processes_and_then_works_everywhere(installed, tmp_path):
    write_classes(tmp_path / "videos")
    shutil.copytree(ROOT / "examples/my_configs", tmp_path / "my_configs")
    shutil.copy(ROOT / "examples/my_lab.py", tmp_path / "my_configs")
    options = ["data=folder", "data.root=videos", *QUICK, "model.arch=my_net", "model.width=null"]
    options += ["recipe.epochs=1"]
    options += ["--config-dir", "my_configs", "trainer.devices=2", "seed=0", "run_dir=a"]
    printed, stopped = run_all(installed[0], ["nlnet sweep mine " + " ".join(options)], tmp_path)
    assert not stopped, printed
    kinds = ["baseline", "gaussian", "embedded_gaussian", "dot_product", "concatenation", "mine"]
    rows = rows_of(tmp_path / "a/table.csv")
    assert [(row["model"], row["seeds"]) for row in rows] == [(kind, "1") for kind in kinds]
    assert [row["baseline"] for row in rows[1:]] == ["baseline"] * 5
    assert result_of(tmp_path / "a/mine/seed0")["training"]["devices"] == 2

    first, *_ = rows_of(tmp_path / "a/mine/seed0/predictions.csv")
    run = "a/mine/seed0 --plugins my_configs/my_lab.py"
    commands = [
        "nlnet table a",
        "nlnet predict a/mine/seed0 videos",
        f"nlnet predict {run} videos/{first['video']} --top 1",
        f"nlnet export {run} --out mine.onnx",
    ]
    printed, (refused,) = run_all(installed[0], commands, tmp_path)
    assert "--plugins my_lab" in refused
    assert f"{float(first['probability']):.1%}  {first['predicted']}" in printed
    onnx.checker.check_model(tmp_path / "mine.onnx")
