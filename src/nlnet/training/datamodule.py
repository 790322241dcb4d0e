"""Loaders for training clips and evaluation views."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import torch
from pytorch_lightning import LightningDataModule, Trainer
from torch.utils.data import DataLoader

from nlnet.data.datasets import EvaluationViews, Split, TrainingClips, join_batches, join_items
from nlnet.data.decoded import DecodedVideos
from nlnet.data.loader import Loader, WorkerFailure, explaining_worker_failures
from nlnet.data.order import Position, TrainingOrder, evaluation_order
from nlnet.data.recordings import STEPS, steps_of, training_pieces
from nlnet.data.samples import Catalog
from nlnet.models.base import VideoModel
from nlnet.options.objects import make_augmentation
from nlnet.options.resolve import RunPlan
from nlnet.options.schema import DataOptions
from nlnet.preprocessing import Preprocessing
from nlnet.spawning import FORKS, worker_context
from nlnet.training.processes.launch import cores_per_device
from nlnet.training.processes.stopping import Stopped, outlive_sigterm, stop_request

# For each device. One reads about 8 Kinetics clips a second. Unless forked, it loads its own torch.
MAX_WORKERS = 16 if FORKS else 4
PIXELS_PER_BATCH = 2**19  # of the views of videos that are scored together: 64 of 8×32×32
MIN_BATCHES = 8  # so that a small split still gives every device and worker some


def count_workers(given: int | None, trainer: Trainer) -> int:
    if given is not None:
        return given
    cores = cores_per_device(trainer.num_devices)
    # A worker would only take turns with the network, and handing clips over takes time too.
    has_none_to_spare = cores == 1 and trainer.strategy.root_device.type == "cpu"
    return 0 if has_none_to_spare else min(cores, MAX_WORKERS)


def is_limit(limit: float) -> bool:
    """Of Lightning's on the batches, which is a number of them, or a share."""
    return isinstance(limit, int) or limit < 1


@contextmanager
def watching_workers() -> Iterator[None]:
    """A worker's failure ends the run with its cause."""
    try:
        with explaining_worker_failures():
            yield
    except WorkerFailure:
        if stop_request.received:  # The signal that stops the run has reached a worker too.
            raise Stopped from None
        raise


class EvaluationData(LightningDataModule):
    """The videos to be scored."""

    trainer: Trainer

    def __init__(self, catalog: Catalog, model: VideoModel, options: DataOptions) -> None:
        super().__init__()
        self.options = options
        self.preprocessing = model.preprocessing
        self.frame_step = model.spec.frame_step
        self.scored = catalog.scored
        self.splits = {
            self.scored: Split.of(catalog, self.scored, model.class_names, options.folder_fps)
        }
        window = self.preprocessing.window
        if window and catalog.has_score and (steps := steps_of(catalog, window)):
            self.splits[STEPS] = replace(self.splits[self.scored], videos=steps)

    def test_dataloader(self) -> DataLoader | list[DataLoader]:
        limit = self.trainer.limit_test_batches
        videos = self.evaluation_loader(self.scored, self.preprocessing, limit)
        if STEPS not in self.splits:
            return videos
        one_clip = replace(self.preprocessing, test_clips=1)
        return [videos, self.evaluation_loader(STEPS, one_clip, limit)]

    def evaluation_loader(self, name: str, views: Preprocessing, limit: float) -> DataLoader:
        split = self.splits[name]
        if is_limit(limit):
            videos_per_batch = 1  # so that the limit counts videos
        else:
            pixels = views.test_clips * views.test_crops * views.frames * views.test_size**2
            videos_per_batch = min(PIXELS_PER_BATCH // pixels, len(split.videos) // MIN_BATCHES)
        return Loader(
            EvaluationViews(split, views, self.frame_step),
            batch_sampler=self.evaluation_batches(split, max(videos_per_batch, 1)),
            collate_fn=join_items,
            **self.loader_options(prefetch=1),  # a video's views can be 80 MB
        )

    def evaluation_batches(self, split: Split, videos_per_batch: int) -> list[list[int]]:
        rank, processes = self.trainer.global_rank, self.trainer.world_size
        return evaluation_order(len(split.videos), videos_per_batch, rank, processes)

    def loader_options(self, prefetch: int) -> dict[str, Any]:
        workers = count_workers(self.options.workers, self.trainer)
        return {
            "num_workers": workers,
            "prefetch_factor": prefetch if workers else None,
            "persistent_workers": workers > 0,
            "worker_init_fn": outlive_sigterm,
            "multiprocessing_context": worker_context() if workers else None,
            "pin_memory": self.trainer.strategy.root_device.type == "cuda",
            # A loader takes a seed from this, and not from the generator that dropout uses.
            "generator": torch.Generator(),
        }


class TrainingData(EvaluationData):
    """The videos of every split. Training begins at `start`."""

    def __init__(
        self,
        catalog: Catalog,
        model: VideoModel,
        plan: RunPlan,
        start: Position,
        decoded: DecodedVideos | None,
    ) -> None:
        super().__init__(catalog, model, plan.options.data)
        self.plan = plan
        self.start = start
        if decoded:
            decoded.keys.listed = catalog.hashes.by_path
        for name in catalog.splits:
            self.splits[name] = Split.of(catalog, name, model.class_names, self.options.folder_fps)
        self.splits["train"].videos = training_pieces(catalog, self.preprocessing.window)
        for split in self.splits.values():
            split.decoded = decoded

    def train_dataloader(self) -> DataLoader:
        return self.training_loader(self.start)

    def val_dataloader(self) -> DataLoader | list[DataLoader]:
        if "val" not in self.splits:
            return []
        one_view = replace(self.preprocessing, test_clips=1, test_crops=1)
        return self.evaluation_loader("val", one_view, self.trainer.limit_val_batches)

    def training_loader(self, start: Position) -> DataLoader:
        return Loader(
            self.training_clips(),
            batch_size=self.plan.batch.clips_per_pass,
            sampler=self.training_order(start),
            collate_fn=join_batches,
            **self.loader_options(prefetch=2),
        )

    def training_clips(self) -> TrainingClips:
        recipe = self.plan.options.recipe
        return TrainingClips(
            self.splits["train"],
            self.preprocessing,
            make_augmentation(recipe),
            self.plan.options.seed,
            self.frame_step,
            recipe.clips_per_video,
        )

    def training_order(self, start: Position) -> TrainingOrder:
        """Lightning starts the workers before it tells the sampler the epoch, so it must know."""
        split, recipe = self.splits["train"], self.plan.options.recipe
        return TrainingOrder(
            videos=len(split.videos),
            batch_size=recipe.batch_size,
            seed=self.plan.options.seed,
            rank=self.trainer.global_rank,
            processes=self.trainer.world_size,
            epoch=start.epoch,
            skip=start.passes * self.plan.batch.clips_per_pass,
            chances=split.balanced_chances() if recipe.balance_classes else None,
        )
