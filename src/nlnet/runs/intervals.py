"""95% intervals that cover both the seeds and the choice of test groups.

Every seed is scored on every group, so the two are crossed. The groups' part of the variance is a
jackknife's, and the seeds' part comes from the spread of their scores. Folds are pooled first.
Official splits are averaged, and a group that is in several is left out of all at once.

With G groups and S seeds, the half-width h is given by

    h² = t_{G−1}² · V_groups + t_{S−1}² · V_seeds² / (V_seeds + V_both)

    t_k       Student's 97.5% quantile with k degrees of freedom. Unequal group sizes lower k.
    V_groups  the jackknife variance of the mean over seeds, with one group left out at a time
    V_seeds   the variance of the seeds' scores, divided by S. One seed has no such term.
    V_both    the seed × group interaction, which both of those variances contain

For a difference over n videos, (3/n)² is added to h², because networks that agree on all n may
still differ on a share 3/n of new videos. For a score, h is turned into a Clopper–Pearson interval,
which stays between 0 and 100. benchmarks/intervals.py measures the coverage.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.special import betaincinv, stdtrit

from nlnet.runs.scores import Scores, precisions

Z = 1.959964
Seeds = Sequence[Scores | Sequence[Scores]]


class Evidence(NamedTuple):
    """The arguments of `bounds`."""

    by_seed: np.ndarray
    effects: np.ndarray
    videos: float
    groups: float


def interval(
    scores: Seeds, baseline: Seeds | None = None, metric: str = "top1"
) -> tuple[float, float] | None:
    """In percent, for the mean score over the seeds, or for its difference from the baseline's.

    Each seed's entry is a `Scores`, or a list of them for splits whose scores are averaged. The
    baseline's seeds are paired by position, and its videos by name. A video for which no run
    stored a group counts as its own. None if a run lacks the metric, or there is only one group.
    """
    found = evidence(scores, baseline, metric)
    return in_percent(found, difference=baseline is not None) if found else None


def in_percent(found: Evidence, *, difference: bool) -> tuple[float, float]:
    low, high = bounds(*found, difference=difference)
    return 100 * float(low), 100 * float(high)


def evidence(scores: Seeds, baseline: Seeds | None, metric: str) -> Evidence | None:
    if baseline is not None and len(baseline) != len(scores):
        raise ValueError(f"{len(scores)} seeds cannot be paired with {len(baseline)}.")
    runs = []  # each with its seed's position, and its factor in that seed's figure
    for sign, seeds in ((1, scores), (-1, baseline or [])):
        for seed, entry in enumerate(seeds):
            splits = [entry] if isinstance(entry, Scores) else entry
            runs += [(run, seed, sign / len(splits)) for run in splits]
    if not runs or not all(_has(run, metric) for run, *_ in runs):
        return None

    group_of = {video: video for run, *_ in runs for video in run.videos}
    for run, *_ in runs:
        group_of.update(zip(run.videos, run.groups or (), strict=False))  # type: ignore[arg-type]
    place = {video: number for number, video in enumerate(group_of)}
    names, groups = np.unique(list(group_of.values()), return_inverse=True)
    if len(names) < 2:
        return None

    by_seed, effects = np.zeros(len(scores)), np.zeros((len(scores), len(names)))
    weights = np.zeros(len(place))  # of each video in the score
    for run, seed, factor in runs:
        videos = np.array([place[video] for video in run.videos])
        terms = _terms(run, metric)
        by_seed[seed] += factor * terms.by_class.mean()
        effects[seed] += factor * _group_effects(terms, groups[videos], len(names))
        np.add.at(weights, videos, max(factor, 0) / len(scores) * _weights(terms, len(videos)))
    sizes = np.bincount(groups, weights)
    return Evidence(by_seed, effects, 1 / (weights**2).sum(), sizes.sum() ** 2 / (sizes**2).sum())


def bounds(
    by_seed: np.ndarray, effects: np.ndarray, videos: float, groups: float, *, difference: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The interval as shares of 1. Any leading dimensions are separate experiments.

    Args:
        by_seed: each seed's score, or difference [..., seeds].
        effects: how far that falls when a group is left out [..., seeds, groups].
        videos, groups: their effective numbers, which are lower where their weights differ.
    """
    S, G = effects.shape[-2:]
    mean = by_seed.mean(-1)
    squared = squared_half_width(*variances(by_seed, effects), S, min(G - 1, groups))
    if difference:
        half = np.sqrt(squared + unseen_disagreement(videos) ** 2)
        return (mean - half).clip(-1), (mean + half).clip(max=1)
    # A score is skewed near 0 and 1. This is Clopper and Pearson's interval for the n independent
    # videos that would be as uncertain. Few groups may all be easy by luck, so the videos of one
    # are taken to correlate by 1/2G at least.
    most = 1 / (1 / videos + (1 / groups - 1 / videos) / (2 * G))
    mean = mean.clip(1e-9, 1 - 1e-9)
    n = np.minimum(most, Z**2 * mean * (1 - mean) / (squared + 1e-30))
    right, wrong = n * mean, n * (1 - mean)
    return betaincinv(right, wrong + 1, 0.025), betaincinv(right + 1, wrong, 0.975)


