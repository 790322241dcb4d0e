"""Data sets of the features that frozen layers give for training clips and for test views.

Loader workers read features from the cache. They cannot run the network, so where features are
absent they send the pixels, and `FeatureLoader` has the features extracted. What comes out of it is
an ordinary batch, and the same whatever the cache held.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from nlnet.data.cache import CacheEntry, DiskCache
from nlnet.data.cache_keys import CLIP_CODE, VideoKeys, make_key
from nlnet.data.datasets import (
    EvaluationBatch,
    EvaluationViews,
    Split,
    TrainingBatch,
    TrainingClips,
)
from nlnet.data.loader import Loader
from nlnet.data.order import PADDING, Slot
from nlnet.data.samples import Sample
from nlnet.errors import VideoError


@dataclass
class FeatureStore:
    """The user's cache, and for what that has no room for, one that ends with the run."""

    cache: DiskCache
    overflow: DiskCache
    videos: VideoKeys = field(default_factory=VideoKeys)

    @property
    def is_full(self) -> bool:
        return self.cache.is_full and self.overflow.is_full

    def key(self, split: Split, video: Sample, *sources: object) -> str:
        content = self.videos[split.root / video.name]
        return make_key(CLIP_CODE, content, video.segment, split.folder_fps, sources)

    def keep(self, key: str) -> bool:
        return self.cache.keep(key) or self.overflow.keep(key)

    def get(self, key: str) -> CacheEntry | None:
        return self.cache.get(key) or self.overflow.get(key)

    def put(self, key: str, features: Tensor, metadata: dict[str, Any]) -> None:
        if not self.cache.put(key, features, metadata):
            self.overflow.put(key, features, metadata)


class Unextracted(NamedTuple):
    """A batch of one video, whose features are not in the cache."""

    batch: Any  # a training or evaluation batch whose clips are pixels, uint8 [N, T, H, W, 3]
    key: str | None  # None if the video was replaced as it was read
    metadata: dict[str, Any]


@dataclass
class TrainingFeatures(Dataset[TrainingBatch | Unextracted]):
    clips: TrainingClips
    store: FeatureStore
    settings: str  # a key of how the clips are made, and of the layers that they go through

    def __getitem__(self, slot: Slot) -> TrainingBatch | Unextracted:
        number = self.clips.clip_number(slot)
        item, failures = self.clips.load_or_replace(slot, partial(self._load, number))
        if item is None:
            return TrainingBatch(None, None, failures)
        if isinstance(item, Unextracted):
            return item._replace(batch=item.batch._replace(failures=failures))
        return item._replace(failures=failures)

    def is_extracted(self, slot: Slot) -> bool:
        """If so, the features will not be evicted to make room for this run's others."""
        video = self.clips.split.videos[slot.video]
        try:
            return self.store.keep(self._key(video, self.clips.clip_number(slot)))
        except VideoError:
            return False

    def _key(self, video: Sample, number: int) -> str:
        # The id seeds the choice of the clip.
        return self.store.key(self.clips.split, video, self.settings, video.id, number)

    def _load(
        self, number: int, video: Sample, rng: np.random.Generator
    ) -> TrainingBatch | Unextracted:
        key = self._key(video, number)
        entry = self.store.get(key)
        if entry is not None:
            target = self.clips.split.target(video, entry.metadata["shown"])
            return TrainingBatch(entry.tensor, target[None], {})

        clip = self.clips.fixed_clip(video, number)
        target = self.clips.split.target(video, clip.shown)
        batch = TrainingBatch(clip.pixels[None], target[None], {})
        is_unchanged = key == self._key(video, number)
        # Of a video's several labels, a clip has those of the seconds that it shows.
        return Unextracted(batch, key if is_unchanged else None, {"shown": clip.shown})


@dataclass
class EvaluationFeatures(Dataset[EvaluationBatch | Unextracted]):
    """A batch of one video an item."""

    views: EvaluationViews
    store: FeatureStore
    settings: str  # a key of how the views are made, and of the layers that they go through

    def __getitem__(self, position: int) -> EvaluationBatch | Unextracted:
        if position == PADDING:
            return EvaluationBatch([], None, {})
        try:
            return self._load(position)
        except VideoError as error:
            return EvaluationBatch([], None, {position: error.reason})

    def _load(self, position: int) -> EvaluationBatch | Unextracted:
        split = self.views.split
        video = split.videos[position]
        key = self.store.key(split, video, self.settings)
        entry = self.store.get(key)
        if entry is not None:
            return EvaluationBatch([position], entry.tensor, {})

        pixels = torch.stack(list(self.views.read(video).cut()))
        is_unchanged = key == self.store.key(split, video, self.settings)
        return Unextracted(
            EvaluationBatch([position], pixels, {}), key if is_unchanged else None, {}
        )


def join_features(items: list[EvaluationBatch]) -> EvaluationBatch:
    """The collate function of `EvaluationFeatures`."""
    positions = [position for item in items for position in item.positions]
    features = [item.clips for item in items if isinstance(item.clips, Tensor)]
    failures = {position: why for item in items for position, why in item.failures.items()}
    return EvaluationBatch(positions, torch.cat(features) if features else None, failures)


class FeatureLoader(Loader):
    """Batches of features. Those that are not in the cache are extracted, and stored.

    `extract` takes uint8 clips [N, T, H, W, 3] to features [N, T', H', W', C], both on the CPU.
    """

    def __init__(
        self,
        dataset: TrainingFeatures | EvaluationFeatures,
        extract: Callable[[Tensor], Tensor],
        collate_fn: Callable[[list[Any]], Any],
        **options: Any,
    ) -> None:
        super().__init__(dataset, collate_fn=partial(_collate_if_extracted, collate_fn), **options)
        self._store = dataset.store
        self._extract = extract
        self._collate = collate_fn

    def __iter__(self) -> Iterator[Any]:  # type: ignore[override]
        for batch in super().__iter__():
            if isinstance(batch, list):
                yield self._collate(list(self._with_features(batch)))
            else:
                yield batch

    def _with_features(self, items: list[Any]) -> Iterator[Any]:
        pixels = [item.batch.clips for item in items if isinstance(item, Unextracted)]
        extracted = iter(self._extract(torch.cat(pixels)).split([len(each) for each in pixels]))
        for item in items:
            if not isinstance(item, Unextracted):
                yield item
                continue
            features = next(extracted)
            if item.key is not None:
                self._store.put(item.key, features, item.metadata)
            yield item.batch._replace(clips=features)


def _collate_if_extracted(collate: Callable[[list[Any]], Any], items: list[Any]) -> Any:
    if any(isinstance(item, Unextracted) for item in items):
        return items
    return collate(items)
