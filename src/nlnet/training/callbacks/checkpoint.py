"""When a run saves, and where it goes on from.

Clips, their order and dropout all follow from the seed and the position in the run. So weights,
optimiser and position are the whole state, and on a CPU a resumed run ends as an unbroken one does.
"""

import io
import logging
import pickle
import signal
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning import Callback, LightningModule, Trainer
from pytorch_lightning.callbacks import LambdaCallback
from pytorch_lightning.plugins import TorchCheckpointIO
from pytorch_lightning.utilities import move_data_to_device

from nlnet.data.order import Position
from nlnet.errors import InputError
from nlnet.training.processes.launch import merge_processes
from nlnet.training.processes.stopping import Stopped, stop_request
from nlnet.weights.checkpoint import LAST_CHECKPOINT, parse_checkpoint
from nlnet.weights.files import read_weights, write_weights

log = logging.getLogger(__name__)

VALIDATION_SECONDS = 30  # how long a late save, once asked to stop, waits for a validation to end
# An epoch's or a validation's save waits while saving has taken more than these two together.
SAVING_SECONDS, SAVING_SHARE = 1.5, 1 / 20


class ResumePoint(Callback):
    """Where the checkpoint in a run's folder stopped. It checks that all nodes see the same."""

    def __init__(self, folder: Path | None, digests: dict[str, str]) -> None:
        """`folder` is None for a new run."""
        self.steps, self.position, self.digests = 0, Position(), digests
        if folder is None or not (folder / LAST_CHECKPOINT).exists():
            return
        path = folder / LAST_CHECKPOINT
        contents = read_weights(path)
        parse_checkpoint(contents, path)  # which refuses a newer format
        if "position" not in contents:
            raise InputError(
                f"{path} does not say where its run stopped, so that run cannot go on. To start a "
                f"new one from its weights, set model.pretrained={folder} and another run_dir."
            )
        self.steps, self.position = contents["global_step"], Position(**contents["position"])
        log.info("Resuming after step %d.", self.steps)

    def setup(self, trainer: Trainer, module: LightningModule, stage: str) -> None:
        if len({*merge_processes({trainer.global_rank: trainer.precision}).values()}) > 1:
            raise InputError("Only some of the nodes have bfloat16. Set trainer.precision.")
        ours = self.steps, self.digests
        if any(seen != ours for seen in merge_processes({trainer.global_rank: ours}).values()):
            raise InputError(
                "The nodes see different videos or checkpoints. Put run_dir on a file system that "
                "they share, and give each the same videos."
            )


class AtomicCheckpointIO(TorchCheckpointIO):
    def save_checkpoint(self, checkpoint: dict, path: Any, storage_options: Any = None) -> None:
        for name, state in checkpoint.get("callbacks", {}).items():
            torch.save(state, stored := io.BytesIO())
            try:  # or the whole checkpoint could never be opened
                torch.load(io.BytesIO(stored.getvalue()), weights_only=True)
            except pickle.UnpicklingError:
                raise InputError(
                    f"The state_dict of {name} must hold only tensors and plain Python values."
                ) from None
        # On the CPU, so that a machine without a GPU can open it.
        write_weights(move_data_to_device(checkpoint, "cpu"), Path(path))

    def load_checkpoint(self, path: Any, *_: Any, **__: Any) -> dict[str, Any]:
        return read_weights(Path(path))


