"""What the commands print away from a terminal."""

import re

import pytest

from nlnet import __version__, console
from nlnet.data.datasets import TrainingClips
from nlnet.options.precision import has_bfloat16
from nlnet.training.callbacks import metrics_logger
from runs import QUICK, error_of, nlnet, rows_of, train

DEFAULTS = [option for option in QUICK if "progress_bar" not in option]


def test_a_log_has_the_settings_and_a_line_an_epoch(videos, tmp_path, capsys):
    nlnet("train", "data=folder", f"data.root={videos}", "run_dir=a", *DEFAULTS, "recipe.flip=true")
    printed = "".join(capsys.readouterr())
    assert "\r" not in printed
    precision = "bf16-mixed" if has_bfloat16({"accelerator": "cpu"}) else "32-true"
    for words in (
        "3 classes (ant, bee, cow)",
        ", mirroring, no colour",
        f"Precision {precision}, 0 loader worker",
    ):
        assert words in printed
    line = r"^Epoch (\d): loss (\S+), .*val top-1 (\S+)%; (\d) of 6 steps, 0:\d\d:\d\d left\.$"
    rows = rows_of(tmp_path / "a/metrics.csv")
    loss, top1 = (
        [float(row[k]) for row in rows if row[k]] for k in ("train_loss", "val_clip_top1")
    )
    assert re.findall(line, printed, re.MULTILINE) == [
        (f"{n + 1}", f"{loss[n]:.3f}", f"{top1[n]:.1f}", f"{3 * n + 3}") for n in (0, 1)
    ]


def test_long_work_has_lines_in_between(videos, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(console, "LINE_SECONDS", 0)
    train(videos, tmp_path / "a")
    nlnet("check-data", "data=folder", f"data.root={videos}", "data.workers=1")
    printed = "".join(capsys.readouterr())
    for words in ("1 of 6 steps", "Scoring: 2 of 3 videos", "Reading: 7 of 15 videos"):
        assert words in printed
    assert "\r" not in printed


@pytest.mark.parametrize(("settling", "warnings"), [(0, 1), (30, 0)])
def test_waiting_for_data_is_said_once(videos, tmp_path, monkeypatch, capsys, settling, warnings):
    clock, read = [1.0], TrainingClips.__getitem__

    def read_slowly(*arguments):
        clock[0] += 0.5
        return read(*arguments)

    monkeypatch.setattr(TrainingClips, "__getitem__", read_slowly)
    monkeypatch.setattr(metrics_logger, "perf_counter", lambda: clock[0] + next(ticks) * 1e-6)
    monkeypatch.setattr(metrics_logger, "SETTLING_SECONDS", settling)
    ticks = iter(range(10**6))
    train(videos, tmp_path / "a")
    assert capsys.readouterr().out.count("Training waits for data 100% of the time") == warnings


@pytest.mark.parametrize("command", [[], ["train"]])
def test_the_version_is_ours(command, capsys):
    assert error_of(*command, "--version") == "0"
    assert capsys.readouterr().out == f"nlnet {__version__}\n"
