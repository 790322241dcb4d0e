"""X3D (Feichtenhofer, CVPR 2020), as PySlowFast builds it. S and M differ only in their clips."""

import math

import torch.nn.functional as F
from torch import Tensor, nn

from nlnet.models.base import Layers
from nlnet.models.head import Head
from nlnet.models.resnet import (
    TOTAL_STRIDE,
    ChannelsLastNet,
    Projection,
    conv,
    residual_blocks,
    shortcut,
)
from nlnet.models.spec import CLIP_POOL, STAGES, ModelSpec
from nlnet.models.speedups import conv_norm

X3D_NETS = ("x3d_s", "x3d_m")
DEPTHS, CHANNELS = (3, 5, 11, 7), (24, 48, 96, 192)  # of each stage
EXPANSION = 2.25  # of the channels inside a residual block
FEATURES = 2048


class X3D(ChannelsLastNet):
    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        channels_in = CHANNELS[0]
        self.conv1 = Stem(channels_in)
        for stage, depth, channels in zip(STAGES, DEPTHS, CHANNELS, strict=True):
            blocks = nn.ModuleList()
            self.add_module(stage, blocks)
            for index in range(depth):
                stride = 2 if index == 0 else 1
                blocks.append(Block(channels_in, channels, stride, excites=index % 2 == 0))
                channels_in = channels
        self.clip_pool = ClipPool(channels_in, spec)

    def layers(self) -> Layers:
        yield "conv1", self.conv1
        yield from residual_blocks(self)
        yield CLIP_POOL, self.clip_pool

    def add_blocks_and_head(self, spec: ModelSpec) -> None:
        self.head = Head(spec, window=1)  # each position from `ClipPool` is a window's average
        super().add_blocks_and_head(spec)


def channelwise(channels: int, kernel: tuple[int, int], stride: int = 1) -> nn.Conv3d:
    """A filter for each channel. `kernel` is (time, space), and `stride` is in space."""
    t, k = kernel
    sizes = (t, k, k), (1, stride, stride), (t // 2, k // 2, k // 2)
    layer = nn.Conv3d(channels, channels, *sizes, groups=channels, bias=False)
    nn.init.kaiming_normal_(layer.weight, mode="fan_out", nonlinearity="relu")
    return layer


class Stem(nn.Module):
    """1×3×3, then a channelwise 5×1×1."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.space = conv(3, channels, (1, 3), (1, 2))
        self.time = channelwise(channels, (5, 1))
        self.bn = nn.BatchNorm3d(channels)

    def forward(self, clips: Tensor) -> Tensor:
        return conv_norm(self.time, self.bn, self.space(clips)).relu_()


class Block(nn.Module):
    """1×1×1 to more channels, a channelwise 3×3×3, perhaps squeeze-and-excitation, and 1×1×1."""

    def __init__(self, channels_in: int, channels: int, stride: int, excites: bool) -> None:
        super().__init__()
        width = int(EXPANSION * channels)
        self.conv1 = conv(channels_in, width, (1, 1))
        self.bn1 = nn.BatchNorm3d(width)
        self.conv2 = channelwise(width, (3, 3), stride)
        self.bn2 = nn.BatchNorm3d(width)
        self.excite = Excite(width) if excites else nn.Identity()
        self.conv3 = conv(width, channels, (1, 1))
        self.bn3 = nn.BatchNorm3d(channels)
        self.downsample = shortcut(channels_in, channels, stride)
        nn.init.zeros_(self.bn3.weight)  # as the author trains it from random weights

    def forward(self, x: Tensor) -> Tensor:
        y = conv_norm(self.conv1, self.bn1, x).relu_()
        y = F.silu(self.excite(conv_norm(self.conv2, self.bn2, y)), inplace=True)
        return conv_norm(self.conv3, self.bn3, y).add_(self.downsample(x)).relu_()


class Excite(nn.Module):
    """Squeeze-and-excitation: the clip's average decides how much of each channel passes."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        hidden = 8 * math.ceil(channels / 16 / 8)
        self.fc1, self.fc2 = nn.Linear(channels, hidden), nn.Linear(hidden, channels)

    def forward(self, x: Tensor) -> Tensor:
        gate = self.fc2(self.fc1(x.mean((2, 3, 4))).relu()).sigmoid()
        return x * gate[:, :, None, None, None]


class ClipPool(nn.Module):
    """1×1×1, average, linear: [B, C, T, H, W] -> [B, 2048, 1, 1, 1].

    The paper counts this as the head. Here it is a layer, so that its weights carry over to other
    classes. In testing, a map larger than training's leaves a position for each window of that
    size. The motion head needs every position, so for it nothing is averaged.
    """

    def __init__(self, channels: int, spec: ModelSpec) -> None:
        super().__init__()
        width = int(EXPANSION * channels)
        self.averages = spec.head == "mean"
        self.window = math.ceil(spec.train_crop / TOTAL_STRIDE) if spec.train_crop else None
        self.conv5 = Projection(conv(channels, width, (1, 1)), nn.BatchNorm3d(width))
        self.fc = nn.Linear(width, FEATURES, bias=False)
        nn.init.kaiming_normal_(self.fc.weight, mode="fan_out", nonlinearity="relu")

    def forward(self, x: Tensor) -> Tensor:
        x = self.conv5(x).relu_()
        if self.averages:
            x = self.average(x)
        return self.fc(x.movedim(1, -1)).relu().movedim(-1, 1)

    def average(self, x: Tensor) -> Tensor:
        if self.training or self.window is None:
            return x.mean((2, 3, 4), keepdim=True)
        window = [min(self.window, side) for side in x.shape[3:]]
        return F.avg_pool2d(x.mean(2), window, stride=1).unsqueeze(2)
