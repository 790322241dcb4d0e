import logging
import shutil
from pathlib import Path

import numpy as np
import pytest
from matplotlib.image import imread
from sklearn import metrics

from nlnet.errors import InputError
from nlnet.runs.confusion import _labels
from nlnet.runs.records import Result
from nlnet.runs.scores import Scores
from results import result, write
from runs import rows_of, train, write_classes

RELEASED = Path(__file__).parents[1] / "released"
NAMES = ["=1+1", "打太极拳", "$5 and $\\x{", "a;b,\n" + "long " * 20]


def scores_of(names=NAMES, videos=60, multi_label=False, seed=0):
    rng, shape = np.random.default_rng(seed), (videos, len(names))
    targets = rng.random(shape) < 0.4 if multi_label else rng.integers(len(names), size=videos)
    files = [f"-{seed}/{n}.mp4" for n in range(videos)]
    groups = [f"@person{n % 7}" for n in range(videos)]
    return Scores(files, names, rng.random(shape, np.float32), targets, groups)


def column(path, name):
    return [float(row[name]) for row in rows_of(path)]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("multi_label", [False, True])
def test_saved_scores_come_back_and_the_table_by_class_is_right(tmp_path, multi_label, caplog):
    saved, table = scores_of(multi_label=multi_label), tmp_path / "classes.csv"
    saved.save(tmp_path)
    np.testing.assert_equal(vars(Scores.read(tmp_path)), vars(saved))
    assert imread(tmp_path / "confusion.png").shape[1] < 1200
    assert not [record for record in caplog.records if record.levelno >= logging.WARNING]

    p, targets = saved.probabilities, saved.targets
    predicted = p > 0.5 if multi_label else p.argmax(1)
    precision, recall, _, videos = metrics.precision_recall_fscore_support(
        targets, predicted, average=None
    )
    assert [row["class"] for row in rows_of(table)] == ["'=1+1", *NAMES[1:]]
    assert column(table, "videos") == list(videos)
    assert column(table, "recall") == pytest.approx(100 * recall, abs=0.006)
    assert column(table, "precision") == pytest.approx(100 * precision, abs=0.006)
    if multi_label:
        expected = 100 * metrics.average_precision_score(targets, p, average=None)
        assert column(table, "average_precision") == pytest.approx(expected, abs=0.006)
    else:
        mistakes = metrics.confusion_matrix(targets, predicted) * (1 - np.eye(4))
        assert column(table, "times") == list(mistakes.max(1))
        others = [row["mistaken_for"].removeprefix("'") for row in rows_of(table)]
        assert others == [NAMES[n] for n in mistakes.argmax(1)]


@pytest.mark.filterwarnings("error")
def test_hundreds_of_classes_some_without_videos(tmp_path):
    scores_of([f"class {n}" for n in range(400)], videos=300).save(tmp_path)
    assert 800 < len(imread(tmp_path / "confusion.png")) < 1500
    rows = rows_of(tmp_path / "classes.csv")
    assert {row["recall"] for row in rows if row["videos"] == "0"} == {""}


def test_names_that_cannot_be_drawn_whole_stay_apart():
    names = ["plain", "\U0010fffd", "a" * 40 + "1" + "a" * 40, "a" * 40 + "2" + "a" * 40, "ℊ"]
    labels, fonts = _labels(names)
    assert (labels[0], labels[1], labels[4]) == ("plain", "#1", "ℊ")
    assert [label[-3:] for label in labels[2:4]] == [" #2", " #3"]
    assert len(fonts) == 2  # the last name needs another of matplotlib's own fonts


def test_a_picture_that_fails_costs_only_itself(tmp_path, caplog):
    (tmp_path / "confusion.png").mkdir()
    scores_of().save(tmp_path)
    assert "confusion.png could not be drawn" in caplog.text
    assert Scores.read(tmp_path).metrics() == scores_of().metrics()


def test_a_file_without_a_group_is_one_with_its_segments():
    videos = ["a.mp4#t=0,2", "a.mp4#t=2,3.5", "b.mp4", "c.mp4"]
    scores = Scores(videos, ["x"], np.ones((4, 1)), np.zeros(4, int), [None, None, None, "ann"])
    assert scores.groups == ["a.mp4", "a.mp4", "b.mp4", "ann"]