def variances(by_seed: np.ndarray, effects: np.ndarray) -> tuple[Any, Any, Any]:
    """Of the mean: from the groups, from the seeds, and their interaction, which both contain."""
    S, G = effects.shape[-2:]
    jackknife = (G - 1) / G
    of_groups = jackknife * (effects.mean(-2) ** 2).sum(-1)
    if S == 1:
        return of_groups, 0, 0
    return of_groups, by_seed.var(-1, ddof=1) / S, jackknife * effects.var(-2, ddof=1).sum(-1) / S


def squared_half_width(of_groups: Any, of_seeds: Any, of_both: Any, S: int, k: float) -> Any:
    """For S seeds, and groups with k degrees of freedom."""
    # Each part has its own t quantile, since many groups cannot make up for few seeds.
    squared = stdtrit(k, 0.975) ** 2 * of_groups
    if S == 1:
        return squared
    # Each part holds the seed × group noise, so the seeds' is shrunk. Subtracting the noise
    # would often leave nothing of a real seed effect, and cover as little as 91% of the time.
    return squared + stdtrit(S - 1, 0.975) ** 2 * of_seeds**2 / (of_seeds + of_both + 1e-30)


def unseen_disagreement(videos: float) -> float:
    """Networks that agree on all of n videos may still differ on 3/n of others."""
    return 3 / videos


class _Terms(NamedTuple):
    """A metric as a mean over classes, each of which is a mean over its members.

    Top-1 has one class with every video in it. All but `by_class` have an entry for each pair of
    a video and a class whose figure it moves.
    """

    by_class: np.ndarray
    videos: np.ndarray
    classes: np.ndarray
    is_member: np.ndarray
    residuals: np.ndarray  # how far the video raises the class's figure, times the class's members


def _has(run: Scores, metric: str) -> bool:
    if metric not in ("top1", "top5", "mean_class", "map"):
        raise ValueError(f"There is no metric {metric!r}.")
    if run.multi_label:
        return metric == "map" and bool(run.targets.any())
    return bool(run.videos) and metric != "map" and not (metric == "top5" and run.best_only)


def _terms(run: Scores, metric: str) -> _Terms:
    if metric == "map":
        occurs = run.targets.any(0)
        positive = run.targets.T[occurs] > 0  # [classes, videos]
        each = map(_average_precision, run.probabilities.T[occurs], positive)
        by_class, residuals = map(np.array, zip(*each, strict=True))
        classes, videos = np.indices(positive.shape).reshape(2, -1)
        return _Terms(by_class, videos, classes, positive.ravel(), residuals.ravel())
    hits = run.hits(5 if metric == "top5" else 1)
    classes = np.unique(run.targets * (metric == "mean_class"), return_inverse=True)[1]
    by_class = np.bincount(classes, hits) / np.bincount(classes)
    everyone = np.ones(len(hits), bool)
    return _Terms(by_class, np.arange(len(hits)), classes, everyone, hits - by_class[classes])


def _average_precision(score: np.ndarray, is_positive: np.ndarray) -> tuple[float, np.ndarray]:
    """A class's figure, and its derivative by each video's weight, times the positives."""
    precision, retrieved = precisions(score, is_positive)
    order = np.argsort(score[is_positive])
    # A video counts in the precision of every positive that scores no higher.
    passed = np.searchsorted(score[is_positive][order], score, side="right")
    gain, loss = (np.append(0, (x / retrieved)[order].cumsum())[passed] for x in (1, precision))
    residuals = is_positive * gain - loss
    residuals[is_positive] += precision - precision.mean()
    return precision.mean(), residuals


def _group_effects(terms: _Terms, groups: np.ndarray, count: int) -> np.ndarray:
    """How far the metric falls when each group is left out. For mAP that is to first order."""
    C = len(terms.by_class)
    cells, cell_of = np.unique(groups[terms.videos] * C + terms.classes, return_inverse=True)
    group, label = np.divmod(cells, C)
    left = np.bincount(terms.classes, terms.is_member)[label] - np.bincount(
        cell_of, terms.is_member
    )
    falls = np.bincount(cell_of, terms.residuals) / left.clip(1)
    # A class that lies within one group leaves the mean with it.
    falls = np.where(left > 0, falls, terms.by_class[label] - terms.by_class.mean())
    classes_left = C - np.bincount(group, left == 0, count)
    return np.bincount(group, falls, count) / classes_left.clip(1)


def _weights(terms: _Terms, count: int) -> np.ndarray:
    """Each video's weight in the metric. Its several labels add up as independent ones do."""
    members = np.bincount(terms.classes, terms.is_member)
    shares = terms.is_member / members[terms.classes] / len(members)
    return np.sqrt(np.bincount(terms.videos, shares**2, count))
