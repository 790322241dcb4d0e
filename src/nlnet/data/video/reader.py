"""What a video file and a folder of images have in common."""

import operator
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from itertools import pairwise
from weakref import WeakSet

import numpy as np
import torch
from torch import Tensor


class VideoReader:
    """An open video."""

    frames: int  # the true number
    fps: float | None = None  # the average, less rare pauses; None for a folder of images
    height: int  # as displayed
    width: int

    def __init__(self, path: str) -> None:
        self.path = path
        self._reads: WeakSet[Generator[Tensor, None, None]] = WeakSet()

    def read(self, indices: Iterable[int]) -> Iterator[Tensor]:
        """Lazily yield uint8 RGB [H, W, 3] for each of the strictly increasing indices."""
        wanted = [operator.index(index) for index in indices]
        for index in wanted:
            if not 0 <= index < self.frames:
                raise IndexError(
                    f"{self.path} has no frame {index}; use indices from 0 to {self.frames - 1}"
                )
        if any(a >= b for a, b in pairwise(wanted)):
            raise ValueError("indices must increase strictly; `read_frames` takes any order")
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
