"""Torch data sets of training clips and of test views. A bad video is reported, never raised."""

import zlib
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import starmap
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset, default_collate

from nlnet.data.clips import Clip, Views, join_views, read_clip, read_views
from nlnet.data.content import content_hash
from nlnet.data.decoded import DecodedVideos
from nlnet.data.feature_cache import FeatureCache
from nlnet.data.order import PADDING, Draw
from nlnet.data.samples import Catalog, Sample, labels_of
from nlnet.data.transforms import Augmentation
from nlnet.errors import InputError, VideoError
from nlnet.preprocessing import Preprocessing

ATTEMPTS = 50  # videos tried for one slot of a training batch


class Batch(NamedTuple):
    """With a cache of features, each slot has either a clip or its features, in order."""

    clips: Tensor | None  # uint8 [B, T, H, W, 3]
    targets: Tensor | None  # class numbers [B], or 0 and 1 [B, classes]; None if a slot is empty
    failures: dict[str, str]  # the reason for each video that was left out
    features: Tensor | None = None  # [B, T', H', W', C]
    missing: tuple[str | None, ...] = ()  # for each slot, the key of features that the cache lacks

    def require_targets(self) -> Tensor:
        if self.targets is None:
            name, reason = next(iter(self.failures.items()))
            raise InputError(
                f"{ATTEMPTS} training videos in a row could not be read. The first is {name}: "
                f"{reason}\nCheck that the disk is there; `nlnet check-data` lists bad files."
            )
        return self.targets

    def require_clips(self) -> Tensor:
        self.require_targets()
        assert self.clips is not None
        return self.clips


class EvaluationItem(NamedTuple):
    position: int  # in the split, or PADDING
    views: Views | None
    failure: str | None
    features: Tensor | None = None  # of its views, in their place: [views, T', H', W', C]
    missing: str | None = None  # or the key of those features, which the cache lacks


class EvaluationBatch(NamedTuple):
    positions: list[int]  # in the split, of the videos that could be read
    views: Views | None  # equally many of each of those in turn
    failures: dict[int, str]
    # With a cache of features, a batch is one video.
    features: Tensor | None = None
    missing: str | None = None


@dataclass
class Split:
    """Videos to read, with their labels as the network's class numbers."""

    root: Path
    videos: list[Sample]
    class_numbers: dict[str, int]
    folder_fps: float
    decoded: DecodedVideos | None = None  # for videos that are read more than once

    @classmethod
    def of(cls, catalog: Catalog, name: str, class_names: list[str], folder_fps: float) -> "Split":
        numbers = {label: number for number, label in enumerate(class_names)}
        if unknown := sorted(labels_of(catalog.splits[name]) - set(numbers)):
            raise InputError(
                f"The {name} split has {len(unknown)} labels that the model does not know, such as "
                f"{unknown[0]!r}. Its {len(class_names)} classes begin {class_names[:5]}. "
                "Spell the labels as the model does, or leave those videos out."
            )
        return cls(catalog.root, catalog.splits[name], numbers, folder_fps)

    def source(self, video: Sample) -> tuple[object, ...]:
        """What a video's frames depend on. It changes whenever they may have."""
        return video.id, content_hash(self.root / video.name), self.folder_fps

    def balanced_chances(self) -> np.ndarray:
        """For each video, the chance of a draw that makes all classes equally likely."""
        labels = [video.labels or ("",) for video in self.videos]
        counts = Counter(label for each in labels for label in each)
        weights = np.array([sum(1 / counts[label] for label in each) for each in labels])
        return weights / weights.sum()

    def target(self, video: Sample, clip: Clip | None = None) -> Tensor:
        """The class number, or a 1 for each action in the clip (or in the whole video)."""
        if video.label is not None:
            return torch.tensor(self.class_numbers[video.label])
        target = torch.zeros(len(self.class_numbers))
        for labels in starmap(video.labels_between, clip.shown) if clip else [video.labels]:
            target[[self.class_numbers[label] for label in labels]] = 1
        return target


