"""What an edit of the code does to a finished run, a stopped run and a sweep."""

import inspect
import shutil
from pathlib import Path

import pytest
import torch

from nlnet.provenance import ours
from nlnet.training.fit import run_length
from runs import (
    QUICK,
    assert_same_run,
    error_of,
    nlnet,
    result_of,
    rows_of,
    stop_in,
    train,
    training,
    weights_of,
    write_classes,
)

BLOCK = "model.nl=dot_product", "trainer.log_every_n_steps=1"
PLUGIN = """
import nlnet, torch

@nlnet.register_block("gated")
class Gated(torch.nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.gate = torch.nn.Parameter(torch.zeros(()))

    def forward(self, x):
        return x + self.gate * x
"""


@pytest.fixture
def edit(monkeypatch):
    """As if this process had imported nlnet after an edit of the file that changes no result."""

    def append_to(file):
        monkeypatch.setitem(ours.IMPORTED, file, ours.IMPORTED[file] + b"EDITED = True\n")
        monkeypatch.setattr(ours, "read_source", lambda: ours.IMPORTED)

    return append_to


def test_a_finished_run_is_refused_and_then_kept_or_trained_again(videos, tmp_path, edit, capsys):
    before = train(videos, tmp_path / "all/kept", *BLOCK)
    shutil.copytree(tmp_path / "all/kept", tmp_path / "again")
    train(videos, tmp_path / "all/baseline")
    edit("nn/block.py")
    train(videos, tmp_path / "all/baseline")
    train(videos, tmp_path / "all/new", *BLOCK, "seed=1")
    assert "the dot_product block" in error_of(*training(videos, "all/kept", *BLOCK))
    nlnet("table", "all", "--out", "apart.csv")
    assert [row["seeds"] for row in rows_of(tmp_path / "apart.csv")] == ["1", "1", "1"]

    kept = train(videos, tmp_path / "all/kept", *BLOCK, "after_edit=keep")
    assert kept["training"] == before["training"]
    assert kept["earlier_code"] == [{"code": before["code"], "until_step": 6}]
    assert train(videos, tmp_path / "all/kept", *BLOCK) == kept
    capsys.readouterr()
    nlnet("table", "all", "--out", "together.csv")
    assert [row["seeds"] for row in rows_of(tmp_path / "together.csv")] == ["1", "2"]
    assert "began before an edit" in capsys.readouterr().out

    again = train(videos, tmp_path / "again", *BLOCK, "after_edit=retrain")
    assert (again["code"], again["earlier_code"]) == (kept["code"], [])
    (aside,) = (tmp_path / "again/.replaced").iterdir()
    assert result_of(aside) == before
    assert (aside / "checkpoints/last.ckpt").exists()


def test_a_stopped_run_that_is_kept_says_which_code_ran_which_steps(videos, tmp_path, edit):
    unbroken = train(videos, tmp_path / "unbroken", *BLOCK)
    stop_in(2, *training(videos, "a", *BLOCK))
    edit("training/module.py")
    assert "after_edit=keep" in error_of(*training(videos, "a", *BLOCK))
    stop_in(4, *training(videos, "a", *BLOCK, "after_edit=keep"))
    result = train(videos, tmp_path / "a", *BLOCK)
    assert result["earlier_code"] == [{"code": unbroken["code"], "until_step": 2}]
    assert result["code"] != unbroken["code"]
    assert_same_run(tmp_path / "a", tmp_path / "unbroken")


def test_a_baseline_from_before_an_edit_that_it_used_gives_no_difference(videos, tmp_path, edit):
    train(videos, tmp_path / "all/baseline")
    edit("training/module.py")
    train(videos, tmp_path / "all/block", *BLOCK)
    nlnet("table", "all", "--out", "table.csv")
    assert [row["difference"] for row in rows_of(tmp_path / "table.csv")] == ["", ""]


def test_a_run_goes_on_in_a_later_release(videos, tmp_path, edit, monkeypatch):
    stop_in(2, *training(videos, "a", *BLOCK))
    edit("training/module.py")
    monkeypatch.setattr(ours, "RELEASE", "nlnet 9.0.0")
    assert train(videos, tmp_path / "a", *BLOCK)["earlier_code"][0]["until_step"] == 2


def test_a_process_that_imported_nlnet_before_an_edit_does_not_train(videos, monkeypatch):
    monkeypatch.setitem(ours.IMPORTED, "nn/equations.py", b"")
    assert "Restart Python" in error_of(*training(videos, "a"))


@pytest.mark.slow
def test_a_sweep_trains_again_only_the_jobs_that_used_an_edit(videos, tmp_path, capsys):
    Path("gated_lab.py").write_text(PLUGIN)
    command = ["train", "-m", "data=folder", f"data.root={videos}", *QUICK, "plugins=[gated_lab]"]
    command.append("model.nl=none,gated")
    nlnet(*command)
    (folder,) = Path("runs").iterdir()
    baseline, block = (result_of(folder / f"model.nl={nl}/seed0") for nl in ("none", "gated"))

    Path("gated_lab.py").write_text(PLUGIN.replace("gate * x", "gate * x.tanh()"))
    for flags in ([], ["--dry-run"]):
        assert "1 of the jobs" in error_of(*command, *flags)
    capsys.readouterr()
    nlnet(*command, "after_edit=retrain", "--dry-run")
    assert capsys.readouterr().out.count("(finished)") == 1
    assert result_of(folder / "model.nl=gated/seed0") == block

    nlnet(*command, "after_edit=retrain")
    assert result_of(folder / "model.nl=none/seed0") == baseline
    assert result_of(folder / "model.nl=gated/seed0")["code"] != block["code"]
    assert [row["baseline"] for row in rows_of(folder / "table.csv")] == ["", "nl=none"]


