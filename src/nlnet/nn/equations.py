"""The non-local operation as the paper writes it, with every pair (i, j) stored.

    y_i = 1/C(x) · Σ_j f(x_i, x_j) · g(x_j)                                  Eq. (1)

`query` is θ(x_i) at N positions; `key` is φ(x_j) and `value` is g(x_j) at M positions.
The Gaussian has no θ or φ, so its query and key are x itself.

What you write here is what trains: a form in fast/ stands in only while it gives the same result.
To add a pairwise function, name it in `KINDS` (options.py) and give it a branch in `pair_weights`.
Blocks, networks and commands then accept it.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from nlnet.nn.options import KINDS, check_choice

Operation = Callable[[Tensor, Tensor, Tensor], Tensor]  # a form of Eq. (1): θ, φ, g -> y
GAUSSIANS = ("gaussian", "embedded_gaussian")


def w_f_size(kind: str, width: int) -> int:
    """How many learned numbers f has of its own, when θ and φ have `width` channels."""
    return 2 * width if kind == "concatenation" else 0


def pair_weights(
    query: Tensor, key: Tensor, kind: str, *, w_f: Tensor | None = None, scale: float = 1.0
) -> Tensor:
    """f(x_i, x_j) / C(x) for every pair: [B, N, D], [B, M, D] -> [B, N, M]."""
    check_choice("kind", kind, KINDS)
    positions = key.shape[1]

    if kind in GAUSSIANS:
        # Eq. (2) and (3): f = exp(θᵀφ) and C = Σ_j f, which is a softmax over j.
        return torch.softmax(scale * query @ key.mT, dim=-1)

    if kind == "dot_product":
        # Eq. (4): f = θᵀφ and C is the number of positions j.
        return scale * query @ key.mT / positions

    if kind == "concatenation":
        # Eq. (5): f = ReLU(w_fᵀ[θ, φ]) and C is the number of positions j.
        # Each half of w_f meets its own half of [θ, φ], so the pairs are never concatenated.
        assert w_f is not None
        w_query, w_key = w_f.split([query.shape[-1], key.shape[-1]])
        a, b = query @ w_query, key @ w_key
        return torch.relu(scale * (a[:, :, None] + b[:, None, :])) / positions

    raise NotImplementedError(f"kind={kind} has no equation.")


def plain_non_local(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    kind: str,
    *,
    w_f: Tensor | None = None,
    scale: float = 1.0,
) -> Tensor:
    """Eq. (1): [B, N, D], [B, M, D], [B, M, Dv] -> [B, N, Dv]."""
    return pair_weights(query, key, kind, w_f=w_f, scale=scale) @ value
