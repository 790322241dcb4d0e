"""Torch data sets of training clips and of test views. A bad video is reported, never raised."""

import zlib
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from nlnet.data.clips import Clip, Views, join_views, read_clip, read_views
from nlnet.data.decoded import DecodedVideos
from nlnet.data.order import PADDING, Slot
from nlnet.data.samples import Catalog, Sample, labels_of
from nlnet.data.sampling import Segment
from nlnet.data.transforms import Augmentation
from nlnet.errors import InputError, VideoError
from nlnet.preprocessing import Preprocessing

ATTEMPTS = 50  # videos tried for one slot of a training batch

T = TypeVar("T")


class TrainingBatch(NamedTuple):
    """The clips and targets are None if no readable video was found for one of the slots."""

    clips: Tensor | None  # uint8 pixels [B, T, H, W, 3], or features [B, T', H', W', C]
    targets: Tensor | None  # class numbers [B], or 0 and 1 [B, classes]
    failures: dict[str, str]  # the reason for each video that was left out

    def clips_and_targets(self) -> tuple[Tensor, Tensor]:
        if self.clips is None or self.targets is None:
            name, reason = next(iter(self.failures.items()))
            raise InputError(
                f"{ATTEMPTS} training videos in a row could not be read. The first is {name}: "
                f"{reason}\nCheck that the disk is there; `nlnet check-data` lists bad files."
            )
        return self.clips, self.targets


class EvaluationItem(NamedTuple):
    position: int  # in the split, or PADDING
    views: Views | None
    failure: str | None


class EvaluationBatch(NamedTuple):
    positions: list[int]  # in the split, of the videos that could be read
    # Equally many views of each of those in turn: pixels, or features [views, T', H', W', C].
    clips: Views | Tensor | None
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
        """The probability with which to sample each video, so that all classes are as likely."""
        labels = [video.labels or ("",) for video in self.videos]
        counts = Counter(label for each in labels for label in each)
        weights = np.array([sum(1 / counts[label] for label in each) for each in labels])
        return weights / weights.sum()

    def target(self, video: Sample, shown: Sequence[Segment] | None = None) -> Tensor:
        """The class number, or a 1 for each action in the seconds `shown` (or in the video)."""
        if video.label is not None:
            return torch.tensor(self.class_numbers[video.label])
        if shown is None:
            labels = set(video.labels)
        else:
            labels = {label for start, end in shown for label in video.labels_between(start, end)}
        target = torch.zeros(len(self.class_numbers))
        for label in labels:
            target[self.class_numbers[label]] = 1
        return target


@dataclass
class TrainingClips(Dataset[TrainingBatch]):
    """A clip depends on (seed, epoch, place in the epoch) alone, not on workers or devices.

    With `clips_per_video`, the epochs take turns with so many, which are the same for every seed.
    """

    split: Split
    preprocessing: Preprocessing
    augmentation: Augmentation
    seed: int
    frame_step: int = 1  # the network's: frames that it never reads are not loaded
    clips_per_video: int | None = None

    def __getitem__(self, slot: Slot) -> TrainingBatch:
        """A batch of one."""

        def load(video: Sample, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
            if self.clips_per_video:
                clip = self.fixed_clip(video, self.clip_number(slot))
            else:
                clip = self.random_clip(video, rng)
            return clip.pixels, self.split.target(video, clip.shown)

        loaded, failures = self.load_or_replace(slot, load)
        if loaded is None:
            return TrainingBatch(None, None, failures)
        pixels, target = loaded
        return TrainingBatch(pixels[None], target[None], failures)

    def load_or_replace(
        self, slot: Slot, load: Callable[[Sample, np.random.Generator], T]
    ) -> tuple[T | None, dict[str, str]]:
        """What `load` gives for the slot's video, and the videos for which it failed.

        Another video takes the slot of an unreadable one, so that every step has a full batch.
        """
        rng = np.random.default_rng([self.seed, slot.epoch, 1 + slot.place])
        video = self.split.videos[slot.video]
        failures: dict[str, str] = {}
        for _ in range(ATTEMPTS):
            try:
                return load(video, rng), failures
            except VideoError as error:
                failures[video.id] = error.reason
                video = self.split.videos[rng.integers(len(self.split.videos))]
        return None, failures

    def clip_number(self, slot: Slot) -> int:
        """Which of its video's fixed clips a slot has."""
        assert self.clips_per_video
        return slot.epoch % self.clips_per_video

    def fixed_clip(self, video: Sample, number: int) -> Clip:
        rng = np.random.default_rng([zlib.crc32(ascii(video.id).encode()), number])
        return self.random_clip(video, rng)

    def random_clip(self, video: Sample, rng: np.random.Generator) -> Clip:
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
        return Clip(self.augmentation.finish(clip.pixels, rng), clip.shown)


def join_batches(batches: list[TrainingBatch]) -> TrainingBatch:
    failures: dict[str, str] = {}
    for batch in batches:
        failures.update(batch.failures)
    clips: list[Tensor] = []
    targets: list[Tensor] = []
    for batch in batches:
        if batch.clips is None or batch.targets is None:
            return TrainingBatch(None, None, failures)
        clips.extend(batch.clips)
        targets.append(batch.targets)
    return TrainingBatch(torch.stack(clips), torch.cat(targets), failures)


@dataclass
class EvaluationViews(Dataset[EvaluationItem]):
    """All views of one video an item. No video ever stands in for another."""

    split: Split
    preprocessing: Preprocessing
    frame_step: int = 1

    def __getitem__(self, position: int) -> EvaluationItem:
        if position == PADDING:
            return EvaluationItem(position, None, None)
        try:
            return EvaluationItem(position, self.read(self.split.videos[position]), None)
        except VideoError as error:
            return EvaluationItem(position, None, error.reason)

    def read(self, video: Sample) -> Views:
        return read_views(
            self.split.root / video.name,
            self.preprocessing,
            self.split.folder_fps,
            self.frame_step,
            segment=video.segment,
            decoded=self.split.decoded,
        )


def join_items(items: list[EvaluationItem]) -> EvaluationBatch:
    positions = [item.position for item in items if item.views is not None]
    views = [item.views for item in items if item.views is not None]
    failures = {item.position: item.failure for item in items if item.failure is not None}
    return EvaluationBatch(positions, join_views(views) if views else None, failures)
