"""What a container's outer framing tells us and FFmpeg does not: cuts, splices and times."""

import os
from collections.abc import Iterator
from typing import BinaryIO, Literal, NamedTuple

import numpy as np

from nlnet.data.video.limits import MAX_FRAMES

# Real files have a handful of boxes at each level, apart from the fragments of a fragmented MP4.
_MAX_BOXES = 1_000_000
_MATROSKA_SEGMENT = 0x08538067
_MATROSKA_CLUSTER = 0x0F43B675
# With fewer ticks than this to a frame, a step of one tick may be a real one.
_FINE_CLOCK_TICKS = 30


def is_truncated(file: BinaryIO, container: str) -> bool:
    """Whether the file ends before its header says. FFmpeg reads such a file as a shorter one."""
    size = file.seek(0, os.SEEK_END)
    if container == "mov":
        media = (b"mdat", b"moov", b"moof")
        return any(end > size and name in media for name, _, end in _boxes(file, 0, size))
    if container == "avi":
        return _riff_end(file) > size + 8  # Some writers count the 8 bytes of the header twice.
    if container == "matroska":
        start, end = _matroska_segment(file)
        return end > size or _has_unwritten_part(file, start, end)
    return False


class Track(NamedTuple):
    # A spliced track has several edits, codec settings or joined pieces.
    layout: Literal["plain", "fragmented", "spliced"]
    delay_runs: tuple[np.ndarray, np.ndarray] | None = None
    seconds: float | None = None  # until its last frame ends; None if the header does not say

    def delays(self, packets: int) -> np.ndarray | None:
        """The ticks from decoding each packet to showing it; None if the table has others."""
        if self.delay_runs is None:
            return np.zeros(packets, int)
        counts, ticks = self.delay_runs
        return np.repeat(ticks, counts) if counts.sum() == packets else None


def mp4_track(file: BinaryIO, track_id: int) -> Track:
    movie = next(_find(file, (0, file.seek(0, os.SEEK_END)), b"moov"), (0, 0))
    for track in _find(file, movie, b"trak"):
        header, _ = next(_find(file, track, b"tkhd"), track)
        if _number(file, header + (20 if _number(file, header, 1) else 12), 4) == track_id:
            break
    else:  # The header is compressed, say. The packets tell what it would.
        return Track("fragmented")
    rate, ticks = _clock(file, track, b"mdia", b"mdhd")
    seconds = ticks / rate if rate and ticks else None
    for start, _ in _find(file, track, b"edts", b"elst"):
        width = 8 if _number(file, start, 1) == 1 else 4
        starts_late = _read(file, start + 8 + width, width) == b"\xff" * width  # an empty edit
        if _number(file, start + 4, 4) - starts_late > 1:
            return Track("spliced")
        # The edit may end the track early. An entry is its length, its start and 4 more bytes.
        edit_ticks = _number(file, start + 8 + starts_late * (2 * width + 4), width)
        edit_rate, _ = _clock(file, movie, b"mvhd")
        if seconds and edit_ticks and edit_rate:
            seconds = min(seconds, edit_ticks / edit_rate)
    delay_runs = None
    for table in _find(file, track, b"mdia", b"minf", b"stbl"):
        for name, start, end in _boxes(file, *table):
            if name == b"stsd" and _number(file, start + 4, 4) > 1:
                return Track("spliced")
            if name == b"stts" and _has_squeezed_steps(file, start, end):
                return Track("spliced")
            if name == b"ctts":
                delay_runs = _runs(file, start, end)
    if any(_find(file, movie, b"mvex")):
        return Track("fragmented", delay_runs)
    return Track("plain", delay_runs, seconds)


def _clock(file: BinaryIO, span: tuple[int, int], *names: bytes) -> tuple[int, int]:
    """The ticks a second and the length in ticks, of a movie or media header. 0 is unknown."""
    for start, _ in _find(file, span, *names):
        width = 8 if _number(file, start, 1) == 1 else 4
        after_dates = start + 4 + 2 * width
        ticks = _number(file, after_dates + 4, width)
        is_unknown = ticks == 256**width - 1
        return _number(file, after_dates, 4), 0 if is_unknown else ticks
    return 0, 0


