"""A row's figures: each seed's score over its folds, their mean, and the paired difference."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from statistics import fmean, stdev
from typing import NamedTuple

from nlnet.runs.intervals import interval
from nlnet.runs.records import Result
from nlnet.runs.scores import Scores
from nlnet.tables.conditions import Conditions
from nlnet.tables.runs import Part, Run

METRICS = {"top1": "top-1", "top5": "top-5", "mean_class": "mean-class", "map": "mAP"}
Bounds = tuple[float, float]


class Summary(NamedTuple):
    seeds: int
    mean: float
    deviation: float | None = None  # the sample standard deviation; one seed has none


def summarise(values: list[float]) -> Summary | None:
    deviation = stdev(values) if len(values) > 1 else None
    return Summary(len(values), fmean(values), deviation) if values else None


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
        videos = [v for unit in self._units()[:1] for run in unit for v in set(run.videos or ())]
        return len(set(videos)) < len(videos)

    def scores(self) -> list[Scores]:
        """One for each of `_units`, but none at all if a run has stored none."""
        found = []
        for unit in self._units():
            parts = [scores for run in unit if (scores := run.scores())]
            if len(parts) < len(unit):
                return []
            found.append(Scores.pooled(parts) if len(parts) > 1 else parts[0])
        return found

    @cached_property
    def figures(self) -> dict[str, float]:
        """Each metric, "chance", and "uneven", which is above 0 if the classes are uneven."""
        units = [[run.result for run in unit if run.result] for unit in self._units()]
        by_unit = [_recorded(results) for results in units]
        # Pooled folds need every video's scores for these, and so do the runs of 0.2.0.
        if not all({"mean_class", "map"} & set(each) for each in by_unit) and (
            every := self.scores()
        ):
            for recorded, scores in zip(by_unit, every, strict=True):
                found = {"chance": scores.chance(), "uneven": scores.uneven(), **scores.metrics()}
                recorded |= {k: v for k, v in found.items() if v is not None and k not in recorded}
        shared = [key for key in by_unit[0] if all(key in each for each in by_unit)]
        return {key: fmean(each[key] for each in by_unit) for key in shared}

    def _units(self) -> list[list[Run]]:
        """The sets of runs that give one score each: a run of every fold, or else a single run."""
        # However often each part was repeated, all of them weigh the same.
        turns = range(math.lcm(*map(len, self.by_part.values())))
        rounds = [[runs[turn % len(runs)] for runs in self.by_part.values()] for turn in turns]
        is_pooled = any(run.is_pooled for run in self.runs)
        return rounds if is_pooled else [[run] for runs in rounds for run in runs]


def _recorded(results: list[Result]) -> dict[str, float]:
    """The figures that result.json gives. Only top-1 and top-5 can be pooled from those."""
    results = [result for result in results if result.videos_scored] or results[:1]
    first, weights = results[0], [result.videos_scored for result in results]
    figures = {}
    for metric in METRICS if len(results) == 1 else ("top1", "top5"):
        values = [getattr(result, f"video_{metric}") for result in results]
        if None not in values:
            figures[metric] = fmean(values, weights) if len(values) > 1 else values[0]
    if len(results) == 1 and first.chance is not None:
        figures |= {"chance": first.chance, "uneven": first.uneven_classes}
    return figures


@dataclass(eq=False)
class ResultRow:
    """Runs that differ in nothing but the seed, and the fold or official split."""

    name: str
    variant: Conditions
    runs: list[Run]
    parts: Sequence[Part | None]  # what a seed needs for a score
    baseline: "ResultRow | None" = None
    _intervals: dict[object, Bounds | None] = field(default_factory=dict)

    @property
    def has_blocks(self) -> bool:
        return self.variant.asked["model.nl"] != "none"

    @property
    def has_labels(self) -> bool:
        return any({result.video_top1, result.video_map} != {None} for result in self.results)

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
        """The seeds that have a whole score."""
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
        return self._interval(metric, list(self.scores(metric)), None)

    def difference_interval(self, metric: str) -> Bounds | None:
        return self._interval(metric, list(self.differences(metric)), self.baseline)

    def _interval(
        self, metric: str, seeds: list[int | None], baseline: "ResultRow | None"
    ) -> Bounds | None:
        if not seeds or any(run.scored_split == "train" for run in self.runs):
            return None
        key = metric, baseline
        if key not in self._intervals:
            ours = [self.seeds[seed].scores() for seed in seeds]
            theirs = [baseline.seeds[seed].scores() for seed in seeds] if baseline else []
            is_stored = all(ours) and all(theirs)
            self._intervals[key] = interval(ours, theirs or None, metric) if is_stored else None
        return self._intervals[key]

    def speeds(self) -> dict[str, float]:
        """Training clips a second, by the hardware that they were measured on."""
        by_hardware = defaultdict(list)
        for result in self.results:
            if result.training:
                hardware = f"{result.training.devices} × {result.device or 'unrecorded device'}"
                model = result.options.get("model", {})
                hardware += " compiled" if model.get("compile") else ""
                hardware += " recomputing" if model.get("checkpoint_activations") else ""
                by_hardware[hardware].append(result.training.clips_per_second)
        return {hardware: fmean(speeds) for hardware, speeds in by_hardware.items()}