class SaveLast(Callback):
    """Saves after each epoch, at each validation, every so many minutes, and when stopped.

    The first two wait while saving takes too much of the time, as with large weights and short
    epochs. No checkpoint is ever chosen by its score. `finish` runs once, before the last is saved.

    It saves as a step ends, or if `late` as the next one begins. By then the user's callbacks
    have seen the validation and the epoch's end, so their state is saved whole.
    """

    def __init__(
        self, folder: Path, minutes: float, *, finish: Callable[[Trainer], None], late: bool
    ) -> None:
        self.path, self.seconds = folder / LAST_CHECKPOINT, 60 * minutes
        self.finish, self.late = finish, late
        self.last = LambdaCallback(on_train_end=self.end)  # after any that may change the weights
        self._finished = self._due = False
        self._saved_step = self._seen_step = 0
        self._saved_time = 0.0
        self._affordable_time = 0.0  # from which on saving has taken no more than its share
        self._is_affordable = True  # at this step, as all processes have agreed
        self._calm_time = 0.0  # the latest moment of a validation with no request to stop

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        self._saved_step = self._seen_step = trainer.global_step
        self._saved_time = time.monotonic()
        self._affordable_time = self._saved_time - SAVING_SECONDS / SAVING_SHARE
        stop_request.deferred = True

    def on_train_epoch_start(self, trainer: Trainer, *_: Any) -> None:
        # Callbacks log by this counter, which Lightning restores one too high or too low.
        trainer.fit_loop.epoch_loop._batches_that_stepped = trainer.global_step
        self._save_if_due(trainer)

    on_train_batch_start = on_train_epoch_start  # type: ignore[assignment]

    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
        if not between_steps(trainer):
            return
        if trainer.global_step == trainer.estimated_stepping_batches:
            self.finish(trainer)
            self._finished = True
        self._due |= trainer.is_last_batch
        if not self.late:
            self._save_if_due(trainer)

    def on_validation_start(self, trainer: Trainer, module: LightningModule) -> None:
        self._due, self._calm_time = self._due or self.late, time.monotonic()
        if between_steps(trainer) and not self.late and (self._is_affordable or self._finished):
            self._save(trainer)
            self._stop_deferring()

    def on_validation_batch_end(self, *_: Any) -> None:
        if not stop_request.received:
            self._calm_time = time.monotonic()
        elif time.monotonic() - self._calm_time > VALIDATION_SECONDS:
            raise Stopped  # and go on from the checkpoint before

    def on_validation_end(self, trainer: Trainer, module: LightningModule) -> None:
        stop_request.deferred = not trainer.sanity_checking

    def end(self, trainer: Trainer, module: LightningModule) -> None:
        if not self._finished:  # as when trainer.max_time or a callback ends the run
            if trainer.is_global_zero:
                log.warning(
                    "Training ends after step %d of %d, and the run is scored as it is.",
                    *(trainer.global_step, trainer.estimated_stepping_batches),
                )
            self.finish(trainer)
        if self.late or not self._finished:
            self._finished, self._saved_step = True, -1
        self._save(trainer)
        self._stop_deferring()

    def on_load_checkpoint(self, trainer: Trainer, module: Any, checkpoint: dict[str, Any]) -> None:
        trainer.should_stop = checkpoint.get("finished", False)

    def on_save_checkpoint(
        self, trainer: Trainer, module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        """Restate Lightning's counters as "this epoch begins, with N micro-batches done".

        Left alone, they depend on the hook that saved, and some of those states repeat an epoch.
        """
        loop = checkpoint["loops"]["fit_loop"]
        passes = loop["epoch_loop.batch_progress"]["total"]["processed"]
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
        checkpoint["finished"] = self._finished

    def _save_if_due(self, trainer: Trainer) -> None:
        """Decides once for each optimiser step."""
        if trainer.global_step == self._seen_step:
            return
        self._seen_step = trainer.global_step
        # Processes differ in their clocks and signals, and must all save at the same step.
        overdue = time.monotonic() - self._saved_time >= self.seconds
        too_soon = time.monotonic() < self._affordable_time
        stop = bool(stop_request.received)
        if trainer.world_size > 1:
            votes = torch.tensor([stop, overdue, too_soon]).int().to(trainer.strategy.root_device)
            stop, overdue, too_soon = trainer.strategy.reduce(votes, reduce_op="sum").tolist()
        self._is_affordable = not too_soon
        if stop or overdue or self._finished or (self._due and self._is_affordable):
            self._save(trainer)
        if stop:
            stop_request.received = stop_request.received or signal.SIGTERM  # another process's
            raise Stopped

    def _save(self, trainer: Trainer) -> None:
        if trainer.global_step > self._saved_step:
            began = time.monotonic()
            trainer.save_checkpoint(self.path, weights_only=False)
            self._affordable_time += (time.monotonic() - began) / SAVING_SHARE
        self._saved_step, self._saved_time, self._due = trainer.global_step, time.monotonic(), False

    def _stop_deferring(self) -> None:
        stop_request.deferred = False
        if stop_request.received:
            raise Stopped


def between_steps(trainer: Trainer) -> bool:
    """Whether the latest micro-batch ended an optimiser step, leaving no gradient half summed."""
    passes = trainer.fit_loop.batch_idx + 1
    return passes % trainer.accumulate_grad_batches == 0 or trainer.is_last_batch
