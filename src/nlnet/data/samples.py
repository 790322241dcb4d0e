"""What a data set holds: its videos, their labels and its splits. No video is decoded here."""

import gc
import logging
import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, NamedTuple

from nlnet.data import old_formats
from nlnet.data.hashes import VideoHashes
from nlnet.runs.identity import digest

log = logging.getLogger(__name__)

Purpose = Literal["train", "evaluate", "check"]


@contextmanager
def no_garbage_collection() -> Iterator[None]:
    """Python's search for cycles among the samples would take a quarter of a listing's time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class Interval(NamedTuple):
    """An action that lasts from `start` to `end`, in seconds."""

    label: str
    start: float
    end: float


class Sample(NamedTuple):
    """A video file or a folder of frames. Multi-label videos have intervals and no label."""

    name: str  # relative to the catalog's root with forward slashes, or absolute
    label: str | None
    intervals: tuple[Interval, ...] = ()
    group: str | None = None  # what no split may divide; None until the videos are grouped
    segment: tuple[float, float] | None = None  # its start and end in the file, in seconds

    @property
    def id(self) -> str:
        """Different for each sample of a split. A segment's is a media fragment: a.mp4#t=2,3.5."""
        if self.segment is None:
            return self.name
        return "{}#t={:.10g},{:.10g}".format(self.name, *self.segment)

    @property
    def labels(self) -> tuple[str, ...]:
        """Every class that the video shows, each once."""
        if self.label is not None:
            return (self.label,)
        return tuple(dict.fromkeys(interval.label for interval in self.intervals))

    @property
    def span(self) -> tuple[float, float]:
        return self.segment or (0, math.inf)

    def overlaps(self, start: float, end: float) -> bool:
        return max(self.span[0], start) < min(self.span[1], end)

    def labels_between(self, start: float, end: float) -> tuple[str, ...]:
        """The classes that the video shows for some of the time between these seconds."""
        shown = tuple(i for i in self.intervals if max(i.start, start) < min(i.end, end))
        return self._replace(intervals=shown).labels


class Repeat(NamedTuple):
    """A video that is there a second time, under any name."""

    video: Sample
    split: str
    first: Sample
    first_split: str


@dataclass
class Catalog:
    root: Path
    class_names: list[str]
    splits: dict[str, list[Sample]]  # "train", "val", "test": those that exist, with videos on disk
    missing: dict[str, list[Sample]] = field(default_factory=dict)  # listed but not on disk
    multi_label: bool = False
    undivided: bool = False  # the source names no split, so its reader calls every video "train"
    held_out: bool = False  # "val" was drawn from the training videos
    is_split_kept: bool = False  # the splits are those that an earlier command chose
    repeated: list[Repeat] = field(default_factory=list)
    grouped_by: str | None = None  # in words, such as "the column 'speaker'"; None: by nothing
    # By column of a list: its pairs of a video's name and a value.
    possible_groups: dict[str, set[tuple[str, str]]] = field(default_factory=dict)
    caveats: list[str] = field(default_factory=list)  # sentences that must go with the score
    refusals: list[str] = field(default_factory=list)  # why a run would stop; only a check goes on
    scored: str = "val"  # the split that gives the final score
    has_score: bool = True  # a final network trains on every video, and `scored` is then unused
    left_out: dict[str, int] = field(default_factory=dict)  # by split, to prevent a leak
    trained_before: list[dict[str, Any]] = field(default_factory=list)  # by the checkpoint in use
    background: str | None = None  # with this class, the samples cover their recordings whole
    frames: dict[str, int] = field(default_factory=dict)  # of each such recording that opens
    # The list's segments whose group no sample of their recording has, since samples merge them.
    merged: list[Sample] = field(default_factory=list)

    @cached_property
    def hashes(self) -> VideoHashes:
        return VideoHashes(self.root)

    def digests(self) -> dict[str, str]:
        """Short names for each split's videos and labels, and under "<split> hashes" its bytes.

        They are computed once, so the splits must be final.
        """
        return dict(self._digests)

    def released_digests(self) -> dict[str, str]:
        """What version 0.3.0 stored about each split's bytes, to compare with one of its runs."""
        names = {split: [video.name for video in videos] for split, videos in self.splits.items()}
        return old_formats.split_digests(self.root, names, self.hashes.names())

    def folds_digest(self) -> str | None:
        """A digest that all folds of the same videos share. None if only some videos are here."""
        if "train" not in self.splits or self.scored == "train":
            return None
        videos = []
        for split in {"train", "val", self.scored}:
            videos += self.splits.get(split, [])
        return digest(self._digests_of(sorted(videos, key=lambda video: video.id)))

    @cached_property
    def _digests(self) -> dict[str, str]:
        digests: dict[str, str] = {}
        for split, videos in self.splits.items():
            digests[split], digests[f"{split} hashes"] = self._digests_of(videos)
        return digests

    @no_garbage_collection()
    def _digests_of(self, videos: list[Sample]) -> tuple[str, str]:
        # Runs store these. So the fields are named here, and a new one changes no digest.
        listed = digest([(video.id, video.label, video.intervals) for video in videos])
        return listed, self.hashes.digest(names_of(videos))

    def add(self, split: str, video: Sample, *, on_disk: bool) -> None:
        splits = self.splits if on_disk else self.missing
        splits.setdefault(split, []).append(video)

    def leave_out(self, split: str, count: int, reason: str) -> None:
        """Note that this many videos were removed from a split that the user gave."""
        self.left_out[split] = self.left_out.get(split, 0) + count
        self.add_caveat(f"{count:,} {split} videos are left out, since {reason}.")

    def add_caveat(self, sentence: str) -> None:
        if sentence not in self.caveats:
            self.caveats.append(sentence)
            log.warning("%s", sentence)

    def listed(self, split: str) -> list[Sample]:
        """The split's videos, whether on disk or not."""
        return self.splits.get(split, []) + self.missing.get(split, [])


def names_of(videos: Iterable[Sample]) -> list[str]:
    """Each file or frame folder once, however many segments it has."""
    return list(dict.fromkeys(video.name for video in videos))


def labels_of(videos: Iterable[Sample]) -> set[str]:
    return {label for video in videos for label in video.labels}


def sorted_labels(labels: Iterable[str]) -> list[str]:
    """Integers by value, then names by code point, so that no locale changes the order."""

    def key(label: str) -> tuple[float, str]:
        return (float(label) if label.removeprefix("-").isdecimal() else math.inf, label)

    return sorted(set(labels), key=key)
