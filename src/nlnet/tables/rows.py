"""A row's figures: each seed's score over its folds, their mean, and the paired difference."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from statistics import fmean, median, stdev
from typing import NamedTuple

from nlnet.runs.costs import Costs, network_key
from nlnet.runs.events import event_metrics
from nlnet.runs.identity import Key, Part
from nlnet.runs.intervals import Evidence, evidence, in_percent
from nlnet.runs.records import Result
from nlnet.runs.scores import Scores
from nlnet.tables.runs import Run

METRICS = {"top1": "top-1", "top5": "top-5", "mean_class": "mean-class", "map": "mAP"}
Bounds = tuple[float, float]


class Summary(NamedTuple):
    seeds: int
    mean: float
    deviation: float | None = None  # the sample standard deviation; one seed has none


class RowCost(NamedTuple):
    milliseconds: float  # for one clip: the median over the turns
    deviation: float  # the median absolute one, which a few disturbed turns do not move
    peak_bytes: int


def summarise(values: list[float]) -> Summary | None:
    if not values:
        return None
    deviation = stdev(values) if len(values) > 1 else None
    return Summary(len(values), fmean(values), deviation)


@dataclass(eq=False)
class Seed:
    """A row's finished runs of one seed. Folds are pooled, and splits and repeats are averaged."""

    by_part: dict[Part | None, list[Run]]  # a part has several if it was repeated or copied

    @property
    def runs(self) -> list[Run]:
        return [run for runs in self.by_part.values() for run in runs]

    @property
    def lacking(self) -> list[Part | None]:
        return [part for part, runs in self.by_part.items() if not runs]

    @cached_property
    def overlaps(self) -> bool:
        """Whether folds share a video, and so were not drawn from the same list."""
        if self.lacking:
            return False
        videos: list[str] = []
        for run in self._units()[0]:
            videos += set(run.videos or ())
        return len(set(videos)) < len(videos)

    def scores(self) -> list[Scores]:
        """One for each of `_units`, but none at all if a run has stored none."""
        found = []
        for unit in self._units():
            parts = []
            for run in unit:
                scores = run.scores()
                if scores is None:
                    return []
                parts.append(scores)
            found.append(Scores.pooled(parts) if len(parts) > 1 else parts[0])
        return found

    @cached_property
    def figures(self) -> dict[str, float]:
        """Each metric, "chance", and "uneven", which is above 0 if the classes are uneven."""
        by_unit = [_recorded([run.result for run in unit if run.result]) for unit in self._units()]
        # Pooled folds need every video's scores for these, and so do the runs of 0.2.0.
        if not all("mean_class" in figures or "map" in figures for figures in by_unit):
            for figures, scores in zip(by_unit, self.scores(), strict=False):
                computed = {
                    "chance": scores.chance(),
                    "uneven": scores.uneven(),
                    **scores.metrics(),
                }
                for key, value in computed.items():
                    if value is not None:
                        figures.setdefault(key, value)
        for figures, unit in zip(by_unit, self._units(), strict=True):
            figures |= event_metrics([each for run in unit for each in run.recordings()])
        shared = [key for key in by_unit[0] if all(key in figures for figures in by_unit)]
        return {key: fmean(figures[key] for figures in by_unit) for key in shared}

    def _units(self) -> list[list[Run]]:
        """The sets of runs that give one score each: a run of every fold, or else a single run."""
        # However often each part was repeated, all of them weigh the same.
        repeats = [len(runs) for runs in self.by_part.values()]
        is_pooled = any(run.is_pooled for run in self.runs)
        units = []
        for turn in range(math.lcm(*repeats)):
            one_of_each = [runs[turn % len(runs)] for runs in self.by_part.values()]
            if is_pooled:
                units.append(one_of_each)
            else:
                units += [[run] for run in one_of_each]
        return units


def _recorded(results: list[Result]) -> dict[str, float]:
    """The figures that result.json gives. Only top-1 and top-5 can be pooled from those."""
    # With --groups, a fold may have scored no video.
    results = [result for result in results if result.videos_scored] or results[:1]
    if len(results) == 1:
        (result,) = results
        stored = {metric: getattr(result, f"video_{metric}") for metric in METRICS}
        if result.chance is not None:
            stored |= {"chance": result.chance, "uneven": result.uneven_classes}
        return {key: value for key, value in stored.items() if value is not None}

    weights = [result.videos_scored for result in results]
    pooled = {}
    for metric in ("top1", "top5"):
        values = [getattr(result, f"video_{metric}") for result in results]
        if None not in values:
            pooled[metric] = fmean(values, weights)
    return pooled


