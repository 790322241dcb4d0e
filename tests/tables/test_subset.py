"""--groups, against runs that scored only those groups to begin with."""

import numpy as np
import pytest
from sklearn.metrics import (
    accuracy_score,
    average_precision_score,
    balanced_accuracy_score,
    top_k_accuracy_score,
)

from nlnet.cli.main import main
from nlnet.errors import InputError
from nlnet.runs.intervals import interval
from nlnet.runs.scores import Scores
from nlnet.tables.captions import caption
from nlnet.tables.cells import record
from nlnet.tables.files import read_tables
from nlnet.tables.notes import notes
from results import predicted, result, write, write_runs

E, NAMES = "embedded_gaussian", list("abcdefg")
PEOPLE = np.repeat(["ann", "bo", "cy", "Di Strauß", "ed", "flo"], [9, 12, 7, 15, 10, 8])
FOLDS = np.repeat([0, 1, 2], [21, 22, 18])
VIDEOS, TARGETS = np.array([f"v{n}" for n in range(61)]), np.arange(61) % 7


def probabilities(seed, nl):
    return np.random.default_rng([seed, len(nl)]).random((61, 7)) + 0.3 * np.eye(7)[TARGETS]


def scores_of(seed, nl, kept, targets=TARGETS):
    videos, people = VIDEOS[kept].tolist(), PEOPLE[kept].tolist()
    return Scores(videos, NAMES, probabilities(seed, nl)[kept], targets[kept], people)


def write_folds(root, targets=TARGETS, seeds=(0, 1), **changes):
    for nl, seed, k in ((nl, seed, k) for nl in ("none", E) for seed in seeds for k in range(3)):
        scores = scores_of(seed, nl, k == FOLDS, targets)
        count = len(scores.videos)
        facts = dict.fromkeys(("videos_listed", "videos_expected", "videos_scored"), count)
        facts |= {"options__data__folds": 3, "options__data__fold": k, "protocol__split": "val"}
        facts |= {"class_names": NAMES, "groups": 2}
        scores.save(write(root / f"{nl}{seed}{k}", result(seed, 1.0, nl, **facts | changes)))
    return root


@pytest.fixture(autouse=True)
def no_pictures(monkeypatch):
    monkeypatch.setattr("nlnet.runs.scores.save_confusion", lambda *_: None)


@pytest.mark.parametrize("asked", [["ANN", "bo", "DI STRAUSS"], ["cy", "di strauß"]])
@pytest.mark.filterwarnings("ignore:y_pred contains")
def test_every_figure_is_over_those_groups_alone(tmp_path, asked):
    (table,) = read_tables([write_folds(tmp_path)], groups=asked)
    kept = np.isin(PEOPLE, ["Di Strauß", *map(str.lower, asked)])
    true = TARGETS[kept]
    for row, nl in zip(table.rows, ("none", E), strict=True):
        for seed in (0, 1):
            p = probabilities(seed, nl)[kept]
            expected = {
                "top1": accuracy_score(true, p.argmax(1)),
                "top5": top_k_accuracy_score(true, p, k=5),
                "mean_class": balanced_accuracy_score(true, p.argmax(1)),
            }
            assert {k: row.scores(k)[seed] / 100 for k in expected} == pytest.approx(expected)

    found = record(table.rows[1], table)
    blocks, plain = ([scores_of(seed, nl, kept) for seed in (0, 1)] for nl in (E, "none"))
    hits = [[each.probabilities.argmax(1) == true for each in side] for side in (blocks, plain)]
    assert found["difference"] == pytest.approx(100 * (np.mean(hits[0]) - np.mean(hits[1])))
    ends = found["difference_low"], found["difference_high"]
    assert ends == pytest.approx(interval(blocks, plain))
    assert (found["score_low"], found["score_high"]) == pytest.approx(interval(blocks))
    assert (found["videos_scored"], found["status"]) == (kept.sum(), "")
    assert f"on {kept.sum()} held-out videos" in caption(table)
    assert f"only {', '.join(asked)})" in caption(table)
    assert f"{len(asked)} groups of test videos" in caption(table)
    assert not [note for note in notes(table, [table]) if note.startswith("Only")]


def test_map_is_over_those_groups_alone(tmp_path):
    targets = np.random.default_rng(0).random((61, 7)) < 0.5
    write_folds(tmp_path, targets, [0], video_top1=None, video_top5=None, video_map=1.0)
    (table,) = read_tables([tmp_path], groups=["ann", "flo"])
    kept = np.isin(PEOPLE, ["ann", "flo"])
    expected = 100 * average_precision_score(targets[kept], probabilities(0, "none")[kept])
    assert table.rows[0].scores("map") == {0: pytest.approx(expected)}


def test_by_fold_shows_the_folds_that_hold_the_groups(tmp_path):
    tables = read_tables([write_folds(tmp_path, seeds=[0])], by_fold=True, groups=["ann", "flo"])
    assert [table.groups for table in tables] == [["ann"], ["flo"]]
    assert "8 held-out videos of builtin (7 classes; fold 2; only flo)" in caption(tables[1])
    assert "all of one group" in " ".join(notes(tables[1], tables))


def test_the_command_reads_groups_from_predictions_alone(tmp_path, capsys):
    write_runs(tmp_path, predicted("abcabc", "abbaaa", groups="ppqqrr"))
    main(["table", str(tmp_path), "--groups", "P, q", "--columns", "top1"])
    assert "nl=none   75.0" in capsys.readouterr().out
    for groups, complaint in (("p,s", "“s”. Their groups are: p, q, r"), ("", "group “”")):
        with pytest.raises(SystemExit, match=complaint):
            main(["table", str(tmp_path), "--groups", groups])


@pytest.mark.parametrize("contents", [result(), predicted("ab", "ab")], ids=["scores", "groups"])
def test_a_run_without_scores_or_groups_is_refused(tmp_path, contents):
    with pytest.raises(InputError, match="needs each video's score and group"):
        read_tables([write_runs(tmp_path, contents)], groups=["v0"])


def test_an_official_split_without_the_groups_is_not_averaged(tmp_path):
    splits = [
        predicted("ab", "ab", groups=people, options__data__name="ucf101", options__data__split=n)
        for n, people in ((1, "pq"), (2, "rs"))
    ]
    with pytest.raises(InputError, match="scored none of these groups"):
        read_tables([write_runs(tmp_path, *splits)], groups=["p"])
