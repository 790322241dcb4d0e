"""The gradients of a channelwise 3D convolution on a CPU, which are most of X3D's step.

oneDNN has a fast kernel for that convolution, but takes 10 to 50 times as long for each gradient.
So both are written as convolutions that it does have kernels for.
"""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.grad import conv2d_weight

from nlnet.nn.fast.precision import under_autocast, without_autocast


def is_channelwise(
    x: Tensor, weight: Tensor, stride: Sequence[int], padding: Sequence[int], groups: int
) -> bool:
    """With one filter a channel, padded to keep the shape, and with no stride in time.

    A map that is hardly larger than the kernel is left to the guards of `convolution.py`.
    """
    if not x.shape[1] == len(weight) == groups > 1 or stride[0] > 1:
        return False
    axes = zip(x.shape[2:], weight.shape[2:], stride, padding, strict=True)
    return all(k == 2 * pad + 1 and size >= k + 2 * (step - 1) for size, k, step, pad in axes)


def channelwise(x: Tensor, weight: Tensor, bias: Tensor | None, stride: Sequence[int]) -> Tensor:
    """[B, C, T, H, W], [C, 1, t, k, k], [C] -> [B, C, T, H', W']."""
    if under_autocast(x) and x.dtype != torch.float64:
        x = x.to(torch.get_autocast_dtype("cpu"))
    y = _Channelwise.apply(x, weight.to(x.dtype), tuple(stride))
    return y if bias is None else y + bias.to(y.dtype).view(-1, 1, 1, 1)


def _convolve(x: Tensor, weight: Tensor, stride: Sequence[int] = (1, 1, 1)) -> Tensor:
    padding = [taps // 2 for taps in weight.shape[2:]]
    with without_autocast(x):
        return F.conv3d(x, weight, None, stride, padding, groups=len(weight))


class _Channelwise(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(x: Tensor, weight: Tensor, stride: tuple[int, ...]) -> Tensor:
        return _convolve(x, weight, stride)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        x, weight, ctx.stride = inputs
        ctx.save_for_backward(x, weight)

    @staticmethod
    def backward(ctx: Any, d_y: Tensor) -> tuple[Tensor | None, Tensor | None, None]:
        x, weight = ctx.saved_tensors
        d_x = _input_gradient(x, weight, d_y, ctx.stride) if ctx.needs_input_grad[0] else None
        d_weight = _weight_gradient(x, weight, d_y, ctx.stride) if ctx.needs_input_grad[1] else None
        return d_x, d_weight, None


def _input_gradient(x: Tensor, weight: Tensor, d_y: Tensor, stride: Sequence[int]) -> Tensor:
    """The mirrored filters, on d_y with zeros where the stride skipped."""
    if max(stride) > 1:
        spread = d_y.new_zeros(x.movedim(1, -1).shape).movedim(-1, 1)
        spread[..., :: stride[1], :: stride[2]] = d_y
        d_y = spread
    return _convolve(d_y, weight.flip(2, 3, 4))


def _weight_gradient(x: Tensor, weight: Tensor, d_y: Tensor, stride: Sequence[int]) -> Tensor:
    """Each tap in time is a 2D filter, from the frames of x to those of d_y so much later."""
    channels, _, taps, height, width = weight.shape

    def frames(clips: Tensor, before: int) -> Tensor:
        """[B · (T + taps - 1), C, H, W], with zeros that keep the clips apart."""
        padded = F.pad(clips.movedim(1, -1), (0, 0, 0, 0, 0, 0, before, taps - 1 - before))
        return padded.flatten(0, 1).movedim(-1, 1)

    x, d_y = frames(x, taps // 2), frames(d_y, 0)
    count, size = len(x) - taps + 1, (channels, 1, height, width)
    settings = stride[1:], (height // 2, width // 2), 1, channels
    parts = [conv2d_weight(x[t : t + count], size, d_y[:count], *settings) for t in range(taps)]
    return torch.stack(parts, 2)
