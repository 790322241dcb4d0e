"""The order in which videos are read, and each process's share of it."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from torch.utils.data import Sampler

PADDING = -1


class Slot(NamedTuple):
    """The place of one clip in a training run."""

    epoch: int
    place: int  # in the epoch's order over all processes
    video: int


class Position(NamedTuple):
    """How far a run has come."""

    epoch: int = 0
    passes: int = 0  # the micro-batches that each process has trained on in that epoch


@dataclass
class TrainingOrder(Sampler[Slot]):
    """Every video once an epoch, shuffled; the first few again to fill the last batch.

    A step trains on the same clips on any number of processes.
    """

    videos: int
    batch_size: int  # over all processes
    seed: int
    rank: int = 0
    processes: int = 1
    epoch: int = 0
    skip: int = 0  # this process's slots of that epoch that were used before the run resumed
    chances: np.ndarray | None = None  # of each video, to sample with replacement instead

    def set_epoch(self, epoch: int) -> None:
        if epoch != self.epoch:
            self.epoch, self.skip = epoch, 0

    def __len__(self) -> int:
        return math.ceil(self.videos / self.batch_size) * self.batch_size // self.processes

    def __iter__(self) -> Iterator[Slot]:
        epoch = self.epoch
        rng = np.random.default_rng([self.seed, epoch, 0])
        if self.chances is None:
            order = rng.permutation(self.videos)
        else:
            order = rng.choice(self.videos, self.videos, p=self.chances)
        places = range(self.rank, len(self) * self.processes, self.processes)
        for place in places[self.skip :]:
            yield Slot(epoch, place, int(order[place % self.videos]))


def evaluation_order(videos: int, per_batch: int, rank: int, processes: int) -> list[list[int]]:
    """One process's batches. PADDING evens out the shares, so that no video is scored twice.

    A video's scores round differently in another batch, so the batches follow from the split alone.
    """
    batches = [list(range(k, min(k + per_batch, videos))) for k in range(0, videos, per_batch)]
    while len(batches) % processes:
        batches.append([PADDING])
    return batches[rank::processes]
