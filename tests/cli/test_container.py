"""Commands within a container's limits, which a private mount namespace imposes."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
import torch
from safetensors.torch import save_file

from runs import assert_same_run, error_of, nlnet, rows_of, training

pytestmark = pytest.mark.slow
RUN_EACH = "from nlnet.cli.main import main\nfor command in {}: main(command)"
# These mounts are seen only by the command, and end with it.
LIMITS = """
mount -t tmpfs -o size={shm} tmpfs /dev/shm
mount --bind -o ro "$HOME" "$HOME"
mount --bind cgroup /sys/fs/cgroup
exec "$@"
"""
ONE_CORE = {
    "v1": {"cpu/cpu.cfs_quota_us": "100000", "cpu/cpu.cfs_period_us": "100000"},
    "v2": {"cpu.max": "100000 100000"},
}


@pytest.fixture
def in_container(tmp_path):
    """Runs Python code with little shared memory, a read-only home and a quota of one core."""
    unshare = ["unshare", "--map-root-user", "--mount"]
    probe = [*unshare, "mount", "-t", "tmpfs", "tmpfs", "/dev/shm"]
    if not shutil.which("unshare") or subprocess.run(probe, capture_output=True).returncode:
        pytest.skip("This user cannot have a mount namespace")
    (tmp_path / "home").mkdir()
    temporary = tempfile.TemporaryDirectory()  # tmp_path is too long for a socket
    ours = ("OMP_NUM", "MKL_NUM", "XDG_", "HF_", "TORCH_HOME", "MPL", "WANDB_")
    environment = {name: value for name, value in os.environ.items() if not name.startswith(ours)}
    environment |= {"HOME": str(tmp_path / "home"), "TMPDIR": temporary.name, "HF_HUB_OFFLINE": "1"}

    def run(code, shm="64m", cgroup="v2"):
        for name, text in ONE_CORE[cgroup].items():
            Path("cgroup", name).parent.mkdir(parents=True, exist_ok=True)
            Path("cgroup", name).write_text(text)
        command = [*unshare, "sh", "-ec", LIMITS.format(shm=shm), "sh", sys.executable, "-c", code]
        done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=900)
        assert done.returncode == 0, done.stderr
        return done.stdout + done.stderr

    with temporary:
        yield run


def test_results_are_the_same_with_batches_larger_than_shared_memory(in_container, videos):
    """A training batch here has 1.8 MB, and the frames of a test video more."""

    def commands(folder):
        clips = "recipe.crop=192", "recipe.short_side=[192,192]", "recipe.test_size=256"
        short = "trainer.max_steps=2", "recipe.precise_bn_batches=1", "data.workers=4"
        short += ("trainer.log_every_n_steps=1",)
        views = "recipe.test_clips=3", "data.workers=4"
        return [
            [*training(videos, folder, *clips, *short), "logger=wandb", "logger.mode=offline"],
            ["evaluate", folder, f"run_dir={folder}_again", *views],
        ]

    output = in_container(RUN_EACH.format(commands("limited")), shm="1m")
    assert output.count("cannot be written") == 1
    assert output.count("CPU quota") <= 1  # a machine with one core has nothing to raise
    output = output.replace("WARNING `resume` will be ignored", "")  # by wandb 0.20, when offline
    assert not any(noise in output for noise in ("Read-only", "Warning", "WARNING", "Traceback"))

    for command in commands("free"):
        nlnet(*command)
    assert_same_run(Path("limited"), Path("free"))
    scores = [rows_of(Path(f"{name}_again/predictions.csv")) for name in ("limited", "free")]
    assert scores[0] == scores[1] != []


QUOTA_AND_WEIGHTS = """
import torch
from nlnet.cli.main import run
from nlnet.container import limit_threads

def command(arguments):
    from nlnet.training.processes.children import usable_cores
    from nlnet.weights.libraries import read_published

    limit_threads()
    assert torch.get_num_threads() == usable_cores() == 1
    assert read_published("lab/network")["weight"].tolist() == [1, 2]

run(command, [])
"""


def test_a_quota_of_cgroup_v1_holds_and_weights_in_the_home_are_found(in_container):
    repository = Path("home/.cache/huggingface/hub/models--lab--network")
    (repository / "snapshots/abc").mkdir(parents=True)
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text("abc")
    save_file({"weight": torch.tensor([1, 2])}, repository / "snapshots/abc/model.safetensors")
    in_container(QUOTA_AND_WEIGHTS, cgroup="v1")


KILLER = """
import os
from torch.utils.data import get_worker_info

class Kill:
    def __call__(self, clip):
        if get_worker_info():
            os._exit(9)
        return clip
"""


@pytest.mark.parametrize("devices", [1, 2])
def test_a_worker_that_dies_ends_the_run_with_its_cause(videos, devices, capfd):
    plugin = Path(f"killer{devices}.py")
    plugin.write_text(KILLER)
    transform = f"plugins=[{plugin}]", f"recipe.transforms=[{{_target_: {plugin.stem}.Kill}}]"
    command = training(videos, "a", *transform, "data.workers=1", f"trainer.devices={devices}")
    assert error_of(*command).startswith("Error: A loader worker died (exit status 9).")
    assert "Traceback" not in capfd.readouterr().err
