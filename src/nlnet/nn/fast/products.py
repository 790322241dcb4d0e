"""How a block's fast forms multiply matrices of positions.

They take autocast's type once, and then choose for themselves where to keep float32.
"""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.grad import conv2d_weight

from nlnet.nn.equations import GAUSSIANS
from nlnet.nn.fast.precision import (
    Float32Dots,
    as_image,
    compiling_in_float32,
    is_large,
    linear,
    onednn_dilation,
    suits_convolution,
    under_autocast,
)


def working_dtype(x: Tensor, kind: str) -> torch.dtype:
    """The type in which to multiply matrices."""
    if not under_autocast(x) or x.dtype == torch.float64:
        return x.dtype
    dtype = torch.get_autocast_dtype(x.device.type)
    # A softmax only averages g. Without one, y grows as a power of x and passes float16's 65,504.
    return torch.float32 if dtype == torch.float16 and kind not in GAUSSIANS else dtype


def dots(a: Tensor, b: Tensor) -> Tensor:
    """a bᵀ: [B, N, K], [B, M, K] -> [B, N, M]."""
    if not is_large(a, a.shape[1] * a.shape[2] * b.shape[1]):
        return Float32Dots.apply(a, b) if compiling_in_float32(a) else a @ b.mT
    return _for_each_group(linear, a, b)


def summed_products(a: Tensor, b: Tensor) -> Tensor:
    """aᵀ b: [B, N, M], [B, N, K] -> [B, M, K]."""
    multiply_adds = a.shape[1] * a.shape[2] * b.shape[2]
    if not is_large(a, multiply_adds):
        return a.mT @ b

    def product(a: Tensor, b: Tensor) -> Tensor:
        if not suits_convolution(a, multiply_adds):
            return a.T @ b
        size = (a.shape[1], b.shape[1], 1, 1)  # it is the gradient of a convolution's weights
        dilation = onednn_dilation(a, size)
        return conv2d_weight(as_image(b), size, as_image(a), dilation=dilation).flatten(1)

    return _for_each_group(product, a, b)


def _for_each_group(product: Callable[[Tensor, Tensor], Tensor], a: Tensor, b: Tensor) -> Tensor:
    """On a CPU this beats a batched product, which copies a transposed matrix of bfloat16."""
    if len(a) == 1:  # spares the copy that stacking makes
        return product(a.squeeze(0), b.squeeze(0))[None]
    return torch.stack([product(one, other) for one, other in zip(a, b, strict=True)])
