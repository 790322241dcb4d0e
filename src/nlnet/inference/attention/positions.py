"""Where in a clip each position of a feature map lies: the centre of its receptive field."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from torch import nn

from nlnet.models.base import VideoModel


class Axis(NamedTuple):
    """Evenly spaced positions along time, height or width. Pixel k has its centre at k."""

    length: int
    first: float = 0
    step: float = 1

    @property
    def centres(self) -> np.ndarray:
        return self.first + self.step * np.arange(self.length)

    def through(self, kernel: int, stride: int, padding: int = 0) -> "Axis":
        """The positions that a convolution or a pooling makes of these."""
        return Axis(
            (self.length + 2 * padding - kernel) // stride + 1,
            self.first + self.step * ((kernel - 1) / 2 - padding),
            self.step * stride,
        )

    def in_original(self, crop_start: int, scale: float) -> "Axis":
        """These positions of a crop, in the pixels of a frame `scale` times the resized one."""
        # Resizing keeps the frame's edges in place, and they lie half a pixel outside the centres.
        return Axis(self.length, (crop_start + self.first + 0.5) * scale - 0.5, self.step * scale)


def block_axes(model: VideoModel, block: nn.Module, shape: tuple[int, int, int]) -> list[Axis]:
    """The positions of a block's input along T, H and W, for clips of this shape."""
    axes = [Axis(length) for length in shape]
    for layer in _layers_before(model, block):
        windows = np.array([layer.kernel_size, layer.stride, layer.padding]).T.tolist()
        axes = [axis.through(*window) for axis, window in zip(axes, windows, strict=True)]
    return axes


def _layers_before(model: VideoModel, block: nn.Module) -> Iterator[nn.Conv3d | nn.MaxPool3d]:
    """The main path. Shortcuts, which lie one level deeper, have the same centres."""
    for _, layer in model.with_blocks(model.layers()):
        if layer is block:
            return
        for part in (layer, *layer.children()):
            if isinstance(part, nn.Conv3d | nn.MaxPool3d):
                yield part
