"""A transformer's tokens as the maps that blocks and heads take, and back."""

import torch
from torch import Tensor, nn

from nlnet.models.frames import to_clips, to_frames
from nlnet.models.streams import Features, Streams, tensors
from nlnet.nn.fast.precision import linear, under_autocast


def frame_tokens(x: Features) -> Tensor:
    """[B·T, P + H·W, C]: for each frame, the P tokens of the side and then the patches."""
    return torch.cat([to_frames(part).flatten(2).mT for part in reversed(tensors(x))], 1)


def from_frame_tokens(tokens: Tensor, length: int, height: int, width: int) -> Features:
    """The patches as a map. Any tokens before them are its side, [B, C, T, 1, P]."""
    prefix = tokens.shape[1] - height * width
    patches = to_clips(tokens[:, prefix:].mT.unflatten(2, (height, width)), length)
    if prefix == 0:
        return patches
    return Streams(patches, to_clips(tokens[:, :prefix].mT[:, :, None], length))


def clip_tokens(x: Tensor) -> Tensor:
    """[B, C, T, H, W] -> [B, T·H·W, C]."""
    return x.flatten(2).mT


def from_clip_tokens(tokens: Tensor, height: int, width: int) -> Tensor:
    """[B, T·H·W, C] -> [B, C, T, H, W]."""
    return tokens.mT.unflatten(2, (-1, height, width))


class OnClipTokens(nn.Module):
    """Runs a module that maps a clip's tokens [B, N, C] to the same."""

    def __init__(self, layer: nn.Module) -> None:
        super().__init__()
        self.layer = layer

    def forward(self, x: Tensor) -> Tensor:
        return from_clip_tokens(self.layer(clip_tokens(x)), *x.shape[3:])


def use_fast_linear(net: nn.Module) -> None:
    for layer in net.modules():
        if type(layer) is nn.Linear:
            layer.__class__ = FastLinear


class FastLinear(nn.Linear):
    """Nearly all of a transformer's work is here, so it takes the kernel that our blocks take."""

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x) if under_autocast(x) else linear(x, self.weight, self.bias)
