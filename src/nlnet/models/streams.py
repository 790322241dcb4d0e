"""What travels from layer to layer: a map, and in some networks a second tensor beside it."""

from typing import NamedTuple

import torch
from torch import Tensor, nn


class Streams(NamedTuple):
    """A layer may return this in place of a map, and the next layer then receives it.

    Blocks see only `map`. The head also averages `side`, if the last layer returns one.
    """

    map: Tensor  # [B, C, T, H, W]
    side: Tensor  # [B, C', T', H', W'], such as class tokens or SlowFast's fast pathway


Features = Tensor | Streams


def tensors(x: Features) -> tuple[Tensor, ...]:
    """The map, and then the side if there is one."""
    return x if isinstance(x, Streams) else (x,)


def from_tensors(*parts: Tensor) -> Features:
    return Streams(*parts) if len(parts) > 1 else parts[0]


def map_of(x: Features) -> Tensor:
    return tensors(x)[0]


def averaged(x: Features) -> Tensor:
    """Over all positions: [B, C], or with a side [B, C + C']."""
    return torch.cat([part.mean((2, 3, 4)) for part in tensors(x)], 1)


def run_layer(name: str, layer: nn.Module, x: Features) -> Features:
    """One link of `VideoModel.with_blocks`. The side goes round a block."""
    if isinstance(x, Streams) and name.startswith("non_local."):
        return Streams(layer(x.map), x.side)
    return layer(x)
