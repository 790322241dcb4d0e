"""Convolutions on a CPU: a way round a fault of oneDNN's, and two rewrites that cost less."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

from nlnet.nn.fast.precision import LARGE, is_traced, onednn_dilation, under_autocast

Sizes = Sequence[int]  # one for each axis after the channels


def convolve(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes,
    groups: int,
) -> Tensor:
    """F.conv3d, with the same result."""
    if x.is_cpu and not is_traced() and max(dilation) == 1:
        padding = list(padding)
        for axis, (size, span) in enumerate(zip(x.shape[2:], weight.shape[2:], strict=True)):
            pad = padding[axis]
            if 0 < pad <= span - size and (size + 2 * pad - span) // stride[axis] == 0:
                # There is one output on this axis, so the outer taps only ever meet padding.
                # With the channels last, the gradient comes back in the layout of the weights.
                weight = weight.movedim(1, -1).narrow(1 + axis, pad, size).movedim(-1, 1)
                padding[axis] = 0
        if max(stride) == 1:
            dilation = onednn_dilation(x, weight.shape)
    if _meets_the_fault(x):
        return _padded_first(F.conv3d, x, weight, bias, stride, padding, dilation, groups)
    if _is_one_large_clip(x, weight):
        return torch.mkldnn_convolution(x, weight, bias, padding, stride, dilation, groups)
    return F.conv3d(x, weight, bias, stride, padding, dilation, groups)


def _is_one_large_clip(x: Tensor, weight: Tensor) -> bool:
    """Torch would keep it from oneDNN in float32, and take two or three times as long."""
    if is_traced() or torch.is_grad_enabled() or under_autocast(x):
        return False
    suits = x.is_cpu and x.dtype == torch.float32 and torch.backends.mkldnn.is_available()
    return suits and len(x) == 1 and x.shape[2:].numel() * weight.numel() >= LARGE


def guarded_convolutions(x: Tensor) -> AbstractContextManager[object]:
    """Inside this, anybody's convolutions get the right gradients on inputs like x."""
    return _PadsFirst() if _meets_the_fault(x) else nullcontext()


def _meets_the_fault(x: Tensor) -> bool:
    """In half precision, oneDNN can get the gradient of a kernel larger than its input wrong.

    It may also write out of bounds. It does neither if the padding is part of the input.
    """
    return x.is_cpu and torch.is_grad_enabled() and (x.dtype.itemsize == 2 or under_autocast(x))


class _PadsFirst(TorchFunctionMode):
    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function in (F.conv1d, F.conv2d, F.conv3d):
            return _padded_first(function, *args, **kwargs or {})
        return function(*args, **kwargs or {})


def _padded_first(
    function: Callable[..., Tensor],
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: int | Sizes = 1,
    padding: int | Sizes | str = 0,
    dilation: int | Sizes = 1,
    groups: int = 1,
) -> Tensor:
    """The convolution `function`, whose arguments these are."""
    axes = weight.dim() - 2
    steps = _for_each(axes, dilation)
    reach = [step * (span - 1) for step, span in zip(steps, weight.shape[2:], strict=True)]
    if padding != "valid" and any(s <= r for s, r in zip(input.shape[-axes:], reach, strict=True)):
        totals = reach if isinstance(padding, str) else [2 * p for p in _for_each(axes, padding)]
        sides = [side for total in reversed(totals) for side in (total // 2, total - total // 2)]
        input, padding = F.pad(input, sides), 0
    return function(input, weight, bias, stride, padding, dilation, groups)


def _for_each(axes: int, sizes: int | Sizes) -> Sizes:
    return [sizes] * axes if isinstance(sizes, int) else list(sizes) * (axes // len(sizes))
