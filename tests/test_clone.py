"""A clone's train.py runs that clone, whichever nlnet is installed."""

import os
import shutil
import site
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from runs import PATIENCE, QUICK, result_of, write_classes

ROOT = Path(__file__).parents[1]
# As a callback and as a transform, it notes which nlnet each process has.
WITNESS = """
import os, pathlib, nlnet, pytorch_lightning

def note(role):
    pathlib.Path(f"{role}-{os.getpid()}.seen").write_text(nlnet.__file__)

class Rank(pytorch_lightning.Callback):
    def on_train_start(self, *_):
        note("rank")

class Loader:
    def __call__(self, clip):
        note("loader")
        return clip
"""


@pytest.fixture
def clone(tmp_path):
    """A copy of this checkout, whose default seed is 7."""
    clone = tmp_path / "clone"
    for name in ("src/nlnet", "configs"):
        shutil.copytree(ROOT / name, clone / name)
    shutil.copy(ROOT / "train.py", clone)
    defaults = clone / "configs/train.yaml"
    defaults.write_text(defaults.read_text("utf-8").replace("\nseed: 0", "\nseed: 7"), "utf-8")
    return clone


def output_of(command, folder, **variables):
    environment = os.environ | variables
    done = subprocess.run(
        command, capture_output=True, text=True, cwd=folder, env=environment, timeout=3 * PATIENCE
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_a_clone_reads_its_configs_when_no_nlnet_is_installed(clone, tmp_path):
    # -S skips the .pth file of the editable install, and PYTHONPATH brings back the dependencies.
    command = [sys.executable, "-S", clone / "train.py", "--cfg", "job"]
    folders = [*site.getsitepackages(), str(Path(yaml.__file__).parents[1])]
    printed = output_of(command, tmp_path, PYTHONPATH=os.pathsep.join(folders))
    assert yaml.safe_load(printed)["seed"] == 7


@pytest.mark.slow
def test_every_process_runs_the_clone_and_not_the_installed_nlnet(clone, tmp_path):
    write_classes(tmp_path / "videos")
    (tmp_path / "witness.py").write_text(WITNESS)
    command = [sys.executable, clone / "train.py", "data=folder", "data.root=videos", *QUICK]
    command += ["trainer.devices=2", "data.workers=1", "trainer.max_steps=2", "run_dir=run"]
    command += [
        "callbacks.rank._target_=witness.Rank",
        "recipe.transforms={_target_:witness.Loader}",
    ]
    output_of(command, tmp_path)

    assert len(list(tmp_path.glob("rank-*.seen"))) == 2
    assert len(list(tmp_path.glob("loader-*.seen"))) >= 2
    seen = {path.read_text() for path in tmp_path.glob("*.seen")}
    assert seen == {str(clone / "src/nlnet/__init__.py")}
    assert result_of(tmp_path / "run")["options"]["seed"] == 7