@dataclass
class TrainingClips(Dataset[Batch]):
    """A clip depends on (seed, epoch, place in the epoch) alone, not on workers or devices.

    With `clips_per_video`, the epochs take turns with so many, which are the same for every seed.
    """

    split: Split
    preprocessing: Preprocessing
    augmentation: Augmentation
    seed: int
    frame_step: int = 1  # the network's: frames that it never reads are not loaded
    clips_per_video: int | None = None
    cache: FeatureCache | None = None

    def __getitem__(self, draw: Draw) -> Batch:
        rng = np.random.default_rng([self.seed, draw.epoch, 1 + draw.place])
        video = self.split.videos[draw.video]
        failures: dict[str, str] = {}
        for _ in range(ATTEMPTS):
            try:
                slot = (
                    self._fixed(video, draw.epoch)
                    if self.clips_per_video
                    else self._read(video, rng)
                )
                return slot._replace(failures=failures)
            except VideoError as error:
                # Another video takes the slot, so that every step has the recipe's batch.
                failures[video.id] = error.reason
                video = self.split.videos[rng.integers(len(self.split.videos))]
        return Batch(None, None, failures)

    def _read(self, video: Sample, rng: np.random.Generator) -> Batch:
        # A user's transform may move any frame of a dense clip to where the network reads.
        reads_all = self.augmentation.transforms and self.preprocessing.sampling == "dense"
        clip = read_clip(
            self.split.root / video.name,
            self.preprocessing,
            self.augmentation,
            rng,
            self.split.folder_fps,
            1 if reads_all else self.frame_step,
            segment=video.segment,
            decoded=self.split.decoded,
        )
        pixels = self.augmentation.finish(clip.pixels, rng)
        return Batch(pixels[None], self.split.target(video, clip)[None], {})

    def _fixed(self, video: Sample, epoch: int) -> Batch:
        turn = epoch % (self.clips_per_video or 1)
        rng = np.random.default_rng([zlib.crc32(ascii(video.id).encode()), turn])
        if self.cache is None:
            return self._read(video, rng)
        # Of several labels, a clip has those that it shows, so the cache keeps them too.
        labels = (video.intervals, self.split.class_numbers) if video.label is None else None
        key = self.cache.key(self.split.source(video), turn, labels)
        if (entry := self.cache.get(key)) is None:
            return self._read(video, rng)._replace(missing=(key,))
        target = entry["target"] if labels else self.split.target(video)
        return Batch(None, target[None], {}, entry["features"][None], (None,))


def join_batches(batches: list[Batch]) -> Batch:
    failures = {name: reason for batch in batches for name, reason in batch.failures.items()}
    targets = [batch.targets for batch in batches if batch.targets is not None]
    if len(targets) < len(batches):
        return Batch(None, None, failures)
    clips, features = _stack(b.clips for b in batches), _stack(b.features for b in batches)
    missing = tuple(key for batch in batches for key in batch.missing)
    return Batch(clips, torch.cat(targets), failures, features, missing)


def _stack(batches: Iterable[Tensor | None]) -> Tensor | None:
    slots = [slot for batch in batches if batch is not None for slot in batch]
    # In a worker this stacks straight into shared memory, which saves a copy of the batch.
    return default_collate(slots) if slots else None


@dataclass
class EvaluationViews(Dataset[EvaluationItem]):
    """All views of one video an item. No video ever stands in for another."""

    split: Split
    preprocessing: Preprocessing
    frame_step: int = 1
    cache: FeatureCache | None = None

    def __getitem__(self, position: int) -> EvaluationItem:
        if position == PADDING:
            return EvaluationItem(position, None, None)
        video, fps = self.split.videos[position], self.split.folder_fps
        path, decoded = self.split.root / video.name, self.split.decoded
        key = self.cache.key(self.split.source(video), self.preprocessing) if self.cache else None
        if self.cache and key and (entry := self.cache.get(key)):
            return EvaluationItem(position, None, None, entry["features"])
        try:
            views = read_views(
                path,
                self.preprocessing,
                fps,
                self.frame_step,
                segment=video.segment,
                decoded=decoded,
            )
        except VideoError as error:
            return EvaluationItem(position, None, error.reason)
        return EvaluationItem(position, views, None, missing=key)


def join_items(items: list[EvaluationItem]) -> EvaluationBatch:
    read = [item for item in items if item.views is not None or item.features is not None]
    views = [item.views for item in read if item.views is not None]
    failures = {item.position: item.failure for item in items if item.failure is not None}
    positions, joined = [item.position for item in read], join_views(views) if views else None
    return EvaluationBatch(positions, joined, failures, items[0].features, items[0].missing)
