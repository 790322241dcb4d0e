"""Leaving padded positions out of a block: out of its pooling, its sum over j and its norm.

`valid` is a bool tensor that is False at padding, with one channel so that it broadcasts.
"""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from nlnet.nn import positions
from nlnet.nn.equations import GAUSSIANS
from nlnet.nn.norm import BATCH_NORMS

LARGE = 2.0**15  # float16 holds it, and its square is beyond any score


def valid_positions(x: Tensor, mask: Tensor) -> Tensor:
    """A caller's mask for x, [B, *positions] -> [B, T, H, W, 1]."""
    shape = (x.shape[0], *x.shape[2:])
    if mask.dtype != torch.bool or mask.shape != shape:
        raise ValueError(
            f"mask must be torch.bool {list(shape)}, with False at padding, "
            f"not {mask.dtype} {list(mask.shape)}."
        )
    return mask.reshape(x.shape[0], *positions.video_sizes(x), 1)


def pooled(valid: Tensor) -> Tensor:
    """Which 2×2 windows count: those with as many valid positions as the fullest in their frame.

    So an odd last row is dropped and a single row is kept, just as they are without padding.
    """
    counts = positions.pool(valid.float(), F.avg_pool2d)
    return (counts == counts.amax((2, 3), keepdim=True)) & (counts > 0)


def pool(x: Tensor, valid: Tensor) -> Tensor:
    return positions.pool(x.where(valid, -torch.inf)).where(pooled(valid), 0)


def over_valid_keys(
    operation: Callable[[Tensor, Tensor, Tensor], Tensor],
    kind: str,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    valid: Tensor,
) -> Tensor:
    """`operation`, any form of Eq. (1), as if only the valid keys [B, M, 1] were there."""
    value, count = value.where(valid, 0), valid.sum(1, keepdim=True)
    if kind in GAUSSIANS:
        # One more channel lowers a padded key's scores until its exponentials are exactly 0.
        lowered = (~valid & (count > 0)).to(key.dtype) * -LARGE
        return operation(F.pad(query, (0, 1), value=LARGE), torch.cat([key, lowered], -1), value)
    if kind in ("dot_product", "concatenation"):  # C(x) is the number of keys
        y = operation(query, key, value)
        count = count.clamp(min=1).to(torch.promote_types(y.dtype, torch.float32))
        return (y * (valid.shape[1] / count)).to(y.dtype)
    raise NotImplementedError(f"kind={kind} takes no mask.")


def normalise(norm: nn.Module, z: Tensor, valid: Tensor) -> Tensor:
    """`norm` of the valid rows of z [rows, C], and 0 in the others."""
    if not (isinstance(norm, BATCH_NORMS) and (norm.training or norm.running_var is None)):
        return norm(z).where(valid, 0)
    rows = valid[:, 0].nonzero()[:, 0]
    normed = norm(z[rows])
    return normed.new_zeros(z.shape).index_copy(0, rows, normed)
