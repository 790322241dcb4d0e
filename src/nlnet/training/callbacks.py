"""What happens around the training steps: checkpoints and timing."""

import time
from pathlib import Path
from typing import Any

from pytorch_lightning import Callback, LightningModule, Trainer
from pytorch_lightning.plugins import TorchCheckpointIO

from nlnet.weights.files import write_weights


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
