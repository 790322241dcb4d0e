"""A run or a sweep keeps its split, though the next command groups videos in another way."""

import shutil

import pytest

from nlnet.data.catalog import choose
from nlnet.errors import InputError
from runs import (
    assert_same_run,
    error_of,
    nlnet,
    result_of,
    rows_of,
    stop_in,
    train,
    training,
    write_classes,
)
from videos import write_video

MACHINE = ["data.workers=0", "trainer.accelerator=cpu"]
LOG = "trainer.log_every_n_steps=1"


@pytest.fixture
def root(tmp_path):
    return write_classes(tmp_path / "videos", ("ant", "bee"), videos=6)


@pytest.fixture
def group_by(monkeypatch):
    """Replace grouping with a function of a video's number, or with None by one that stops."""

    def replace_grouping(group_of):
        def assign_groups(catalog, data, copies, *, will_divide_train, purpose):
            if group_of is None and purpose != "check":
                raise InputError("These videos can be grouped in two ways.")
            for split, videos in catalog.splits.items():
                groups = [(group_of or str)(int(video.name[-5])) for video in videos]
                pairs = zip(videos, groups, strict=True)
                catalog.splits[split] = [video._replace(group=group) for video, group in pairs]
            catalog.grouped_by = "their number"

        monkeypatch.setattr(choose, "assign_groups", assign_groups)

    replace_grouping(pairs)
    return replace_grouping


def pairs(number):
    return f"pair{number // 2}"


def thirds(number):
    return f"third{number % 3}"


def scored(folder):
    return {row["video"]: row["group"] for row in rows_of(folder / "predictions.csv")}


def sweep(root, folder, *overrides):
    return [*training(root, folder, "recipe.epochs=1", *overrides), "-m"]


def job_folders(folder):
    return sorted(path.parent for path in folder.rglob("result.json"))


@pytest.mark.parametrize("later", [thirds, pytest.param(None, marks=pytest.mark.slow)])
def test_a_run_resumes_and_is_evaluated_on_its_split(root, tmp_path, group_by, later, capsys):
    run, unbroken = tmp_path / "run", tmp_path / "unbroken"
    train(root, unbroken, LOG)
    stop_in(3, *training(root, run, LOG))
    group_by(later)
    train(root, run, LOG)
    assert_same_run(run, unbroken)

    train(root, run)
    assert "finished already" in capsys.readouterr().out
    nlnet("evaluate", run, f"run_dir={tmp_path / 'again'}", *MACHINE)
    assert scored(tmp_path / "again") == scored(unbroken)

    shutil.rmtree(run / "checkpoints")
    train(root, run)
    assert "finished already" in capsys.readouterr().out


@pytest.mark.slow
def test_a_new_run_gets_the_new_split_and_changed_videos_are_refused(root, tmp_path, group_by):
    train(root, tmp_path / "old")
    group_by(thirds)
    train(root, tmp_path / "new")
    assert scored(tmp_path / "new").keys() != scored(tmp_path / "old").keys()

    write_video(root / "ant/ant7.mp4", 12, first=0x0123)
    assert "changed" in error_of(*training(root, tmp_path / "old"))
    (root / "ant/ant7.mp4").replace(root / "ant/ant0.mp4")
    assert "changed" in error_of(*training(root, tmp_path / "old"))


@pytest.mark.slow
@pytest.mark.parametrize("later", [thirds, None])
def test_a_sweeps_new_seeds_and_rows_get_its_split(root, tmp_path, group_by, later):
    folder = tmp_path / "sweep"
    nlnet(*sweep(root, folder, "seed=0", "model.nl=none,gaussian"))
    first = scored(job_folders(folder)[0])
    group_by(later)
    nlnet(*sweep(root, folder, "seed=1", "model.nl=none,dot_product"))
    assert [scored(job) for job in job_folders(folder)] == [first] * 4
    assert {row["table"] for row in rows_of(folder / "table.csv")} == {"1"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("first", "later"),
    [
        (["seed=0"], ["seed=1"]),
        (["data.folds=3", "data.fold=0"], ["data.folds=3", "data.fold=1", "seed=1"]),
    ],
)
def test_a_sweep_takes_no_new_job_once_its_videos_changed(root, tmp_path, group_by, first, later):
    folder = tmp_path / "sweep"
    nlnet(*sweep(root, folder, *first))
    write_video(root / "ant/ant7.mp4", 12, first=0x0123)
    assert "videos or labels have changed" in error_of(*sweep(root, folder, *later))
    (root / "ant/ant7.mp4").unlink()
    nlnet(*sweep(root, folder, *later))
    assert len(job_folders(folder)) == 2


@pytest.mark.slow
def test_folds_that_never_began_complete_the_others_or_are_refused(root, tmp_path, group_by):
    folder = tmp_path / "sweep"
    command = sweep(root, folder, "data.folds=3")
    nlnet(*command)
    jobs = job_folders(folder)
    folds = [scored(job).keys() for job in jobs]

    for job in jobs[1:]:
        shutil.rmtree(job)
    group_by(thirds)
    assert "only 1 of its 3 folds" in error_of(*command)
    group_by(pairs)
    nlnet(*command)

    shutil.rmtree(jobs[2])
    group_by(None)
    nlnet(*command)
    assert [scored(job).keys() for job in jobs] == folds
    assert sum(result_of(job)["videos_scored"] for job in jobs) == 12
    assert [row["seeds"] for row in rows_of(folder / "table.csv")] == ["1"]
