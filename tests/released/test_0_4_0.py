"""The files that 0.4.0 wrote. None of these may ever be written again."""

import shutil

import pytest

from released.checks import (
    assert_same_figures,
    assert_same_predictions,
    close_to,
    results_in,
    table_of,
)
from released.commands import losses
from released.commands_0_3_0 import MACHINE, STOP_AFTER, figures, folder_data, preparing
from released.commands_0_4_0 import RUNS, TWINS, events, scores, sweep, training
from released.stored import slow, values_of
from runs import nlnet, rows_of, train_py

RELEASE = "0.4.0"
VALUES = values_of(RELEASE)
FINISHED = ["finished", *map(slow, RUNS[1:])]
EVALUATING = ["run_dir=again", *MACHINE[:3]]


@pytest.mark.parametrize("name", [name for name in VALUES["scores"] if name != "plugin"])
def test_a_model_gives_its_scores(untouched, name):
    assert scores(untouched, name) == pytest.approx(VALUES["scores"][name], abs=1e-4)


def test_a_recording_has_its_events(untouched):
    assert VALUES["events"]
    assert events(untouched) == [pytest.approx(event, abs=1e-3) for event in VALUES["events"]]


@pytest.mark.parametrize("name", VALUES["tables"])
def test_a_table_has_the_stored_figures(untouched, tmp_path, name):
    rows = table_of(untouched / name, out=tmp_path / "table.csv")
    assert_same_figures(rows, VALUES["tables"][name])


@pytest.mark.parametrize("name", FINISHED)
def test_evaluation_repeats_a_runs_predictions(place, name):
    nlnet("evaluate", name, *EVALUATING)
    assert_same_predictions(place / "again", place / name)


@pytest.mark.parametrize("name", FINISHED)
def test_a_finished_run_counts_as_finished(place, name, capsys):
    before = results_in(place)
    nlnet(*training(place, name))
    assert "finished already" in capsys.readouterr().out
    assert results_in(place) == before


@pytest.mark.slow
def test_a_run_with_a_plugin_counts_as_finished(place):
    _, *options = training(place, "plugin")
    done = train_py(*options)  # its block would stay registered in this process
    assert "finished already" in done.stdout, done.stderr


@pytest.mark.parametrize(("name", "twin"), [slow(*pair) for pair in TWINS.items()])
def test_a_stopped_run_resumes_and_ends_as_its_twin_did(place, name, twin, capsys):
    nlnet(*training(place, name))
    assert f"Resuming after step {STOP_AFTER}" in capsys.readouterr().out
    assert losses(place / name) == close_to(VALUES["losses"][twin])
    assert_same_predictions(place / name, place / twin)


@pytest.mark.slow
def test_a_tuned_sweep_keeps_its_choices_and_does_only_what_is_left(place):
    before, missing = results_in(place), VALUES["missing job"]
    nlnet(*sweep(place, "0"))
    after = results_in(place)
    assert after.pop(place / missing / "result.json")
    assert after == before
    assert losses(place / missing) == close_to(VALUES["losses"][missing])
    assert_same_figures(figures(place / "sweep/table.csv"), VALUES["complete sweep"])


@pytest.mark.parametrize(("run", "root"), [("finished", "prepared"), slow("on_prepared", "videos")])
def test_training_videos_are_recognised_across_the_prepared_copy_after_a_move(place, run, root):
    moved = shutil.move(place / root, place / "moved")
    nlnet("evaluate", run, *folder_data(moved)[:2], *EVALUATING)
    now, then = (rows_of(place / name / "predictions.csv") for name in ("again", run))
    assert sorted(row["video"] for row in now) == sorted(row["video"] for row in then)


def test_preparing_again_keeps_the_copies(place):
    before = {path: path.read_bytes() for path in place.glob("prepared/*/*.mp4")}
    nlnet(*preparing(place))
    assert before
    assert {path: path.read_bytes() for path in before} == before
