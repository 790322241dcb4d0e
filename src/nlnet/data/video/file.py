"""A video file: seek where that is safe, and decode straight where it is not."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, closing, suppress

import av
import torch
from av.video.reformatter import VideoReformatter

from nlnet.data.video.index import build_index
from nlnet.data.video.limits import check_frame_rate, check_frame_size, check_regular_file
from nlnet.data.video.memo import remember
from nlnet.data.video.reader import VideoReader
from nlnet.data.video.seek import UnsafeSeek, decode_by_seeking
from nlnet.data.video.stream import Stream, blame_file
from nlnet.errors import VideoError


class VideoFile(VideoReader):
    def __init__(self, path: str) -> None:
        super().__init__(path)
        check_regular_file(path)
        with blame_file(path), ExitStack() as on_error:
            stream = on_error.enter_context(closing(Stream(path)))
            index = self.index = remember(path, lambda: build_index(stream))
            self.frames, self.fps, self.times = index.frames, index.fps, index.times
            self.height, self.width = index.display.height, index.display.width
            check_frame_rate(path, self.fps)
            check_frame_size(path, self.height, self.width)
            on_error.pop_all()
        # Only one read may use it: that may stay unfinished, or leave settings in the decoder.
        self._unused: Stream | None = stream

    def close(self) -> None:
        super().close()
        if self._unused:
            self._unused.close()

    def _decode(self, indices: Sequence[int]) -> Generator[torch.Tensor, None, None]:
        reformatter = VideoReformatter()
        with blame_file(self.path), closing(self.stored_frames(indices)) as frames:
            for frame in frames:
                yield self.index.display.show(frame, reformatter)

    def stored_frames(self, indices: Sequence[int]) -> Generator[av.VideoFrame, None, None]:
        """As the decoder gives them: not yet RGB, upright or with square pixels."""
        done = 0
        with blame_file(self.path):
            if len(self.index.starts):
                stream, self._unused = self._unused or Stream(self.path), None
                with closing(stream), suppress(UnsafeSeek):
                    frames = decode_by_seeking(stream, self.index, indices)
                    for frame in self._pick(frames, indices):
                        yield frame
                        done += 1
            if done < len(indices):
                with closing(Stream(self.path)) as stream:
                    yield from self._pick(enumerate(stream.decode_straight()), indices[done:])

    def _pick(
        self, frames: Iterator[tuple[int, av.VideoFrame]], indices: Sequence[int]
    ) -> Iterator[av.VideoFrame]:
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
            yield frame
