"""Read frames from a video. Frame k is the k-th frame of a straight decode."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import av
import torch

from nlnet.errors import VideoError

VIDEO_SUFFIXES = frozenset(
    ".3gp .avi .flv .m2ts .m4v .mkv .mov .mp4 .mpeg .mpg .mts .ogv .ts .vob .webm .wmv".split()  # noqa: SIM905
)
IMAGE_SUFFIXES = frozenset({".bmp", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp"})


class Video:
    def __init__(self, path: str | os.PathLike[str], container: av.container.InputContainer):
        self.path = path
        stream = container.streams.best("video")
        if not isinstance(stream, av.VideoStream):
            raise VideoError(path, "has no video stream")
        stream.codec_context.thread_count = 1
        if "mp4" in container.format.name:
            self.frames = sum(not entry.is_discard for entry in stream.index_entries)
        else:
            self.frames = sum(1 for _ in container.decode(stream))
            container.seek(0)
        self.fps: float | None = float(stream.average_rate or 30)
        self._decoded = container.decode(stream)
        self._frame = next(self._decoded, None)
        if self._frame is None:
            raise VideoError(path, "has no frames")
        self._position = 0
        self.height, self.width = self._frame.height, self._frame.width
        if self._frame.rotation % 180:
            self.height, self.width = self.width, self.height

    def read(self, indices: Sequence[int]) -> Iterator[torch.Tensor]:
        """Yield a uint8 RGB [H, W, 3] tensor for each of the strictly increasing indices."""
        for index in indices:
            if not self._position <= index < self.frames:
                raise IndexError(f"{self.path}: frame {index} is outside 0 to {self.frames - 1}")
            while self._position < index:
                self._frame = next(self._decoded, None)
                self._position += 1
            if self._frame is None:
                raise VideoError(self.path, "is truncated")
            pixels = torch.from_numpy(self._frame.to_ndarray(format="rgb24", threads=1))
            yield pixels.rot90(round(self._frame.rotation / 90)).contiguous()


@contextmanager
def open_video(path: str | os.PathLike[str]) -> Iterator[Video]:
    if not os.path.isfile(path):
        raise VideoError(path, "is not a file")
    try:
        with av.open(f"file:{os.fspath(path)}", metadata_errors="ignore") as container:
            yield Video(path, container)
    except av.FFmpegError as error:
        raise VideoError(path, f"cannot be decoded ({error.strerror})") from error


def count_frames(path: str | os.PathLike[str]) -> int:
    with open_video(path) as video:
        return video.frames


def read_frames(path: str | os.PathLike[str], indices: Sequence[int]) -> torch.Tensor:
    """Return uint8 RGB [T, H, W, 3]. Indices come in any order, and may repeat."""
    wanted = sorted({int(index) for index in indices})
    with open_video(path) as video:
        frames = dict(zip(wanted, video.read(wanted), strict=True))
    return torch.stack([frames[int(index)] for index in indices])
