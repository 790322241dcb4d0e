"""What happens around the training steps: checkpoints, bad videos and timing."""

import logging
import time
from pathlib import Path
from typing import Any

from pytorch_lightning import Callback, LightningModule, Trainer
from pytorch_lightning.plugins import TorchCheckpointIO

from nlnet.data.datasets import Batch
from nlnet.errors import InputError
from nlnet.training.scoring import merge_processes
from nlnet.weights.files import write_weights

log = logging.getLogger(__name__)

MOST_UNREADABLE = 0.2  # the share of a split past which a run stops
FEWEST_TRIED = 100  # videos, before that share is judged in a large training split


class AtomicCheckpointIO(TorchCheckpointIO):
    def save_checkpoint(self, checkpoint: dict, path: Any, storage_options: Any = None) -> None:
        write_weights(checkpoint, Path(path))


class SaveLast(Callback):
    """Keeps the latest state. No checkpoint is ever chosen by its score."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        trainer.save_checkpoint(self.path, weights_only=False)

    def on_train_end(self, trainer: Trainer, module: LightningModule) -> None:
        trainer.save_checkpoint(self.path, weights_only=False)


class WatchFailures(Callback):
    """Collects the training videos that could not be read, and stops when they are many."""

    def __init__(self, videos: int, clips_per_pass: int) -> None:
        self.videos = videos
        self.clips_per_pass = clips_per_pass
        self.drawn = 0
        self.failures: dict[str, str] = {}

    def on_train_batch_start(
        self, trainer: Trainer, module: LightningModule, batch: Batch, index: int
    ) -> None:
        for name, reason in batch.failures.items():
            if name not in self.failures:
                log.warning("Leaving out %s: %s", name, reason)
        self.failures |= batch.failures
        self.drawn += self.clips_per_pass + len(batch.failures)
        check_failures(self.failures, min(max(self.drawn, FEWEST_TRIED), self.videos), "train")

    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        self.failures = merge_processes(self.failures)
        self.drawn = max(self.drawn, self.videos)


def check_failures(failures: dict[str, str], videos: int, split: str) -> None:
    if len(failures) > MOST_UNREADABLE * videos:
        name, reason = next(iter(failures.items()))
        raise InputError(
            f"{len(failures)} of {videos} {split} videos could not be read, which is over a fifth. "
            f"The first is {name}: {reason}\n`nlnet check-data` with the same options lists them."
        )


class Stopwatch(Callback):
    """Times the training steps with their loading, but without validation and checkpoints."""

    def __init__(self) -> None:
        self.seconds = 0.0
        self._since = 0.0

    def _restart(self, *_: Any) -> None:
        self._since = time.perf_counter()

    on_train_epoch_start = on_validation_end = _restart  # type: ignore[assignment]

    def on_train_batch_end(self, *_: Any) -> None:
        self.seconds += time.perf_counter() - self._since
        self._restart()
