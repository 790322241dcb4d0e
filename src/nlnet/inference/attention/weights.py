"""One query's attention, in a video's own frames and pixels."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np


class Position(NamedTuple):
    """Frames count from 0, and the top left pixel has its centre at x = y = 0."""

    frame: int
    x: float
    y: float
    step: int  # along the block's time axis


@dataclass(frozen=True, kw_only=True, eq=False)
class Attention:
    """`weights[t, h, w]` belongs to the pixel (`xs[w]`, `ys[h]`) of frame `frames[t]`."""

    block: str  # the residual block that it follows, such as "res4.4"
    kind: str
    weights: np.ndarray  # f / C for each position j, [T, H', W']; 0 outside the block's extent
    query: Position
    query_index: tuple[int, int, int]  # (t, h, w) in the block's input
    xs: np.ndarray  # the centres of the receptive fields, [W']
    ys: np.ndarray  # [H']
    times: np.ndarray  # [T], which may fall between frames
    frames: np.ndarray  # for each of `times`, the nearest frame that the network read
    cell: tuple[float, float]  # the spacing of `xs` and of `ys`
    clip: np.ndarray  # the frames that the network was given
    crop: tuple[float, float, float, float]  # the part that it saw: left, top, right, bottom

    def strongest(self, count: int = 20) -> list[tuple[Position, float]]:
        """The positions of greatest absolute weight, strongest first. None has weight 0."""
        order = np.argsort(-abs(self.weights), axis=None, kind="stable")[:count]
        indices = np.transpose(np.unravel_index(order, self.weights.shape)).tolist()
        return [
            (Position(int(self.frames[t]), float(self.xs[w]), float(self.ys[h]), t), weight)
            for t, h, w in indices
            if (weight := float(self.weights[t, h, w]))
        ]
