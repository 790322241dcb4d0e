"""Count a video's frames and find its keyframes, without decoding where that is exact."""

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import islice, pairwise
from typing import NamedTuple

import av

from nlnet.data.video.layout import is_truncated, mp4_layout
from nlnet.data.video.limits import check_frame_count
from nlnet.data.video.packets import ONE_FRAME_A_PACKET, PacketInspector
from nlnet.data.video.stream import Stream
from nlnet.errors import VideoError

# The most frames that H.264 and HEVC may hold back for reordering.
MAX_REORDER = 16
# Frames that cannot be decoded for want of an earlier keyframe are among the first few.
_TRIAL_FRAMES = 3
# Timestamps in MPEG-PS and TS may jump. A longer step than this is a jump, not a pause.
_MAX_PAUSE_SECONDS = 10
# A step is a pause if it is this many times as long as nine in ten steps are.
_PAUSE_FACTOR = 10


class Entry(NamedTuple):
    timestamp: int
    pos: int
    is_keyframe: bool


@dataclass
class Index:
    frames: int
    fps: float
    first_frame: av.VideoFrame
    entries: Sequence[Entry] = ()  # In decoding order. Empty where seeking is not safe.
    hidden: Sequence[int] = ()  # The entries that give no frame, in increasing order.

    def frames_before(self, entry: int) -> int:
        return entry - bisect_left(self.hidden, entry)

    def is_shown(self, entry: int) -> bool:
        return self.frames_before(entry + 1) > self.frames_before(entry)


def build_index(stream: Stream) -> Index:
    """Use the cheapest exact method. `stream` is newly opened."""
    with open(stream.path, "rb") as file:
        if is_truncated(file, stream.format):
            raise VideoError(stream.path, "is truncated; copy or download it again")
        layout = mp4_layout(file) if stream.format == "mov" else None
    index = None
    if stream.format in ("mov", "matroska", "avi") and layout != "spliced":
        if layout == "plain" and stream.codec in ONE_FRAME_A_PACKET:
            index = _from_mp4_table(stream)
        elif stream.codec in ONE_FRAME_A_PACKET or stream.codec in ("mpeg4", "vp8"):
            index = _from_packets(stream)
    return index or _from_decoding(stream.path)


def _from_mp4_table(stream: Stream) -> Index | None:
    """Read the sample table, and only the packets at its two ends."""
    check_frame_count(stream.path, len(stream.video.index_entries))
    entries = [Entry(e.timestamp, e.pos, e.is_keyframe) for e in stream.video.index_entries]
    hidden = [number for number, e in enumerate(stream.video.index_entries) if e.is_discard]
    frames = len(entries) - len(hidden)
    # Hidden entries at the start lie among the first shown ones, since frames are reordered.
    trimmed_start = sum(number < len(hidden) + MAX_REORDER for number in hidden)
    head = list(islice(stream.packets(), trimmed_start + MAX_REORDER + 1))
    first_frame = _try_start(stream, [(packet, not packet.is_discard) for packet in head])
    if first_frame is None:
        return None

    # The table holds decoding times. The first and last presentation times are in the packets.
    tail_start = entries[max(0, frames - MAX_REORDER - 1 + trimmed_start)].timestamp
    stream.container.seek(tail_start, stream=stream.video, any_frame=True)
    times = [p.pts for p in [*head, *stream.packets()] if p.pts is not None and not p.is_discard]
    steps = [b.timestamp - a.timestamp for a, b in pairwise(entries)]
    fps = _rate(stream, frames - 1, max(times, default=0) - min(times, default=0), steps)
    return Index(frames, fps, first_frame, entries, hidden)


def _from_packets(stream: Stream) -> Index | None:
    """Read every packet, and decode only the first few."""
    inspector = PacketInspector(stream.codec)
    entries: list[Entry] = []
    hidden: list[int] = []
    head, times = [], []
    for number, packet in enumerate(stream.packets()):
        check_frame_count(stream.path, number + 1)
        # AVI stores no presentation times. FFmpeg makes some up, in the wrong order.
        time = packet.dts if stream.format == "avi" else packet.pts
        gives_frame = inspector.gives_frame(packet)
        if gives_frame is None or time is None or packet.pos is None:
            return None
        shown = gives_frame and not packet.is_discard
        if number - len(hidden) < _TRIAL_FRAMES:
            head.append((packet, shown))
        if shown:
            times.append(time)
        else:
            hidden.append(number)
        entries.append(Entry(time, packet.pos, packet.is_keyframe))

    first_frame = _try_start(stream, head)
    if first_frame is None:
        return None
    steps = [b - a for a, b in pairwise(sorted(times))]
    fps = _rate(stream, len(steps) + inspector.fillers, sum(steps), steps)
    # Seeking numbers frames by their times, which say nothing here about packed or B-frames.
    order_is_unknown = stream.format == "avi" or stream.codec == "mpeg4"
    if order_is_unknown and (stream.decoder.has_b_frames or inspector.has_b_frames):
        return Index(len(times), fps, first_frame)
    return Index(len(times), fps, first_frame, entries, hidden)


def _try_start(stream: Stream, head: Iterable[tuple[av.Packet, bool]]) -> av.VideoFrame | None:
    """Decode the first (packet, is shown) pairs. Return a frame if each shown packet gave one.

    That fails where a video was cut inside a group of pictures, or has one field a packet.
    """
    frames, expected = [], 0
    try:
        for number, (packet, shown) in enumerate(head):
            if expected == _TRIAL_FRAMES:
                break
            if number == 0 and not packet.is_keyframe:
                return None
            frames += stream.decoder.decode(packet)
            expected += shown
        frames += stream.decoder.decode(None)
    except av.InvalidDataError:
        return None
    return frames[0] if frames and len(frames) == expected else None


def _from_decoding(path: str) -> Index:
    with closing(Stream(path)) as stream:
        first_frame, times = None, []
        for frame in stream.decode_straight():
            first_frame = first_frame or frame
            times.append(frame.pts)
            check_frame_count(path, len(times))
        if first_frame is None:
            raise VideoError(path, "has no frame that can be decoded; replace it or leave it out")

        if stream.format in ("mpeg", "mpegts"):
            longest = _MAX_PAUSE_SECONDS / (stream.video.time_base or 1)
            steps = [b - a for a, b in pairwise(times) if a is not None and b is not None]
            steps = [step for step in steps if 0 < step < longest]
        else:
            steps = [b - a for a, b in pairwise(sorted(t for t in times if t is not None))]
        return Index(len(times), _rate(stream, len(steps), sum(steps), steps), first_frame)


def _rate(stream: Stream, steps: int, ticks: int, sample: list[int]) -> float:
    """Frames a second, where `steps` frame-to-frame steps take `ticks` of the stream's clock.

    Where pauses stretch that by over a tenth, the other steps in `sample` give the rate.
    """
    if sample:
        longest = _PAUSE_FACTOR * sorted(sample)[(len(sample) - 1) * 9 // 10]
        usual = [step for step in sample if step <= longest]
        if sum(usual) > 0 and ticks * len(usual) > 1.1 * steps * sum(usual):
            steps, ticks = len(usual), sum(usual)
    if steps and ticks and stream.video.time_base:
        return float(steps / (ticks * stream.video.time_base))
    return float(stream.video.guessed_rate or 25)  # A single frame has no rate to measure.
