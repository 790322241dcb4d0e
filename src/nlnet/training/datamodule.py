"""Loaders for training clips and evaluation views."""

import sys
from dataclasses import fields, replace

import torch
from pytorch_lightning import LightningDataModule, Trainer
from torch.utils.data import DataLoader

from nlnet.data.cache import open_user_cache
from nlnet.data.datasets import EvaluationViews, Split, TrainingClips, join_batches, join_items
from nlnet.data.decoded import DecodedVideos
from nlnet.data.feature_cache import FeatureCache
from nlnet.data.order import Position, TrainingOrder, evaluation_order
from nlnet.data.samples import Catalog
from nlnet.data.transforms import Augmentation
from nlnet.models.base import VideoModel
from nlnet.options.objects import make_augmentation
from nlnet.options.resolve import RunPlan
from nlnet.options.schema import DataOptions
from nlnet.preprocessing import Preprocessing
from nlnet.training.processes.launch import cores_per_device
from nlnet.training.processes.stopping import outlive_sigterm

MOST_WORKERS = 16  # for each device; one reads about 8 Kinetics clips a second
PIXELS_PER_BATCH = 2**19  # of the views of videos that are scored together: 64 of 8×32×32
FEWEST_BATCHES = 8  # so that a small split still gives every device and worker some


def count_workers(given: int | None, trainer: Trainer) -> int:
    if given is not None:
        return given
    cores = cores_per_device(trainer.num_devices)
    # A worker would only take turns with the network, and handing clips over takes time too.
    has_none_to_spare = cores == 1 and trainer.strategy.root_device.type == "cpu"
    return 0 if has_none_to_spare else min(cores, MOST_WORKERS)


class VideoData(LightningDataModule):
    """Without a `plan`, there are only the videos to be scored."""

    trainer: Trainer

    def __init__(
        self,
        catalog: Catalog,
        model: VideoModel,
        options: DataOptions,
        plan: RunPlan | None = None,
        start: Position | None = None,
        cache: FeatureCache | None = None,
    ) -> None:
        super().__init__()
        self.splits = {
            name: Split.of(catalog, name, model.class_names, options.folder_fps)
            for name in (catalog.splits if plan else [catalog.scored])
        }
        decoded = DecodedVideos(open_user_cache()) if plan else None
        for split in self.splits.values():
            split.decoded = decoded
        self.scored, self.options, self.plan, self.start = catalog.scored, options, plan, start
        self.preprocessing, self.frame_step = model.preprocessing, model.spec.frame_step
        self.cache = cache

    def train_dataloader(self, start: Position | None = None) -> DataLoader:
        """With a `start` of its own, it is for measuring, and gives every clip's pixels."""
        assert self.plan is not None
        cache = None if start else self.cache
        start = start or self.start or Position()
        split, options = self.splits["train"], self.plan.options
        clips = self.plan.batch.clips_per_pass
        # Lightning starts the workers before it tells the sampler the epoch, so it must know.
        order = TrainingOrder(
            len(split.videos),
            options.recipe.batch_size,
            options.seed,
            self.trainer.global_rank,
            self.trainer.world_size,
            start.epoch,
            start.passes * clips,
            split.balanced_chances() if options.recipe.balance_classes else None,
        )
        recipe = options.recipe
        if cache:
            changes = recipe.model_dump(include={field.name for field in fields(Augmentation)})
            code = self.plan.code if recipe.transforms else {}
            clip = replace(self.preprocessing, test_size=0, test_clips=0, test_crops=0)
            cache = cache.within(clip, changes, code, options.trainer.get("precision"))
        reading = self.preprocessing, make_augmentation(recipe), options.seed, self.frame_step
        return DataLoader(
            TrainingClips(split, *reading, recipe.clips_per_video, cache),
            batch_size=clips,
            sampler=order,
            collate_fn=join_batches,
            **self._shared_settings(prefetch=2),
        )

    def val_dataloader(self) -> DataLoader | list[DataLoader]:
        if "val" not in self.splits:
            return []
        one_view = replace(self.preprocessing, test_clips=1, test_crops=1)
        return self._evaluation_loader("val", one_view, self.trainer.limit_val_batches)

    def test_dataloader(self) -> DataLoader:
        return self._evaluation_loader(
            self.scored, self.preprocessing, self.trainer.limit_test_batches
        )

    def _evaluation_loader(self, name: str, views: Preprocessing, limit: float) -> DataLoader:
        split = self.splits[name]
        rank, processes = self.trainer.global_rank, self.trainer.world_size
        pixels = views.test_clips * views.test_crops * views.frames * views.test_size**2
        together = max(min(PIXELS_PER_BATCH // pixels, len(split.videos) // FEWEST_BATCHES), 1)
        if isinstance(limit, int) or limit < 1 or self.cache:  # limits and cache go by video
            together = 1
        return DataLoader(
            EvaluationViews(split, views, self.frame_step, self.cache),
            batch_sampler=evaluation_order(len(split.videos), together, rank, processes),
            collate_fn=join_items,
            **self._shared_settings(prefetch=1),  # a video's views can be 80 MB
        )

    def _shared_settings(self, prefetch: int) -> dict:
        workers = count_workers(self.options.workers, self.trainer)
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
