"""Slurm's ways of starting a run, from the variables that it sets, and sweeps of many jobs."""

import os
import pty
import socket
import subprocess
import sys

import pytest
from lightning_fabric.plugins.environments.lightning import find_free_network_port

from nlnet.sweep.slurm import Slurm
from nlnet.training.datamodule import count_workers
from nlnet.training.processes import launch
from nlnet.training.trainer import build_trainer
from runs import PATIENCE, result_of, start, train, training


def srun(monkeypatch, tasks, rank=0, job="bash", **others):
    """A task of `srun -n`. Within salloc, the job is named after its shell."""
    names = ("NTASKS", "STEP_NUM_TASKS", "PROCID", "LOCALID", "NODEID", "JOB_NAME", "NODELIST")
    values = dict(zip(names, (tasks, tasks, rank, rank, 0, job, "127.0.0.1"), strict=True))
    for name, value in (values | others).items():
        monkeypatch.setenv(f"SLURM_{name}", str(value))


@pytest.mark.parametrize(("visible", "under_srun"), [(8, True), (64, True), (64, False)])
def test_each_device_gets_the_workers_of_its_cores(monkeypatch, visible, under_srun):
    """srun binds each task to its 8 cores on some clusters, and not on others."""
    if under_srun:
        srun(monkeypatch, 8, CPUS_ON_NODE=64)
    monkeypatch.setattr(launch, "usable_cores", lambda: visible)
    assert count_workers(None, build_trainer({"accelerator": "cpu", "devices": 8})) == 8


def test_a_network_on_one_core_loads_its_own_clips(monkeypatch):
    monkeypatch.setattr(launch, "usable_cores", lambda: 1)
    trainer = build_trainer({"accelerator": "cpu"})
    assert [count_workers(given, trainer) for given in (None, 1)] == [0, 1]


def test_tasks_of_srun_within_salloc_train_one_model(videos, tmp_path, monkeypatch):
    monkeypatch.setenv("MASTER_PORT", str(find_free_network_port()))
    tasks = []
    for rank in (0, 1):
        srun(monkeypatch, 2, rank)
        tasks.append(start(*training(videos, "a", "trainer.devices=2")))
    for task in tasks:
        task.join(PATIENCE)
        task.kill()
    assert [task.exitcode for task in tasks] == [0, 0]
    assert result_of(tmp_path / "a")["training"]["devices"] == 2


def test_the_shell_of_srun_pty_is_not_one_of_many_tasks(videos, tmp_path, monkeypatch):
    srun(monkeypatch, 8, PTY_PORT=1)
    terminal, device = pty.openpty()
    task = start(*training(videos, "a"), terminal=os.ttyname(device))
    task.join(PATIENCE)
    os.close(device)
    os.close(terminal)
    assert result_of(tmp_path / "a")["training"]["devices"] == 1


def test_an_inherited_port_that_is_taken_is_not_used(videos, tmp_path, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        monkeypatch.setenv("MASTER_PORT", str(taken.getsockname()[1]))
        assert train(videos, tmp_path / "a", "trainer.devices=2")["training"]["devices"] == 2


def test_srun_gets_the_cores_and_ends_all_tasks_with_one(tmp_path, monkeypatch):
    for name in ("sbatch", "srun"):
        (tmp_path / name).touch(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    executor = Slurm(tmp_path, {"cpus_per_task": 6})._executor({"ntasks_per_node": 2})
    script = executor._make_submission_file_text("command", "uid")
    (line,) = [line for line in script.splitlines() if line.startswith("srun")]
    assert {"--cpus-per-task=6", "--kill-on-bad-exit=1"} <= set(line.split())


def test_a_sweep_fetches_its_weights_before_any_job(videos, tmp_path):
    command = ["sweep", "variants", *training(videos, "a", "model.pretrained=timm/misspelt")[1:]]
    done = subprocess.run(
        [sys.executable, "-c", "from nlnet.cli.main import main; main()", *command],
        env=os.environ | {"HF_HUB_OFFLINE": "1"},
        capture_output=True,
        text=True,
    )
    assert "timm/misspelt is not a file, and could not be fetched" in done.stderr
    assert not (tmp_path / "a").exists()
