"""Videos that cannot be read: a few are left out, and many stop the run."""

import logging
import math
from typing import Any

from pytorch_lightning import Callback, LightningModule, Trainer
from torch import distributed

from nlnet.data.clips import video_seconds
from nlnet.data.datasets import TrainingBatch
from nlnet.data.samples import Catalog
from nlnet.errors import InputError, VideoError
from nlnet.training.processes.launch import merge_processes

log = logging.getLogger(__name__)

MAX_UNREADABLE_SHARE = 0.2  # of a split
SPOT_CHECKS = 30


def check_failures(failures: dict[str, str], tried: int, videos: int, split: str) -> None:
    """Stop if over a fifth of the split's videos are bad, judging by the `tried` ones."""
    limit = MAX_UNREADABLE_SHARE * min(tried, videos)
    if tried < videos:  # a sample gets four standard deviations of leeway
        limit += 4 * math.sqrt(limit * (1 - MAX_UNREADABLE_SHARE))
    if len(failures) > limit:
        name, reason = next(iter(failures.items()))
        raise InputError(
            f"{len(failures)} of {min(tried, videos)} {split} videos could not be read, which is "
            f"over a fifth. The first is {name}: {reason}\n"
            "`nlnet check-data` with the same options lists them."
        )


def open_a_few(catalog: Catalog, folder_fps: float) -> None:
    """Find out before training, not after it, that the videos to be scored are unreadable."""
    videos = catalog.splits[catalog.scored]
    sample = videos[:: math.ceil(len(videos) / SPOT_CHECKS)]
    failures = {}
    for video in sample:
        try:
            video_seconds(catalog.root / video.name, folder_fps, segment=video.segment)
        except VideoError as error:
            failures[video.id] = error.reason
    check_failures(failures, len(sample), len(videos), catalog.scored)


class WatchFailures(Callback):
    """Collects the training videos that could not be read."""

    def __init__(self, videos: int, clips_per_pass: int) -> None:
        self.videos = videos
        self.clips_per_pass = clips_per_pass
        self.tried = 0
        self.failures: dict[str, str] = {}

    def on_train_batch_start(
        self, trainer: Trainer, module: LightningModule, batch: TrainingBatch, index: int
    ) -> None:
        for name, reason in batch.failures.items():
            if name not in self.failures:
                log.warning("Leaving out %s: %s", name, reason)
        self.failures |= batch.failures
        self.tried += self.clips_per_pass + len(batch.failures)
        check_failures(self.failures, self.tried, self.videos, "train")

    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        self.failures = merge_processes(self.failures)
        self.tried = max(self.tried, self.videos)
        check_failures(self.failures, self.tried, self.videos, "train")

    def state_dict(self) -> dict[str, Any]:
        processes = distributed.get_world_size() if distributed.is_initialized() else 1
        tried = min(self.tried * processes, self.videos)
        return {"tried": tried, "failures": merge_processes(self.failures)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.tried, self.failures = state["tried"], state["failures"]
