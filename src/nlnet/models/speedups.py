"""Exact ways to run a network faster, or in less memory. A first reading can skip this file.

Batch norm with fixed statistics is folded into its convolution, the stem skips frames that nothing
reads, and activations can be computed again in the backward pass.
"""

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from nlnet.models.streams import Features, map_of
from nlnet.nn.fast.convolution import Sizes, convolve, guarded_convolutions
from nlnet.nn.fast.precision import is_unaltered
from nlnet.nn.norm import BATCH_NORMS, BufferCopies, FrozenBatchNorm


def conv_norm(layer: nn.Conv3d, norm: nn.Module, x: Tensor) -> Tensor:
    """norm(layer(x)), as one convolution where the norm's statistics are fixed."""
    if can_fold(layer, norm):
        return folded(layer, norm, x, layer.stride)
    if is_plain(layer):
        return norm(convolve(x, layer.weight, None, layer.stride, *_other_settings(layer)))
    with guarded_convolutions(x):
        return norm(layer(x))


def conv_norm_pool(layer: nn.Conv3d, norm: nn.Module, pool: Any, x: Tensor) -> Tensor:
    """pool(ReLU(norm(layer(x))))."""
    if is_unaltered(pool, nn.MaxPool3d) and can_fold(layer, norm):
        kernel, stride = pool.kernel_size, pool.stride
        if kernel[0] == 1 and stride[0] > 1:
            # The pool drops whole frames, and no statistics read them, so step over them.
            x = folded(layer, norm, x, (layer.stride[0] * stride[0], *layer.stride[1:]))
            return F.max_pool3d(x.relu_(), kernel, (1, *stride[1:]), pool.padding)
    return pool(conv_norm(layer, norm, x).relu_())


def is_plain(layer: nn.Conv3d) -> bool:
    """Whether `convolve` can stand in for it."""
    return (
        is_unaltered(layer, nn.Conv3d)
        and layer.bias is None
        and layer.padding_mode == "zeros"
        and not isinstance(layer.padding, str)
    )


def is_fixed(norm: nn.Module) -> bool:
    """Whether `norm` is a batch norm that now reads its stored statistics, not the batch's."""
    if isinstance(norm, BATCH_NORMS):
        return not norm.training and norm.running_var is not None and norm.affine
    return isinstance(norm, FrozenBatchNorm)


def can_fold(layer: nn.Conv3d, norm: nn.Module) -> bool:
    return (
        is_fixed(norm)
        and is_unaltered(norm, nn.BatchNorm3d, nn.SyncBatchNorm, FrozenBatchNorm)
        and is_plain(layer)
    )


def folded(layer: nn.Conv3d, norm: Any, x: Tensor, stride: tuple[int, ...]) -> Tensor:
    """norm(layer(x)) as one convolution. Its weights are not cached, so they cannot go stale."""
    scale = norm.weight * torch.rsqrt(norm.running_var + norm.eps)
    shift = torch.addcmul(norm.bias, norm.running_mean, scale, value=-1)
    weight = layer.weight * scale.view(-1, 1, 1, 1, 1)
    return convolve(x, weight, shift, stride, *_other_settings(layer))


def _other_settings(layer: Any) -> tuple[Sizes, Sizes, int]:
    return layer.padding, layer.dilation, layer.groups


def recomputed(function: Callable[[Any], Features], module: nn.Module, x: Features) -> Features:
    """function(x), which keeps only x for the backward pass. `module` holds its batch norms."""

    def guarded(x: Features) -> Features:  # the second pass is outside any guard of the caller's
        with guarded_convolutions(map_of(x)):
            return function(x)

    if torch.compiler.is_compiling():  # the compiler moves updates out of what it computes again
        # It takes a guard inside a checkpoint only under another.
        with guarded_convolutions(map_of(x)):
            return checkpoint(guarded, x, use_reentrant=False)
    # Torch keeps the random state, so dropout draws the same mask both times.
    contexts = nullcontext(), BufferCopies(module)  # of the first pass, and of the second
    return checkpoint(guarded, x, use_reentrant=False, context_fn=lambda: contexts)
