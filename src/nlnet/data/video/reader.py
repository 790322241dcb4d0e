"""What a video file, a folder of images and frames in memory have in common."""

import operator
from array import array
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from weakref import WeakSet

import numpy as np
import torch
from torch import Tensor

from nlnet.data.video.limits import check_frame_size
from nlnet.errors import InputError


class VideoReader:
    """An open video."""

    frames: int  # the true number
    fps: float | None = None  # the average, less rare pauses; None for a folder of images
    # At an uneven frame rate, the second at which each frame starts and the last one ends.
    times: np.ndarray | None = None
    height: int  # as displayed
    width: int

    def __init__(self, path: str) -> None:
        self.path = path
        self._reads: WeakSet[Generator[Tensor, None, None]] = WeakSet()

    def read(self, indices: Iterable[int]) -> Iterator[Tensor]:
        """Lazily yield uint8 RGB [H, W, 3] for each of the strictly increasing indices."""
        wanted = array("q")  # Hours of frames would fill memory as a list.
        for index in map(operator.index, indices):
            if not 0 <= index < self.frames:
                raise IndexError(
                    f"{self.path} has no frame {index}; use indices from 0 to {self.frames - 1}"
                )
            if wanted and index <= wanted[-1]:
                raise ValueError("indices must increase strictly; `read_frames` takes any order")
            wanted.append(index)
        pictures = self._decode(wanted)
        self._reads.add(pictures)
        return (self._next(pictures) for _ in range(len(wanted)))

    def gather(
        self, indices: Sequence[int], transform: Callable[[Tensor], Tensor] = lambda frame: frame
    ) -> Tensor:
        """The frames [T, H, W, 3] at any indices. Each is transformed once, as it is decoded."""
        distinct, order = np.unique(indices, return_inverse=True)
        clip = torch.empty(0, self.height, self.width, 3, dtype=torch.uint8)
        for place, frame in enumerate(map(transform, self.read(distinct))):
            clip = clip if place else frame.new_empty(len(order), *frame.shape)
            # NumPy copies on this thread, where torch would wake its whole pool for each frame.
            clip.numpy()[order == place] = frame.numpy()
        return clip

    def close(self) -> None:
        for pictures in self._reads:  # An unfinished read may hold a container of its own.
            pictures.close()

    def _next(self, pictures: Iterator[Tensor]) -> Tensor:
        if (picture := next(pictures, None)) is None:
            raise ValueError(f"{self.path} is closed; read its frames inside the `with` block")
        return picture

    def _decode(self, indices: Sequence[int]) -> Generator[Tensor, None, None]:
        raise NotImplementedError


class FramesInMemory(VideoReader):
    def __init__(self, frames: Tensor | np.ndarray) -> None:
        super().__init__("the array of frames")
        shape, kind = list(frames.shape), str(frames.dtype).removeprefix("torch.")
        if kind != "uint8" or shape[3:] != [3] or 0 in shape:
            raise InputError(
                f"Frames must be uint8 RGB [T, H, W, 3], from 0 to 255, not {kind} {shape}."
            )
        self._pixels = frames
        self.frames, self.height, self.width, _ = shape
        check_frame_size(self.path, self.height, self.width)

    def _decode(self, indices: Sequence[int]) -> Generator[Tensor, None, None]:
        for index in indices:
            frame = self._pixels[index]  # An array may be read-only, or have reversed channels.
            yield frame.cpu() if isinstance(frame, Tensor) else torch.from_numpy(frame.copy())
