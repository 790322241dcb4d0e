"""What a data set holds: its videos, their labels and its splits. No video is opened here."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

from nlnet.runs.identity import digest

Purpose = Literal["train", "evaluate", "check"]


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
    group: str | None = None  # what no split may divide; None: nothing but the file itself
    segment: tuple[float, float] | None = None  # its start and end in the file, in seconds

    @property
    def id(self) -> str:
        """Different for each sample of a split. A segment's is a media fragment: a.mp4#t=2,3.5."""
        return (
            self.name
            if self.segment is None
            else "{}#t={:.10g},{:.10g}".format(self.name, *self.segment)
        )

    @property
    def labels(self) -> tuple[str, ...]:
        """Every class that the video shows, each once."""
        if self.label is not None:
            return (self.label,)
        return tuple(dict.fromkeys(interval.label for interval in self.intervals))

    def labels_between(self, start: float, end: float) -> tuple[str, ...]:
        """The classes that the video shows for some of the time between these seconds."""
        shown = tuple(i for i in self.intervals if max(i.start, start) < min(i.end, end))
        return self._replace(intervals=shown).labels


@dataclass
class Catalog:
    root: Path
    class_names: list[str]
    splits: dict[str, list[Sample]]  # "train", "val", "test": those that exist, with videos on disk
    missing: dict[str, list[Sample]] = field(default_factory=dict)  # listed but not on disk
    multi_label: bool = False
    undivided: bool = False  # the source names no split, so its reader calls every video "train"
    held_out: bool = False  # "val" was drawn from the training videos
    repeated: dict[str, list[Sample]] = field(default_factory=dict)  # second mentions, left out
    scored: str = "val"  # the split that gives the final score

    def digests(self) -> dict[str, str]:
        """For each split, a short name for its videos and labels.

        Runs store these. So the fields are named here, and a new one changes no digest.
        """
        return {
            split: digest(
                [[s.name, s.label, [[i.label, i.start, i.end] for i in s.intervals]] for s in part]
            )
            for split, part in self.splits.items()
        }

    def add(self, split: str, video: Sample, *, on_disk: bool) -> None:
        (self.splits if on_disk else self.missing).setdefault(split, []).append(video)

    def listed(self, split: str) -> list[Sample]:
        """The split's videos, whether on disk or not."""
        return self.splits.get(split, []) + self.missing.get(split, [])


def labels_of(videos: Iterable[Sample]) -> set[str]:
    return {label for video in videos for label in video.labels}


def sorted_labels(labels: Iterable[str]) -> list[str]:
    """Whole numbers by value, then names by code point, so that no locale changes the order."""

    def key(label: str) -> tuple[float, str]:
        return (float(label) if label.removeprefix("-").isdecimal() else math.inf, label)

    return sorted(set(labels), key=key)
