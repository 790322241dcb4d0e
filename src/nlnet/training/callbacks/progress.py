"""Plain lines of progress, for a log file or a notebook, where bars would pile up."""

import logging
import math
from typing import Any

from pytorch_lightning import Callback, Trainer

from nlnet.console import Pace

log = logging.getLogger(__name__)

_TRAINING = {"train_loss": "loss {:.3f}", "train_clip_top1": "training top-1 {:.1f}%"}
_FIGURES = _TRAINING | {"val_clip_top1": "val top-1 {:.1f}%", "val_clip_map": "val mAP {:.1f}%"}


class ProgressLines(Callback):
    """A line an epoch, and one a minute while an epoch or the scoring takes longer."""

    shown = _TRAINING
    slow_until: int | None = None  # the last step that computes features for the cache

    def on_train_start(self, trainer: Trainer, *_: Any) -> None:
        self.training = Pace(int(trainer.estimated_stepping_batches), trainer.global_step)

    def on_train_epoch_start(self, trainer: Trainer, module: Any) -> None:
        if module.cache:  # An epoch that finds its features there is many times as quick.
            self.training, self.slow_until = Pace(self.training.total, trainer.global_step), None

    def on_train_batch_end(
        self, trainer: Trainer, module: Any, outputs: Any, batch: Any, *_: Any
    ) -> None:
        if any(batch.missing) and trainer.current_epoch < module.recipe.clips_per_video:
            steps = math.ceil(trainer.num_training_batches / trainer.accumulate_grad_batches)
            self.slow_until = module.recipe.clips_per_video * steps if module.cache.keeps else None
        if self.training.is_due():
            self._say(trainer, {"train_loss": outputs["metrics"]["train_loss"]})

    def on_train_epoch_end(self, trainer: Trainer, *_: Any) -> None:
        self._say(trainer, trainer.callback_metrics)

    def on_validation_end(self, trainer: Trainer, *_: Any) -> None:
        self.shown = _FIGURES

    def _say(self, trainer: Trainer, metrics: dict[str, Any]) -> None:
        figures = [form.format(metrics[key]) for key, form in self.shown.items() if key in metrics]
        self.shown = _TRAINING  # a validation's score is said once
        progress = self.training.describe(trainer.global_step, "steps", self.slow_until)
        log.info("Epoch %d: %s; %s", trainer.current_epoch + 1, ", ".join(figures), progress)

    def on_test_batch_start(self, trainer: Any, _: Any, batch: Any, index: int, *__: Any) -> None:
        if index == 0:
            data = trainer.datamodule
            videos = len(data.splits[data.scored if trainer.testing else "val"].videos)
            batches = trainer.num_test_batches if trainer.testing else trainer.num_val_batches
            self.together = (len(batch.positions) + len(batch.failures)) * trainer.world_size
            self.scoring = Pace(min(int(batches[0]) * self.together, videos))
        elif self.scoring.is_due():
            log.info("Scoring: %s", self.scoring.describe(index * self.together, "videos"))

    on_validation_batch_start = on_test_batch_start  # type: ignore[assignment]
