"""Count a video's frames and find its keyframes, without decoding where that is exact."""

import io
import math
from array import array
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from fractions import Fraction
from typing import BinaryIO

import av
import numpy as np

from nlnet.data.video.joins import PictureOrder
from nlnet.data.video.layout import Track, is_truncated, mp4_track
from nlnet.data.video.limits import check_frame_count
from nlnet.data.video.packets import ONE_FRAME_A_PACKET, PacketInspector
from nlnet.data.video.picture import Display
from nlnet.data.video.stream import RAW_STREAMS, Stream
from nlnet.errors import VideoError

# The most frames that H.264 and HEVC may hold back for reordering.
MAX_REORDER = 16
# Frames that cannot be decoded for want of an earlier keyframe are among the first few.
_TRIAL_FRAMES = 3
# Timestamps in MPEG-PS and TS may jump. A longer step than this is a jump, not a pause.
_MAX_PAUSE_SECONDS = 10
# A step is a pause if it is this many times as long as nine in ten steps are.
_PAUSE_FACTOR = 10
# Writers pad the last frame to the end of the sound. It is held only if it gains more than this.
_MIN_HOLD_SECONDS = 0.5

# An entry is a packet: its number in decoding order, the time to seek to, and its place on disk.
_ENTRY = np.dtype([("number", "i8"), ("time", "i8"), ("pos", "i8"), ("key", "?"), ("shown", "?")])


@dataclass
class Index:
    frames: int
    fps: float
    times: np.ndarray | None  # see `VideoReader`
    display: Display
    tick: Fraction | None = None  # of the clock that `times` come from, in seconds
    # The entries that decoding can start from. Empty where seeking is not safe.
    starts: np.ndarray = field(default_factory=lambda: np.empty(0, _ENTRY))
    hidden: Sequence[int] = ()  # The entries that give no frame, in increasing order.

    @property
    def nbytes(self) -> int:
        times = 0 if self.times is None else self.times.nbytes
        return 2000 + self.starts.nbytes + times + 40 * len(self.hidden)

    def frames_before(self, entry: int) -> int:
        return entry - bisect_left(self.hidden, entry)

    def is_shown(self, entry: int) -> bool:
        return not self.hidden or self.frames_before(entry + 1) > self.frames_before(entry)


def build_index(stream: Stream) -> Index:
    """Use the cheapest exact method. `stream` is newly opened."""
    index = None
    with open(stream.path, "rb") as file:
        if is_truncated(file, stream.format):
            raise VideoError(stream.path, "is truncated; copy or download it again")
        track = mp4_track(file, stream.video.id) if stream.format == "mov" else None
        layout = track and track.layout
        if stream.format in ("mov", "matroska", "avi") and layout != "spliced":
            delays = None
            if track and layout == "plain" and stream.codec in ONE_FRAME_A_PACKET:
                check_frame_count(stream.path, len(stream.video.index_entries))
                delays = track.delays(len(stream.video.index_entries))
            if track and delays is not None:
                index = _from_mp4_table(stream, file, track, delays)
            elif stream.codec in ONE_FRAME_A_PACKET or stream.codec in ("mpeg4", "vp8"):
                index = _from_packets(stream, track)
    return index or _from_decoding(stream.path)


def _from_mp4_table(
    stream: Stream, file: BinaryIO, track: Track, delays: np.ndarray
) -> Index | None:
    """Read the header's table, the first few packets, and a few bytes at each keyframe."""
    table = enumerate(stream.video.index_entries)
    rows = ((n, e.timestamp, e.pos, e.is_keyframe, not e.is_discard) for n, e in table)
    entries = np.fromiter(rows, _ENTRY)
    first_frame = _try_start(stream, ((p, not p.is_discard) for p in stream.packets()))
    times, pos = entries["time"] + delays, entries["pos"]
    keyframes = (np.flatnonzero(entries["key"][1:]) + 1).tolist()
    if keyframes and (order := _picture_order(stream)):
        pocs = ((n, order.read(file, pos[n])) for n in keyframes)
        gops = [(n, order.read(file, pos[n - 1]), poc) for n, poc in pocs if poc is not None]
        if order.jumps(gops, times):
            return None
    if first_frame is None:
        return None
    return _from_entries(stream, entries, times, first_frame, track.seconds)


