"""Leaving padded positions out of a block: out of its pooling, its sum over j and its norm.

`valid` is a bool tensor that is False at padding, with one channel so that it broadcasts.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from nlnet.nn import positions
from nlnet.nn.equations import GAUSSIANS, Operation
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


def pool(x: Tensor, valid: Tensor | None) -> Tensor:
    """`positions.pool` of the valid positions."""
    if valid is None:
        return positions.pool(x)
    return positions.pool(x.where(valid, -torch.inf)).where(pooled(valid), 0)


def valid_keys(block: Any, valid: Tensor) -> Tensor:
    """Which of a non-local block's positions j are valid: [B, T, H, W, 1] -> [groups, M, 1]."""
    return block.group(valid if block.subsample == "none" else pooled(valid))


def without_padding(
    block: Any, operation: Operation, query: Tensor, key: Tensor, value: Tensor, valid: Tensor
) -> Tensor:
    """`operation` on a non-local block's groups, as if only the valid positions were there."""
    valid_j = valid_keys(block, valid)
    if block.is_the_papers() and "attend" not in block.__dict__:
        return over_valid_keys(operation, block.kind, query, key, value, valid_j)
    return group_by_group(operation, query, key, value, block.group(valid), valid_j)


def group_by_group(
    operation: Operation,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    valid_i: Tensor,
    valid_j: Tensor,
) -> Tensor:
    """`operation` on each group's valid queries [B, N, 1] and keys [B, M, 1], for any f."""
    y = value.new_zeros(*query.shape[:2], value.shape[2])
    for group in range(len(query)):
        i, j = valid_i[group, :, 0], valid_j[group, :, 0]
        if i.any() and j.any():
            found = operation(query[group, i][None], key[group, j][None], value[group, j][None])
            y[group, i] = found[0].to(y.dtype)
    return y


def over_valid_keys(
    operation: Operation, kind: str, query: Tensor, key: Tensor, value: Tensor, valid: Tensor
) -> Tensor:
    """The same for all groups at once, but only for the paper's f. `valid` is [B, M, 1]."""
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


def normalise(block: Any, z: Tensor, valid: Tensor | None) -> Tensor:
    """A block's norm of the valid rows, and 0 in the others: [groups, N, C] -> [groups · N, C]."""
    norm, z = block.norm, z.flatten(0, 1)
    if valid is None:
        return norm(z)
    valid = block.group(valid).flatten(0, 1)
    if not (isinstance(norm, BATCH_NORMS) and (norm.training or norm.running_var is None)):
        return norm(z).where(valid, 0)
    rows = valid[:, 0].nonzero()[:, 0]
    normed = norm(z[rows])
    return normed.new_zeros(z.shape).index_copy(0, rows, normed)
