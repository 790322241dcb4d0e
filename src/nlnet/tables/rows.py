"""A row's figures: each seed's score over its folds, their mean, and the paired difference."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from statistics import fmean, stdev
from typing import NamedTuple

from nlnet.runs.identity import Key, Part
from nlnet.runs.intervals import interval
from nlnet.runs.records import Result
from nlnet.runs.scores import Scores
from nlnet.tables.runs import Run

METRICS = {"top1": "top-1", "top5": "top-5", "mean_class": "mean-class", "map": "mAP"}
Bounds = tuple[float, float]


class Summary(NamedTuple):
    seeds: int
    mean: float
    deviation: float | None = None  # the sample standard deviation; one seed has none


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
    _intervals: dict[object, Bounds | None] = field(default_factory=dict)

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
            if result.training and result.training.clips_per_second:
                hardware = f"{result.training.devices} × {result.device or 'unrecorded device'}"
                model = result.options.get("model", {})
                if model.get("compile"):
                    hardware += " compiled"
                if model.get("checkpoint_activations"):
                    hardware += " recomputing"
                by_hardware[hardware].append(result.training.clips_per_second)
        return {hardware: fmean(speeds) for hardware, speeds in by_hardware.items()}