def _runs(file: BinaryIO, start: int, end: int) -> tuple[np.ndarray, np.ndarray]:
    """An MP4 table of runs of packets: their lengths, and the ticks that each run shares."""
    table = _read(file, start + 8, max(min(end - start - 8, 8 * MAX_FRAMES), 0))
    runs = np.frombuffer(table, [("count", ">u4"), ("ticks", ">i4")], len(table) // 8)
    return runs["count"], runs["ticks"]


def _has_squeezed_steps(file: BinaryIO, start: int, end: int) -> bool:
    """Where pieces joined by stream copy overlap, FFmpeg puts their frames one tick apart."""
    counts, ticks = _runs(file, start, end)
    if not ((ticks == 1) & (counts > 1)).any():
        return False
    return bool(np.average(ticks, weights=counts) > _FINE_CLOCK_TICKS)


def _find(file: BinaryIO, span: tuple[int, int], *names: bytes) -> Iterator[tuple[int, int]]:
    """Yield the span of each MP4 box that is nested under these names."""
    if not names:
        yield span
        return
    for name, start, end in _boxes(file, *span):
        if name == names[0]:
            yield from _find(file, (start, end), *names[1:])


def _boxes(file: BinaryIO, start: int, end: int) -> Iterator[tuple[bytes, int, int]]:
    """Yield each MP4 box's name, and the start and end of its content."""
    for _ in range(_MAX_BOXES):
        if start + 8 > end:
            return
        head = _read(file, start, 8)
        length, name, header = int.from_bytes(head[:4]), head[4:], 8
        if length == 1:
            length, header = _number(file, start + 8, 8), 16
        elif length == 0:
            length = end - start
        if length < header:
            return
        yield name, start + header, start + length
        start += length


def _riff_end(file: BinaryIO) -> int:
    end = 0
    while _read(file, end, 4) == b"RIFF":  # An AVI over 1 GB has several.
        length = _number(file, end + 4, 4, "little")
        if length == 0xFFFFFFFF:  # Written to a pipe, so never filled in.
            break
        end += 8 + length + length % 2
    return end


def _matroska_segment(file: BinaryIO) -> tuple[int, int]:
    """Return the start and end of the content, or (0, 0) if the file does not state them."""
    _, position = _ebml_number(file, 0)
    header_length, position = _ebml_number(file, position)
    element, position = _ebml_number(file, position + header_length)
    length, start = _ebml_number(file, position)
    recorded_live = length == 2 ** (7 * (start - position)) - 1
    return (start, start + length) if element == _MATROSKA_SEGMENT and not recorded_live else (0, 0)


def _has_unwritten_part(file: BinaryIO, position: int, end: int) -> bool:
    """A download may reserve the whole file as zeros, and no Matroska element starts with one."""
    for _ in range(_MAX_BOXES):
        if position >= end:
            break
        if _number(file, position, 1) == 0:
            return True
        element, position = _ebml_number(file, position)
        length, position = _ebml_number(file, position)
        # Nothing follows the last cluster to show that it is whole, so step into it.
        if element != _MATROSKA_CLUSTER or position + length < end:
            position += length
    return False


def _ebml_number(file: BinaryIO, position: int) -> tuple[int, int]:
    """Return a number whose leading zeros give its width, and the position after it."""
    width = 9 - _number(file, position, 1).bit_length()
    return _number(file, position, width) % 2 ** (7 * width), position + width


def _number(file: BinaryIO, start: int, width: int, order: Literal["big", "little"] = "big") -> int:
    return int.from_bytes(_read(file, start, width), order)


def _read(file: BinaryIO, start: int, length: int) -> bytes:
    file.seek(start)
    return file.read(length)
