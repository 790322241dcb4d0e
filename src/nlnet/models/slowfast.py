"""SlowFast ResNet-50 (Feichtenhofer, Fan, Malik and He, ICCV 2019), as PySlowFast builds it.

The slow pathway is the map that blocks see. The fast pathway travels beside it.
"""

import math

import torch
from torch import Tensor, nn

from nlnet.models.base import Layers
from nlnet.models.head import Head
from nlnet.models.resnet import (
    TOTAL_STRIDE,
    Bottleneck,
    ChannelsLastNet,
    Projection,
    conv,
    residual_blocks,
)
from nlnet.models.spec import DEPTHS, STAGES, ModelSpec
from nlnet.models.speedups import conv_norm_pool
from nlnet.models.streams import Streams

NARROWER = 8  # the fast pathway has an eighth of the slow one's channels


class SlowFast(ChannelsLastNet):
    """The defaults are the 8×8 model. 4×16 has `alpha` 8 and a `lateral_kernel` of 5.

    The slow pathway reads one frame in `alpha`, and its stem has `width` channels.
    """

    def __init__(
        self, spec: ModelSpec, alpha: int = 4, lateral_kernel: int = 7, width: int = 64
    ) -> None:
        super().__init__()
        if alpha < 1:
            raise ValueError(f"arch_options.alpha={alpha} must be 1 or more.")
        if lateral_kernel < 1 or lateral_kernel % 2 == 0:
            raise ValueError(f"arch_options.lateral_kernel={lateral_kernel} must be 1, 3, 5, ...")
        if width < 1 or width % NARROWER:
            raise ValueError(f"arch_options.width={width} must be 8, 16, 24, ...")

        self.conv1 = Stems(width, alpha)
        channels_in = width
        for number, (stage, depth) in enumerate(zip(STAGES, DEPTHS[50], strict=True)):
            channels, stride = 4 * width * 2**number, 1 if stage == "res2" else 2
            slow_arch = "i3d" if stage in ("res4", "res5") else "c2d"
            fast_channels = channels_in // NARROWER
            lateral = conv(fast_channels, 2 * fast_channels, (lateral_kernel, 1), (alpha, 1))
            first = Pathways(channels_in, channels, stride, slow_arch, lateral)
            others = [Pathways(channels, channels, 1, slow_arch) for _ in range(depth - 1)]
            self.add_module(stage, nn.ModuleList([first, *others]))
            channels_in = channels

    def layers(self) -> Layers:
        yield "conv1", self.conv1
        yield from residual_blocks(self)

    def add_blocks_and_head(self, spec: ModelSpec) -> None:
        window = math.ceil(spec.train_crop / TOTAL_STRIDE) if spec.train_crop else None
        self.head = Head(spec, window)
        super().add_blocks_and_head(spec)


def slow_frames(frames: int, alpha: int) -> list[int]:
    """Evenly spread from the first to the last, so not quite every `alpha`-th frame."""
    if frames % alpha:
        raise ValueError(
            f"SlowFast's slow pathway reads one frame in {alpha}, so recipe.frames must be a "
            f"multiple of {alpha}, such as 32"
        )
    count = frames // alpha
    return [index * (frames - 1) // max(count - 1, 1) for index in range(count)]


class Stems(nn.Module):
    """[B, 3, T, H, W] -> slow [B, C, T/alpha, H/4, W/4] and fast [B, C/8, T, H/4, W/4]."""

    def __init__(self, channels: int, alpha: int) -> None:
        super().__init__()
        self.alpha = alpha
        self.slow = Stem(channels, time=1)
        self.fast = Stem(channels // NARROWER, time=5)

    def forward(self, clips: Tensor) -> Streams:
        frames = clips.movedim(1, -1)  # so that the stack has its channels last in memory
        chosen = [frames[:, index] for index in slow_frames(clips.shape[2], self.alpha)]
        return Streams(self.slow(torch.stack(chosen, 1).movedim(-1, 1)), self.fast(clips))


class Stem(nn.Module):
    def __init__(self, channels: int, time: int) -> None:
        super().__init__()
        self.conv = conv(3, channels, (time, 7), (1, 2))
        self.bn = nn.BatchNorm3d(channels)
        self.pool = nn.MaxPool3d((1, 3, 3), (1, 2, 2), (0, 1, 1))

    def forward(self, clips: Tensor) -> Tensor:
        return conv_norm_pool(self.conv, self.bn, self.pool, clips)


class Pathways(nn.Module):
    """A residual block on each pathway. Before them, a `lateral` adds fast channels to slow."""

    def __init__(
        self,
        channels_in: int,
        channels: int,
        stride: int,
        slow_arch: str,
        lateral: nn.Conv3d | None = None,
    ) -> None:
        super().__init__()
        added = lateral.out_channels if lateral else 0
        self.lateral = Projection(lateral, nn.BatchNorm3d(added)) if lateral else None
        self.slow = Bottleneck(channels_in + added, channels, stride, slow_arch)
        self.fast = Bottleneck(channels_in // NARROWER, channels // NARROWER, stride, "i3d")
        for block in (self.slow, self.fast):
            nn.init.zeros_(block.bn3.weight)  # as the authors train it from random weights

    def forward(self, x: Streams) -> Streams:
        slow, fast = x
        if self.lateral is not None:
            slow = torch.cat([slow, self.lateral(fast).relu_()], 1)
        return Streams(self.slow(slow), self.fast(fast))
