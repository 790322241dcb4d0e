"""The weights that a block gives its positions j, read from the code that it runs.

Nothing here repeats the block's body, so an edit of the block shows in the pictures.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from nlnet.nn import equations, positions
from nlnet.nn.equations import Operation
from nlnet.nn.fast.precision import at_least_float32, without_autocast


class NoWeights(ValueError):
    """An edited block whose weights cannot be told from outside."""


def shallow_copy(block: nn.Module) -> Any:
    """It shares the block's weights, but its attributes and layers can be replaced."""
    twin = object.__new__(type(block))
    twin.__dict__.update(block.__dict__, _modules=dict(block._modules))
    return twin


def run_with(twin: Any, attend: Operation, x: Tensor) -> Tensor:
    """The output of a block's `shallow_copy`, with `attend` in place of Eq. (1)."""
    calls = 0

    def counted(theta: Tensor, phi: Tensor, g: Tensor) -> Tensor:
        nonlocal calls
        calls += 1
        return attend(theta, phi, g)

    twin.attend = counted
    z = twin.forward(x)
    del twin.attend
    if calls != 1:
        raise NoWeights(f"it calls `attend` {calls} times, and not once")
    return z


def weights_of(operation: Operation, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    """The weights with which any `operation` sums its values: [B, N, M].

    y = f g, so with the identity matrix for g, y is f.
    """
    groups, m, _ = value.shape
    identity = torch.eye(m, dtype=value.dtype, device=value.device).expand(groups, m, m)
    y = operation(query, key, value)
    try:
        f = operation(query, key, identity)
        error = at_least_float32(f) @ at_least_float32(value) - y
    except RuntimeError as failure:
        raise NoWeights("its sum over j takes values of only one width") from failure
    tolerance = torch.finfo(value.dtype).eps ** 0.5
    if error.norm() > tolerance * at_least_float32(y).norm():
        raise NoWeights("its output is not one weighted sum of g, as with several heads")
    return f


def query_weights(block: Any, x: Tensor, queries: Sequence[Sequence[int]]) -> Tensor:
    """See `NonLocalBlock.attention`."""
    sizes = block.as_video(x).shape[1:4]
    positions.check_queries(queries, sizes)
    with without_autocast(x):
        theta, phi, g, grid_j = _embeddings(block, x.to(next(block.parameters()).dtype))
        if block.runs_fast_form():
            f = None  # the paper's rows do not depend on each other, so only a few are computed
        else:
            f = at_least_float32(weights_of(block.attend, theta, phi, g))

        # Each position's number, grouped as the block groups its features.
        numbers_i = _grouped_numbers(block, sizes).to(x.device)
        numbers_j = _grouped_numbers(block, grid_j).to(x.device)
        theta = at_least_float32(theta).unflatten(0, (len(x), -1))  # [B, groups, N, D]
        phi = at_least_float32(phi).unflatten(0, (len(x), -1))
        w_f = None if block.w_f is None else at_least_float32(block.w_f)
        weights = phi.new_zeros(len(x), len(queries), grid_j.numel())
        for index, (t, h, w) in enumerate(queries):
            number = (t * sizes[1] + h) * sizes[2] + w
            group, row = (numbers_i == number).nonzero()[0].tolist()
            if f is None:
                query, key = theta[:, group, row, None], phi[:, group]
                found = equations.pair_weights(query, key, block.kind, w_f=w_f, scale=block.scale)
            else:
                found = f.unflatten(0, (len(x), -1))[:, group, row, None]
            weights[:, index, numbers_j[group]] = found[:, 0]
    return weights.unflatten(2, grid_j)


def _embeddings(block: Any, x: Tensor) -> tuple[Tensor, Tensor, Tensor, torch.Size]:
    """The θ, φ and g that the block passes to Eq. (1), and the T, H' and W' of its positions j."""
    seen: list[Tensor] = []
    grids: list[torch.Size] = []

    def attend(theta: Tensor, phi: Tensor, g: Tensor) -> Tensor:
        seen.extend([theta, phi, g])
        return g.new_zeros(*theta.shape[:2], g.shape[2])

    def group(features: Tensor) -> Tensor:
        grids.append(features.shape[1:4])
        return block.group(features)

    twin = shallow_copy(block)
    twin.group = group
    twin.norm = nn.Identity()  # a batch norm would update its statistics
    run_with(twin, attend, x)
    theta, phi, g = seen
    for grid in grids:
        if len(x) * grid.numel() == phi.shape[:2].numel():
            return theta, phi, g, grid
    raise NoWeights("its positions j do not lie on a grid")


def _grouped_numbers(block: Any, grid: torch.Size) -> Tensor:
    """[groups, positions], for one clip."""
    return block.group(torch.arange(grid.numel()).view(1, *grid, 1))[..., 0]