@dataclass(eq=False)
class ResultRow:
    """Runs that differ in nothing but the seed, and the fold or official split."""

    name: str
    variant: Key  # with the digests of its code among the facts
    runs: list[Run]
    parts: Sequence[Part | None]  # what a seed needs for a score
    baseline: "ResultRow | None" = None
    _evidence: dict[object, Evidence | None] = field(default_factory=dict)

    @property
    def has_blocks(self) -> bool:
        return self.variant.options["model.nl"] != "none"

    @property
    def has_labels(self) -> bool:
        return any(r.video_top1 is not None or r.video_map is not None for r in self.results)

    @property
    def results(self) -> list[Result]:
        return [run.result for run in self.runs if run.result]

    @cached_property
    def seeds(self) -> dict[int | None, Seed]:
        seeds = {run.seed: Seed({part: [] for part in self.parts}) for run in self.runs}
        for run in self.runs:
            if run.result:
                seeds[run.seed].by_part[run.part].append(run)
        return seeds

    @property
    def finished(self) -> dict[int | None, Seed]:
        """The seeds that have a score over all their folds or splits."""
        return {n: seed for n, seed in self.seeds.items() if not (seed.lacking or seed.overlaps)}

    @property
    def pending(self) -> list[Run | None]:
        """For each seed's part that has no result: its run, or None if none was even planned."""
        runs = {(run.seed, run.part): run for run in self.runs}
        return [runs.get((n, part)) for n, seed in self.seeds.items() for part in seed.lacking]

    def scores(self, metric: str) -> dict[int | None, float]:
        seeds = self.finished.items()
        return {n: seed.figures[metric] for n, seed in seeds if metric in seed.figures}

    def summary(self, metric: str) -> Summary | None:
        return summarise(list(self.scores(metric).values()))

    def differences(self, metric: str) -> dict[int | None, float]:
        """For the seeds that both have. A seed gives every variant the same start and clips."""
        theirs = self.baseline.scores(metric) if self.baseline else {}
        return {n: score - theirs[n] for n, score in self.scores(metric).items() if n in theirs}

    def difference(self, metric: str) -> Summary | None:
        return summarise(list(self.differences(metric).values()))

    def interval(self, metric: str) -> Bounds | None:
        """95%, over the seeds and the choice of test groups. It needs every video's scores."""
        found = self._evidence_for(metric, list(self.scores(metric)), None)
        return in_percent(found, difference=False) if found else None

    def difference_interval(self, metric: str) -> Bounds | None:
        found = self.difference_evidence(metric)
        return in_percent(found, difference=True) if found else None

    def difference_evidence(self, metric: str) -> Evidence | None:
        return self._evidence_for(metric, list(self.differences(metric)), self.baseline)

    def _evidence_for(
        self, metric: str, seeds: list[int | None], baseline: "ResultRow | None"
    ) -> Evidence | None:
        if not seeds or any(run.scored_split == "train" for run in self.runs):
            return None
        key = metric, baseline
        if key not in self._evidence:
            ours = [self.seeds[seed].scores() for seed in seeds]
            theirs = [baseline.seeds[seed].scores() for seed in seeds] if baseline else []
            is_stored = all(ours) and all(theirs)
            self._evidence[key] = evidence(ours, theirs or None, metric) if is_stored else None
        return self._evidence[key]

    def choices(self, option: str) -> list[str]:
        """What tuning chose: a value for each fold or split, or just one if they all agree."""
        by_part = {run.part: run.choice[option] for run in self.runs if option in run.choice}
        values = [by_part[part] for part in self.parts if part in by_part]
        return values[:1] if len(set(values)) == 1 else values

    def size(self, field: str) -> int | None:
        """Parameters or multiply-adds. If its folds chose different networks, of the largest."""
        return max((getattr(result, field) for result in self.results), default=None)

    def cost(self, costs: Costs | None) -> RowCost | None:
        """Of the same network as `size`."""
        if costs is None or not self.results:
            return None
        largest = max(self.results, key=lambda result: result.multiply_adds)
        measured = costs.networks[network_key(largest)]
        middle = median(measured.milliseconds)
        deviation = median(abs(turn - middle) for turn in measured.milliseconds)
        return RowCost(middle, deviation, measured.peak_bytes)
