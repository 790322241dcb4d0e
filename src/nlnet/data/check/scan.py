"""Opening every video of a data set, to find the broken ones."""

from collections.abc import Iterator
from concurrent.futures.process import BrokenProcessPool
from functools import partial
from pathlib import Path
from typing import NamedTuple

from nlnet.data.sampling import Segment, fit_segment
from nlnet.data.video import open_video
from nlnet.errors import InputError, VideoError
from nlnet.spawning import worker_pool


class Measurement(NamedTuple):
    frames: int
    seconds: float
    fps: float
    height: int
    width: int
    outside: dict[Segment, str]  # what is wrong with each segment that the video lacks


def scan(
    videos: list[tuple[Path, list[Segment]]], folder_fps: float, *, workers: int, decode: bool
) -> Iterator[Measurement | VideoError]:
    """The result for each file and its segments, in order. With `decode`, every frame is read."""
    measure = partial(_measure, folder_fps=folder_fps, decode=decode)
    with worker_pool(workers) as pool:
        done = 0
        try:
            for result in pool.map(measure, videos, chunksize=4):
                yield result
                done += 1
        except BrokenProcessPool:
            raise InputError(
                f"A process died while reading {videos[done][0]} or a video soon after it. Lower "
                "data.workers if memory ran out; otherwise find that video and leave it out."
            ) from None
        finally:
            pool.shutdown(cancel_futures=True)  # so that Ctrl-C does not wait for the rest


def _measure(
    job: tuple[Path, list[Segment]], *, folder_fps: float, decode: bool
) -> Measurement | VideoError:
    path, segments = job
    try:
        with open_video(path) as video:
            for _ in video.read(range(video.frames if decode else 1)):
                pass
            outside = {}
            for segment in segments:
                try:
                    fit_segment(video, folder_fps, segment)
                except VideoError as error:
                    outside[segment] = error.reason
            seconds, fps = fit_segment(video, folder_fps)[1], video.fps or folder_fps
            return Measurement(video.frames, seconds, fps, video.height, video.width, outside)
    except VideoError as error:
        return error
