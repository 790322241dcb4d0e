"""Loaders for training clips and evaluation views."""

import sys
from typing import Any

import torch
from pytorch_lightning import LightningDataModule
from torch.utils.data import DataLoader

from nlnet.data.datasets import EvaluationViews, TrainingClips, join_batches
from nlnet.data.order import Position, TrainingOrder, evaluation_order
from nlnet.training.processes.children import usable_cores
from nlnet.training.processes.stopping import outlive_sigterm

MOST_WORKERS = 16  # for each device; one reads about 8 Kinetics clips a second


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
        start: Position | None = None,
    ) -> None:
        """`batch_size` is a step's clips on all devices; `clips_per_pass` is one device's load."""
        super().__init__()
        self.train, self.val, self.test = train, val, test
        self.batch_size = batch_size
        self.clips_per_pass = clips_per_pass
        self.workers = workers
        self.start = start or Position()

    def train_dataloader(self) -> DataLoader:
        return self.training_loader(self.start)

    def training_loader(self, start: Position) -> DataLoader:
        # Lightning starts the workers before it tells the sampler the epoch, so it must know.
        assert self.train is not None
        assert self.trainer is not None
        order = TrainingOrder(
            len(self.train.split.videos),
            self.batch_size,
            self.train.seed,
            self.trainer.global_rank,
            self.trainer.world_size,
            start.epoch,
            start.passes * self.clips_per_pass,
        )
        return DataLoader(
            self.train,
            batch_size=self.clips_per_pass,
            sampler=order,
            collate_fn=join_batches,
            **self._shared_settings(prefetch=2),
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
            **self._shared_settings(prefetch=1),  # a video's views can be 80 MB
        )

    def _shared_settings(self, prefetch: int) -> dict:
        assert self.trainer is not None
        workers = self.workers
        if workers is None:
            workers = min(max(usable_cores() // self.trainer.num_devices, 1), MOST_WORKERS)
        return {
            "num_workers": workers,
            "prefetch_factor": prefetch if workers else None,
            "persistent_workers": workers > 0,
            "worker_init_fn": outlive_sigterm,
            # Python 3.14 would put a server in between, whose death by SIGTERM ends the workers.
            "multiprocessing_context": "fork" if workers and sys.platform == "linux" else None,
            "pin_memory": self.trainer.strategy.root_device.type == "cuda",
            # A loader draws a seed. With a generator of its own, it leaves dropout's stream alone.
            "generator": torch.Generator(),
        }


def _unchanged(item: Any) -> Any:
    return item
