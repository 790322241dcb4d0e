"""Read frames from a video file or a folder of images.

Frame k is the k-th frame of a straight decode, as a player shows it. See docs/videos.md.
"""

import operator
import os
from collections import defaultdict
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing, contextmanager
from itertools import pairwise
from weakref import WeakSet

import torch

from nlnet.data.video.file import VideoFile
from nlnet.data.video.folder import FrameFolder

__all__ = [
    "VIDEO_SUFFIXES",
    "VideoReader",
    "count_frames",
    "open_video",
    "read_frames",
]

VIDEO_SUFFIXES = frozenset(
    {".3g2", ".3gp", ".asf", ".avi", ".divx", ".f4v", ".flv", ".gif", ".m2t", ".m2ts", ".m4v"}
    | {".mkv", ".mod", ".mov", ".mp4", ".mpeg", ".mpg", ".mts", ".mxf", ".ogv", ".qt", ".tod"}
    | {".ts", ".vob", ".webm", ".wmv"}
)


class VideoReader:
    """An open video.

    Attributes:
        frames: the true number of frames.
        fps: the average frames a second, less rare pauses, or None for a folder of images.
        height, width: the size as displayed.
    """

    def __init__(self, path: str) -> None:
        self.path = path
        self._source = FrameFolder(path) if os.path.isdir(path) else VideoFile(path)
        self.frames: int = self._source.frames
        self.fps: float | None = self._source.fps
        self.height: int = self._source.height
        self.width: int = self._source.width
        self._reads: WeakSet[Generator[torch.Tensor, None, None]] = WeakSet()
        self._is_closed = False

    def read(self, indices: Iterable[int]) -> Iterator[torch.Tensor]:
        """Lazily yield uint8 RGB [H, W, 3] for each of the strictly increasing indices."""
        wanted = [operator.index(index) for index in indices]
        for index in wanted:
            if not 0 <= index < self.frames:
                raise IndexError(
                    f"{self.path} has no frame {index}; use indices from 0 to {self.frames - 1}"
                )
        if any(a >= b for a, b in pairwise(wanted)):
            raise ValueError("indices must increase strictly; `read_frames` takes any order")
        pictures = self._source.read(wanted)
        self._reads.add(pictures)
        return (self._next(pictures) for _ in wanted)

    def _next(self, pictures: Iterator[torch.Tensor]) -> torch.Tensor:
        if self._is_closed:
            raise ValueError(f"{self.path} is closed; read its frames inside the `with` block")
        return next(pictures)

    def close(self) -> None:
        self._is_closed = True
        for pictures in self._reads:  # An unfinished read may hold a container of its own.
            pictures.close()
        self._source.close()


@contextmanager
def open_video(path: str | os.PathLike[str]) -> Iterator[VideoReader]:
    """Open a local video file or a folder of numbered images. A bad one raises `VideoError`."""
    with closing(VideoReader(os.fspath(path))) as video:
        yield video


def count_frames(path: str | os.PathLike[str]) -> int:
    """Return the number of frames that a straight decode gives, whatever the header says."""
    with open_video(path) as video:
        return video.frames


def read_frames(path: str | os.PathLike[str], indices: Iterable[int]) -> torch.Tensor:
    """Return uint8 RGB [T, H, W, 3]. Indices may come in any order, and may repeat."""
    order = [operator.index(index) for index in indices]
    places = defaultdict(list)
    for place, index in enumerate(order):
        places[index].append(place)
    wanted = sorted(places)
    with open_video(path) as video:
        pictures = video.read(wanted)
        clip = torch.empty(len(order), video.height, video.width, 3, dtype=torch.uint8)
        for index, picture in zip(wanted, pictures, strict=True):
            # NumPy copies on this thread, where torch would wake its whole pool for each frame.
            clip.numpy()[places[index]] = picture.numpy()
    return clip