def test_a_released_run_gives_top_1_and_admits_what_it_lacks():
    folder = RELEASED / "0.2.0/finished"
    scores = Scores.read(folder)
    assert scores.metrics() == {"top1": Result.read(folder).video_top1, "mean_class": 75}
    assert scores.groups is None
    assert Scores.read(RELEASED / "0.1.0/baseline") is None  # it has no predictions.csv


def test_predictions_alone_give_back_names_that_look_like_formulas(tmp_path):
    saved = scores_of()
    saved.save(write(tmp_path, result(class_names=NAMES, videos_scored=60)))
    (tmp_path / "scores.npz").unlink()
    read = Scores.read(tmp_path)
    assert (read.videos, read.groups) == (saved.videos, saved.groups)
    assert read.metrics() == {k: v for k, v in saved.metrics().items() if k != "top5"}


@pytest.mark.parametrize(
    ("name", "contents"),
    [
        ("scores.npz", ""),
        ("scores.npz", "PK\x03\x04 cut short"),
        ("scores.npz", "no archive"),
        ("predictions.csv", ""),
        ("predictions.csv", "video,label,predicted\na,same,same\n"),
        ("predictions.csv", "video,label,predicted\na,same,unknown\n"),
    ],
)
def test_a_damaged_file_is_named(tmp_path, name, contents):
    shutil.copy(RELEASED / "0.2.0/finished/result.json", tmp_path)
    (tmp_path / name).write_text(contents)
    with pytest.raises(InputError, match=f"{name} is damaged"):
        Scores.read(tmp_path)


@pytest.mark.parametrize("multi_label", [False, True])
def test_folds_are_pooled_by_class_name(multi_label):
    a, b = scores_of(multi_label=multi_label), scores_of(videos=20, multi_label=multi_label, seed=1)
    targets = b.targets[:, ::-1] if multi_label else 3 - b.targets
    turned = Scores(b.videos, NAMES[::-1], b.probabilities[:, ::-1], targets, b.groups)
    expected = Scores(
        a.videos + b.videos,
        NAMES,
        np.concatenate([a.probabilities, b.probabilities]),
        np.concatenate([a.targets, b.targets]),
        a.groups + b.groups,
    )
    np.testing.assert_equal(vars(Scores.pooled([a, turned])), vars(expected))


def test_uneven_classes_add_mean_class_accuracy_and_chance_to_the_headline(tmp_path):
    for split, first in (("train", 0), ("val", 20)):
        write_classes(tmp_path / "videos" / split, ["ant"], videos=9, first=first)
        write_classes(tmp_path / "videos" / split, ["ant", "bee"], videos=1, first=first)
    train(tmp_path / "videos", tmp_path / "run", "recipe.epochs=2")
    rows = rows_of(tmp_path / "run/predictions.csv")
    labels, predicted = ([row[key] for row in rows] for key in ("label", "predicted"))
    mean_class = 100 * metrics.balanced_accuracy_score(labels, predicted)
    headline = str(Result.read(tmp_path / "run"))
    assert f"mean-class accuracy is {mean_class:.1f}%" in headline
    assert "commonest class scores 90.0%" in headline
    assert rows_of(tmp_path / "run/metrics.csv")[-1]["val_clip_mean_class"]


@pytest.mark.parametrize(
    ("changes", "ending"),
    [
        ({}, "from 1 clip of 8 frames each."),
        (
            {"video_interval": [41.04, 60], "groups": 9},
            "each. 95% interval over 9 groups: 41.0 to 60.0.",
        ),
        ({"groups": 1}, "each. They are all of one group, which gives no interval."),
        ({"protocol__split": "train"}, "training videos, so this is no measure of new ones."),
    ],
)
def test_the_headline(tmp_path, changes, ending):
    headline = str(Result.read(write(tmp_path, result(**changes))))
    assert headline.startswith("Video top-1 50.0% on 512 of 512 ")
    assert headline.endswith(ending)
