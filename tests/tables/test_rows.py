"""Folds, official splits and intervals."""

import numpy as np
import pytest
from scipy.stats import binomtest
from sklearn.metrics import accuracy_score, average_precision_score, balanced_accuracy_score

from nlnet.runs.intervals import interval
from nlnet.runs.scores import Scores
from nlnet.tables.captions import caption
from nlnet.tables.cells import record
from nlnet.tables.files import read_tables
from nlnet.tables.notes import notes
from results import cells, predicted, result, tables_of, write, write_runs, write_sweep

E = "embedded_gaussian"
LABELS, STARTS = "abcaab" + "abc" + "aacabaaa", (0, 6, 9, 17)  # three folds of different sizes


def guesses(seed, nl):
    rng = np.random.default_rng([seed, len(nl)])
    return "".join(label if rng.random() < 0.6 else rng.choice(list("abc")) for label in LABELS)


def fold(k, seed=0, nl="none", **changes):
    start, end = STARTS[k : k + 2]
    facts = {
        "first": start,
        "groups": [f"person{k}"] * (end - start),
        "options__data__folds": 3,
        "options__data__fold": k,
        "protocol__split": "val",
        "data_digests": {"train": f"train{k}", "val": f"val{k}"},
        "folds_digest": "all",
        "training__videos": len(LABELS) - (end - start),
        "training__steps": 100 - (end - start),
    }
    return predicted(LABELS[start:end], guesses(seed, nl)[start:end], seed, nl, **facts | changes)


def folds(seed=0, nl="none", **changes):
    return [fold(k, seed, nl, **changes) for k in range(3)]


def whole(seed, nl):
    """The scores of all folds, as if one run had made them."""
    numbers = [["abc".index(letter) for letter in text] for text in (guesses(seed, nl), LABELS)]
    people = [f"person{k}" for k in np.repeat(range(3), np.diff(STARTS))]
    videos = [f"v{n}" for n in range(len(LABELS))]
    return Scores(videos, list("abc"), np.eye(3)[numbers[0]], np.array(numbers[1]), people)


def split(number, top1, seed=0, nl="none"):
    data = {"options__data__name": "ucf101", "options__data__split": number}
    hits = top1 * number // 10  # so that a mean differs from a pooled score
    guessed = "a" * hits + "b" * (10 * number - hits)
    digests = {"test": str(number)}
    return predicted(
        "a" * 10 * number, guessed, seed, nl, 100 * number, data_digests=digests, **data
    )


def test_folds_pool_into_one_row_a_model_over_all_videos(tmp_path):
    results = [r for nl in ("none", E) for seed in (0, 1) for r in folds(seed, nl)]
    (table,) = tables_of(tmp_path, *results[::-1])
    for row, nl in zip(table.rows, ("none", E), strict=True):
        for metric, score in (("top1", accuracy_score), ("mean_class", balanced_accuracy_score)):
            expected = {s: 100 * score(list(LABELS), list(guesses(s, nl))) for s in (0, 1)}
            assert row.scores(metric) == pytest.approx(expected)

    found = record(table.rows[1], table)
    blocks, plain = ([whole(seed, nl) for seed in (0, 1)] for nl in (E, "none"))
    ends = found["difference_low"], found["difference_high"]
    assert ends == pytest.approx(interval(blocks, plain))
    assert (found["score_low"], found["score_high"]) == pytest.approx(interval(blocks))
    assert (found["seeds"], found["videos_scored"], found["status"]) == (2, 17, "")
    assert caption(table) == (
        "Video-level accuracy (%) on 17 held-out videos of builtin (3 classes; 3 folds pooled). "
        "Scores are the mean ± standard deviation over 2 seeds; Δ is the difference from "
        "“nl=none”, paired by seed; brackets are 95% intervals of top-1 over seeds and 3 groups of "
        "test videos."
    )


def test_a_seed_that_lacks_a_fold_has_no_score(tmp_path):
    results = [*folds(0), *folds(1)[:2], *folds(0, E)[1:]]
    (table,) = tables_of(tmp_path, *results)
    shown = cells(table)
    assert (shown["seeds"], shown["status"]) == (["1", "0"], ["1 fold missing"] * 2)
    assert shown["top-1"] == [
        f"{100 * accuracy_score(list(LABELS), list(guesses(0, 'none'))):.1f}",
        "",
    ]
    assert record(table.rows[1], table)["top1"] is None
    assert "nl=none: seed 1 lacks fold 2" in " ".join(notes(table, [table]))


def test_one_fold_shows_its_score_only_on_request_and_says_so(tmp_path):
    (table,) = tables_of(tmp_path, fold(1))
    assert "top-1" not in cells(table)
    assert cells(table)["status"] == ["2 folds missing"]
    write_runs(tmp_path, *folds())
    tables = read_tables([tmp_path], by_fold=True)
    assert [table.rows[0].scores("top1")[0] for table in tables] == [
        r["video_top1"] for r in folds()
    ]
    assert "3 held-out videos of builtin (3 classes; fold 1)" in caption(tables[1])


def test_a_sweeps_folds_show_their_states(tmp_path):
    states = ("finished", "Out of memory.", "unfinished")
    jobs = [("plain", contents, state) for contents, state in zip(folds(), states, strict=True)]
    (table,) = read_tables([write_sweep(tmp_path, jobs)])
    assert cells(table)["status"] == ["1 fold failed, 1 fold unfinished"]


