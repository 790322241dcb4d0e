"""Small videos are decoded once, into the cache. Opening one takes longer than a step on it."""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nlnet.data.cache import DiskCache
from nlnet.data.cache_keys import VideoKeys, make_key
from nlnet.data.video import open_video
from nlnet.data.video.reader import VideoReader
from nlnet.errors import VideoError
from nlnet.preprocessing import Levels

MAX_VIDEO_BYTES = 2**23  # when decoded: 220 frames of 112×112


class DecodedVideos:
    def __init__(self, cache: DiskCache) -> None:
        self.cache = cache
        self.keys = VideoKeys()
        self._metadata: dict[str, dict[str, Any]] = {}  # of the entries that have been found
        self._uncacheable: set[Path] = set()  # too large, or damaged somewhere
        # Looking a video up means hashing it, which is wasted on a large one. Opening it to learn
        # its size is wasted on a cached one. A data set's videos are alike, so the last one tells.
        self._last_was_small = False

    @contextmanager
    def open(self, path: Path, levels: Levels | None = None) -> Iterator[VideoReader]:
        """As `open_video`, with the same frames, times and errors."""
        if self._last_was_small and path not in self._uncacheable:
            cached = self._find(path, levels)
            if cached is not None:
                yield cached
                return
        with open_video(path, levels) as video:
            size = video.frames * video.height * video.width * 3
            self._last_was_small = size <= MAX_VIDEO_BYTES
            if not self._last_was_small or path in self._uncacheable:
                self._uncacheable.add(path)
                yield video
                return
            if self._find(path, levels) is None:
                self._store(path, levels, video, size)
            yield self._find(path, levels) or video

    def read_frames(self, key: str, indices: Sequence[int]) -> Tensor | None:
        """uint8 [T, H, W, 3], or None if the entry has been evicted or damaged meanwhile."""
        entry = self.cache.get(key, indices)
        if entry is None:
            self._metadata.pop(key, None)  # so that the next opening stores it again
            return None
        return entry.tensor

    def _key(self, path: Path, levels: Levels | None) -> str | None:
        try:
            key = self.keys[path]
        except VideoError:  # Opening it says what is wrong.
            return None
        return key if levels is None else make_key(key, levels)

    def _find(self, path: Path, levels: Levels | None) -> VideoReader | None:
        key = self._key(path, levels) if self.cache.limit else None
        if key is None:
            return None
        if key not in self._metadata:
            entry = self.cache.get(key, rows=[])
            if entry is None:
                return None
            self._metadata[key] = entry.metadata
        return CachedVideo(path, levels, self, key, self._metadata[key])

    def _store(self, path: Path, levels: Levels | None, video: VideoReader, size: int) -> None:
        if not self.cache.make_room(size):
            return
        key = self._key(path, levels)
        try:
            frames = torch.stack(list(video.read(range(video.frames))))
        except VideoError:  # A clip that misses the damage can still be read from the file.
            self._uncacheable.add(path)
            return
        metadata = {
            "shape": frames.shape,
            "fps": video.fps,
            "times": None if video.times is None else video.times.tolist(),
        }
        if key is not None and key == self._key(path, levels):  # It was not replaced as we read it.
            self.cache.put(key, frames, metadata)


class CachedVideo(VideoReader):
    def __init__(
        self,
        path: Path,
        levels: Levels | None,
        videos: DecodedVideos,
        key: str,
        metadata: dict[str, Any],
    ) -> None:
        super().__init__(str(path))
        self.frames, self.height, self.width, _ = metadata["shape"]
        self.fps = metadata["fps"]
        if metadata["times"] is not None:
            self.times = np.array(metadata["times"])
        self._levels = levels
        self._videos = videos
        self._key = key

    def gather(
        self, indices: Sequence[int], transform: Callable[[Tensor], Tensor] = lambda frames: frames
    ) -> Tensor:
        """`transform` gets all the frames at once, since calling it takes longer than its work."""
        for index in indices:
            if not 0 <= index < self.frames:
                raise IndexError(f"{self.path} has no frame {index}")
        frames = self._videos.read_frames(self._key, indices)
        if frames is None:
            with open_video(self.path, self._levels) as video:
                frames = video.gather(indices)
        return transform(frames).contiguous()

    def _decode(self, indices: Sequence[int]) -> Generator[Tensor, None, None]:
        yield from self.gather(indices)
