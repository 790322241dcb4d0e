import os
import signal
import subprocess
import sys
from contextlib import redirect_stdout

import pytest

from nlnet.runs import folder as run_folder
from nlnet.training.callbacks.checkpoint import ResumePoint
from nlnet.training.callbacks.metrics_logger import MetricsLogger
from runs import (
    assert_sigterm_saves,
    error_of,
    start,
    steps_saved,
    train,
    training,
)

# A step of several passes, which outlasts any process that does not wait for it.
SLOW_STEPS = (
    "model.width=64",
    "recipe.batch_size=6",
    "recipe.clips_per_device=1",
    "recipe.epochs=1000",
    "data.workers=1",
    "trainer.log_every_n_steps=1",
)


@pytest.mark.slow
@pytest.mark.parametrize("sweep", [False, True])
def test_sigterm_to_every_process_waits_for_a_slow_step(videos, tmp_path, sweep):
    command, folder = training(videos, "a", *SLOW_STEPS, "trainer.devices=2"), tmp_path / "a"
    if sweep:
        command = [*command, "-m"]
        folder /= "seed0"

    assert_sigterm_saves(start(*command), folder)
    assert not (folder / run_folder.ERROR_FILE).exists()


@pytest.mark.slow
def test_workers_outlive_sigterm_where_python_defaults_to_a_fork_server(videos, tmp_path):
    """That is the default from 3.14. A step of many passes needs the workers after the signal."""
    process = start(*training(videos, "a", *SLOW_STEPS), start_method="forkserver")
    assert_sigterm_saves(process, tmp_path / "a")


ORPHAN = """
import multiprocessing, os
from torch.utils.data import DataLoader
from nlnet.training.processes.stopping import outlive_sigterm

def start_too_late(worker):
    while os.getppid() == multiprocessing.parent_process().pid:
        pass
    print("orphaned", flush=True)
    outlive_sigterm(worker)

multiprocessing.set_start_method("fork")
batches = iter(DataLoader([0], num_workers=1, worker_init_fn=start_too_late))
os._exit(0)
"""


@pytest.mark.slow
def test_a_worker_ends_though_its_parent_died_before_it_began():
    # The pipe closes only when the worker has gone too.
    ended = subprocess.run([sys.executable, "-c", ORPHAN], capture_output=True, timeout=60)
    assert (ended.stdout, ended.stderr) == (b"orphaned\n", b"")


@pytest.mark.parametrize(("presses", "saved"), [(1, 2), (2, None)])
def test_ctrl_c_saves_unless_it_is_repeated(videos, tmp_path, monkeypatch, capsys, presses, saved):
    def press(journal, trainer, *rest, original=MetricsLogger.on_train_batch_start):
        for _ in range(presses * trainer.global_step):
            signal.raise_signal(signal.SIGINT)
        original(journal, trainer, *rest)

    monkeypatch.setattr(MetricsLogger, "on_train_batch_start", press)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)  # `pytest &` ignores it
    try:
        assert error_of(*training(videos, "a")) == "130"
    finally:
        signal.signal(signal.SIGINT, previous)
    folder = tmp_path / "a"
    assert (steps_saved(folder) if folder.exists() else None) == saved
    assert (f"run_dir={folder}" in capsys.readouterr().out) == bool(saved)


def test_a_run_outlasts_the_reader_of_its_output(videos, tmp_path, capsys):
    """As when Ctrl-C ends `| tee` before the run has saved."""
    reader, writer = os.pipe()

    def close_the_reader(*_):
        os.close(reader)

    with open(writer, "w") as pipe, redirect_stdout(pipe), pytest.MonkeyPatch.context() as patch:
        patch.setattr(ResumePoint, "on_train_start", close_the_reader)
        train(videos, tmp_path / "a", "trainer.enable_progress_bar=true")
    assert steps_saved(tmp_path / "a") == 6
    assert "Traceback" not in capsys.readouterr().err
