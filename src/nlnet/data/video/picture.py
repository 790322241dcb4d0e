"""Turn a decoded frame into what a player shows: RGB, upright, with square pixels."""

import copy
import struct
from typing import SupportsFloat

import av
import numpy as np
import torch
from av.sidedata.sidedata import SideDataContainer
from av.video.reformatter import VideoReformatter

from nlnet.data.video.hdr import HLG, PQ, tone_map

# Copies of Kinetics are squeezed to this size on purpose, and loaders use them as stored.
# FFmpeg's resize leaves a pixel shape in them that would undo the squeeze.
_KINETICS_HEIGHT_WIDTH = (256, 340)
# Rounding a size to even numbers leaves pixels this far from square. It is not worth a blur.
_SQUARE_TOLERANCE = 0.01


class Display:
    """Shows every frame at the size and orientation of the first."""

    def __init__(self, first_frame: av.VideoFrame, pixel_aspect: SupportsFloat | None) -> None:
        height, width = first_frame.height, first_frame.width
        stretch = float(pixel_aspect or 1)
        if abs(stretch - 1) > _SQUARE_TOLERANCE and (height, width) != _KINETICS_HEIGHT_WIDTH:
            width = max(1, round(width * stretch))
        self.unturned = (height, width)

        a, b, c, d = _display_matrix(first_frame)
        self._transpose = abs(b) > abs(a)
        self._flip_rows, self._flip_columns = (b < 0, c < 0) if self._transpose else (d < 0, a < 0)
        self.height, self.width = (width, height) if self._transpose else (height, width)
        self.is_turned = self._transpose or self._flip_rows or self._flip_columns

    def resized(self, height: int, width: int) -> "Display":
        other = copy.copy(self)
        other.height, other.width = height, width
        other.unturned = (width, height) if self._transpose else (height, width)
        return other

    def turn(self, pixels: np.ndarray) -> np.ndarray:
        """An upright view of stored pixels [H, W, ...]."""
        pixels = pixels.swapaxes(0, 1) if self._transpose else pixels
        return pixels[:: -1 if self._flip_rows else 1, :: -1 if self._flip_columns else 1]

    def show(self, frame: av.VideoFrame, reformatter: VideoReformatter) -> torch.Tensor:
        """Return uint8 RGB [H, W, 3]."""
        height, width = self.unturned
        is_hdr = frame.color_trc in (PQ, HLG)
        # The scaler's way to 8 bits is a level or two too dark, which tone mapping would magnify.
        rgb = reformatter.reformat(
            frame, width, height, "rgb48le" if is_hdr else "rgb24", threads=1
        )
        pixels = rgb.to_ndarray()
        if is_hdr:
            pixels = tone_map((pixels // 256).astype(np.uint8), frame.color_trc)
        elif rgb is frame:  # Already RGB, and the decoder may still build on this memory.
            pixels = pixels.copy()
        if self.is_turned:  # as whole pixels, which NumPy copies faster than their bytes
            pixels = self.turn(pixels.view("V3")).copy().view(np.uint8)
        return torch.from_numpy(np.ascontiguousarray(pixels))


def _display_matrix(frame: av.VideoFrame) -> tuple[int, int, int, int]:
    """Return (a, b, c, d), where the stored point (x, y) is shown at (ax + cy, bx + dy)."""
    # `frame.side_data` makes a reference cycle, which keeps the frame until the next collection.
    matrix = SideDataContainer(frame).get("DISPLAYMATRIX")  # type: ignore[call-arg]
    if matrix is None:
        return 1, 0, 0, 1
    a, b, _, c, d = struct.unpack_from("5i", bytes(matrix))
    return a, b, c, d