@pytest.mark.parametrize(
    "change",
    [
        {"data_digests": {"train": "train1", "val": "other"}},
        {"options__data__holdout_seed": 1},
        {"options__data__folds": 4},
        {"first": 100},
    ],
    ids=str,
)
def test_a_fold_of_other_videos_is_never_paired(tmp_path, change):
    tables = tables_of(tmp_path, *folds(), fold(0, nl=E), fold(2, nl=E), fold(1, nl=E, **change))
    assert len(tables) == 2
    assert [row.name for table in tables for row in table.rows if row.finished] == ["nl=none"]


def test_folds_of_a_list_that_changed_in_between_are_not_pooled(tmp_path):
    grown = tables_of(tmp_path, fold(0), fold(1), fold(2, folds_digest="other"))
    assert [cells(table)["seeds"] for table in grown] == [["0"], ["0"]]
    (shuffled,) = tables_of(tmp_path, fold(0), fold(1), fold(2, first=8))
    assert (cells(shuffled)["seeds"], cells(shuffled)["status"]) == (["0"], ["folds overlap"])


@pytest.mark.parametrize(("scored", "words"), [("test", "test"), ("val", "held-out")])
def test_folds_that_all_score_the_same_videos_are_averaged(tmp_path, scored, words):
    data = {"options__data__folds": 2, "protocol__split": scored}
    runs = [
        predicted("abca", g, options__data__fold=k, **data) for k, g in enumerate(["abca", "abbb"])
    ]
    (table,) = tables_of(tmp_path, *runs)
    assert table.rows[0].scores("top1") == {0: 75}
    assert f"4 {words} videos of builtin (3 classes; mean of 2 folds)" in caption(table)


def test_map_is_taken_over_the_videos_of_all_folds(tmp_path):
    rng = np.random.default_rng(0)
    scores, targets = rng.random((17, 3)), rng.random((17, 3)) < 0.5
    for k in range(3):
        folder = write(tmp_path / str(k), fold(k, video_top1=None, video_top5=None, video_map=1.0))
        own = slice(*STARTS[k : k + 2])
        videos = [f"v{n}" for n in range(17)][own]
        Scores(videos, list("abc"), scores[own], targets[own], videos).save(folder)
    (table,) = read_tables([tmp_path])
    expected = 100 * average_precision_score(targets, scores)
    assert table.rows[0].scores("map") == {0: pytest.approx(expected)}


def test_official_splits_give_their_mean_however_often_each_was_run(tmp_path):
    plain = [split(1, 10), split(1, 30), split(2, 50), split(3, 80)]
    (table,) = tables_of(tmp_path, *plain, split(1, 90, nl=E), split(3, 90, nl=E))
    assert cells(table)["top-1"] == ["50.0", ""]
    assert cells(table)["status"] == ["", "1 split missing"]
    assert "10 / 20 / 30 test videos of ucf101 (3 classes; mean of 3 splits)" in caption(table)
    (table,) = tables_of(tmp_path / "alone", split(2, 50))
    assert "20 test videos of ucf101 (3 classes; split 2)" in caption(table)


def test_one_video_of_thirty_is_no_certain_difference(tmp_path):
    labels = "abc" * 10
    results = [
        predicted(labels, "b" * wrong + labels[wrong:], seed, nl)
        for nl, wrong in (("none", 1), (E, 0))
        for seed in range(3)
    ]
    (table,) = tables_of(tmp_path, *results)
    found = record(table.rows[1], table)
    assert found["difference_low"] < 0 < found["difference"] < found["difference_high"]

    for path in tmp_path.glob("*/predictions.csv"):
        path.unlink()
    (table,) = read_tables([tmp_path])
    assert cells(table)["Δ"] == ["", "+3.3"]
    assert record(table.rows[1], table)["difference_low"] is None
    assert "not stored for these runs, so there is no interval" in notes(table, [table])[0]


def test_one_seed_has_an_interval_that_covers_only_the_videos(tmp_path):
    (table,) = tables_of(tmp_path, predicted("abc" * 100, "abb" * 100))
    found = record(table.rows[0], table)
    exact = 100 * np.array(binomtest(200, 300).proportion_ci())
    assert (found["score_low"], found["score_high"]) == pytest.approx(exact, abs=0.2)
    assert cells(table)["95% CI"] == [f"[{found['score_low']:.1f}, {found['score_high']:.1f}]"]
    assert "over test videos, but not over seeds" in caption(table)
    assert "mean-class" not in cells(table)


def test_a_row_that_stored_no_groups_says_so_beside_one_that_did(tmp_path):
    results = predicted("abca", "abcb"), predicted("abca", "abca", nl=E, groups="ppqq")
    (table,) = tables_of(tmp_path, *results)
    note = "nl=none: no groups are stored, so its interval takes videos as independent."
    assert note in notes(table, [table])


def test_uneven_classes_show_mean_class_accuracy_and_chance(tmp_path):
    labels = "a" * 18 + "bc"
    results = predicted(labels, "a" * 20), predicted(labels, "b" * 9 + labels[9:], nl=E)
    (table,) = tables_of(tmp_path, *results, metric="mean_class")
    assert (cells(table)["top-1"], cells(table)["mean-class"]) == (
        ["90.0", "55.0"],
        ["33.3", "83.3"],
    )
    assert cells(table)["Δ [95% CI]"][1].startswith("+50.0 [")
    assert "always guessing the commonest has a top-1 of 90.0" in notes(table, [table])[0]

    recorded = result(video_mean_class=40.0, chance=80.0, uneven_classes=True)
    assert cells(tables_of(tmp_path / "recorded", recorded)[0])["mean-class"] == ["40.0"]


def test_training_videos_are_labelled_and_get_no_interval(tmp_path):
    (table,) = tables_of(tmp_path, predicted("abc", "abc", protocol__split="train"))
    assert cells(table)["status"] == ["training videos"]
    assert "on 3 training videos" in caption(table)
    assert record(table.rows[0], table)["score_low"] is None
