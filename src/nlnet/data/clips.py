"""From one video to a training clip, to its test views, or to the views of windows along it.

`folder_fps` is the frame rate of a folder of images. `frame_step` is the network's: frames that it
never reads are not decoded. A `segment` is read as if it were the whole video. A small video is
decoded once into `decoded`, and read from there afterwards.
"""

import math
from collections.abc import Iterator
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from nlnet.data.decoded import DecodedVideos
from nlnet.data.sampling import Segment, Timeline, fit_segment
from nlnet.data.transforms import Augmentation, scale_short_side, square_crops
from nlnet.data.video import open_video
from nlnet.data.video.reader import FramesInMemory, VideoReader
from nlnet.errors import InputError, VideoError
from nlnet.preprocessing import Preprocessing


class Clip(NamedTuple):
    pixels: Tensor  # uint8 [T, crop, crop, 3]
    # The seconds of the video that it shows: one stretch if it is dense, else one for each frame.
    shown: list[Segment]

    @property
    def start(self) -> float:
        return self.shown[0][0]

    @property
    def end(self) -> float:
        return self.shown[-1][1]


class Views(NamedTuple):
    """A video's test views. Clips overlap and crops share frames, so each frame is held once."""

    frames: Tensor  # uint8 [distinct frames, H, W, 3], with the short side at the test size
    clips: Tensor  # [clips, T], indices into `frames`
    crops: int
    seconds: float = 0  # the length of the video, segment or window
    covered: float = 0  # how many of those seconds the clips span

    def cut(self) -> Iterator[Tensor]:
        """Each view in turn: uint8 [T, size, size, 3]."""
        for clip in self.clips.to(self.frames.device):
            # This copies whole frames, where `frames[clip]` would copy byte by byte.
            yield from square_crops(self.frames.index_select(0, clip), self.crops)


def join_views(videos: list[Views]) -> Views:
    """The views of several videos in turn. Their frames may differ in shape, so these are cut."""
    if len(videos) == 1:
        return videos[0]
    frames = torch.cat([view for video in videos for view in video.cut()])
    return Views(frames, torch.arange(len(frames)).view(-1, videos[0].clips.shape[1]), crops=1)


def read_clip(
    path: Path,
    preprocessing: Preprocessing,
    augmentation: Augmentation,
    rng: np.random.Generator,
    folder_fps: float,
    frame_step: int = 1,
    *,
    segment: Segment | None = None,
    decoded: DecodedVideos | None = None,
) -> Clip:
    """A random, augmented clip."""
    with _open(path, preprocessing, decoded) as video:
        timeline = Timeline(video, preprocessing, folder_fps, frame_step, segment)
        ticks = timeline.training_clip(rng)
        transform = augmentation.sample(video.height, video.width, rng, preprocessing.whole_frame)
        pixels = video.gather(timeline.frames_at(ticks).tolist(), transform)
    starts = timeline.seconds_at(ticks).tolist()
    ends = timeline.seconds_at(ticks + 1).tolist()
    if timeline.is_spread:
        return Clip(pixels, shown=list(zip(starts, ends, strict=True)))
    return Clip(pixels, shown=[(starts[0], ends[-1])])


def read_views(
    path: Path,
    preprocessing: Preprocessing,
    folder_fps: float,
    frame_step: int = 1,
    *,
    segment: Segment | None = None,
    decoded: DecodedVideos | None = None,
) -> Views:
    """All test views, from one pass over the video."""
    with _open(path, preprocessing, decoded) as video:
        return _test_views(video, Timeline(video, preprocessing, folder_fps, frame_step, segment))


def views_of_frames(
    frames: Tensor | np.ndarray, preprocessing: Preprocessing, fps: float, frame_step: int = 1
) -> Views:
    """What `read_views` gives for a file of these uint8 RGB frames [T, H, W, 3]."""
    if not 0 < fps < math.inf:
        raise InputError(f"fps must be above 0, not {fps}.")
    video = FramesInMemory(frames)
    return _test_views(video, Timeline(video, preprocessing, fps, frame_step))


def read_windows(
    path: Path,
    preprocessing: Preprocessing,
    folder_fps: float,
    frame_step: int = 1,
    *,
    every: float,
    segment: Segment | None = None,
) -> Iterator[tuple[float, float, Views]]:
    """(start, end, views) for each `every` seconds of the video; the last window may be shorter.

    The video is decoded once, and a frame is held only until the last window that needs it.
    """
    with open_video(path, preprocessing.levels) as video:
        timeline = Timeline(video, preprocessing, folder_fps, frame_step, segment)
        if not min(0.5 / timeline.rate, 0.1) <= every < math.inf:
            raise VideoError(path, f"has no windows of {every:g} s; give a frame's time or more")
        # A remainder of under half a frame is rounding, and no window.
        count = max(math.ceil((timeline.end - timeline.start - 0.5 / timeline.rate) / every), 1)

        def window(number: int) -> Segment:
            end = timeline.start + (number + 1) * every if number + 1 < count else timeline.end
            return timeline.start + number * every, end

        last_use = np.full(video.frames, -1, np.int32)
        for number in range(count):
            last_use[timeline.frames_at(timeline.window_clips(*window(number)))] = number
        wanted = np.flatnonzero(last_use >= 0)
        decoded = zip(wanted, video.read(wanted), strict=True)
        held: dict[int, Tensor] = {}
        for number in range(count):
            start, end = window(number)
            ticks = timeline.window_clips(start, end)
            distinct, clips = _distinct(timeline.frames_at(ticks))
            while distinct[-1] not in held:
                index, frame = next(decoded)
                held[int(index)] = to_test_size(frame, preprocessing)
            frames = torch.stack([held[index] for index in distinct])
            held = {index: frame for index, frame in held.items() if last_use[index] > number}
            yield start, end, _views(frames, clips, timeline, ticks, end - start)


def video_seconds(path: Path, folder_fps: float, *, segment: Segment | None = None) -> float:
    """The length of a video or segment. One that lies outside its video raises `VideoError`."""
    with open_video(path) as video:
        start, end = fit_segment(video, folder_fps, segment)
    return end - start


def to_test_size(frame: Tensor, preprocessing: Preprocessing) -> Tensor:
    return scale_short_side(frame, preprocessing.test_size, preprocessing.whole_frame)


def _open(
    path: Path, preprocessing: Preprocessing, decoded: DecodedVideos | None
) -> AbstractContextManager[VideoReader]:
    if decoded:
        return decoded.open(path, preprocessing.levels)
    return open_video(path, preprocessing.levels)


def _test_views(video: VideoReader, timeline: Timeline) -> Views:
    ticks = timeline.test_clips()
    distinct, clips = _distinct(timeline.frames_at(ticks))
    scale = partial(to_test_size, preprocessing=timeline.preprocessing)
    seconds = timeline.end - timeline.start
    return _views(video.gather(distinct, scale), clips, timeline, ticks, seconds)


def _views(
    frames: Tensor, clips: Tensor, timeline: Timeline, ticks: np.ndarray, seconds: float
) -> Views:
    covered = seconds if timeline.spans_all else min(timeline.covered(ticks), seconds)
    return Views(frames, clips, timeline.preprocessing.test_crops, seconds, covered)


def _distinct(indices: np.ndarray) -> tuple[list[int], Tensor]:
    """The frames of clips [clips, T] in order, and the clips as indices into those."""
    distinct, order = np.unique(indices, return_inverse=True)
    return distinct.tolist(), torch.from_numpy(order.reshape(indices.shape))
