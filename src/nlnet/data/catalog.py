"""What a data set holds: its videos, their labels and its splits. No video is opened here."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple


class Interval(NamedTuple):
    """An action that lasts from `start` to `end`, in seconds."""

    label: str
    start: float
    end: float


class Video(NamedTuple):
    """A video file or a folder of frames. Multi-label videos have intervals and no label."""

    name: str  # relative to the catalog's root with forward slashes, or absolute
    label: str | None
    intervals: tuple[Interval, ...] = ()


@dataclass
class Catalog:
    root: Path
    class_names: list[str]
    splits: dict[str, list[Video]]  # "train", "val", "test": those that exist, with videos on disk
    missing: dict[str, list[Video]] = field(default_factory=dict)  # listed but not on disk
    multi_label: bool = False
    held_out: bool = False  # "val" was drawn from the training videos
