import runpy
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import stats
from sklearn.metrics import average_precision_score, balanced_accuracy_score

from nlnet.runs.intervals import _group_effects, _terms, interval
from nlnet.runs.scores import Scores

simulation = SimpleNamespace(
    **runpy.run_path(str(Path(__file__).parents[2] / "benchmarks/intervals.py"))
)


def run(hits, group_size=1, first=0):
    """Two classes in turn. Videos and groups are numbered from `first`."""
    numbers = first + np.arange(len(hits))
    targets = numbers % 2
    probabilities = np.eye(2)[np.where(hits, targets, 1 - targets)]
    groups = [f"person{n // group_size}" for n in numbers]
    return Scores([f"{n}.mp4" for n in numbers], ["a", "b"], probabilities, targets, groups)


def right(count, of, **options):
    return run(np.arange(of) < count, **options)


def width(bounds):
    return bounds[1] - bounds[0]


@pytest.mark.parametrize("groups", [4, 15, 70])
@pytest.mark.parametrize("seeds", [1, 3, 5])
def test_intervals_cover_the_truth_and_are_not_much_wider_than_students(groups, seeds):
    fewest = min(groups, seeds) if seeds > 1 else groups
    student = stats.t.ppf(0.975, fewest - 1) / stats.norm.ppf(0.975)
    for name in ("seeds", "unequal groups", "98% and 96%"):
        results = simulation.simulate(simulation.WORLDS[name], groups, seeds, trials=1000)
        for difference in (True, False):
            covered, relative = results[difference, "all seeds" if seeds > 1 else "these runs"]
            assert covered >= 93
            assert relative < 2 * student


@pytest.mark.parametrize("seeds", [1, 3])
@pytest.mark.parametrize("difference", [False, True])
def test_the_simulation_computes_the_products_interval(seeds, difference):
    drawn = simulation.draw(
        np.random.default_rng(0), simulation.WORLDS["unequal groups"], 6, seeds, 1
    )
    labels = np.arange(drawn.sizes.sum()) % 3
    ours, theirs = (
        [simulation.as_scores(margins, labels, drawn.sizes) for margins in network]
        for network in drawn.margins[0]
    )
    _, low, high = 100 * np.ravel(simulation.top1(drawn, difference))
    assert interval(ours, theirs if difference else None) == pytest.approx((low, high))


@pytest.mark.parametrize("count", [0, 1, 700, 999, 1000])
def test_independent_videos_get_the_binomial_interval(count):
    expected = stats.binomtest(count, 1000).proportion_ci()
    assert interval([right(count, 1000)]) == pytest.approx(100 * np.array(expected), abs=0.01)


def test_a_difference_over_equal_groups_is_the_paired_t_interval_with_a_floor():
    a, b = np.random.default_rng(0).random((2, 8, 50)) < 0.7
    expected = 100 * np.array(stats.ttest_rel(a.mean(1), b.mean(1)).confidence_interval())
    actual = interval([run(a.ravel(), 50)], [run(b.ravel(), 50)])
    assert np.mean(actual) == pytest.approx(expected.mean())
    assert width(actual) == pytest.approx(np.hypot(width(expected), 2 * 100 * 3 / 400))


def test_one_video_in_thirty_is_no_finding_however_many_seeds_agree():
    low, high = interval([right(28, 30)] * 3, [right(27, 30)] * 3)
    assert low < -2.2 < 8.9 < high  # a paired bootstrap's


@pytest.mark.parametrize("metric", ["top1", "top5", "mean_class"])
def test_a_tie_has_width(metric):
    perfect = [right(30, 30)] * 3
    assert interval(perfect, perfect, metric) == pytest.approx((-10, 10))
    assert interval(perfect, None, metric) == pytest.approx((100 * 0.025 ** (1 / 30), 100))


def test_four_people_without_a_mistake_promise_less_than_as_many_videos_of_strangers():
    assert interval([right(100, 100, group_size=25)])[0] < 90 < 96 < interval([right(100, 100)])[0]


def test_seeds_that_disagree_give_about_students_interval():
    counts = np.array([5000, 7000, 6500])
    expected = stats.ttest_1samp(counts / 100 - 60, 0).confidence_interval()
    actual = interval([right(n, 10_000) for n in counts], [right(6000, 10_000)] * 3)
    assert actual == pytest.approx(expected, abs=0.05)


def test_copies_within_a_group_add_no_certainty():
    hits = np.arange(40) < 28
    assert interval([run(hits.repeat(9), 9)]) == pytest.approx(interval([run(hits)]))


def test_videos_are_matched_by_name_and_a_run_without_groups_takes_the_others():
    a, b = (run(hits, 4) for hits in np.random.default_rng(0).random((2, 40)) < 0.7)
    backwards = Scores(b.videos[::-1], b.class_names, b.probabilities[::-1], b.targets[::-1])
    assert interval([a], [backwards]) == pytest.approx(interval([a], [b]))
    assert interval([backwards], [a]) == pytest.approx(interval([b], [a]))


def test_splits_are_averaged_and_shared_groups_count_once():
    a, b = right(28, 40, group_size=4), right(20, 40, group_size=4)
    assert interval([[a, a, a]], [[b, b, b]]) == pytest.approx(interval([a], [b]))
    c, d = right(10, 20, first=40), right(12, 20, first=40)
    assert np.mean(interval([[a, c]], [[b, d]])) == pytest.approx((20 - 10) / 2)
    others = right(28, 40, group_size=4, first=40)
    assert interval([[a, others]]) == pytest.approx(interval([Scores.pooled([a, others])]), abs=2)


def test_what_has_no_interval():
    scores = right(7, 10)
    assert interval([]) is None
    assert interval([right(7, 10, group_size=10)]) is None
    assert interval([scores], metric="map") is None
    assert interval([scores], [replace(scores, best_only=True)], "top5") is None


def test_two_opposite_groups_and_seeds_stay_within_the_possible():
    ours = [right(10, 11, group_size=10), right(0, 11, group_size=10)]
    assert interval(ours) == pytest.approx((0, 100), abs=0.01)
    assert interval(ours, ours[::-1]) == (-100, 100)


@pytest.mark.filterwarnings("ignore:y_pred contains classes")
@pytest.mark.parametrize("metric", ["mean_class", "map"])
def test_group_effects_are_those_of_leaving_the_group_out(metric):
    rng, groups = np.random.default_rng(0), np.arange(1200) // 40
    if metric == "map":
        targets = rng.random((1200, 3)) < 0.3
        scores = (rng.normal(size=(1200, 3)) + targets).round(1)  # with ties
        reference, tolerance = average_precision_score, 4e-4
    else:
        targets = np.where(groups == 0, 3, rng.integers(3, size=1200))  # a class of one group
        scores = rng.normal(size=(1200, 4)) + np.eye(4)[targets]
        reference, tolerance = lambda y, p: balanced_accuracy_score(y, p.argmax(1)), 1e-12
    without = [reference(targets[groups != g], scores[groups != g]) for g in range(30)]
    expected = reference(targets, scores) - np.array(without)
    actual = _group_effects(_terms(Scores([], [], scores, targets), metric), groups, 30)
    assert expected.std() > 5 * tolerance
    assert actual == pytest.approx(expected, abs=tolerance)
