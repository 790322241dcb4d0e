"""The real wandb client, offline, read back from its files."""

import json
import os
import signal
import struct
import sys
import threading
from pathlib import Path
from types import SimpleNamespace

import pytest
from wandb.proto.wandb_internal_pb2 import Record
from wandb.sdk.wandb_run import Run

from nlnet.training import loggers
from runs import (
    assert_stops_saved,
    error_of,
    result_of,
    start,
    steps_logged,
    stop_in,
    train,
    training,
    wait_for,
)

WANDB = ("logger=wandb", "logger.mode=offline", "trainer.log_every_n_steps=1")


@pytest.fixture(autouse=True)
def _no_account(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith("WANDB_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")


def records_in(path):
    """A .wandb file is a LevelDB log: 32 KiB blocks of fragments, after a 7-byte header."""
    data, position, pending = path.read_bytes(), 7, b""
    while position + 7 <= len(data):
        if (left := -position % 32768) < 7:
            position += left
        _, length, kind = struct.unpack_from("<IHB", data, position)
        pending += data[position + 7 : position + 7 + length]
        position += 7 + length
        if kind in (1, 4):  # a whole record, or its last fragment
            yield Record.FromString(pending)
            pending = b""


def values_of(items):
    return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}


def read_run(folder):
    (path,) = folder.glob("wandb/offline-run-*/*.wandb")
    records = list(records_in(path))
    run = next(record.run for record in records if record.HasField("run"))
    history = [values_of(r.history.item) for r in records if r.HasField("history")]
    return SimpleNamespace(
        id=run.run_id,
        group=run.run_group,
        config=values_of(run.config.update),
        steps=[row["step"] for row in history if "batch_loss" in row],
        columns={name for row in history for name in row},
        summary=values_of(item for record in records for item in record.summary.update),
        exits=[record.exit.exit_code for record in records if record.HasField("exit")],
    )


@pytest.mark.slow
def test_a_sweep_has_one_run_a_job_with_its_true_status(videos, tmp_path):
    options = ("-m", "model.nl=gaussian", "recipe.optimiser=sgd", "recipe.lr=0.1,1e30")
    assert "1 of 2 jobs did not finish" in error_of(*training(videos, "rates", *WANDB, *options))
    folders = [tmp_path / f"rates/recipe.lr={lr}/seed0" for lr in (0.1, 1e30)]
    runs = [read_run(folder) for folder in folders]
    assert len({run.id for run in runs}) == 2
    assert [run.group for run in runs] == ["rates", "rates"]
    assert [run.config["recipe"]["lr"] for run in runs] == [0.1, 1e30]
    assert [run.exits for run in runs] == [[0], [1]]
    assert runs[0].steps == list(range(6))
    assert {"contribution_res3_0", "data_wait_share", "val_clip_top1"} <= runs[0].columns
    assert runs[0].summary["video_top1"] == result_of(folders[0])["video_top1"]


def test_a_resumed_job_keeps_its_run(videos, tmp_path):
    stop_in(4, *training(videos, "a", *WANDB))
    stopped = read_run(tmp_path / "a")
    train(videos, tmp_path / "a", *WANDB)
    resumed = read_run(tmp_path / "a")
    assert (stopped.exits, stopped.steps) == ([143], [0, 1, 2, 3])
    assert (resumed.exits, resumed.steps, resumed.id) == ([0], list(range(6)), stopped.id)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_run_saves_when_sigterm_ends_wandbs_process_too(videos, tmp_path):
    folder = tmp_path / "a"
    # The signal must find a step under way, so that its row is logged to a dead process.
    slow = ("model.width=64", "recipe.epochs=1000", "trainer.check_val_every_n_epoch=1000")
    process = start(*training(videos, folder, *WANDB, *slow))
    wait_for(lambda: steps_logged(folder) >= 1, process)
    children = [
        int(pid)
        for path in Path(f"/proc/{process.pid}/task").glob("*/children")
        for pid in path.read_text().split()
    ]
    (service,) = [
        pid for pid in children if Path(f"/proc/{pid}/comm").read_text() == "wandb-core\n"
    ]
    process.terminate()
    os.kill(service, signal.SIGTERM)
    assert_stops_saved(process, folder)


def test_wandbs_settings_need_wandb():
    assert "needs logger=wandb" in error_of("train", "logger.project=mine")


@pytest.mark.slow
def test_a_stopped_job_does_not_wait_long_for_an_upload(videos, tmp_path, monkeypatch):
    network_is_back, finish = threading.Event(), Run.finish
    returned = []

    def finish_late(*arguments):
        returned.append(network_is_back.wait(60))
        finish(*arguments)

    monkeypatch.setattr(Run, "finish", finish_late)
    monkeypatch.setattr(loggers, "FINISH_SECONDS", 0)
    before = set(threading.enumerate())
    stop_in(1, *training(videos, "a", *WANDB))
    assert not returned
    network_is_back.set()
    for thread in set(threading.enumerate()) - before:
        thread.join(60)
    assert read_run(tmp_path / "a").exits == [143]
