"""ResNet's residual blocks for video, with torchvision's layer names."""

from collections.abc import Callable
from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from nlnet.nn.fast.folding import is_unaltered
from nlnet.nn.fast.precision import without_autocast
from nlnet.nn.norm import FrozenBatchNorm, is_fixed, scale_and_shift

Norm = Callable[[int], nn.Module]


def conv(
    channels_in: int,
    channels_out: int,
    size: int,
    *,
    time: int = 1,
    stride: int = 1,
    time_stride: int = 1,
) -> nn.Conv3d:
    """A time×size×size convolution, padded to keep the input's shape."""
    layer = nn.Conv3d(
        channels_in,
        channels_out,
        kernel_size=(time, size, size),
        stride=(time_stride, stride, stride),
        padding=(time // 2, size // 2, size // 2),
        bias=False,
    )
    nn.init.kaiming_normal_(layer.weight, mode="fan_out", nonlinearity="relu")
    return layer


def conv_norm(layer: nn.Conv3d, norm: nn.Module, x: Tensor) -> Tensor:
    """norm(layer(x)), as one convolution where the norm's statistics are fixed."""
    if needs_float32(layer, x):
        dtype = torch.get_autocast_dtype("cpu") if torch.is_autocast_enabled("cpu") else x.dtype
        weights = {name: weight.float() for name, weight in layer.named_parameters()}
        with without_autocast(x):
            y = torch.func.functional_call(layer, weights, x.float())
        return norm(y.to(dtype))
    return folded(layer, norm, x, layer.stride) if can_fold(layer, norm) else norm(layer(x))


def needs_float32(layer: nn.Module, x: Tensor) -> bool:
    """On a CPU in bfloat16, oneDNN can give a wrong gradient to a kernel larger than its input."""
    return (
        x.is_cpu
        and (x.dtype == torch.bfloat16 or torch.is_autocast_enabled("cpu"))
        and torch.is_grad_enabled()
        and isinstance(layer, nn.Conv3d)
        and any(size < span for size, span in zip(x.shape[2:], layer.kernel_size, strict=True))
    )


def can_fold(layer: nn.Conv3d, norm: nn.Module) -> bool:
    return (
        is_fixed(norm)
        and is_unaltered(norm, nn.BatchNorm3d, nn.SyncBatchNorm, FrozenBatchNorm)
        and is_unaltered(layer, nn.Conv3d)
        and layer.bias is None
        and layer.padding_mode == "zeros"
    )


def folded(layer: nn.Conv3d, norm: nn.Module, x: Tensor, stride: tuple[int, ...]) -> Tensor:
    """That one convolution. Nothing keeps its weights, so they cannot go stale."""
    scale, shift = scale_and_shift(norm)
    weight = layer.weight * scale.view(-1, 1, 1, 1, 1)
    return F.conv3d(x, weight, shift, stride, layer.padding, layer.dilation, layer.groups)


class Projection(nn.Sequential):
    """The shortcut of a block that changes its input's shape: a convolution and its norm."""

    def forward(self, x: Tensor) -> Tensor:
        layer, norm = self
        return conv_norm(cast(nn.Conv3d, layer), norm, x)


def _shortcut(channels_in: int, channels_out: int, stride: int, norm: Norm) -> nn.Module:
    if channels_in == channels_out and stride == 1:
        return nn.Identity()
    return Projection(conv(channels_in, channels_out, 1, stride=stride), norm(channels_out))


class BasicBlock(nn.Module):
    """Two 3×3 convolutions. There is no 1×1 to inflate, so every I3D inflates the first 3×3."""

    expansion = 1

    def __init__(self, channels_in: int, width: int, stride: int, arch: str, norm: Norm) -> None:
        super().__init__()
        self.conv1 = conv(channels_in, width, 3, time=1 if arch == "c2d" else 3, stride=stride)
        self.bn1 = norm(width)
        self.conv2 = conv(width, width, 3)
        self.bn2 = norm(width)
        self.downsample = _shortcut(channels_in, width, stride, norm)

    def forward(self, x: Tensor) -> Tensor:
        y = conv_norm(self.conv1, self.bn1, x).relu_()
        return conv_norm(self.conv2, self.bn2, y).add_(self.downsample(x)).relu_()


class Bottleneck(nn.Module):
    """1×1, 3×3, 1×1. "i3d" inflates the first to 3×1×1, and "i3d_3x3x3" the second to 3×3×3."""

    expansion = 4

    def __init__(self, channels_in: int, width: int, stride: int, arch: str, norm: Norm) -> None:
        super().__init__()
        channels_out = width * self.expansion
        self.conv1 = conv(channels_in, width, 1, time=3 if arch == "i3d" else 1)
        self.bn1 = norm(width)
        self.conv2 = conv(width, width, 3, time=3 if arch == "i3d_3x3x3" else 1, stride=stride)
        self.bn2 = norm(width)
        self.conv3 = conv(width, channels_out, 1)
        self.bn3 = norm(channels_out)
        self.downsample = _shortcut(channels_in, channels_out, stride, norm)

    def forward(self, x: Tensor) -> Tensor:
        y = conv_norm(self.conv1, self.bn1, x).relu_()
        y = conv_norm(self.conv2, self.bn2, y).relu_()
        return conv_norm(self.conv3, self.bn3, y).add_(self.downsample(x)).relu_()
