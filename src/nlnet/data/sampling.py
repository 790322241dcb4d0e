"""Which frames make up a clip.

A short video holds its last frame: looping would invent a jump, and stretching would slow it.
"""

import math
from functools import cached_property

import numpy as np

from nlnet.data.video.limits import MAX_FPS
from nlnet.data.video.reader import VideoReader
from nlnet.errors import VideoError
from nlnet.preprocessing import Preprocessing

Segment = tuple[float, float]  # a start and an end, in seconds from a video's first frame

# Lists round their times, and take a video's length from its sound. More is a mistake in the list.
MAX_OVERSHOOT_SECONDS = 1


def fit_segment(video: VideoReader, folder_fps: float, segment: Segment | None = None) -> Segment:
    """The segment's times within the video, or the whole video's. An infinite end is its end."""
    seconds = video.frames / (video.fps or folder_fps) if video.times is None else video.times[-1]
    start, end = segment or (0.0, math.inf)
    starts_within = 0 <= start < min(end, seconds)
    ends_too_late = seconds + MAX_OVERSHOOT_SECONDS < end < math.inf
    if not starts_within or ends_too_late:
        raise VideoError(
            video.path,
            f"lasts {seconds:.2f} s, so it has no segment from {start:g} to {end:g} s; "
            "give start and end in seconds within it, or set data.time_unit=frames if they "
            "count frames",
        )
    return start, float(min(end, seconds))


