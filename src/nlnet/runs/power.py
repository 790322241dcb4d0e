"""How wide the interval of a difference would be with other numbers of seeds and test groups."""

import math
from collections.abc import Iterable, Sequence
from statistics import fmean
from typing import NamedTuple

from nlnet.runs.intervals import Evidence, squared_half_width, unseen_disagreement, variances

# Typical of the study's rows, whose small networks were trained from scratch. As shares of 1:
DISAGREEMENT = 0.2  # the videos that only one of two runs gets right
SEED_DEVIATION = 0.015  # of a difference on endless videos, from seed to seed
GROUP_DEVIATION = 0.02  # of a difference over endless seeds, from group to group
SEED_GROUP_DEVIATION = 0.04  # what one seed adds to that in one group
MOST_SEEDS, MOST_TIMES = 100, 30  # beyond which more seeds, or times the groups, are no remedy


class Noise(NamedTuple):
    """The variance of one seed's difference on some test videos, by its source."""

    seed: float
    group: float
    both: float  # what differs with each pair of a seed and a group
    videos: float  # their effective number
    degrees: float  # of freedom, of the groups

    @classmethod
    def expected(cls, group_sizes: Sequence[int]) -> "Noise":
        """Before anything is trained. There must be two groups or more."""
        videos = sum(group_sizes)
        groups = videos**2 / sum(size**2 for size in group_sizes)
        of_group = GROUP_DEVIATION**2 / groups
        of_both = DISAGREEMENT / videos + SEED_GROUP_DEVIATION**2 / groups
        return cls(SEED_DEVIATION**2, of_group, of_both, videos, min(len(group_sizes) - 1, groups))

    @classmethod
    def measured(cls, rows: Iterable[Evidence]) -> "Noise":
        """Each row needs two seeds or more. Their mean is steadier than any one of them."""
        parts = []
        for by_seed, effects, videos, groups in rows:
            S, G = effects.shape
            of_groups, of_seeds, of_both = variances(by_seed, effects)
            sources = S * (of_seeds - of_both), of_groups - of_both, S * of_both
            parts.append((*sources, videos, min(G - 1, groups)))
        return cls(*(max(fmean(values), 0) for values in zip(*parts, strict=True)))

    def half_width(self, seeds: int, times: float = 1) -> float:
        """In points, with `times` as many test groups of the same kind."""
        of_both = self.both / (seeds * times)
        of_groups, of_seeds = self.group / times + of_both, self.seed / seeds + of_both
        degrees = (self.degrees + 1) * times - 1
        squared = squared_half_width(of_groups, of_seeds, of_both, seeds, degrees)
        return 100 * math.sqrt(squared + unseen_disagreement(self.videos * times) ** 2)

    @property
    def hides_everything(self) -> bool:
        """Whether no difference could show on these videos, with any number of seeds."""
        return self.half_width(MOST_SEEDS) >= 100

    def seeds_for(self, half_width: float, times: float = 1) -> int | None:
        counts = range(2, MOST_SEEDS + 1)
        return next((n for n in counts if self.half_width(n, times) <= half_width), None)

    def times_for(self, half_width: float, seeds: int) -> int | None:
        counts = range(2, MOST_TIMES + 1)
        return next((n for n in counts if self.half_width(seeds, n) <= half_width), None)
