"""ResNet C2D, I3D, TSM and slow-only, with torchvision's layer names.

I3D inflates conv1 to 5×7×7, and the first convolution of every residual block in res2 and of every
second one after that. An ImageNet kernel is repeated over its t frames, and divided by t.
"i3d_3x3x3" inflates the 3×3 instead, which differs only from ResNet-50 up. TSM starts each residual
branch by taking an eighth of the channels from the next frame, and an eighth from the previous one.
"slow" is the slow pathway of SlowFast.
"""

import math
from typing import Self, cast

import torch
from torch import Tensor, nn

from nlnet.models.base import Layers, VideoModel
from nlnet.models.geometry import GEOMETRIES
from nlnet.models.head import Head
from nlnet.models.shift import temporal_shift
from nlnet.models.spec import STAGES, UNPOOLED_GEOMETRY, ModelSpec
from nlnet.models.speedups import conv_norm, conv_norm_pool, recomputed
from nlnet.models.streams import Features

TOTAL_STRIDE = 32  # input pixels to one position of res5


class ChannelsLastNet(VideoModel):
    """A network of 3D convolutions, which are fastest with the channels last in memory."""

    def features(self, clips: Tensor) -> Features:
        return self.run(self.layers(), clips.contiguous(memory_format=torch.channels_last_3d))

    def use_fastest_layout(self) -> Self:
        for _, layer in self.layers():
            layer.to(memory_format=torch.channels_last_3d)
        return self


class VideoResNet(ChannelsLastNet):
    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        assert spec.width is not None
        geometry = GEOMETRIES[spec.geometry or UNPOOLED_GEOMETRY]
        # Drawn first, so that one seed gives C2D and I3D the same head.
        sliding = spec.train_crop if geometry.sliding_head else None
        self.head = Head(spec, window=math.ceil(sliding / TOTAL_STRIDE) if sliding else None)

        time = 5 if spec.arch.startswith("i3d") else 1
        self.conv1 = conv(3, spec.width, (time, 7), (geometry.conv1_time_stride, 2))
        self.bn1 = nn.BatchNorm3d(spec.width)
        self.pool1 = nn.MaxPool3d(*geometry.pool1)
        self.pool2 = nn.MaxPool3d(*geometry.pool2)

        block, channels = Bottleneck if spec.bottleneck else BasicBlock, spec.width
        for stage, names in spec.stages.items():
            blocks = nn.ModuleList()
            self.add_module(stage, blocks)
            for index, name in enumerate(names):
                stride = 2 if index == 0 and stage != "res2" else 1
                arch = spec.block_arch(stage, index)
                blocks.append(block(channels, spec.layers[name], stride, arch))
                channels = spec.layers[name]

    def layers(self) -> Layers:
        yield "conv1", nn.Sequential(self.conv1, self.bn1, nn.ReLU())
        yield "pool1", self.pool1
        yield from self._stages()

    def features(self, clips: Tensor) -> Features:
        """The same layers, with the first two fused."""
        recompute = self.checkpoint_activations and torch.is_grad_enabled()
        x = recomputed(self._stem, self.bn1, clips) if recompute else self._stem(clips)
        return self.run(self._stages(), x)

    def _stem(self, clips: Tensor) -> Tensor:
        x = clips.contiguous(memory_format=torch.channels_last_3d)
        return conv_norm_pool(self.conv1, self.bn1, self.pool1, x)

    def _stages(self) -> Layers:
        yield from residual_blocks(self, STAGES[:1])
        yield "pool2", self.pool2
        yield from residual_blocks(self, STAGES[1:])


def residual_blocks(model: nn.Module, stages: tuple[str, ...] = STAGES) -> Layers:
    """The children of the modules that are named after these stages."""
    for stage in stages:
        for index, block in enumerate(model.get_submodule(stage).children()):
            yield f"{stage}.{index}", block


def conv(
    channels_in: int, channels: int, kernel: tuple[int, int], stride: tuple[int, int] = (1, 1)
) -> nn.Conv3d:
    """`kernel` and `stride` are (time, space). It is padded to keep the input's shape."""
    (t, k), (time_stride, s) = kernel, stride
    padding = (t // 2, k // 2, k // 2)
    layer = nn.Conv3d(channels_in, channels, (t, k, k), (time_stride, s, s), padding, bias=False)
    nn.init.kaiming_normal_(layer.weight, mode="fan_out", nonlinearity="relu")
    return layer


class Projection(nn.Sequential):
    """The shortcut of a block that changes its input's shape: a convolution and its norm."""

    def forward(self, x: Tensor) -> Tensor:
        layer, norm = self
        return conv_norm(cast(nn.Conv3d, layer), norm, x)


def shortcut(channels_in: int, channels: int, stride: int) -> nn.Module:
    if channels_in == channels and stride == 1:
        return nn.Identity()
    return Projection(conv(channels_in, channels, (1, 1), (1, stride)), nn.BatchNorm3d(channels))


class BasicBlock(nn.Module):
    """Two 3×3 convolutions. There is no 1×1 to inflate, so I3D inflates the first 3×3."""

    def __init__(self, channels_in: int, channels: int, stride: int, arch: str) -> None:
        super().__init__()
        self.shifts = arch == "tsm"
        self.conv1 = conv(channels_in, channels, (3 if arch == "i3d" else 1, 3), (1, stride))
        self.bn1 = nn.BatchNorm3d(channels)
        self.conv2 = conv(channels, channels, (1, 3))
        self.bn2 = nn.BatchNorm3d(channels)
        self.downsample = shortcut(channels_in, channels, stride)

    def forward(self, x: Tensor) -> Tensor:
        y = conv_norm(self.conv1, self.bn1, temporal_shift(x) if self.shifts else x).relu_()
        return conv_norm(self.conv2, self.bn2, y).add_(self.downsample(x)).relu_()


class Bottleneck(nn.Module):
    """1×1, 3×3, 1×1. "i3d" inflates the first to 3×1×1, and "i3d_3x3x3" the second to 3×3×3."""

    def __init__(self, channels_in: int, channels: int, stride: int, arch: str) -> None:
        super().__init__()
        self.shifts = arch == "tsm"
        width = channels // 4
        self.conv1 = conv(channels_in, width, (3 if arch == "i3d" else 1, 1))
        self.bn1 = nn.BatchNorm3d(width)
        self.conv2 = conv(width, width, (3 if arch == "i3d_3x3x3" else 1, 3), (1, stride))
        self.bn2 = nn.BatchNorm3d(width)
        self.conv3 = conv(width, channels, (1, 1))
        self.bn3 = nn.BatchNorm3d(channels)
        self.downsample = shortcut(channels_in, channels, stride)

    def forward(self, x: Tensor) -> Tensor:
        y = conv_norm(self.conv1, self.bn1, temporal_shift(x) if self.shifts else x).relu_()
        y = conv_norm(self.conv2, self.bn2, y).relu_()
        return conv_norm(self.conv3, self.bn3, y).add_(self.downsample(x)).relu_()
