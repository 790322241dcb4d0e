"""Convolutions on a CPU: ways round its faults in half precision, and rewrites that cost less."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

from nlnet.nn.fast.channelwise import channelwise, is_channelwise
from nlnet.nn.fast.precision import (
    LARGE,
    at_least_float32,
    is_traced,
    onednn_dilation,
    under_autocast,
)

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
    """F.conv3d, with the same result.

    On a CPU it cuts off taps that meet only padding, and sends float32 to oneDNN even for one clip
    or one thread, where torch would choose a slower kernel.
    """
    if x.is_cpu and not is_traced() and max(dilation) == 1:
        if torch.is_grad_enabled() and is_channelwise(x, weight, stride, padding, groups):
            return channelwise(x, weight, bias, stride)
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
    if _is_half_on_a_cpu(x):
        return _safe_convolution(F.conv3d, x, weight, bias, stride, padding, dilation, groups)
    if _is_one_large_clip(x, weight):
        if not torch.is_grad_enabled():
            return torch.mkldnn_convolution(x, weight, bias, padding, stride, dilation, groups)
        if (weight.shape[2], stride[0], padding[0]) == (1, 1, 0):  # so its frames can be a batch
            frames, in_space = x.squeeze(0).transpose(0, 1), (stride[1:], padding[1:], dilation[1:])
            y = F.conv2d(frames, weight.squeeze(2), bias, *in_space, groups)
            return y.unflatten(0, (1, -1)).transpose(1, 2)
    return F.conv3d(x, weight, bias, stride, padding, dilation, groups)


def _is_one_large_clip(x: Tensor, weight: Tensor) -> bool:
    """Torch would keep it from oneDNN in float32, and take two or three times as long."""
    if is_traced() or under_autocast(x):
        return False
    suits = x.is_cpu and x.dtype == torch.float32 and torch.backends.mkldnn.is_available()
    return suits and len(x) == 1 and x.shape[2:].numel() * weight.numel() >= LARGE


def guarded_convolutions(x: Tensor) -> AbstractContextManager[object]:
    """Works round the CPU's half-precision faults in all convolutions and layer norms inside it.

    That includes a user's own layers. It does nothing unless x is on a CPU and in half precision.
    """
    return _Guard() if _is_half_on_a_cpu(x) else nullcontext()


def _is_half_on_a_cpu(x: Tensor) -> bool:
    return x.is_cpu and (x.dtype.itemsize == 2 or under_autocast(x))


class _Guard(TorchFunctionMode):
    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function in (F.conv1d, F.conv2d, F.conv3d):
            return _safe_convolution(function, *args, **kwargs or {})
        if function in (F.layer_norm, torch.layer_norm) and args and torch.is_grad_enabled():
            # Its parameters' gradients are summed in the input's type, where a long sum stalls.
            named = {name: _widened(value) for name, value in (kwargs or {}).items()}
            return function(*map(_widened, args), **named).to(args[0].dtype)
        return function(*args, **kwargs or {})


def _widened(value: object) -> object:
    return at_least_float32(value) if isinstance(value, Tensor) else value


def _safe_convolution(
    function: Callable[..., Tensor],
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: int | Sizes = 1,
    padding: int | Sizes | str = 0,
    dilation: int | Sizes = 1,
    groups: int = 1,
) -> Tensor:
    """The convolution `function`, in a shape that oneDNN gets right in half precision.

    With an input smaller than the kernel or the stride, the weights' gradient can be wrong, and
    memory overwritten. With AMX, so can a single output that has a stride (pytorch#169688).
    So there the padding becomes part of the input, and a single output gets no stride.
    """
    axes = weight.dim() - 2
    strides, dilations = _for_each(axes, stride), _for_each(axes, dilation)
    spans = [step * (taps - 1) + 1 for step, taps in zip(dilations, weight.shape[2:], strict=True)]
    if isinstance(padding, str):
        totals = [span - 1 if padding == "same" else 0 for span in spans]
    else:
        totals = [2 * pad for pad in _for_each(axes, padding)]
    is_risky, steps = False, []
    sides: list[int] = []
    for size, span, step, total in zip(input.shape[-axes:], spans, strides, totals, strict=True):
        before, spare = total // 2, size + total - span
        is_single = 0 <= spare < step
        is_risky = is_risky or size < max(span, step) or (is_single and step > 1)
        sides = [before, total - before - (spare if is_single else 0), *sides]  # below 0, it crops
        steps.append(1 if is_single else step)
    if is_risky:
        input, stride, padding = F.pad(input, sides), steps, 0
    return function(input, weight, bias, stride, padding, dilation, groups)


def _for_each(axes: int, sizes: int | Sizes) -> Sizes:
    return [sizes] * axes if isinstance(sizes, int) else list(sizes) * (axes // len(sizes))
