"""A network's predictions on a split, gathered from all processes."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from torch import Tensor

from nlnet.data.datasets import EvaluationBatch, Split
from nlnet.runs.scores import Scores
from nlnet.training.processes.launch import merge_processes


@dataclass
class Predictions:
    """Each video's class probabilities, or why it was unreadable, by position in the split."""

    probabilities: dict[int, np.ndarray] = field(default_factory=dict)
    failures: dict[int, str] = field(default_factory=dict)

    def add(self, batch: EvaluationBatch, score: Callable[[Any, int], Tensor]) -> None:
        """`score` takes the batch's views and its number of videos to [videos, classes]."""
        self.failures.update(batch.failures)
        if not batch.positions:
            return
        probabilities = score(batch.clips, len(batch.positions)).cpu().numpy()
        self.probabilities.update(zip(batch.positions, probabilities, strict=True))

    def gather(self) -> None:
        self.probabilities = merge_processes(self.probabilities)
        self.failures = merge_processes(self.failures)

    def scores(self, split: Split) -> Scores:
        videos = [split.videos[position] for position in self.probabilities]
        shape = len(videos), len(split.class_numbers)  # which an empty list does not tell
        return Scores(
            videos=[video.id for video in videos],
            class_names=list(split.class_numbers),
            probabilities=np.array(list(self.probabilities.values())).reshape(shape),
            targets=np.array([split.target(video).numpy() for video in videos], dtype=int),
            groups=[video.group for video in videos],
        )

    def unreadable(self, split: Split) -> dict[str, str]:
        return {split.videos[position].id: why for position, why in self.failures.items()}
