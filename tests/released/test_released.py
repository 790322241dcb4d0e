"""Files that 0.2.0 wrote, and losses that it computed. None of these may ever be written again."""

import json
from pathlib import Path

import pytest
import torch

from released.commands import LOSSES, SWEEP, logits, losses, training
from released.splits import use_split_of
from released.stored import copy_files
from runs import nlnet, result_of, rows_of, weights_of

STORED = Path(__file__).parent / "0.2.0"
VALUES = json.loads((STORED / "values.json").read_text())
SWEEP_FOLDER = "runs/i3d-builtin-c141e3"
BLOCK = "model.nl=embedded_gaussian"


def close_to(values):
    """Processors round differently, and a few steps of training magnify that."""
    return pytest.approx(values, rel=2e-3, abs=1e-5)


@pytest.fixture
def place(tmp_path, monkeypatch):
    """A copy of the files, as if they had been written here."""
    place = copy_files(STORED, tmp_path / "data")
    monkeypatch.chdir(place)
    monkeypatch.setenv("XDG_CACHE_HOME", str(place))
    return place


def results_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("result.json")}


@pytest.mark.parametrize("name", VALUES["logits"])
def test_a_checkpoint_gives_its_logits(name):
    assert logits(STORED / name) == pytest.approx(VALUES["logits"][name], abs=1e-4)


@pytest.mark.parametrize("name", ["finished", f"{SWEEP_FOLDER}/nl_i3d/seed0"])
def test_evaluation_repeats_a_runs_predictions(place, name):
    nlnet("evaluate", name, "run_dir=again", "data.workers=0", "trainer.accelerator=cpu")
    then, now = (rows_of(place / folder / "predictions.csv") for folder in (name, "again"))
    assert [(r["video"], r["predicted"]) for r in now] == [
        (r["video"], r["predicted"]) for r in then
    ]
    assert [float(r["probability"]) for r in now] == close_to(
        [float(r["probability"]) for r in then]
    )


def test_a_finished_run_counts_as_finished(place, capsys):
    before = results_in(place)
    nlnet(*training(place, "finished", BLOCK))
    assert "finished already" in capsys.readouterr().out
    assert results_in(place) == before


def test_a_sweep_finds_its_folder_and_a_new_seed_joins_its_rows(place, capsys):
    before = results_in(place)
    nlnet(*SWEEP)
    assert f"3 jobs, 0 left to do, in {place / SWEEP_FOLDER}" in capsys.readouterr().out
    assert results_in(place) == before

    nlnet(*SWEEP, "seed=0,1")
    rows = rows_of(place / SWEEP_FOLDER / "table.csv")
    assert [(row["model"], row["seeds"]) for row in rows] == [
        (name, "2") for name in ("c2d", "i3d", "nl_i3d")
    ]


def test_the_files_make_a_table_where_they_lie(tmp_path):
    nlnet("table", STORED / SWEEP_FOLDER, "--out", tmp_path / "sweep.csv")
    scores = {row["model"]: float(row["top1"]) for row in rows_of(tmp_path / "sweep.csv")}
    assert scores == {"c2d": 25, "i3d": 50, "nl_i3d": 50}
    for name in ("finished", "evaluation"):
        nlnet("table", STORED / name, "--out", tmp_path / f"{name}.csv")
        assert [float(row["top1"]) for row in rows_of(tmp_path / f"{name}.csv")] == [75]


def test_a_stopped_run_resumes_and_ends_as_the_unbroken_one(place, capsys):
    nlnet(*training(place, "stopped", BLOCK, "trainer.precision=auto"))
    assert "Resuming after step 4." in capsys.readouterr().out
    assert losses(place / "stopped") == close_to(losses(place / "finished"))
    means = [
        [float(row["train_loss"]) for row in rows_of(run / "metrics.csv") if row["train_loss"]]
        for run in (place / "stopped", place / "finished")
    ]
    assert means[0] == close_to(means[1])  # the second epoch's sums were half made at the stop
    ours, theirs = weights_of(place / "stopped"), weights_of(place / "finished")
    torch.testing.assert_close(ours, theirs, rtol=2e-3, atol=1e-4)
    assert result_of(place / "stopped")["video_top1"] == 75


@pytest.mark.parametrize("overrides", LOSSES)
def test_a_seeded_run_has_the_stored_losses(place, overrides, monkeypatch):
    use_split_of(place / "finished", monkeypatch)
    nlnet(*training(place, "new", *overrides.split()))
    assert losses(place / "new") == close_to(VALUES["losses"][overrides])
    then, now = (result_of(place / name)["data_digests"] for name in ("finished", "new"))
    assert then.items() <= now.items()
