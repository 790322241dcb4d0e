"""Working through many videos, where a bad one costs only its own result."""

import logging
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from pathlib import Path

from torch import Tensor

from nlnet.data.clips import Views
from nlnet.data.sources.disk import is_frame_folder, walk_videos
from nlnet.errors import VideoError

READERS = 4  # videos that are decoded while the network runs


def find_videos(paths: Iterable[str]) -> list[str]:
    """Each path itself or, for a folder of videos, those at any depth under it. None repeats."""
    videos = []
    for path in map(os.path.expanduser, paths):
        inside = sorted(name for name, _ in walk_videos(Path(path))) if os.path.isdir(path) else []
        videos += [os.path.join(path, name) for name in inside] or [path]
    return list(dict.fromkeys(videos))


def each_result(
    videos: Iterable[str], read: Callable[[str], Views], compute: Callable[[Views], Tensor]
) -> Iterator[tuple[str, Tensor | VideoError]]:
    """Each video in turn, with `compute(read(video))` or with what is wrong."""

    def read_video(video: str) -> Views:
        if os.path.isdir(video) and not is_frame_folder(video):
            raise VideoError(video, "holds no videos or numbered images; check the path")
        return read(video)

    with ThreadPoolExecutor(min(READERS, os.cpu_count() or 1)) as pool:
        reads = ((video, pool.submit(read_video, video)) for video in videos)
        ahead = deque(islice(reads, READERS))
        while ahead:
            video, reading = ahead.popleft()
            ahead.extend(islice(reads, 1))
            try:
                views = reading.result()
            except VideoError as error:
                logging.getLogger(__name__).warning(f"Skipped {video}: {error.reason}")
                yield video, error
            else:
                yield video, compute(views)