def _from_packets(stream: Stream, track: Track | None) -> Index | None:
    """Read every packet, and decode only the first few."""
    inspector, order = PacketInspector(stream.codec), _picture_order(stream)
    head: list[tuple[av.Packet, bool]] = []
    open_gops = []
    last_start = last_end = -math.inf  # of the frame that is shown last

    def rows() -> Iterator[tuple[int, int, int, bool, bool]]:
        nonlocal last_start, last_end
        frames, previous = 0, None
        for number, packet in enumerate(stream.packets()):
            check_frame_count(stream.path, number + 1)
            # AVI stores no presentation times. FFmpeg makes some up, in the wrong order.
            time = packet.dts if stream.format == "avi" else packet.pts
            gives_frame = inspector.gives_frame(packet)
            if gives_frame is None or time is None or packet.pos is None:
                head.clear()
                return
            shown = gives_frame and not packet.is_discard
            if frames < _TRIAL_FRAMES:
                head.append((packet, shown))
            poc = order.read(io.BytesIO(packet)) if order and packet.is_keyframe else None
            if order and previous and poc is not None:
                open_gops.append((number, order.read(io.BytesIO(previous)), poc))
            if shown and time > last_start:
                last_start, last_end = time, time + (packet.duration or 0)
            elif shown and stream.format == "mov":  # whose durations go by the order of decoding
                last_end = last_start + (packet.duration or 0)
            frames, previous = frames + shown, packet
            yield number, time, packet.pos, packet.is_keyframe, shown

    entries = np.fromiter(rows(), _ENTRY)
    first_frame = _try_start(stream, head)
    times = entries["time"]
    if first_frame is None or (order and order.jumps(open_gops, times)):
        return None
    if inspector.fillers:  # They stand for the encoder's delay, not for a pause.
        times = times - np.cumsum(~entries["shown"]) * int(np.median(np.diff(np.sort(times))))
    seconds = track.seconds if track else None
    if seconds is None and stream.format != "avi":
        first_start = times[entries["shown"]].min()
        seconds = float(last_end - first_start) * float(stream.video.time_base or 0)
    index = _from_entries(stream, entries, times, first_frame, seconds)
    # Seeking numbers frames by their times, which say nothing here about packed or B-frames.
    order_is_unknown = stream.format == "avi" or stream.codec == "mpeg4"
    if order_is_unknown and (stream.decoder.has_b_frames or inspector.has_b_frames):
        return Index(index.frames, index.fps, index.times, index.display, index.tick)
    return index


def _picture_order(stream: Stream) -> PictureOrder | None:
    """Only a decoder that reorders frames drops some at a join."""
    if stream.codec in ("h264", "hevc") and stream.decoder.has_b_frames and stream.format != "avi":
        return PictureOrder(stream.codec, stream.decoder.extradata or b"")
    return None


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


def _from_entries(
    stream: Stream,
    entries: np.ndarray,
    times: np.ndarray,
    first_frame: av.VideoFrame,
    seconds: float | None,
) -> Index:
    """`seconds` is the length that the container states."""
    shown = entries["shown"]
    index = _from_steps(stream, np.diff(np.sort(times[shown])), first_frame)
    if seconds:
        _hold_last_frame(index, stream, seconds)
    index.starts = entries[entries["key"] & shown | (entries["number"] == 0)]
    index.hidden = np.flatnonzero(~shown).tolist()
    return index


def _from_decoding(path: str) -> Index:
    with closing(Stream(path)) as stream:
        first_frame, times = None, array("d")
        for frame in stream.decode_straight():
            first_frame = first_frame or frame
            times.append(np.nan if frame.pts is None or stream.format in RAW_STREAMS else frame.pts)
            check_frame_count(path, len(times))
            last_duration = frame.duration
        if first_frame is None:
            raise VideoError(path, "has no frame that can be decoded; replace it or leave it out")
        if stream.format == "jpeg_pipe" and len(times) == 1:
            raise VideoError(path, "is a JPEG image, not a video; replace it or leave it out")
        if stream.format not in ("mpeg", "mpegts"):
            index = _from_steps(stream, np.diff(np.sort(times)), first_frame)
            if stream.format in ("gif", "matroska"):  # In other formats FFmpeg guesses durations.
                ticks = times[-1] + last_duration - times[0]
                _hold_last_frame(index, stream, ticks * float(stream.video.time_base or 0))
            return index
        steps, longest = np.diff(times), _MAX_PAUSE_SECONDS / float(stream.video.time_base or 1)
        steps[(steps <= 0) | (steps >= longest)] = np.nan
        return _from_steps(stream, steps, first_frame)


def _hold_last_frame(index: Index, stream: Stream, seconds: float) -> None:
    """Lengthen the video to `seconds`. Screen recorders write no frames while nothing moves."""
    tick = stream.video.time_base
    end = index.frames / index.fps if index.times is None else index.times[-1]
    if tick and seconds > end + _MIN_HOLD_SECONDS:
        if index.times is None:
            index.times = np.arange(index.frames + 1) / index.fps
        index.times[-1] = seconds
        index.tick = Fraction(tick.numerator, tick.denominator)


def _from_steps(stream: Stream, steps: np.ndarray, first_frame: av.VideoFrame) -> Index:
    """`steps` are the ticks of the stream's clock from each frame to the next; NaN if unknown."""
    frames, tick = len(steps) + 1, stream.video.time_base
    display = Display(first_frame, stream.video.sample_aspect_ratio)
    known = steps[~np.isnan(steps)]
    if not (known.any() and tick):  # A single frame, or a raw stream, has no times to measure.
        return Index(frames, float(stream.video.guessed_rate or 25), None, display)
    if (steps == steps[0]).all():
        return Index(frames, float(1 / (int(steps[0]) * tick)), None, display)

    usual = known[known <= _PAUSE_FACTOR * np.sort(known)[(len(known) - 1) * 9 // 10]]
    if not 0 < 1.1 * usual.mean() < known.mean():  # Pauses count, unless they add over a tenth.
        usual = known
    fps = float(len(usual) / (int(usual.sum()) * tick))
    # The first frame comes at 0, and the last one lasts for a usual step.
    times = np.cumsum(np.nan_to_num(np.r_[0, steps, np.nan], nan=usual.mean())) * float(tick)
    is_even = abs(times * fps - np.arange(frames + 1)).max() < 1
    tick_seconds = Fraction(tick.numerator, tick.denominator)  # PyAV 19 has a type of its own
    return Index(frames, fps, None if is_even else times, display, tick_seconds)
