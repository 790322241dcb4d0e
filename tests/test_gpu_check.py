"""`make gpu-check`: its real steps on the CPU, and how it treats steps that go wrong."""

import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

from systems import needs_fifo, needs_shell

SCRIPTS = Path(__file__).parents[1] / "scripts"

BAD_STEPS = """
import os, subprocess, sys, time
from pathlib import Path
import gpu_check

def fails():
    raise ValueError("a reason")

def crashes():
    os.kill(os.getpid(), 9)

def leaves():
    sys.exit(0)

def hangs():
    subprocess.Popen(["sleep", "600"], pass_fds=[os.open(os.environ["PIPE"], os.O_WRONLY)])
    time.sleep(600)

def waits():
    time.sleep(0.3)
    return "on the time that others left"

def reads():
    return Path(os.environ["OUT"], "report.md").read_text().replace("\\n", " ").replace("|", "/")

if __name__ == "__main__":
    gpu_check.PRELOAD = []
    steps = {hangs: 3, fails: 100, crashes: 100, leaves: 100, waits: 0.1, reads: 100}
    sys.exit(not gpu_check.run_all(steps, [Path(os.environ["OUT"])]))
"""


def outcomes(folder):
    report = (folder / "report.md").read_text("utf-8")
    return dict(re.findall(r"^\| (\w+) \| (.*?) \|", report.split("\n## ")[0], re.MULTILINE)[1:])


def test_the_limits_leave_a_margin_in_ten_minutes():
    assert sum(runpy.run_path(SCRIPTS / "gpu_check.py")["STEPS"].values()) < 560


@pytest.mark.slow
def test_every_step_passes_on_a_cpu(tmp_path):
    environment = os.environ | {"OUT": str(tmp_path / "copy"), "CUDA_VISIBLE_DEVICES": ""}
    command = [sys.executable, SCRIPTS / "gpu_check.py", "--slower=5"]
    ended = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert ended.returncode == 0, ended.stdout + ended.stderr

    steps = "machine data train predict default evaluate stop resume tests attention sweep network"
    steps += " prepare waiting block compiler"
    assert outcomes(tmp_path / "runs/gpu-check") == dict.fromkeys(steps.split(), "ok")
    report = (tmp_path / "copy/report.md").read_text("utf-8")
    assert report == (tmp_path / "runs/gpu-check/report.md").read_text("utf-8")
    assert "NO GPU" in report
    assert re.search(r"top-1 ([\d.]+)%, and \1% unbroken", report)
    assert "Resuming after step" in (tmp_path / "copy/log.txt").read_text("utf-8")


@needs_fifo
@pytest.mark.slow
def test_it_carries_on_past_failures_and_hangs_and_reports_as_it_goes(tmp_path):
    (tmp_path / "steps.py").write_text(BAD_STEPS)
    os.mkfifo(pipe := tmp_path / "pipe")
    reader = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
    variables = {"OUT": str(tmp_path), "PIPE": str(pipe), "PYTHONPATH": str(SCRIPTS)}
    ended = subprocess.run([sys.executable, tmp_path / "steps.py"], env=os.environ | variables)

    assert ended.returncode == 1
    failed = dict.fromkeys(["fails", "crashes", "leaves"], "FAILED")
    assert outcomes(tmp_path) == failed | {"hangs": "TIMED OUT", "waits": "ok", "reads": "ok"}
    report = (tmp_path / "report.md").read_text()
    assert "ValueError: a reason" in report
    assert re.search("/ hangs / TIMED OUT /.*/ reads / started /", report)
    assert os.read(reader, 1) == b""  # would raise if the hung step's child still held the pipe
    os.close(reader)


@pytest.mark.parametrize("script", sorted(SCRIPTS.glob("*.sbatch")), ids=lambda path: path.name)
@needs_shell
def test_srun_gets_the_cores_and_ends_all_tasks_with_one(script, tmp_path):
    (tmp_path / "srun").write_text('#!/bin/sh\necho "$@"\n')
    (tmp_path / "srun").chmod(0o755)
    variables = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "SLURM_CPUS_PER_TASK": "12"}
    words = subprocess.check_output(["bash", script], env=os.environ | variables, text=True).split()
    assert {"--cpus-per-task=12", "--kill-on-bad-exit=1"} <= set(words[: words.index("nlnet")])
