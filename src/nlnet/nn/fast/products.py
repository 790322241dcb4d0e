"""Matrix products, by the faster of torch's two routes on a CPU.

Torch sends float32 products to MKL and convolutions to oneDNN. On AMD processors oneDNN is much the
faster, so a large product is written as the 1×1 convolution that it equals.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

LARGE = 2**26  # multiply-adds; under this, setting up a convolution costs more than it saves


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """x Wᵀ + b, in x's type: [..., K], [M, K], [M] -> [..., M]."""
    weight, bias = weight.to(x.dtype), None if bias is None else bias.to(x.dtype)
    if not _suits_convolution(x, x.numel() * len(weight)):
        if not _compiling_in_float32(x):
            return F.linear(x, weight, bias)
        y = _Float32Dots.apply(x.flatten(0, -2), weight).unflatten(0, x.shape[:-1])
        return y if bias is None else y + bias
    image = x.reshape(1, -1, 1, x.shape[-1]).movedim(-1, 1)  # channels-last, without a copy
    y = F.conv2d(image, weight[:, :, None, None], bias)
    return y.movedim(1, -1).reshape(*x.shape[:-1], len(weight))


def dots(a: Tensor, b: Tensor) -> Tensor:
    """a bᵀ: [B, N, K], [B, M, K] -> [B, N, M]."""
    if not _suits_convolution(a, a.shape[1] * a.shape[2] * b.shape[1]):
        return _Float32Dots.apply(a, b) if _compiling_in_float32(a) else a @ b.mT
    if len(a) == 1:  # spares the copy that stacking makes
        return linear(a, b.squeeze(0))
    return torch.stack([linear(one, other) for one, other in zip(a, b, strict=True)])


def _suits_convolution(x: Tensor, multiply_adds: int) -> bool:
    return x.is_cpu and x.dtype == torch.float32 and multiply_adds >= LARGE and x.numel() > 0


def _compiling_in_float32(x: Tensor) -> bool:
    return torch.compiler.is_compiling() and x.dtype == torch.float32


class _Float32Dots(torch.autograd.Function):
    """a bᵀ. The compiler would otherwise put its backward pass under the caller's autocast."""

    @staticmethod
    def forward(ctx: Any, a: Tensor, b: Tensor) -> Tensor:
        ctx.save_for_backward(a, b)
        return a @ b.mT

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        a, b = ctx.saved_tensors
        with torch.autocast(gradient.device.type, enabled=False):
            return gradient @ b, gradient.mT @ a
