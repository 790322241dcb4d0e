"""A video file: seek where that is safe, and decode straight where it is not."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import closing

import av
import torch

from nlnet.data.video.index import build_index
from nlnet.data.video.layout import is_truncated, mp4_layout
from nlnet.data.video.limits import check_frame_rate, check_frame_size, check_regular_file
from nlnet.data.video.picture import Display
from nlnet.data.video.seek import UnsafeSeek, decode_by_seeking
from nlnet.data.video.stream import Stream, blame_file
from nlnet.errors import VideoError


class VideoFile:
    def __init__(self, path: str) -> None:
        self.path = path
        check_regular_file(path)
        with blame_file(path):
            self._stream = Stream(path)
            try:
                self._index = build_index(self._stream, self._check_layout())
                check_frame_rate(path, self._index.fps)
                self._display = Display(self._index.first_frame, self._stream.pixel_aspect)
                check_frame_size(path, self._display.height, self._display.width)
            except BaseException:
                self.close()
                raise
        self.frames, self.fps = self._index.frames, self._index.fps
        self.height, self.width = self._display.height, self._display.width
        self._stream_is_used = False

    def _check_layout(self) -> str | None:
        with open(self.path, "rb") as file:
            if is_truncated(file, self._stream.format):
                raise VideoError(self.path, "is truncated; copy or download it again")
            return mp4_layout(file) if self._stream.format == "mov" else None

    def close(self) -> None:
        self._stream.close()

    def read(self, indices: Sequence[int]) -> Generator[torch.Tensor, None, None]:
        """Yield uint8 RGB [H, W, 3] for each index. Indices are in range and increase strictly."""
        done = 0
        with blame_file(self.path):
            if self._index.entries:
                try:
                    for picture in self._read_by_seeking(indices):
                        yield picture
                        done += 1
                except UnsafeSeek:
                    pass
            if done < len(indices):
                with closing(Stream(self.path)) as stream:
                    yield from self._pick(enumerate(stream.decode_straight()), indices[done:])

    def _read_by_seeking(self, indices: Sequence[int]) -> Iterator[torch.Tensor]:
        if self._stream_is_used:
            # An earlier read may be unfinished, or have left later settings in the decoder.
            with closing(Stream(self.path)) as stream:
                yield from self._pick(decode_by_seeking(stream, self._index, indices), indices)
        else:
            self._stream_is_used = True
            yield from self._pick(decode_by_seeking(self._stream, self._index, indices), indices)

    def _pick(
        self, frames: Iterator[tuple[int, av.VideoFrame]], indices: Sequence[int]
    ) -> Iterator[torch.Tensor]:
        damaged = False
        for index in indices:
            for number, frame in frames:
                # The decoder papers over damage, which then spreads until the next keyframe.
                damaged = frame.is_corrupt or (damaged and not frame.key_frame)
                if number == index:
                    break
            else:
                raise VideoError(self.path, f"ends before frame {index}; replace or re-encode it")
            if damaged:
                raise VideoError(self.path, f"is damaged at frame {index}; replace or re-encode it")
            yield self._display.show(frame)
