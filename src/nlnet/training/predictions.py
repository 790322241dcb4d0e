"""A network's predictions on a split, gathered from all processes."""

from dataclasses import dataclass, field

import numpy as np

from nlnet.data.datasets import EvaluationBatch, Split
from nlnet.data.feature_cache import FeatureCache
from nlnet.errors import InputError
from nlnet.inference.views import score_videos
from nlnet.models.base import VideoModel
from nlnet.runs.scores import Scores
from nlnet.training.frozen import score_video
from nlnet.training.processes.launch import merge_processes


@dataclass
class Predictions:
    """Each video's class probabilities, or why it was unreadable, by position in the split."""

    probabilities: dict[int, np.ndarray] = field(default_factory=dict)
    failures: dict[int, str] = field(default_factory=dict)

    def add(
        self, model: VideoModel, batch: EvaluationBatch, cache: FeatureCache | None = None
    ) -> None:
        self.failures |= batch.failures
        if batch.positions:
            if cache:
                scores = score_video(model, batch, cache)
            else:
                assert batch.views is not None
                scores = score_videos(model, batch.views, len(batch.positions))
            probabilities = scores.cpu().numpy()
            if not np.isfinite(probabilities).all():
                raise InputError(
                    "The network's scores are not finite. Use trainer.precision=32-true, "
                    "or train again with a lower recipe.lr."
                )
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
