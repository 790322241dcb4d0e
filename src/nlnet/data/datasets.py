"""Torch data sets of training clips and of test views. A bad video is reported, never raised."""

from collections import Counter
from dataclasses import dataclass
from itertools import starmap
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset, default_collate

from nlnet.data.clips import Clip, Views, join_views, read_clip, read_views
from nlnet.data.decoded import DecodedVideos
from nlnet.data.order import PADDING, Draw
from nlnet.data.samples import Catalog, Sample, labels_of
from nlnet.data.transforms import Augmentation
from nlnet.errors import InputError, VideoError
from nlnet.preprocessing import Preprocessing

ATTEMPTS = 50  # videos tried for one slot of a training batch


class Batch(NamedTuple):
    clips: Tensor | None  # uint8 [B, T, H, W, 3]; None if a slot found no readable video
    targets: Tensor | None  # class numbers [B], or 0 and 1 [B, classes]
    failures: dict[str, str]  # the reason for each video that was left out

    def require_clips(self) -> Tensor:
        if self.clips is None:
            name, reason = next(iter(self.failures.items()))
            raise InputError(
                f"{ATTEMPTS} training videos in a row could not be read. The first is {name}: "
                f"{reason}\nCheck that the disk is there; `nlnet check-data` lists bad files."
            )
        return self.clips


class EvaluationItem(NamedTuple):
    position: int  # in the split, or PADDING
    views: Views | None
    failure: str | None


class EvaluationBatch(NamedTuple):
    positions: list[int]  # in the split, of the videos that could be read
    views: Views | None  # equally many of each of those in turn
    failures: dict[int, str]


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
    """A clip depends on (seed, epoch, place in the epoch) alone, not on workers or devices."""

    split: Split
    preprocessing: Preprocessing
    augmentation: Augmentation
    seed: int
    frame_step: int = 1  # the network's: frames that it never reads are not loaded

    def __getitem__(self, draw: Draw) -> Batch:
        rng = np.random.default_rng([self.seed, draw.epoch, 1 + draw.place])
        video, failures = self.split.videos[draw.video], {}
        # A user's transform may move any frame of a dense clip to where the network reads.
        reads_all = self.augmentation.transforms and self.preprocessing.sampling == "dense"
        step, fps = 1 if reads_all else self.frame_step, self.split.folder_fps
        for _ in range(ATTEMPTS):
            path = self.split.root / video.name
            try:
                clip = read_clip(
                    path,
                    self.preprocessing,
                    self.augmentation,
                    rng,
                    fps,
                    step,
                    segment=video.segment,
                    decoded=self.split.decoded,
                )
            except VideoError as error:
                # Another video takes the slot, so that every step has the recipe's batch.
                failures[video.id] = error.reason
                video = self.split.videos[rng.integers(len(self.split.videos))]
            else:
                pixels = self.augmentation.finish(clip.pixels, rng)
                return Batch(pixels[None], self.split.target(video, clip)[None], failures)
        return Batch(None, None, failures)


def join_batches(batches: list[Batch]) -> Batch:
    failures = {name: reason for batch in batches for name, reason in batch.failures.items()}
    clips = [clip for batch in batches if batch.clips is not None for clip in batch.clips]
    targets = [batch.targets for batch in batches if batch.targets is not None]
    if len(targets) < len(batches):
        return Batch(None, None, failures)
    # In a worker this stacks straight into shared memory, which saves a copy of the batch.
    return Batch(default_collate(clips), torch.cat(targets), failures)


@dataclass
class EvaluationViews(Dataset[EvaluationItem]):
    """All views of one video an item. No video ever stands in for another."""

    split: Split
    preprocessing: Preprocessing
    frame_step: int = 1

    def __getitem__(self, position: int) -> EvaluationItem:
        if position == PADDING:
            return EvaluationItem(position, None, None)
        video, fps = self.split.videos[position], self.split.folder_fps
        path, decoded = self.split.root / video.name, self.split.decoded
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
        return EvaluationItem(position, views, None)


def join_items(items: list[EvaluationItem]) -> EvaluationBatch:
    read = {position: views for position, views, _ in items if views is not None}
    failures = {position: why for position, _, why in items if why is not None}
    return EvaluationBatch(list(read), join_views(list(read.values())) if read else None, failures)
