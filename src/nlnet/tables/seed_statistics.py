"""Means over seeds, and differences paired by seed."""

import math
import statistics
from collections.abc import Collection, Mapping
from typing import NamedTuple

from scipy.special import stdtrit

BySeed = Mapping[int | None, float]


class Summary(NamedTuple):
    seeds: int
    mean: float
    deviation: float | None  # the sample standard deviation; one value has none

    @property
    def interval(self) -> tuple[float, float] | None:
        """Student's 95% interval for the mean."""
        if self.deviation is None:
            return None
        half = float(stdtrit(self.seeds - 1, 0.975)) * self.deviation / math.sqrt(self.seeds)
        return self.mean - half, self.mean + half


def summarise(values: Collection[float]) -> Summary | None:
    if not values:
        return None
    deviation = statistics.stdev(values) if len(values) > 1 else None
    return Summary(len(values), statistics.fmean(values), deviation)


def paired_differences(scores: BySeed, baseline: BySeed) -> list[float]:
    """For the seeds that both have. A seed gives every variant the same start and clips."""
    return [score - baseline[seed] for seed, score in scores.items() if seed in baseline]
