"""Loaders for training clips and evaluation views."""

from typing import Any

import torch
from pytorch_lightning import LightningDataModule
from torch.utils.data import DataLoader

from nlnet.data.datasets import EvaluationViews, TrainingClips, join_batches
from nlnet.data.order import TrainingOrder, evaluation_order
from nlnet.training.videos import usable_cores

MOST_WORKERS = 12  # for each device


class VideoData(LightningDataModule):
    def __init__(
        self,
        *,
        train: TrainingClips | None = None,
        val: EvaluationViews | None = None,
        test: EvaluationViews,
        batch_size: int = 1,
        clips_per_pass: int = 1,
        workers: int | None = None,
    ) -> None:
        """`batch_size` is a step's clips on all devices; `clips_per_pass` is one device's load."""
        super().__init__()
        self.train, self.val, self.test = train, val, test
        self.batch_size = batch_size
        self.clips_per_pass = clips_per_pass
        self.workers = workers

    def train_dataloader(self, epoch: int = 0) -> DataLoader:
        assert self.train is not None
        assert self.trainer is not None
        order = TrainingOrder(
            len(self.train.split.videos),
            self.batch_size,
            self.train.seed,
            self.trainer.global_rank,
            self.trainer.world_size,
            epoch,
        )
        return DataLoader(
            self.train,
            batch_size=self.clips_per_pass,
            sampler=order,
            collate_fn=join_batches,
            **self._shared_settings(),
        )

    def val_dataloader(self) -> DataLoader | list[DataLoader]:
        return self._evaluation_loader(self.val) if self.val else []

    def test_dataloader(self) -> DataLoader:
        return self._evaluation_loader(self.test)

    def _evaluation_loader(self, views: EvaluationViews) -> DataLoader:
        assert self.trainer is not None
        videos = len(views.split.videos)
        # One video at a time, so that its scores do not depend on which others share its process.
        return DataLoader(
            views,
            batch_size=None,
            sampler=evaluation_order(videos, self.trainer.global_rank, self.trainer.world_size),
            collate_fn=_unchanged,
            **self._shared_settings(),
        )

    def _shared_settings(self) -> dict:
        assert self.trainer is not None
        workers = self.workers
        if workers is None:
            workers = min(max(usable_cores() // self.trainer.num_devices, 1), MOST_WORKERS)
        return {
            "num_workers": workers,
            "persistent_workers": workers > 0,
            "pin_memory": self.trainer.strategy.root_device.type == "cuda",
            # A loader draws a seed. With a generator of its own, it leaves dropout's stream alone.
            "generator": torch.Generator(),
        }


def _unchanged(item: Any) -> Any:
    return item
