"""In which type a layer computes, and by which of torch's kernels. Backbones use this too."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

# With fewer multiply-adds or rows than these, setting up a convolution costs more than it saves.
LARGE, MANY_ROWS = 2**26, 128
HAS_AVX512 = torch.backends.cpu.get_cpu_capability() == "AVX512"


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


def is_unaltered(layer: nn.Module, *classes: type) -> bool:
    """Whether `layer` is exactly one of `classes` and has no hooks, so that it need not be called.

    Pruning and spectral norm work by hooks; adapters and parametrisations change the class.
    """
    return type(layer) in classes and not (
        layer._forward_pre_hooks
        or layer._forward_hooks
        or layer._backward_pre_hooks
        or layer._backward_hooks
    )


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """x Wᵀ + b, in x's type: [..., K], [M, K], [M] -> [..., M]."""
    weight = weight.to(x.dtype)
    if bias is not None:
        bias = bias.to(x.dtype)
    if not suits_convolution(x, x.numel() * len(weight)):
        if not compiling_in_float32(x):
            return F.linear(x, weight, bias)
        y = Float32Dots.apply(x.flatten(0, -2), weight).unflatten(0, x.shape[:-1])
        return y if bias is None else y + bias
    kernel = weight[:, :, None, None]
    y = F.conv2d(as_image(x), kernel, bias, dilation=onednn_dilation(x, kernel.shape))
    return y.movedim(1, -1).reshape(*x.shape[:-1], len(weight))


def onednn_dilation(x: Tensor, kernel: Sequence[int]) -> list[int]:
    """A dilation that changes nothing, for an unstrided convolution with weights of this shape.

    On a CPU with one thread, torch keeps a float32 1×1 convolution from oneDNN unless it is
    dilated, and takes up to five times as long. An axis with a single tap can have any dilation.
    """
    alone = not is_traced() and torch.get_num_threads() == 1
    slow = alone and x.dtype == torch.float32 and not under_autocast(x) and max(kernel[-2:]) == 1
    return [1] * len(kernel[3:]) + [2 if slow else 1]


def as_image(x: Tensor) -> Tensor:
    return x.reshape(1, -1, 1, x.shape[-1]).movedim(-1, 1)  # channels-last, without a copy


def is_large(x: Tensor, multiply_adds: int) -> bool:
    return x.is_cpu and not has_free_sizes(x) and multiply_adds >= LARGE and x.numel() > 0


def suits_convolution(x: Tensor, multiply_adds: int) -> bool:
    # Torch sends float32 products to MKL and convolutions to oneDNN. Only oneDNN uses AVX-512 on
    # AMD processors. So a large product is written as the 1×1 convolution that it equals.
    if x.dtype != torch.float32 or not HAS_AVX512 or not is_large(x, multiply_adds):
        return False
    return x.numel() >= MANY_ROWS * x.shape[-1]


def compiling_in_float32(x: Tensor) -> bool:
    return torch.compiler.is_compiling() and x.dtype == torch.float32


class Float32Dots(torch.autograd.Function):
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
