"""Small videos, decoded once and kept. Opening one takes longer than a small network's step on it.

The frames lie in one temporary file without a name. The system holds it in memory while there is
room, and removes it when the last process that has it ends, however that ends. Loader workers and
the jobs of a sweep inherit the file, and each adds the videos that it is the first to read.
"""

import fcntl
import os
import pickle
import struct
import tempfile
import weakref
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager, suppress
from multiprocessing.reduction import DupFd
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor

from nlnet.data.video import open_video
from nlnet.data.video.cache import file_status
from nlnet.data.video.reader import VideoReader
from nlnet.errors import InputError, VideoError

MAX_VIDEO_BYTES = 2**23  # 220 frames of 112×112
LIMIT_VARIABLE, DEFAULT_GB = "NLNET_DECODED_GB", 4
_NUMBER = struct.Struct("q")


class _Entry(NamedTuple):
    path: str
    stamp: tuple[int, ...]  # changes whenever the video does
    frames: int
    height: int
    width: int
    fps: float | None
    times: np.ndarray | None

    @property
    def frame_bytes(self) -> int:
        return self.height * self.width * 3


class DecodedVideos:
    """The file begins with the length of its finished records, so a killed writer spoils nothing.

    A record is the length of its pickled `_Entry`, that entry, and the frames. None is removed.
    """

    _current: ClassVar["DecodedVideos | None"] = None

    def __init__(self, limit: int, descriptor: int | None = None) -> None:
        if descriptor is None:
            with tempfile.TemporaryFile() as file:
                descriptor = os.dup(file.fileno())
        weakref.finalize(self, os.close, descriptor)
        self._limit, self._file = limit, descriptor
        self._index: dict[str, tuple[_Entry, int]] = {}  # with the place of the first frame
        self._end = _NUMBER.size  # of the records that are in the index
        self._unreadable: set[str] = set()

    @classmethod
    def current(cls) -> "DecodedVideos":
        """This process's own, or the one that it was given."""
        cls._current = cls._current or cls(byte_limit(LIMIT_VARIABLE, DEFAULT_GB))
        return cls._current

    def make_current(self) -> None:
        DecodedVideos._current = self

    def __reduce__(self) -> tuple[Any, ...]:
        return _inherit, (self._limit, DupFd(self._file))

    @contextmanager
    def open(self, path: str | os.PathLike[str]) -> Iterator[VideoReader]:
        """As `open_video`, with the same frames, times and errors."""
        path = os.fspath(path)
        if kept := self._find(path):
            yield kept
            return
        before = file_status(path)
        with open_video(path) as video:
            # With no room or no locks, the video is read as a large one is.
            with suppress(OSError):
                self._keep(video, before)
            yield self._find(path) or video

    def _find(self, path: str) -> VideoReader | None:
        with suppress(OSError):
            if path not in self._index and self._finished() > self._end:
                with self._locked():
                    self._catch_up()
            if path in self._index:
                entry, start = self._index[path]
                if entry.stamp == stamp_of(path):
                    return _Kept(entry, self._file, start)
                del self._index[path]
        return None

    def _keep(self, video: VideoReader, before: tuple[int, ...]) -> None:
        path, size = video.path, video.frames * video.height * video.width * 3
        if size > MAX_VIDEO_BYTES or path in self._unreadable or not self._has_room(size):
            return
        stamp = stamp_of(path)
        if stamp[:-1] != before:  # It was replaced as we opened it.
            return
        try:
            pixels = b"".join(frame.numpy().tobytes() for frame in video.read(range(video.frames)))
        except VideoError:  # A clip that misses the damage can still be read from the file.
            self._unreadable.add(path)
            return
        entry = _Entry(path, stamp, video.frames, video.height, video.width, video.fps, video.times)
        header = pickle.dumps(entry)
        record = _NUMBER.pack(len(header)) + header + pixels
        with self._locked():
            self._catch_up()
            is_new = path not in self._index or self._index[path][0].stamp != stamp
            fits = is_new and self._has_room(len(record))
            if fits and os.pwrite(self._file, record, self._end) == len(record):
                os.pwrite(self._file, _NUMBER.pack(self._end + len(record)), 0)
                self._catch_up()

    def _has_room(self, size: int) -> bool:
        """Within the limit, and leaving more of the disk free than we take: checkpoints need it."""
        disk = os.fstatvfs(self._file)
        return self._end + size <= min(self._limit, disk.f_bavail * disk.f_frsize - size)

    def _catch_up(self) -> None:
        finished = self._finished()
        while self._end < finished:
            start = self._end + _NUMBER.size
            (length,) = _NUMBER.unpack(os.pread(self._file, _NUMBER.size, self._end))
            entry = pickle.loads(os.pread(self._file, length, start))
            self._index[entry.path] = entry, start + length
            self._end = start + length + entry.frames * entry.frame_bytes

    def _finished(self) -> int:
        return _NUMBER.unpack(os.pread(self._file, _NUMBER.size, 0).ljust(_NUMBER.size, b"\0"))[0]

    @contextmanager
    def _locked(self) -> Iterator[None]:
        fcntl.lockf(self._file, fcntl.LOCK_EX)  # which a process's death releases
        try:
            yield
        finally:
            fcntl.lockf(self._file, fcntl.LOCK_UN)


class _Kept(VideoReader):
    def __init__(self, entry: _Entry, file: int, start: int) -> None:
        super().__init__(entry.path)
        _, _, self.frames, self.height, self.width, self.fps, self.times = entry
        self._file, self._start, self._step = file, start, entry.frame_bytes

    def gather(
        self, indices: Sequence[int], transform: Callable[[Tensor], Tensor] = lambda frames: frames
    ) -> Tensor:
        """`transform` gets all the frames at once, since calling it takes longer than its work."""
        frames = np.empty((len(indices), self.height, self.width, 3), np.uint8)
        for frame, index in zip(frames, indices, strict=True):
            if not 0 <= index < self.frames:
                raise IndexError(f"{self.path} has no frame {index}")
            os.preadv(self._file, [frame.data], self._start + index * self._step)
        return transform(torch.from_numpy(frames)).contiguous()

    def _decode(self, indices: Sequence[int]) -> Generator[Tensor, None, None]:
        return (self.gather([index])[0] for index in indices)


def _inherit(limit: int, descriptor: Any) -> DecodedVideos:
    return DecodedVideos(limit, descriptor.detach())


def byte_limit(variable: str, default_gb: float) -> int:
    given = os.environ.get(variable) or default_gb
    try:
        return int(float(given) * 2**30)
    except (OverflowError, ValueError):
        raise InputError(f"{variable}={given} is not valid. Give a number, or 0.") from None


def stamp_of(path: str) -> tuple[int, ...]:
    """A folder's own times stay as they are when one of its images is written again."""
    images: list[str] = []
    with suppress(OSError, ValueError):  # It is a file, or opening it says what is wrong.
        images = sorted(os.listdir(path))
    return *file_status(path), hash(tuple(file_status(f"{path}/{name}") for name in images))
