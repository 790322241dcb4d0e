"""What a run records as it goes: losses, accuracy, speed, and how much each block contributes."""

import logging
import math
from collections import Counter
from functools import partial
from time import perf_counter
from typing import Any

import torch
from pytorch_lightning import Callback, LightningModule, Trainer
from torch import Tensor, nn

from nlnet.models.base import VideoModel
from nlnet.runs.metrics import Row
from nlnet.training.callbacks.checkpoint import between_steps
from nlnet.training.not_finite import diverged

log = logging.getLogger(__name__)

SETTLING_SECONDS = 30  # before this, a wait for data may only mean that the workers are starting
MAX_UNREAD = 200  # micro-batches whose metrics may wait on a GPU, if rows are rare or turned off


class MetricsLogger(Callback):
    """Hands rows to the loggers. It must come before the checkpoint callback, which saves its sums.

    Reading a value waits for the GPU, so there it reads only for a row, a validation or a
    checkpoint. A loss that is not finite stops the run then, before anything is saved.

    Attributes:
        seconds: of the training steps with their loading, but without validation and checkpoints.
        waited: the part of those spent waiting for a batch. A GPU may still be at work meanwhile.
    """

    state_key = "Journal"  # as checkpoints have always named it

    def __init__(self, model: VideoModel, *, reads_videos: bool = True) -> None:
        self.columns = ["step", "epoch", "batch_loss", "lr", "data_wait_share"]
        self.columns += ["train_loss", "val_loss"]
        if model.spec.multi_label:
            self.columns += ["val_clip_map"]
        else:
            self.columns += ["train_clip_top1", "val_clip_top1", "val_clip_top5"]
            self.columns += ["val_clip_mean_class"]
        self.columns += [f"contribution_{place}" for place in model.non_local]
        self._should_advise = reads_videos  # A quicker copy does not help a run on features.
        self.seconds = 0.0
        self.waited = 0.0
        self._at_last_row = (0.0, 0.0)  # those two
        self._lap_began = 0.0  # 0 if this lap is not to be counted
        self._model = model
        self._step = 0
        self._lr = 0.0
        self._loss = 0.0
        self._sums: Counter[str] = Counter()  # over this epoch's micro-batches
        self._unread: list[tuple[int, dict[str, Tensor]]] = []  # a step and metrics a micro-batch
        self._contributions: dict[str, Tensor] = {}
        for place, block in model.non_local.items():
            block.register_forward_hook(partial(self._measure, f"contribution_{place}"))

    def setup(self, trainer: Trainer, module: LightningModule, stage: str) -> None:
        self._trainer = trainer

    def on_train_epoch_start(self, *_: Any) -> None:
        self._lap_began = perf_counter()

    def on_save_checkpoint(self, *_: Any) -> None:
        self._lap_began = 0.0  # the next wait would include the saving

    def on_train_batch_start(self, trainer: Trainer, *_: Any) -> None:
        self.waited += self._lap()
        self._step = trainer.global_step
        self._lr = trainer.optimizers[0].param_groups[0]["lr"]

    def on_train_batch_end(
        self, trainer: Trainer, module: LightningModule, outputs: Any, *_: Any
    ) -> None:
        self._unread.append((self._step, outputs["metrics"]))
        if module.device.type == "cpu" or len(self._unread) >= MAX_UNREAD:
            self._read()
        self._lap()
        mostly_waits = self.seconds > SETTLING_SECONDS and self.waited > self.seconds / 2
        if mostly_waits and self._should_advise:
            self._should_advise = False
            log.log(
                logging.WARNING if trainer.is_global_zero else logging.DEBUG,
                "Training waits for data %.0f%% of the time. `nlnet prepare VIDEOS OUT` writes a "
                "copy that is quicker to read. More cores and data.workers help too.",
                100 * self.waited / self.seconds,
            )
        if not between_steps(trainer):
            return
        interval = trainer.log_every_n_steps  # type: ignore[attr-defined]
        if interval and trainer.global_step % interval == 0:
            self._write_step(trainer)
        if trainer.is_last_batch or trainer.global_step == trainer.estimated_stepping_batches:
            self.on_train_epoch_end(trainer, module)

    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        sums = self._shared_sums(trainer)
        if sums:
            passes = sums.pop("passes")
            self._write(trainer, {name: total / passes for name, total in sums.items()})
            self._sums.clear()

    def on_validation_start(self, *_: Any) -> None:
        self._read()

    def on_validation_end(self, trainer: Trainer, module: Any) -> None:
        if not trainer.sanity_checking:
            scores = module.val.scores(module.trainer.datamodule.splits["val"])
            row = {f"val_clip_{name}": value for name, value in scores.metrics().items()}
            trainer.progress_bar_metrics.update({k: v for k, v in row.items() if "top5" not in k})
            if row:  # which is empty if no video could be read
                row["val_loss"] = scores.loss()
            self._write(trainer, row)
        self._lap_began = perf_counter()

    def state_dict(self) -> dict[str, Any]:
        sums = self._shared_sums(self._trainer)
        return {"seconds": self.seconds, "waited": self.waited, "sums": sums}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.seconds, self.waited = state["seconds"], state["waited"]
        self._at_last_row = self.seconds, self.waited
        self._sums = Counter(state["sums"])

    def _measure(self, name: str, block: nn.Module, inputs: tuple[Tensor], z: Tensor) -> None:
        """‖z − x‖ / ‖z‖: 0 while a block is the identity. One clip keeps it cheap."""
        if self._model.training:
            x, z = inputs[0][0].detach(), z[0].detach()
            norm = partial(torch.linalg.vector_norm, dtype=torch.float32)
            self._contributions[name] = norm(z - x) / norm(z)

    def _read(self) -> None:
        if not self._unread:
            return
        unread, self._unread = self._unread, []
        rows = torch.stack([torch.stack(list(metrics.values())) for _, metrics in unread]).tolist()
        self._lap()  # the GPU has caught up only now
        for (step, metrics), row in zip(unread, rows, strict=True):
            values = dict(zip(metrics, row, strict=True))
            self._loss = values["train_loss"]
            self._trainer.progress_bar_metrics["batch_loss"] = self._loss
            if not math.isfinite(self._loss):
                module: Any = self._trainer.lightning_module
                raise diverged(f"The loss is {self._loss} at step {step}", module.nan_source)
            self._sums.update(values)
            self._sums["passes"] += 1

    def _lap(self) -> float:
        lap = perf_counter() - self._lap_began if self._lap_began else 0.0
        self.seconds += lap
        self._lap_began = perf_counter()
        return lap

    def _shared_sums(self, trainer: Trainer) -> Row:
        """The mean over processes of each sum."""
        self._read()
        if not self._sums:
            return {}
        sums = torch.tensor(list(self._sums.values()), device=trainer.strategy.root_device)
        return dict(zip(self._sums, trainer.strategy.reduce(sums).tolist(), strict=True))

    def _write_step(self, trainer: Trainer) -> None:
        self._read()
        seconds, waited = self._at_last_row
        self._at_last_row = self.seconds, self.waited
        share = (self.waited - waited) / (self.seconds - seconds)
        row = {"batch_loss": self._loss, "lr": self._lr, "data_wait_share": share}
        for name, contribution in self._contributions.items():
            row[name] = contribution.item()
        self._write(trainer, row)

    def _write(self, trainer: Trainer, values: Row) -> None:
        # There, callbacks such as EarlyStopping find what they monitor.
        trainer.callback_metrics.update({k: torch.tensor(value) for k, value in values.items()})
        for logger in trainer.loggers:
            logger.log_metrics({"epoch": trainer.current_epoch, **values}, trainer.global_step - 1)
