"""From the times in a list's cells to segments, in seconds."""

import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from nlnet.data.sources.headers import ListOptions
from nlnet.data.sources.table import Table
from nlnet.data.video import open_video
from nlnet.errors import VideoError

Segment = tuple[float, float]

_DECIMAL = r"\d+(?:[.,]\d*)?|[.,]\d+"
PLAIN_NUMBER = re.compile(rf"(?:{_DECIMAL})(?:e[-+]?\d+)?", re.IGNORECASE)
# Each has groups for hours, minutes and seconds.
CLOCKS = [
    re.compile(rf"(?:0 days )?(?:(\d+):)?(\d+):({_DECIMAL})"),  # pandas writes the days
    re.compile(
        rf"(?:12|(\d\d?)):(\d\d):({_DECIMAL}) ?am"
    ),  # a spreadsheet's 0:00:05 is 12:00:05 AM
    re.compile(
        rf"(?:({_DECIMAL}) ?(?:h|hrs?|hours?) ?)?"
        rf"(?:({_DECIMAL}) ?(?:m|mins?|minutes?|['\u2019\u2032]) ?)?"
        rf"(?:({_DECIMAL}) ?(?:s|secs?|seconds?|''|[\"\u201d\u2033]))?"
    ),
]
MILLISECONDS = re.compile(r"(\d+) ?ms")
TIMECODE = re.compile(r"\d+:\d\d:\d\d[:;]\d\d")
SECONDS_A_DAY = 86_400
LEAST_FRAMES = 0.85  # Rounding writes one frame at 30 fps as 0.03 s.
SHORT_SECONDS = 0.1  # A longer segment holds a frame of all but the slowest videos.


class VideoFacts(NamedTuple):
    frames: int
    fps: float
    times: np.ndarray | None  # as in VideoReader
    height: int
    width: int

    @property
    def seconds(self) -> float:
        return self.second_of(self.frames)

    def second_of(self, frame: int) -> float:
        """When a frame starts. Frames beyond the end go on at the average rate."""
        if self.times is None:
            return frame / self.fps
        last = min(frame, self.frames)
        return float(self.times[last]) + (frame - last) / self.fps


class VideoProbe:
    """Opens each video once at most, and only when it is asked about."""

    def __init__(self, root: Path, folder_fps: float) -> None:
        self._root, self._folder_fps = root, folder_fps
        self._facts: dict[str, VideoFacts | None] = {}

    def facts(self, name: str) -> VideoFacts | None:
        """None for a missing or broken video, which is reported when it is read."""
        if name not in self._facts:
            try:
                with open_video(self._root / name) as video:
                    fps, size = video.fps or self._folder_fps, (video.height, video.width)
                    self._facts[name] = VideoFacts(video.frames, fps, video.times, *size)
            except VideoError:
                self._facts[name] = None
        return self._facts[name]


def parse_time(text: str) -> float | None:
    """A plain number as it is, or a clock time in seconds. None for anything else."""
    if PLAIN_NUMBER.fullmatch(text):
        return _number(text)
    text = text.lower()
    if match := MILLISECONDS.fullmatch(text):
        return int(match[1]) / 1000
    for clock in CLOCKS:
        match = clock.fullmatch(text)
        if match and any(match.groups()):
            hours, minutes, seconds = map(_number, match.groups("0"))
            return 3600 * hours + 60 * minutes + seconds
    return None


def _number(text: str) -> float:
    return float(text.replace(",", "."))


def read_segments(
    table: Table,
    start: int,
    end: int,
    names: dict[int, str],
    options: ListOptions,
    probe: VideoProbe,
) -> dict[int, Segment]:
    """The segments by line, from two columns. `names` has the video of each line to read."""
    segments = {}
    for line, name in names.items():
        texts = table.rows[line][start], table.rows[line][end]
        if not any(texts):
            continue
        first, last = (_read_time(table, line, text, options.time_unit) for text in texts)
        if last <= first:
            problem = f"the segment ends at {texts[1]}, which is not after its start, {texts[0]}."
            raise table.error(line, f"{problem} Correct it, or remove the line.")
        if options.time_unit == "frames":
            first, last = _frames_to_seconds(int(first), int(last), name, probe)
        segments[line] = round(first, 6), round(last, 6)
    if options.time_unit != "frames":
        _check_lengths(table, segments, names, options, probe)
    return segments


def _read_time(table: Table, line: int, text: str, unit: str | None) -> float:
    """In seconds, unless the unit is frames."""
    value = parse_time(text)
    if value is None or value == float("inf"):
        problem = f"{text!r} is not a time."
        if TIMECODE.fullmatch(text):
            problem = f"{text!r} is a timecode, whose last part counts frames."
        remedy = (
            "Write start and end in seconds from the video's start, or as hh:mm:ss.ff. To use "
            "whole videos, name both columns in data.ignore_columns."
        )
        raise table.error(line, f"{problem} {remedy}")
    if "," in text and table.delimiter != ";" and re.fullmatch(r"[1-9]\d{0,2},\d{3}", text):
        problem = f"the comma in {text!r} could mark thousands or decimals."
        raise table.error(line, f"{problem} Write the time without it, as 1200 or 1.2.")

    if unit == "frames":
        # 1.200 may be a spreadsheet's 1200, as 1,200 may.
        if not re.fullmatch(r"\d+([.,]0{1,2})?|\d(\.\d+)?[eE]\+\d+", text) or value % 1:
            problem = f"{text!r} is not the number of a frame, which data.time_unit=frames needs."
            raise table.error(line, f"{problem} Write it as 1200, or remove the option.")
    elif unit == "days" and PLAIN_NUMBER.fullmatch(text):
        if value >= 1:
            problem = f"{text!r} is a day or more, under data.time_unit=days."
            raise table.error(
                line, f"{problem} Count from the video's start, or remove the option."
            )
        return round(value * SECONDS_A_DAY, 3)  # a spreadsheet keeps milliseconds
    return value


def _frames_to_seconds(first: int, last: int, name: str, probe: VideoProbe) -> Segment:
    video = probe.facts(name)
    if video is None:  # It will be left out, so its times only have to tell its segments apart.
        return first, last
    return video.second_of(first), video.second_of(last)


def _check_lengths(
    table: Table,
    segments: dict[int, Segment],
    names: dict[int, str],
    options: ListOptions,
    probe: VideoProbe,
) -> None:
    """Refuse a segment that is shorter than a frame. Only the shortest have their videos opened."""
    lengths = {line: end - start for line, (start, end) in segments.items()}
    longest_frame = None
    for line in sorted(lengths, key=lambda line: lengths[line]):
        if longest_frame is not None and lengths[line] >= longest_frame:
            return
        video = probe.facts(names[line])
        frame = 1 / video.fps if video else 0.001
        longest_frame = max(longest_frame or SHORT_SECONDS, frame)
        if lengths[line] >= LEAST_FRAMES * frame:
            continue
        problem = f"the segment lasts {lengths[line]:.2g} s, less than a frame of {names[line]}."
        if options.time_unit != "days" and all(end < 1 for _, end in segments.values()):
            remedy = (
                "Every time is below 1, so they may be shares of a day, as a spreadsheet stores "
                "them. If so, set data.time_unit=days. Otherwise write them in seconds."
            )
        else:
            remedy = (
                "If the times are in minutes or hours, write them in seconds or as mm:ss. If the "
                "row marks a moment, give it a stretch of time, or remove it."
            )
        raise table.error(line, f"{problem} {remedy}")
