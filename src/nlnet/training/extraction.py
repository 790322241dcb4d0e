"""A frozen run's data: it extracts the features of its training clips, and then trains on those.

Features of the validation and test videos are extracted as they are first scored, since a run
cannot know beforehand whether it will validate.
"""

import logging
import math
import sys
from collections.abc import Iterable, Iterator
from dataclasses import fields, replace
from itertools import count, islice
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning import Callback, LightningModule, Trainer
from torch.utils.data import DataLoader

from nlnet.console import progress
from nlnet.data.cache import DiskCache
from nlnet.data.cache_keys import make_key
from nlnet.data.datasets import EvaluationViews, join_batches
from nlnet.data.features import (
    EvaluationFeatures,
    FeatureLoader,
    FeatureStore,
    TrainingFeatures,
    join_features,
)
from nlnet.data.order import Position, Slot
from nlnet.data.samples import Catalog
from nlnet.data.transforms import Augmentation
from nlnet.models.base import VideoModel
from nlnet.options.resolve import RunPlan
from nlnet.preprocessing import Preprocessing
from nlnet.provenance.digests import clip_code
from nlnet.training.callbacks.failures import check_failures
from nlnet.training.datamodule import TrainingData, is_limit
from nlnet.training.frozen import CLIPS_AT_ONCE, FeatureExtractor
from nlnet.training.processes.launch import merge_processes
from nlnet.training.processes.stopping import stop_request

log = logging.getLogger(__name__)

OVERFLOW_FOLDER = "temporary_features"  # in the run's folder, which all of its processes share
DTYPES = {"bf16-mixed": torch.bfloat16, "16-mixed": torch.float16}


