"""Sweeps on a real Slurm, which must give the results of the same sweeps on this machine."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from lightning_fabric.plugins.environments.lightning import find_free_network_port

from private_slurm import PATIENCE, ask, cancel_jobs, private_slurm, wait_until, what_is_missing
from runs import GATE, assert_same_run, nlnet, rows_of, steps_logged, training

pytestmark = pytest.mark.slow
NLNET = [sys.executable, "-c", "from nlnet.cli.main import main; main()"]
EACH_STEP = "trainer.log_every_n_steps=1"
ON_SLURM = ["--slurm", "slurm.cpus_per_task=1"]


@pytest.fixture(scope="module")
def daemons():
    if missing := what_is_missing():
        pytest.skip(missing)
    with pytest.MonkeyPatch.context() as monkeypatch, private_slurm(monkeypatch):
        yield


@pytest.fixture
def slurm(daemons):
    yield
    cancel_jobs()


def assert_same_sweep(ours, local, jobs):
    folders = [result.parent for result in ours.rglob("result.json")]
    assert len(folders) == len(rows_of(ours / "table.csv")) == jobs
    for folder in folders:
        assert_same_run(folder, local / folder.relative_to(ours))


def test_multirun_from_inside_an_allocation(slurm, videos):
    """The allocation is bound to one core, so its binding fits none of the sweep's jobs."""
    rows = "-m", "model.nl=none,gaussian", EACH_STEP
    inside = ["srun", "--ntasks=1", "--cpu-bind=threads"]
    command = [*inside, *NLNET, *training(videos, "slurm", *rows, *ON_SLURM)]
    defaults = {"SBATCH_ACCOUNT": "lab", "SBATCH_JOB_NAME": "mine", "SQUEUE_PARTITION": "other"}
    subprocess.run(command, env=os.environ | defaults, check=True, timeout=PATIENCE)
    assert ask("squeue", "--noheader", "--states=all", "--account=lab").count("nlnet-") == 2

    nlnet(*training(videos, "local", *rows))
    assert_same_sweep(Path("slurm"), Path("local"), jobs=2)


def test_a_job_at_its_time_limit_saves_and_is_queued_again(slurm, videos):
    Path("mine/sweep").mkdir(parents=True)
    Path("mine/sweep/one.yaml").write_text("title: One\nrows:\n  nl: [model.nl=gaussian]\n")

    def sweep(folder):
        options = training(videos, folder, GATE, EACH_STEP, "trainer.devices=2", "data.workers=1")
        return ["sweep", "one", "--config-dir", "mine", "seed=0", *options[1:]]

    # The job waits after its first step, and its limit is then brought forward to where Slurm
    # warns of it. So neither starting nor saving has to beat a clock.
    limit = "slurm.time=60", "slurm.signal_delay_s=1200"
    command = [*NLNET, *sweep("slurm"), *ON_SLURM, *limit]
    port = str(find_free_network_port())  # Lightning's follows from the job's number
    process = subprocess.Popen(command, env=os.environ | {"HOLD": "1", "MASTER_PORT": port})
    try:
        wait_until(lambda: steps_logged(Path("slurm/nl/seed0")) == 1, [process])
        job = ask("squeue", "--noheader", "--format=%i")
        ask("scontrol", "update", "PartitionName=all", "State=DOWN")  # so that it stays queued
        ask("scontrol", "update", f"JobId={job}", "TimeLimit=20")
        wait_until(lambda: ask("squeue", "--noheader", "--format=%T") == "PENDING", [process])
        ask("scontrol", "update", f"JobId={job}", "TimeLimit=60", "StartTime=now")
        ask("scontrol", "update", "PartitionName=all", "State=UP")
        assert process.wait(PATIENCE) == 0
    finally:
        process.kill()
        ask("scontrol", "update", "PartitionName=all", "State=UP")
    assert "Restarts=1" in ask("scontrol", "show", "job", job)
    assert "Resuming after step 2." in Path("slurm/nl/seed0/log.txt").read_text()

    nlnet(*sweep("local"))
    assert_same_sweep(Path("slurm"), Path("local"), jobs=1)
