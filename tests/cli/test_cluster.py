"""Slurm's ways of starting a run, from the variables that it sets, and sweeps that it runs."""

import os
import socket
import subprocess
import sys

import pytest
from lightning_fabric.plugins.environments.lightning import find_free_network_port

from nlnet.training.datamodule import count_workers
from nlnet.training.processes import launch
from nlnet.training.trainer import build_trainer
from runs import PATIENCE, error_of, nlnet, result_of, rows_of, start, train, training
from systems import needs_shell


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
    monkeypatch.setattr("nlnet.training.datamodule.MAX_WORKERS", 16)  # as on Linux
    assert count_workers(None, build_trainer({"accelerator": "cpu", "devices": 8})) == 8


def test_a_network_on_one_core_loads_its_own_clips(monkeypatch):
    monkeypatch.setattr(launch, "usable_cores", lambda: 1)
    trainer = build_trainer({"accelerator": "cpu"})
    assert [count_workers(given, trainer) for given in (None, 1)] == [0, 1]


@pytest.mark.slow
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


@pytest.mark.slow
def test_the_shell_of_srun_pty_is_not_one_of_many_tasks(videos, tmp_path, monkeypatch):
    srun(monkeypatch, 8, PTY_PORT=1)
    terminal, device = os.openpty()
    task = start(*training(videos, "a"), terminal=os.ttyname(device))
    task.join(PATIENCE)
    os.close(device)
    os.close(terminal)
    assert result_of(tmp_path / "a")["training"]["devices"] == 1


@pytest.mark.slow
def test_an_inherited_port_that_is_taken_is_not_used(videos, tmp_path, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        monkeypatch.setenv("MASTER_PORT", str(taken.getsockname()[1]))
        assert train(videos, tmp_path / "a", "trainer.devices=2")["training"]["devices"] == 2


@pytest.mark.slow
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


# Stand-ins for Slurm's commands. The queue's one array runs when squeue is next asked about it.
FAKE_SLURM = {
    "sbatch": 'cp "$1" queued.sh; echo "Submitted batch job 7"',
    "srun": 'while [ "$2" != -u ]; do shift; done; exec "$@"',
    "squeue": """
        [ -e queued.sh ] || exit 0
        mv queued.sh ran.sh
        for task in 0 1; do
            SLURM_JOB_ID=7 SLURM_ARRAY_JOB_ID=7 SLURM_ARRAY_TASK_ID=$task bash ran.sh >&2
        done
    """,
}


@pytest.fixture
def fake_slurm(tmp_path, monkeypatch):
    (tmp_path / "bin").mkdir()
    for name, script in FAKE_SLURM.items():
        (tmp_path / "bin" / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "bin" / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=os.pathsep)


@pytest.mark.parametrize(
    ("setting", "remedy"),
    [
        ("time=2", "3 minutes"),
        ("time=1:00", "in minutes"),
        ("signal_delay_s=2m", "seconds"),
    ],
)
@needs_shell
def test_a_time_in_which_no_job_could_train_is_refused(fake_slurm, videos, setting, remedy):
    assert remedy in error_of(*training(videos, "a", "-m", "--slurm", f"slurm.{setting}"))


@pytest.mark.slow
@needs_shell
def test_multirun_submits_one_array_and_tables_its_jobs(fake_slurm, videos, tmp_path):
    settings = ("slurm.partition=short", "slurm.cpus_per_task=6")
    nlnet(*training(videos, "a", "-m", "--slurm", "model.nl=none,gaussian", *settings))
    lines = (tmp_path / "ran.sh").read_text().splitlines()
    assert {"#SBATCH --partition=short", "#SBATCH --array=0-1%2"} <= set(lines)
    (srun_line,) = [line for line in lines if line.startswith("srun")]
    assert {"--cpus-per-task=6", "--kill-on-bad-exit=1"} <= set(srun_line.split())
    for kind in ("none", "gaussian"):
        assert result_of(tmp_path / f"a/model.nl={kind}/seed0")["model"]["nl"] == kind
    assert len(rows_of(tmp_path / "a/table.csv")) == 2
