"""When a run saves, and where it goes on from.

Clips, their order and dropout all follow from the seed and the position in the run. So weights,
optimiser and position are the whole state, and a resumed run repeats an unbroken one bit for bit.
"""

import logging
import signal
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning import Callback, LightningModule, Trainer
from pytorch_lightning.plugins import TorchCheckpointIO

from nlnet.data.order import Position
from nlnet.training.processes.stopping import Stopped, stop_request
from nlnet.weights.files import read_weights, write_weights

log = logging.getLogger(__name__)


class AtomicCheckpointIO(TorchCheckpointIO):
    def save_checkpoint(self, checkpoint: dict, path: Any, storage_options: Any = None) -> None:
        write_weights(checkpoint, Path(path))

    def load_checkpoint(self, path: Any, *_: Any, **__: Any) -> dict[str, Any]:
        return read_weights(Path(path))


class SaveLast(Callback):
    """Saves after each epoch, before each validation, every so many minutes, and when stopped.

    No checkpoint is ever chosen by its score. `finish` runs once, before the last one is saved.
    """

    def __init__(self, path: Path, minutes: float, finish: Callable[[Trainer], None]) -> None:
        self.path = path
        self.seconds = 60 * minutes
        self.finish = finish
        self._finished = False
        self._saved_step = 0
        self._saved_time = 0.0

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        self._saved_step, self._saved_time = trainer.global_step, time.monotonic()
        stop_request.deferred = True

    def on_train_batch_end(self, trainer: Trainer, module: LightningModule, *_: Any) -> None:
        if not between_steps(trainer):
            return
        # Processes differ in their clocks and signals, and must all save at the same step.
        overdue = time.monotonic() - self._saved_time >= self.seconds
        asked = bool(stop_request.received)
        votes = torch.tensor([asked, overdue], dtype=torch.int, device=module.device)
        stop, overdue = trainer.strategy.reduce(votes, reduce_op="sum").tolist()
        if trainer.global_step == trainer.estimated_stepping_batches:
            self._save_finished(trainer)
        elif stop or overdue or trainer.is_last_batch:
            self._save(trainer)
        if stop:
            stop_request.received = stop_request.received or signal.SIGTERM  # another process's
            raise Stopped

    def on_validation_start(self, trainer: Trainer, module: LightningModule) -> None:
        if between_steps(trainer):
            if trainer.global_step > self._saved_step:
                self._save(trainer)
            self._stop_deferring()

    def on_validation_end(self, trainer: Trainer, module: LightningModule) -> None:
        stop_request.deferred = not trainer.sanity_checking

    def on_train_end(self, trainer: Trainer, module: LightningModule) -> None:
        if not self._finished:  # as when trainer.max_time ends the run
            if trainer.is_global_zero:
                log.warning(
                    "Training ends after step %d of %d, and the run is scored as it is.",
                    *(trainer.global_step, trainer.estimated_stepping_batches),
                )
            self._save_finished(trainer)
        self._stop_deferring()

    def on_save_checkpoint(
        self, trainer: Trainer, module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        """Restate Lightning's counters as "this epoch begins, with so many passes done".

        Left alone, they depend on the hook that saved, and some of those states repeat an epoch.
        """
        loop = checkpoint["loops"]["fit_loop"]
        passes = loop["epoch_loop.batch_progress"]["total"]["ready"]
        epoch, done = divmod(passes, int(trainer.num_training_batches))
        counters = ("ready", "started", "processed", "completed")
        loop["epoch_loop.batch_progress"] = {
            "total": dict.fromkeys(counters, passes),
            "current": dict.fromkeys(counters, done),
            "is_last_batch": False,
        }
        epochs = dict.fromkeys(counters, epoch) | {"ready": epoch + 1}
        loop["epoch_progress"] = {"total": epochs, "current": epochs}
        checkpoint["position"] = Position(epoch, done)._asdict()

    def _save(self, trainer: Trainer) -> None:
        trainer.save_checkpoint(self.path, weights_only=False)
        self._saved_step, self._saved_time = trainer.global_step, time.monotonic()

    def _save_finished(self, trainer: Trainer) -> None:
        self.finish(trainer)
        self._finished = True
        self._save(trainer)

    def _stop_deferring(self) -> None:
        stop_request.deferred = False
        if stop_request.received:
            raise Stopped


def between_steps(trainer: Trainer) -> bool:
    """Whether the latest pass ended an optimiser step, so that no gradient is half summed."""
    passes = trainer.fit_loop.batch_idx + 1
    return passes % trainer.accumulate_grad_batches == 0 or trainer.is_last_batch
