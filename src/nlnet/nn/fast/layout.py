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
    """
    batch, rows, columns = x.shape
    image = x.reshape(1, batch, 1, rows * columns).movedim(-1, 1)
    return F.channel_shuffle(image, rows).movedim(1, -1).reshape(batch, columns, rows)
