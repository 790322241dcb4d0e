"""Autocast for the fast forms: they take its type once, then choose where to keep float32."""

from contextlib import AbstractContextManager, nullcontext

import torch
from torch import Tensor

from nlnet.nn.equations import GAUSSIANS


def working_dtype(x: Tensor, kind: str) -> torch.dtype:
    """The type in which to multiply matrices."""
    if not _under_autocast(x) or x.dtype == torch.float64:
        return x.dtype
    dtype = torch.get_autocast_dtype(x.device.type)
    # A softmax only averages g. Without one, y grows as a power of x and passes float16's 65,504.
    return torch.float32 if dtype == torch.float16 and kind not in GAUSSIANS else dtype


def without_autocast(x: Tensor) -> AbstractContextManager[object]:
    return torch.autocast(x.device.type, enabled=False) if _under_autocast(x) else nullcontext()


def at_least_float32(x: Tensor) -> Tensor:
    return x.to(torch.promote_types(x.dtype, torch.float32))


def _under_autocast(x: Tensor) -> bool:
    return not x.is_meta and torch.is_autocast_enabled(x.device.type)
