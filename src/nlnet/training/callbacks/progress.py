"""Plain lines of progress, for a log file or a notebook, where bars would pile up."""

import logging
from typing import Any

from pytorch_lightning import Callback, Trainer

from nlnet.console import Pace
from nlnet.data.recordings import STEPS

log = logging.getLogger(__name__)

# How each metric is written, by its name in Lightning.
_TRAINING = {"train_loss": "loss {:.3f}", "train_clip_top1": "training top-1 {:.1f}%"}
_VALIDATION = {"val_clip_top1": "val top-1 {:.1f}%", "val_clip_map": "val mAP {:.1f}%"}


class ProgressLines(Callback):
    """A line an epoch, and one a minute while an epoch or the scoring takes longer."""

    has_validated = False  # since the last line, so that an old score is not printed again

    def on_train_start(self, trainer: Trainer, *_: Any) -> None:
        self.training = Pace(int(trainer.estimated_stepping_batches), trainer.global_step)

    def on_train_batch_end(self, trainer: Trainer, module: Any, outputs: Any, *_: Any) -> None:
        if self.training.is_due():
            self._print(trainer, {"train_loss": outputs["metrics"]["train_loss"]})

    def on_train_epoch_end(self, trainer: Trainer, *_: Any) -> None:
        self._print(trainer, trainer.callback_metrics)

    def on_validation_end(self, trainer: Trainer, *_: Any) -> None:
        self.has_validated = True

    def _print(self, trainer: Trainer, metrics: dict[str, Any]) -> None:
        forms = dict(_TRAINING)
        if self.has_validated:
            forms.update(_VALIDATION)
        self.has_validated = False
        figures = [form.format(metrics[key]) for key, form in forms.items() if key in metrics]
        progress = self.training.describe(trainer.global_step, "steps")
        log.info("Epoch %d: %s; %s", trainer.current_epoch + 1, ", ".join(figures), progress)

    def on_test_batch_start(
        self, trainer: Any, _: Any, batch: Any, index: int, dataloader_idx: int = 0
    ) -> None:
        if index == 0:
            data = trainer.datamodule
            names = (data.scored, STEPS) if trainer.testing else ("val",)
            videos = len(data.splits[names[dataloader_idx]].videos)
            batches = trainer.num_test_batches if trainer.testing else trainer.num_val_batches
            videos_per_batch = len(batch.positions) + len(batch.failures)
            self.videos_per_step = videos_per_batch * trainer.world_size
            self.scoring = Pace(min(int(batches[dataloader_idx]) * self.videos_per_step, videos))
        elif self.scoring.is_due():
            unit = "windows" if dataloader_idx else "videos"
            log.info("Scoring: %s", self.scoring.describe(index * self.videos_per_step, unit))

    on_validation_batch_start = on_test_batch_start  # type: ignore[assignment]