class Timeline:
    """A video, or a segment of it, as `length` ticks of a steady clock. Clips are chosen in ticks.

    At an even frame rate a tick is a frame. At an uneven one the clock runs at the video's fastest
    usual rate, and a tick stands for the frame that a player shows then. With a `window`, only a
    clip's centre need lie in the segment, so ticks may be below 0 or beyond `length`.
    """

    def __init__(
        self,
        video: VideoReader,
        preprocessing: Preprocessing,
        folder_fps: float,
        frame_step: int = 1,
        segment: Segment | None = None,
    ) -> None:
        self.preprocessing, self.frame_step = preprocessing, frame_step
        self.is_spread = preprocessing.sampling != "dense"
        self.rate, self._times = video.fps or folder_fps, video.times
        # Without `fps`, a stride counts the video's own frames, however far apart they are.
        self._ticks_are_frames = video.times is None or not (preprocessing.fps or self.is_spread)
        if video.times is not None and not self._ticks_are_frames:
            self.rate = _fastest_usual_rate(np.diff(video.times))

        self.start, self.end = fit_segment(video, folder_fps, segment)
        self._first = 0  # `tick_at` counts from here
        last = max(self.tick_at(fit_segment(video, folder_fps)[1]) - 1, 0)
        self._first = min(self.tick_at(self.start), last)
        self._last = last - self._first  # the video's last tick
        self.length = max(self.tick_at(self.end), 1)

    @property
    def spans_all(self) -> bool:
        """Whether each clip reaches over the whole video or segment."""
        return self.is_spread and not self.preprocessing.window

    @cached_property
    def _offsets(self) -> np.ndarray:
        return clip_offsets(self.preprocessing, self.rate)

    def tick_at(self, seconds: float) -> int:
        """The tick that starts nearest to this time."""
        if self._times is None or not self._ticks_are_frames:
            return round(seconds * self.rate) - self._first
        return round(np.interp(seconds, self._times, np.arange(len(self._times)))) - self._first

    def seconds_at(self, ticks: np.ndarray) -> np.ndarray:
        """The time in the video at which each tick starts."""
        if self._times is None or not self._ticks_are_frames:
            return (self._first + ticks) / self.rate
        return self._times[self._first + ticks]

    def frames_at(self, clips: np.ndarray) -> np.ndarray:
        """The numbers of the frames to read for clips [..., T] of ticks."""
        ticks = repeat_unread(clips, self.frame_step)
        if self._times is None or self._ticks_are_frames:
            return self._first + ticks
        return np.searchsorted(self._times[1:-1], self.seconds_at(ticks + 0.5), "right")

    def training_clip(self, rng: np.random.Generator) -> np.ndarray:
        """Ticks [T]."""
        if self.preprocessing.window:
            centre = rng.uniform(self.start, self.end)
            return self._around(centre, rng.random(self.preprocessing.frames))
        if self.is_spread:
            return self._from_equal_parts(0, self.length, rng.random(self.preprocessing.frames))
        return random_clip(self.length, self._offsets, rng)

    def test_clips(self) -> np.ndarray:
        """Ticks [clips, T]."""
        if self.preprocessing.window:
            return self._centred(self.start, self.end, self.preprocessing.test_clips)
        return self._spread(0, self.length, self.preprocessing.test_clips)

    def window_clips(self, start: float, end: float) -> np.ndarray:
        """As few clips as cover these seconds, and at most `test_clips`: ticks [clips, T].

        A dense clip or pairs that need more than the window are centred on it, and reach beyond it.
        """
        if self.preprocessing.window:
            clips = math.ceil(round((end - start) / self.preprocessing.window, 6))
            return self._centred(start, end, min(max(clips, 1), self.preprocessing.test_clips))
        first = min(self.tick_at(start), self.length - 1)
        length = max(self.tick_at(end) - first, 1)
        span = self.preprocessing.frames if self.is_spread else int(self._offsets[-1]) + 1
        least = 0 if self.is_spread else span
        if self.preprocessing.sampling == "pairs":
            least = 2 * int(self._offsets[:2].max())  # In less, a pair is closer than a stride.
        if length < least:
            first = max(min(first - (least - length) // 2, self.length - least), 0)
            length = min(least, self.length)
        clips = min(math.ceil(length / span), self.preprocessing.test_clips)
        return self._spread(first, length, clips)

    def covered(self, clips: np.ndarray) -> float:
        """The seconds that lie between the ends of at least one of the clips [clips, T]."""
        starts, ends = self.seconds_at(clips[:, 0]), self.seconds_at(clips[:, -1] + 1)
        return float((ends - np.maximum(starts, np.r_[0, ends[:-1]])).sum())

    def _centred(self, start: float, end: float, clips: int) -> np.ndarray:
        """A clip around the middle of each equal part of these seconds: ticks [clips, T]."""
        centres = start + (end - start) * (np.arange(clips) + 0.5) / clips
        return np.stack([self._around(centre, np.array(0.5)) for centre in centres.tolist()])

    def _around(self, centre: float, shares: np.ndarray) -> np.ndarray:
        """Ticks [T]. Beyond the video's ends, its first and last frames are held."""
        if self.is_spread:
            span = max(round((self.preprocessing.window or 0) * self.rate), 1)
            ticks = self._from_equal_parts(0, span, shares)
        else:
            span, ticks = int(self._offsets[-1]) + 1, self._offsets
        # The small addition keeps the rounding of times from deciding between two ticks.
        first = self.tick_at(centre - span / self.rate / 2 + 1e-5)
        return np.clip(first + ticks, -self._first, self._last)

    def _spread(self, first: int, length: int, clips: int) -> np.ndarray:
        if self.is_spread:  # One clip takes the middle of each part, and more share it out.
            return self._from_equal_parts(first, length, (np.arange(clips)[:, None] + 0.5) / clips)
        return first + spread_clips(length, self._offsets, clips)

    def _from_equal_parts(self, first: int, length: int, shares: np.ndarray) -> np.ndarray:
        """A tick so far into each part, and for pairs a second one, a stride later.

        A slot that the network never reads gets no part.
        """
        slots = np.arange(self.preprocessing.frames)
        step, later = self.frame_step, np.zeros_like(slots)
        if self.preprocessing.sampling == "pairs":
            later = slots // step % 2 * self._offsets[:2].max()
            step *= 2
        # The first frames leave room for the second ones, unless few would then be seen.
        parts, gap = slots // step, later.max()
        room = max(length - gap, min(length, gap), 1)
        ticks = repeat_unread(((parts + shares) * room / (parts[-1] + 1)).astype(int), step)
        return first + np.minimum(ticks + later, length - 1)


def clip_offsets(preprocessing: Preprocessing, video_fps: float) -> np.ndarray:
    """A clip's frame numbers, from its first: [T].

    The stride is a time, so a clip covers the same seconds at any frame rate. The step never
    falls below one frame, where it would only repeat frames.
    """
    step = preprocessing.stride * (video_fps / preprocessing.fps if preprocessing.fps else 1)
    return np.rint(np.arange(preprocessing.frames) * max(step, 1)).astype(int)


def random_clip(length: int, offsets: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """One clip from anywhere in a video of `length` frames: [T]."""
    start = rng.integers(_last_start(length, offsets), endpoint=True)
    return np.minimum(start + offsets, length - 1)


def spread_clips(length: int, offsets: np.ndarray, clips: int) -> np.ndarray:
    """Clips spread evenly from a video's start to its end, or one in its middle: [clips, T]."""
    shares = np.linspace(0, 1, clips) if clips > 1 else np.array([0.5])
    starts = np.rint(shares * _last_start(length, offsets)).astype(int)
    return np.minimum(starts[:, None] + offsets, length - 1)


def repeat_unread(indices: np.ndarray, frame_step: int) -> np.ndarray:
    """Keep every `frame_step`-th frame of clips [..., T], and repeat it in the slots after it.

    A network that reads no other slot cannot tell, and the others need not be decoded.
    """
    if frame_step == 1:
        return indices
    return indices[..., np.arange(indices.shape[-1]) // frame_step * frame_step]


def _fastest_usual_rate(steps: np.ndarray) -> float:
    short = np.quantile(steps[steps > 0], 0.1, method="lower")
    # Rounding makes some steps of one rate 16 ms and others 17.
    return min(1 / float(steps[abs(steps - short) < short / 5].mean()), MAX_FPS)


def _last_start(length: int, offsets: np.ndarray) -> int:
    return max(length - 1 - int(offsets[-1]), 0)
