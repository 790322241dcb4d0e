"""The one callback that watches both sides of files_to_score.py."""

import json
import time
from collections import Counter
from pathlib import Path
from typing import Any

from pytorch_lightning import Callback, LightningModule, Trainer
from torch import Tensor, nn


class Clock(Callback):
    """Notes when each phase begins, and what work reached the module named `head`."""

    def __init__(self, head: str, out: str) -> None:
        self.head, self.out = head, Path(out)
        self.times: list[float] = []
        self.precision: dict[str, str] = {}
        self.work: Counter[str] = Counter()

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        module.get_submodule(self.head).register_forward_pre_hook(self._note)
        self.work["parameters"] = sum(p.numel() for p in module.parameters() if p.requires_grad)
        self.work["training workers"] = trainer.train_dataloader.num_workers
        self.times.append(time.time())

    def setup(self, trainer: Trainer, module: LightningModule, stage: str) -> None:
        if stage == "test":
            self.times.append(time.time())

    def on_test_end(self, trainer: Trainer, module: LightningModule) -> None:
        self.times.append(time.time())
        self.work["test workers"] = trainer.test_dataloaders.num_workers
        notes: dict[str, Any] = {"times": self.times, "precision": self.precision}
        self.out.write_text(json.dumps(notes | {"work": self.work}))

    def _note(self, head: nn.Module, inputs: tuple[Tensor]) -> None:
        (maps,) = inputs  # [B, C, T, H, W]
        self.precision["training" if head.training else "test"] = str(maps.dtype).split(".")[1]
        if head.training:
            self.work[f"training batches that end as {list(maps.shape)}"] += 1
        else:
            self.work[f"test views that end as {list(maps.shape[1:])}"] += len(maps)