class FeatureData(TrainingData):
    """Loaders whose batches hold the frozen layers' features in place of pixels."""

    def __init__(
        self,
        catalog: Catalog,
        model: VideoModel,
        plan: RunPlan,
        start: Position,
        cache: DiskCache,
        run_folder: Path,
    ) -> None:
        super().__init__(catalog, model, plan, start, decoded=None)
        self.model = model
        advice = "So some features are extracted again in each epoch. Free some space on that disk."
        overflow = DiskCache(
            run_folder / OVERFLOW_FOLDER, limit=sys.maxsize, advice=advice if cache.advice else None
        )
        self.store = FeatureStore(cache, overflow)
        self.store.videos.listed = catalog.hashes.by_path
        # No digest sees all that a user's transform reads, such as a module that it imports as it
        # runs. So no other run may reuse the features of its clips.
        self.training_store = self.store
        if any(part.endswith("recipe.transforms") for part in plan.code):
            self.training_store = FeatureStore(overflow, overflow, self.store.videos)

    def setup(self, stage: str) -> None:
        if stage != "fit":
            return
        device = self.trainer.strategy.root_device
        dtype = DTYPES.get(self.trainer.precision, torch.float32)
        # A run scores in float32, whatever it trains in.
        self.for_scoring = FeatureExtractor(self.model, device, torch.float32)
        if dtype == torch.float32:
            self.for_training = self.for_scoring
        else:
            self.for_training = FeatureExtractor(self.model, device, dtype)

    def training_features(self) -> TrainingFeatures:
        recipe = self.plan.options.recipe
        settings = make_key(
            self.for_training.key,
            replace(self.preprocessing, test_size=0, test_clips=0, test_crops=0),
            self.frame_step,
            recipe.model_dump(include={field.name for field in fields(Augmentation)}),
            clip_code(self.plan.code),
        )
        return TrainingFeatures(self.training_clips(), self.training_store, settings)

    def training_loader(self, start: Position) -> DataLoader:
        return FeatureLoader(
            self.training_features(),
            self.for_training,
            join_batches,
            batch_size=self.plan.batch.clips_per_pass,
            sampler=self.training_order(start),
            **self.loader_options(prefetch=2),
        )

    def evaluation_loader(self, name: str, views: Preprocessing, limit: float) -> DataLoader:
        split = self.splits[name]
        settings = make_key(self.for_scoring.key, views, self.frame_step)
        videos = max(CLIPS_AT_ONCE // (views.test_clips * views.test_crops), 1)
        return FeatureLoader(
            EvaluationFeatures(
                EvaluationViews(split, views, self.frame_step), self.store, settings
            ),
            self.for_scoring,
            join_features,
            batch_sampler=self.evaluation_batches(split, 1 if is_limit(limit) else videos),
            **self.loader_options(prefetch=1),
        )


class ExtractFeatures(Callback):
    """Extracts what training will use, and deletes the run's temporary features when it ends.

    It must come before the checkpoint callback, which would put off a request to stop.
    """

    def __init__(self, data: FeatureData) -> None:
        self.data = data

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        features = self.data.training_features()
        rank, processes = trainer.global_rank, trainer.world_size
        wanted = self._one_slot_for_each_clip(trainer, features)

        # Each process looks up its share, and then they share out what is missing.
        share = range(rank, len(wanted), processes)
        not_found = {}
        for number in _with_progress(trainer, share, len(share), "Looking for features"):
            if not features.is_extracted(wanted[number]):
                not_found[number] = wanted[number]
        missing = list(merge_processes(not_found).values())
        # Otherwise each loader worker would read the other processes' videos to hash them.
        features.store.videos.known = merge_processes(features.store.videos.known)
        if not missing:
            return
        found = len(wanted) - len(missing)
        log.info("Extracting the features of %d clips. The cache has %d more.", len(missing), found)
        self._extract(trainer, features, missing, found)
        self.data.for_training.release()
        trainer.strategy.barrier()

    def on_test_end(self, trainer: Trainer, module: LightningModule) -> None:
        self.data.store.overflow.clear()

    def on_exception(
        self, trainer: Trainer, module: LightningModule, exception: BaseException
    ) -> None:
        """A run that was stopped will go on, and keeps its features."""
        if isinstance(exception, Exception) and not stop_request.received:
            self.data.store.overflow.clear()

    def _one_slot_for_each_clip(self, trainer: Trainer, features: TrainingFeatures) -> list[Slot]:
        clips = features.clips
        all_clips = len(clips.split.videos) * (clips.clips_per_video or 1)
        slots: dict[tuple[int, int], Slot] = {}
        for slot in self._slots_left(trainer):
            slots.setdefault((slot.video, clips.clip_number(slot)), slot)
            if len(slots) == all_clips:
                break
        return list(slots.values())

    def _slots_left(self, trainer: Trainer) -> Iterator[Slot]:
        """Those of all processes, from where the run stands to its last step."""
        start = self.data.start
        steps_left = int(trainer.estimated_stepping_batches) - trainer.global_step
        passes_per_step = trainer.accumulate_grad_batches
        clips_per_pass = self.data.plan.batch.clips_per_pass * trainer.world_size
        order = replace(self.data.training_order(Position()), rank=0, processes=1)
        for epoch in count(start.epoch):
            if steps_left <= 0:
                return
            first_pass = start.passes if epoch == start.epoch else 0
            end = min(int(trainer.num_training_batches), first_pass + steps_left * passes_per_step)
            order.set_epoch(epoch)
            yield from islice(order, first_pass * clips_per_pass, end * clips_per_pass)
            steps_left -= math.ceil((end - first_pass) / passes_per_step)

    def _extract(
        self, trainer: Trainer, features: TrainingFeatures, missing: list[Slot], found: int
    ) -> None:
        rank, processes = trainer.global_rank, trainer.world_size
        options = self.data.loader_options(prefetch=1)
        options.update(persistent_workers=False, pin_memory=False)
        options.update(sampler=missing[rank::processes], batch_size=CLIPS_AT_ONCE)
        loader = FeatureLoader(features, self.data.for_training, join_batches, **options)
        batches = _with_progress(trainer, loader, len(loader), "Extracting features", "batches")

        videos = len(features.clips.split.videos)
        failures: dict[str, str] = {}
        for number, batch in enumerate(batches, 1):
            # Training meets these videos again and lists them. Too many need not wait for that.
            failures.update(batch.failures)
            done = min(number * CLIPS_AT_ONCE, len(missing))
            check_failures(failures, found + done + len(failures), videos, "train")

            # Meeting often keeps a quick process from timing out as it waits for a slow one.
            if number <= len(missing) // processes // CLIPS_AT_ONCE:
                is_full = merge_processes({rank: features.store.is_full})
                if any(is_full.values()):
                    return  # The rest could not be kept, and are extracted as they are needed.


def _with_progress(
    trainer: Trainer, items: Iterable[Any], total: int, doing: str, unit: str = "clips"
) -> Iterable[Any]:
    return progress(items, total, doing, unit) if trainer.is_global_zero else items