def test_a_run_does_not_go_on_with_another_number_of_devices(videos, monkeypatch):
    stop_in(2, *training(videos, "a", "trainer.devices=auto"))
    monkeypatch.setattr("nlnet.options.resolve.count_devices", lambda _: 2)
    assert "devices=1" in error_of(*training(videos, "a", "trainer.devices=auto"))


def test_runs_on_moved_videos_share_a_row(videos, tmp_path):
    train(videos, tmp_path / "all/0")
    train(shutil.copytree(videos, tmp_path / "moved"), tmp_path / "all/1", "seed=1")
    nlnet("table", "all", "--out", "table.csv")
    assert [row["seeds"] for row in rows_of(tmp_path / "table.csv")] == ["2"]


def test_networks_trained_on_other_videos_of_the_same_names_are_not_averaged(videos, tmp_path):
    unseen = write_classes(tmp_path / "unseen", first=20)
    root = shutil.copytree(videos, tmp_path / "videos")
    for seed in (0, 1):
        train(root, tmp_path / f"trained{seed}", f"seed={seed}")
        data = "data=folder", f"data.root={unseen}", "data.workers=0"
        nlnet("evaluate", f"trained{seed}", *data, f"run_dir=scored/{seed}")
        others = write_classes(tmp_path / "others", first=10)
        for video, other in zip(sorted(root.glob("*/*")), sorted(others.glob("*/*")), strict=True):
            shutil.copy(other, video)
    nlnet("table", "scored", "--out", "table.csv")
    assert [row["seeds"] for row in rows_of(tmp_path / "table.csv")] == ["1", "1"]


def test_a_run_does_not_go_on_from_another_checkpoint_at_the_same_path(videos, tmp_path):
    train(videos, tmp_path / "start")
    tuning = "model.pretrained=start", "data.holdout=0.45"
    train(videos, tmp_path / "tuned", *tuning)
    before = torch.load(tmp_path / "tuned/checkpoints/last.ckpt")["origin"]["start"]["seed"]
    shutil.rmtree(tmp_path / "start")
    train(videos, tmp_path / "start", f"seed={before + 1}")
    assert "another starting checkpoint" in error_of(*training(videos, "tuned", *tuning))


@pytest.mark.slow
def test_evaluations_of_a_kept_seed_and_a_new_one_share_a_row(videos, tmp_path, edit):
    train(videos, tmp_path / "kept", *BLOCK)
    weights = weights_of(tmp_path / "kept")
    edit("nn/block.py")
    train(videos, tmp_path / "kept", *BLOCK, "after_edit=keep")
    torch.testing.assert_close(weights_of(tmp_path / "kept"), weights, rtol=0, atol=0)
    train(videos, tmp_path / "new", *BLOCK, "seed=1")
    assert seeds_of_evaluations(tmp_path, "kept", "new") == ["2"]


@pytest.mark.slow
def test_evaluations_of_seeds_that_a_callback_stopped_share_a_row(videos, tmp_path):
    callback = "callbacks.timer._target_=pytorch_lightning.callbacks.Timer"
    for seed in (0, 1):
        train(videos, tmp_path / f"seed{seed}", callback, f"seed={seed}")
    path = tmp_path / "seed1/checkpoints/last.ckpt"
    torch.save(torch.load(path, weights_only=True) | {"global_step": 4}, path)
    assert seeds_of_evaluations(tmp_path, "seed0", "seed1") == ["2"]


def seeds_of_evaluations(folder, *runs):
    for run in runs:
        nlnet("evaluate", folder / run, f"run_dir={folder / 'scores' / run}", "data.workers=0")
    nlnet("table", folder / "scores", "--out", folder / "scores.csv")
    return [row["seeds"] for row in rows_of(folder / "scores.csv")]


@pytest.mark.slow
@pytest.mark.parametrize("after_edit", ["retrain", "keep"])
def test_a_fine_tuned_run_follows_an_edit_of_its_start(videos, tmp_path, edit, after_edit):
    start, tuned = tmp_path / "start", tmp_path / "tuned"
    tuning = [*BLOCK, f"model.pretrained={start}"]
    train(videos, start, *BLOCK)
    train(videos, tuned, *tuning)
    edit("nn/block.py")
    code = train(videos, start, *BLOCK, f"after_edit={after_edit}")["code"]
    assert "after_edit=retrain" in error_of(*training(videos, tuned, *tuning))
    result = train(videos, tuned, *tuning, f"after_edit={after_edit}")
    assert result["start"]["code"] == code
    assert train(videos, tuned, *tuning) == result


def test_an_edit_of_a_runs_length_counts_for_every_run():
    file = Path(inspect.getfile(run_length)).relative_to(ours.PACKAGE)
    assert ours.used_by(file.as_posix()) == ours.EVERY_RUN
