"""`nlnet report`, on runs whose scores are chosen here and on those of earlier releases."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from nlnet.report import page as page_module
from nlnet.runs.events import Event, Recording, save_events
from nlnet.runs.intervals import interval
from nlnet.runs.records import Result
from nlnet.runs.scores import Scores
from reports import files, frames_of, lines, report, section, text, write_run
from results import result, write_sweep
from runs import error_of, nlnet
from videos import read_numbers, write_video

RELEASED = Path(__file__).parents[1] / "released"
NAMES = ["<script>alert(1)</script>", "b&e {{ 7*7 }}", "c\x1b\udcff"]
VIDEOS = ["a.mp4", "&lt;l'été.mp4", "long.mp4#t=1,1.5", "long.mp4#t=2,12"]
RIGHT, WRONG, VERY_WRONG = [0.8, 0.1, 0.1], [0.3, 0.6, 0.1], [0.01, 0.09, 0.9]


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("private") / "videos"
    root.mkdir()
    for name, frames in zip([*VIDEOS[:2], "long.mp4"], (30, 30, 360), strict=True):
        write_video(root / name, frames)
    return root


@pytest.fixture
def run(root, tmp_path):
    probabilities, groups = [RIGHT, WRONG, VERY_WRONG, [0.1, 0.8, 0.1]], ["<b>", "<b>", "bo", "bo"]
    caveats = [f"Val <i>is</i> odd, as in {root / 'a.mp4'}."]
    arguments = VIDEOS, NAMES, probabilities, [0, 0, 0, 0], groups
    return write_run(tmp_path / "run", root, *arguments, caveats=caveats)


def test_a_runs_page_has_its_score_and_clips_of_its_mistakes_and_names_stay_text(run, root, capsys):
    page = report(run)
    low, high = interval([Scores.read(run)])
    score = text(section(page, "score"))
    assert f"25.0% top-1 95% interval: {low:.1f} to {high:.1f}, over 2 groups" in score
    assert "Val <i>is</i> odd, as in …/a.mp4." in score
    assert lines(section(page, "groups")) == [["bo", "0.0", "2"], ["<b>", "50.0", "2"]]
    assert lines(section(page, "classes")) == [
        [NAMES[0], "25.0", "100.0", "4", f"{NAMES[1]} (2)", "0"]
    ]

    first, second, _ = section(page, "mistakes").iter("figure")
    assert files(section(page, "mistakes")) == ["long.mp4", "long.mp4", VIDEOS[1]]
    assert f"labelled {NAMES[0]} 1% predicted c\\x1b\\udcff 90%" in text(first)
    assert "0:01 to 0:01.5" in text(first)
    assert read_numbers(frames_of(first.find(".//video"))) == list(range(30, 45))
    numbers = read_numbers(frames_of(second.find(".//video")))
    assert (numbers[0], numbers[-1], len(numbers)) == (60, 359, 60)
    assert ("0.5× speed" in text(first), "2× speed" in text(second)) == (True, True)

    assert "holds 3 short clips" in text(page.find(".//header"))
    assert "3 clips of your videos" in capsys.readouterr().out
    assert not {element.tag for element in page.iter()} & {"script", "i"}
    addresses = [each.get(key) for each in page.iter() for key in ("src", "href") if each.get(key)]
    assert all(address.startswith(("data:", "#")) for address in addresses)
    assert root.parent.name not in (run / "report.html").read_text("utf-8")


def test_without_the_videos_the_rest_is_there(run, root, tmp_path, capsys):
    without_clips = report(run, "--no-clips")
    assert "--videos" not in capsys.readouterr().out
    record = Result.read(run)
    record.options["data"]["root"] = str(tmp_path / "gone")
    record.write(run)
    moved = report(run)
    assert "If the videos have moved, add --videos" in capsys.readouterr().out
    for page in (without_clips, moved):
        assert page.find(".//video") is None
        assert "no pictures" in text(page.find(".//header"))
        assert files(section(page, "mistakes")) == ["long.mp4", "long.mp4", VIDEOS[1]]

    (tmp_path / "new").mkdir()
    shutil.copy(root / "long.mp4", tmp_path / "new")
    partly = section(report(run, "--videos", tmp_path / "new"), "mistakes")
    assert len(partly.findall(".//video")) == 2
    assert "The video could not be read" in text(partly)


def test_a_sweeps_page_pools_the_folds_and_says_what_a_block_fixed_and_broke(root, tmp_path):
    videos = [str(root / video) for video in VIDEOS]  # as for videos outside data.root
    rows = {"none": [RIGHT, WRONG, WRONG, VERY_WRONG], "gaussian": [WRONG, RIGHT, RIGHT, WRONG]}
    for nl, probabilities in rows.items():
        for seed, fold in np.ndindex(2, 2):
            folder, held = tmp_path / nl / f"{fold}{seed}", slice(2 * fold, 2 * fold + 2)
            facts = {
                "options__data__folds": 2,
                "options__data__fold": fold,
                "protocol__split": "val",
            }
            scores = videos[held], NAMES, probabilities[held], [0, 0]
            write_run(folder, root, *scores, seed=seed, nl=nl, **facts)

    page = report(tmp_path)
    assert [line[:3] for line in lines(section(page, "score"))] == [
        *[["nl=none", "2", "25.0 ± 0.0"], ["nl=gaussian", "2", "50.0 ± 0.0"]]
    ]
    assert "The best row: nl=gaussian" in text(page)
    assert "2 of 4 videos are wrong for some seed, and 2 for every seed" in text(page)
    changes = section(page, "changes")
    assert "nl=gaussian fixed 2 and broke 1, against nl=none" in text(changes)
    fixed, broken = changes.findall(".//div[@class='cards']")
    assert (files(fixed), files(broken)) == ([f"…/{VIDEOS[1]}", "…/long.mp4"], ["…/a.mp4"])
    assert root.parent.name not in (tmp_path / "report.html").read_text("utf-8")

    one_fold = report(tmp_path / "none/10", "--no-clips")
    assert "0.0% top-1" in text(section(one_fold, "score"))


def test_a_page_for_several_labels(root, tmp_path):
    targets = [[1, 1, 0], [1, 0, 0]]
    run = write_run(tmp_path, root, VIDEOS[:2], [*"abc"], [[0.9, 0.02, 0], [0.9, 0, 0.7]], targets)
    page = report(run)
    assert "mAP" in text(section(page, "score"))
    assert [text(each) for each in section(page, "mistakes").iter("figcaption")] == [
        "labelled a; b missed b 2% a.mp4",
        f"labelled a predicted c 70% {VIDEOS[1]}",
    ]


def test_with_several_labels_a_fixed_video_shows_the_mistake_that_went(root, tmp_path):
    for nl, probabilities in {"none": [0.01, 0.9, 0.6], "gaussian": [0.01, 0.9, 0.1]}.items():
        write_run(tmp_path / nl, root, VIDEOS[:1], [*"abc"], [probabilities], [[1, 1, 0]], nl=nl)
    changes = section(report(tmp_path, "--no-clips"), "changes")
    assert "baseline: missed a; c this row: missed a a.mp4" in text(changes)


def test_a_page_says_how_many_recordings_were_left_unscored(root, tmp_path):
    counts = {"recordings_scored": 1, "recordings_listed": 3}
    run = write_run(tmp_path, root, VIDEOS[:1], NAMES, [RIGHT], [0], **counts)
    save_events(run, [Recording("a.mp4", 0, 1, "ann", [], [])])
    assert "scored whole: 1 of 3." in text(section(report(run, "--no-clips"), "recordings"))


def test_true_and_predicted_events_share_a_timeline(run):
    true = [Event(10, 30, "<walk>"), Event(60, 70, "<walk>")]
    predicted = [Event(20, 30, "<walk>", 0.9), Event(109.99, 110, "run", 0.6)]
    right = Recording("right.mp4", 0, 100, "bo", true, [each._replace(score=1) for each in true])
    save_events(run, [right, Recording("wrong.mp4", 10, 110, "ann", true, predicted)])
    worst, best = section(report(run, "--no-clips"), "recordings").iter("details")
    assert text(best).startswith("right.mp4: 100.0% of the time is right")
    assert text(worst).startswith("wrong.mp4: 80.0% of the time is right <walk> 0:30 0:10 run")
    assert [(path.get("class"), path.get("d")) for path in worst.iter("path")] == [
        ("true", "M0 .5h200M500 .5h100"),
        ("predicted", "M100 1.5h100"),
        ("true", ""),
        ("predicted", "M999 1.5h1"),
    ]


@pytest.mark.slow
def test_a_page_stays_small_with_many_videos_and_classes(root, tmp_path, monkeypatch):
    monkeypatch.setattr(page_module, "CLIP_BYTES", 10_000)
    rng = np.random.default_rng(0)
    videos = [f"long.mp4#t={number / 1000:g},{number / 1000 + 1:g}" for number in range(3000)]
    names, groups = [f"class {n}" for n in range(1200)], [f"group {n // 2}" for n in range(3000)]
    scores = rng.random((3000, 1200)), np.arange(3000) % 1200
    page = report(write_run(tmp_path, root, videos, names, *scores, groups))
    assert (tmp_path / "report.html").stat().st_size < 700_000
    assert 0 < len(page.findall(".//video")) < 10
    assert "worst 1,000 of 1,200 classes" in text(page)
    assert "worst 1,000 of 1,500 groups" in text(page)


def test_a_sweep_with_no_result_says_why(tmp_path):
    jobs = [(nl, result(nl=nl), "Cannot read /home/ann/a.mp4.") for nl in ("none", "gaussian")]
    assert "gaussian: seed 0 failed. Cannot read …/a.mp4." in text(
        report(write_sweep(tmp_path, jobs))
    )


@pytest.mark.parametrize(
    "name",
    [
        "0.1.0/baseline",
        "0.2.0/finished",
        "0.3.0/evaluation",
        pytest.param("0.2.0/runs/i3d-builtin-c141e3", marks=pytest.mark.slow),
        pytest.param("0.3.0/runs/i3d-builtin-b3bc28", marks=pytest.mark.slow),
    ],
)
def test_earlier_releases_have_reports(name, tmp_path):
    folder = shutil.copytree(RELEASED / name, tmp_path / "run")
    page = report(folder, "--no-clips")
    if stored := Result.read(folder):
        assert f"{stored.video_top1:.1f}% top-1" in text(page)
    else:
        assert [line[0] for line in lines(section(page, "score"))] == ["c2d", "i3d", "nl_i3d"]
    assert (section(page, "mistakes") is None) == name.startswith("0.1.0")


def test_bad_arguments_are_named(run, tmp_path):
    assert "is not a folder" in error_of("report", tmp_path / "nothing")
    assert "--videos" in error_of("report", run, "--videos", tmp_path / "nothing")
    assert "must end in .html" in error_of("report", run, "--out", run / "result.json")
    (tmp_path / "empty").mkdir()
    assert "holds no run" in error_of("report", tmp_path / "empty")
    (mine := tmp_path / "mine.html").write_text("mine")
    assert "add --overwrite" in error_of("report", run, "--out", mine)
    nlnet("report", run, "--out", mine, "--overwrite", "--no-clips")
    assert mine.read_text("utf-8").startswith("<!DOCTYPE html>")
