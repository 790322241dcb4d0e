"""How the fast forms multiply matrices: in which type, and by which of torch's kernels.

They take autocast's type once, and then choose for themselves where to keep float32.
"""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.grad import conv2d_weight

from nlnet.nn.equations import GAUSSIANS

LARGE = 2**26  # multiply-adds; under this, setting up a convolution costs more than it saves


def working_dtype(x: Tensor, kind: str) -> torch.dtype:
    """The type in which to multiply matrices."""
    if not under_autocast(x) or x.dtype == torch.float64:
        return x.dtype
    dtype = torch.get_autocast_dtype(x.device.type)
    # A softmax only averages g. Without one, y grows as a power of x and passes float16's 65,504.
    return torch.float32 if dtype == torch.float16 and kind not in GAUSSIANS else dtype


def without_autocast(x: Tensor) -> AbstractContextManager[object]:
    return torch.autocast(x.device.type, enabled=False) if under_autocast(x) else nullcontext()


def at_least_float32(x: Tensor) -> Tensor:
    return x.to(torch.promote_types(x.dtype, torch.float32))


def under_autocast(x: Tensor) -> bool:
    return not x.is_meta and torch.is_autocast_enabled(x.device.type)


def is_traced() -> bool:
    """Whether a compiler or an exporter is recording a graph."""
    return torch.compiler.is_compiling() or torch.jit.is_tracing()


def has_free_sizes(*tensors: Tensor) -> bool:
    """Whether such a graph must serve many sizes, so that no route may be chosen by them."""
    if not torch.compiler.is_compiling():
        return torch.jit.is_tracing()
    from torch.fx.experimental.symbolic_shapes import has_static_value  # slow to import

    return not all(has_static_value(size) for x in tensors for size in x.shape)


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """x Wᵀ + b, in x's type: [..., K], [M, K], [M] -> [..., M]."""
    weight, bias = weight.to(x.dtype), None if bias is None else bias.to(x.dtype)
    if not _suits_convolution(x, x.numel() * len(weight)):
        if not _compiling_in_float32(x):
            return F.linear(x, weight, bias)
        y = _Float32Dots.apply(x.flatten(0, -2), weight).unflatten(0, x.shape[:-1])
        return y if bias is None else y + bias
    y = F.conv2d(_as_image(x), weight[:, :, None, None], bias)
    return y.movedim(1, -1).reshape(*x.shape[:-1], len(weight))


def dots(a: Tensor, b: Tensor) -> Tensor:
    """a bᵀ: [B, N, K], [B, M, K] -> [B, N, M]."""
    if not _suits_convolution(a, a.shape[1] * a.shape[2] * b.shape[1]):
        return _Float32Dots.apply(a, b) if _compiling_in_float32(a) else a @ b.mT
    if len(a) == 1:  # spares the copy that stacking makes
        return linear(a, b.squeeze(0))
    return torch.stack([linear(one, other) for one, other in zip(a, b, strict=True)])


def summed_products(a: Tensor, b: Tensor) -> Tensor:
    """aᵀ b: [B, N, M], [B, N, K] -> [B, M, K]. This is the gradient of a convolution's weights."""
    if not _suits_convolution(a, a.shape[1] * a.shape[2] * b.shape[2]):
        return a.mT @ b
    size = (a.shape[2], b.shape[2], 1, 1)
    pairs = zip(map(_as_image, a), map(_as_image, b), strict=True)
    return torch.stack([conv2d_weight(x, size, d_y).flatten(1) for d_y, x in pairs])


def _as_image(x: Tensor) -> Tensor:
    return x.reshape(1, -1, 1, x.shape[-1]).movedim(-1, 1)  # channels-last, without a copy


def _suits_convolution(x: Tensor, multiply_adds: int) -> bool:
    # Torch sends float32 products to MKL and convolutions to oneDNN, which is much the faster on
    # AMD processors. So a large product is written as the 1×1 convolution that it equals.
    if not x.is_cpu or x.dtype != torch.float32 or has_free_sizes(x):
        return False
    return multiply_adds >= LARGE and x.numel() > 0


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
