"""How the fast forms multiply matrices: in which type, and by which of torch's kernels.

They take autocast's type once, and then choose for themselves where to keep float32.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.grad import conv2d_weight

from nlnet.nn.equations import GAUSSIANS

# With fewer multiply-adds or rows than these, setting up a convolution costs more than it saves.
LARGE, MANY_ROWS = 2**26, 128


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
    kernel = weight[:, :, None, None]
    y = F.conv2d(_as_image(x), kernel, bias, dilation=onednn_dilation(x, kernel.shape))
    return y.movedim(1, -1).reshape(*x.shape[:-1], len(weight))


def dots(a: Tensor, b: Tensor) -> Tensor:
    """a bᵀ: [B, N, K], [B, M, K] -> [B, N, M]."""
    if not _is_large(a, a.shape[1] * a.shape[2] * b.shape[1]):
        return _Float32Dots.apply(a, b) if _compiling_in_float32(a) else a @ b.mT
    return _for_each_group(linear, a, b)


def summed_products(a: Tensor, b: Tensor) -> Tensor:
    """aᵀ b: [B, N, M], [B, N, K] -> [B, M, K]."""
    multiply_adds = a.shape[1] * a.shape[2] * b.shape[2]
    if not _is_large(a, multiply_adds):
        return a.mT @ b

    def product(a: Tensor, b: Tensor) -> Tensor:
        if not _suits_convolution(a, multiply_adds):
            return a.T @ b
        size = (a.shape[1], b.shape[1], 1, 1)  # it is the gradient of a convolution's weights
        dilation = onednn_dilation(a, size)
        return conv2d_weight(_as_image(b), size, _as_image(a), dilation=dilation).flatten(1)

    return _for_each_group(product, a, b)


def _for_each_group(product: Callable[[Tensor, Tensor], Tensor], a: Tensor, b: Tensor) -> Tensor:
    """On a CPU this beats a batched product, which copies a transposed matrix of bfloat16."""
    if len(a) == 1:  # spares the copy that stacking makes
        return product(a.squeeze(0), b.squeeze(0))[None]
    return torch.stack([product(one, other) for one, other in zip(a, b, strict=True)])


def onednn_dilation(x: Tensor, kernel: Sequence[int]) -> list[int]:
    """A dilation that changes nothing, for an unstrided convolution with weights of this shape.

    On a CPU with one thread, torch keeps a float32 1×1 convolution from oneDNN unless it is
    dilated, and takes up to five times as long. An axis with a single tap can have any dilation.
    """
    alone = not is_traced() and torch.get_num_threads() == 1
    slow = alone and x.dtype == torch.float32 and not under_autocast(x) and max(kernel[-2:]) == 1
    return [1] * len(kernel[3:]) + [2 if slow else 1]


def _as_image(x: Tensor) -> Tensor:
    return x.reshape(1, -1, 1, x.shape[-1]).movedim(-1, 1)  # channels-last, without a copy


def _is_large(x: Tensor, multiply_adds: int) -> bool:
    return x.is_cpu and not has_free_sizes(x) and multiply_adds >= LARGE and x.numel() > 0


def _suits_convolution(x: Tensor, multiply_adds: int) -> bool:
    # Torch sends float32 products to MKL and convolutions to oneDNN, which is much the faster on
    # AMD processors. So a large product is written as the 1×1 convolution that it equals.
    if x.dtype != torch.float32 or not _is_large(x, multiply_adds):
        return False
    return x.numel() >= MANY_ROWS * x.shape[-1]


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
