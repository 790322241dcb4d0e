"""Running the command line on small collections of real video files."""

import csv
import json
import multiprocessing
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch

from nlnet.cli.main import main
from nlnet.sweep.plan import Sweep
from nlnet.training.callbacks.metrics_logger import MetricsLogger
from nlnet.training.processes.children import enter_child, job_context
from videos import write_video

TRAIN_PY = Path(__file__).parents[1] / "train.py"
PATIENCE = 120  # seconds, after which a process counts as hung
GATE = f"plugins=[{Path(__file__).with_name('gate.py')}]"
QUICK = [
    "model=tiny",
    "model.width=4",
    "recipe=builtin",
    "recipe.batch_size=4",
    "recipe.frames=4",
    "recipe.epochs=2",
    "data.workers=0",
    "trainer.accelerator=cpu",
    "trainer.enable_progress_bar=false",
]


def plan_sweep(name, arguments, config_dir, *, slurm):
    sweep = Sweep.read(name, arguments, config_dir, slurm=slurm)
    return sweep.plan(sweep.points)


def write_classes(root, classes=("ant", "bee", "cow"), videos=5, first=0):
    """root/<class>/<class><n>.mp4, all different."""
    for class_number, name in enumerate(classes):
        (root / name).mkdir(parents=True, exist_ok=True)
        for number in range(first, first + videos):
            start = (0x0F00, 0xF000, 0xAA00)[class_number] + 12 * number
            write_video(root / name / f"{name}{number}.mp4", 12, first=start)
    return root


def write_charades(root, videos):
    """Four training and four test videos from `write_classes`, with Charades' annotation files."""
    root.mkdir()
    (root / "Charades_v1_classes.txt").write_text("c000 Sitting\nc001 Eating\n")
    for split, name in (("train", "ant"), ("test", "bee")):
        actions = ["c000 0 0.2", "c000 0.1 0.3;c001 0 0.4", "", "c001 0.2 0.4"]
        rows = [f"{name}{number},{cell}" for number, cell in enumerate(actions)]
        (root / f"Charades_v1_{split}.csv").write_text("\n".join(["id,actions", *rows]))
        shutil.copytree(videos / name, root, dirs_exist_ok=True)
    return root


def nlnet(*arguments):
    """Run a command in this process, which spares each test the imports."""
    main([str(argument) for argument in arguments])


def error_of(*arguments):
    with pytest.raises(SystemExit) as exit_:
        nlnet(*arguments)
    return str(exit_.value.code)


def training(root, folder, *overrides):
    return ["train", "data=folder", f"data.root={root}", f"run_dir={folder}", *QUICK, *overrides]


def train(root, folder, *overrides):
    nlnet(*training(root, folder, *overrides))
    return result_of(folder)


def start(*arguments, start_method=None, terminal=None):
    """Run a command in a real process that leads a process group, and has torch loaded already."""
    settings = dict(os.environ), start_method, terminal
    process = job_context().Process(target=_lead, args=(*settings, *arguments))
    process.start()
    return process


def _lead(environment, start_method, terminal, *arguments):
    os.setsid()
    if terminal:
        os.open(terminal, os.O_RDWR)  # which makes it this session's own
    enter_child(environment, threads=1)
    multiprocessing.set_start_method(start_method, force=True)
    nlnet(*arguments)


def wait_for(condition, process):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert process.is_alive()
        if time.monotonic() > deadline:
            process.kill()
            pytest.fail("The process hangs.")
        time.sleep(0.01)


def train_py(*arguments, **options):
    command = [sys.executable, TRAIN_PY, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=300, **options)


def result_of(folder):
    return json.loads((folder / "result.json").read_text())


def rows_of(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def every_command(run, video, capsys):
    """Use a run that has a block, and return what `summary` and `table` print.

    It leaves shared.safetensors in the current folder, and an evaluation in again/.
    """
    nlnet("export", run, "--out", "shared.safetensors")
    nlnet("evaluate", run, "run_dir=again")
    nlnet("predict", "shared.safetensors", video)
    nlnet("features", run, video, "--out", "features.npz")
    nlnet("attention", run, video, "--out", "attention.png")
    nlnet("explain", run)
    nlnet("export", run, "--out", "model.onnx")  # which compares its output with PyTorch's
    capsys.readouterr()
    nlnet("summary", run)
    summary = capsys.readouterr().out
    nlnet("table", run)
    return summary, capsys.readouterr().out


def weights_of(folder):
    return torch.load(folder / "checkpoints/last.ckpt", weights_only=True)["state_dict"]


def steps_logged(folder):
    path = folder / "metrics.csv"
    return sum(bool(row.get("lr")) for row in rows_of(path)) if path.exists() else 0


def steps_saved(folder):
    return torch.load(folder / "checkpoints/last.ckpt", weights_only=True)["global_step"]


def assert_sigterm_saves(process, folder, after=1):
    wait_for(lambda: steps_logged(folder) >= after, process)
    os.killpg(process.pid, signal.SIGTERM)  # workers too, as Slurm and `timeout` do
    assert_stops_saved(process, folder)


def assert_stops_saved(process, folder):
    process.join(PATIENCE)
    process.kill()
    assert process.exitcode == 143
    assert steps_saved(folder) == steps_logged(folder)


def assert_same_run(resumed, unbroken):
    torch.testing.assert_close(weights_of(resumed), weights_of(unbroken), rtol=0, atol=0)
    assert rows_of(resumed / "predictions.csv") == rows_of(unbroken / "predictions.csv")
    for column in ("batch_loss", "lr", "train_loss"):
        ours, theirs = (
            {int(row["step"]): float(row[column]) for row in rows if row[column]}
            for rows in (rows_of(resumed / "metrics.csv"), rows_of(unbroken / "metrics.csv"))
        )
        assert ours == pytest.approx(theirs)
    steps = [row["step"] for row in rows_of(resumed / "metrics.csv") if row["lr"]]
    assert len(steps) == len(set(steps)) == result_of(resumed)["training"]["steps"]


def stop_in(step, *command):
    """Run a command in this process, with SIGTERM arriving in the middle of a step, from 1."""

    def signal_in_mid_step(logger, trainer, *rest, original=MetricsLogger.on_train_batch_end):
        if trainer.global_step == step:
            signal.raise_signal(signal.SIGTERM)
        original(logger, trainer, *rest)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(MetricsLogger, "on_train_batch_end", signal_in_mid_step)
        assert error_of(*command) == "143"
