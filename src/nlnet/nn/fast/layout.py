"""A block computes with the channels last. This takes the default layout there and back."""

import torch.nn.functional as F
from torch import Tensor

from nlnet.nn.fast.precision import is_traced


def channels_last(x: Tensor) -> Tensor:
    """The same [B, C, ...], with each position's channels together in memory."""
    if not _is_worth_it(x):
        return x
    return _transposed(x.flatten(2)).mT.unflatten(2, x.shape[2:])


def laid_out_as(x: Tensor, y: Tensor) -> Tensor:
    """y, which has the shape of x and its channels last, in the layout of x."""
    return _transposed(y.flatten(2).mT).view(x.shape) if _is_worth_it(x) else y


def _is_worth_it(x: Tensor) -> bool:
    return x.is_cpu and not is_traced() and x.dim() > 2 and x.numel() > 0 and x.is_contiguous()


def _transposed(x: Tensor) -> Tensor:
    """x.mT.contiguous() for [B, M, N], whose gradient is contiguous too.

    Shuffling M groups of N channels is this, by a vectorised kernel that a plain copy lacks. And
    batch norm takes 15 times as long over a gradient that has another layout than its input.
    In half precision that kernel is a plain loop, so it gets strips of rows that fit the cache.
    """
    batch, rows, columns = x.shape
    strip = 16 if x.itemsize == 2 and rows % 16 == 0 else rows
    image = x.reshape(1, -1, 1, strip * columns).movedim(-1, 1)
    strips = F.channel_shuffle(image, strip).movedim(1, -1).reshape(batch, -1, columns, strip)
    return strips.transpose(1, 2).contiguous().view(batch, columns, rows)
