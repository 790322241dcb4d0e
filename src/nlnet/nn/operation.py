"""`non_local`: the result of `equations.py`, by the cheapest exact route that we have."""

import torch.nn.functional as F
from torch import Tensor

from nlnet.nn.equations import KINDS, plain_non_local
from nlnet.nn.options import check_choice


def non_local(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    kind: str,
    *,
    w_f: Tensor | None = None,
    scale: float = 1.0,
) -> Tensor:
    """y_i = 1/C · Σ_j f(query_i, key_j) · value_j

    [B, N, D], [B, M, D], [B, M, Dv] -> [B, N, Dv]

    `w_f` is the concatenation's weight, [2D], with the query's half first.
    `scale` multiplies each pair's score, inside the exponential or the ReLU.
    """
    _check_arguments(query, key, value, kind, w_f)
    if kind in ("gaussian", "embedded_gaussian"):
        return _softmax_form(query, key, value, scale)
    if kind == "dot_product":
        return _linear_form(query, key, value, scale)
    return plain_non_local(query, key, value, kind, w_f=w_f, scale=scale)


def _softmax_form(query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
    """The Gaussian forms are attention with one head, which torch runs without storing pairs."""
    # The fused kernels need equal widths and a contiguous last axis. Zeros change no dot product.
    width = max(query.shape[-1], value.shape[-1])
    q, k, v = (
        F.pad(t, (0, width - t.shape[-1])).contiguous()[:, None] for t in (query, key, value)
    )
    return F.scaled_dot_product_attention(q, k, v, scale=scale)[:, 0, :, : value.shape[-1]]


def _linear_form(query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
    """(θφᵀ)g = θ(φᵀg), so take the order with fewer multiply-adds."""
    (n, d), (m, d_value) = query.shape[1:], value.shape[1:]
    key = key * (scale / m)  # before the sum over j, which could overflow in half precision
    if (n + m) * d * d_value < n * m * (d + d_value):
        return query @ (key.mT @ value)
    return (query @ key.mT) @ value


def _check_arguments(
    query: Tensor, key: Tensor, value: Tensor, kind: str, w_f: Tensor | None
) -> None:
    check_choice("kind", kind, KINDS)
    if not (
        query.dim() == key.dim() == value.dim() == 3
        and query.shape[::2] == key.shape[::2]
        and key.shape[:2] == value.shape[:2]
    ):
        raise ValueError(
            "query, key and value must be [B, N, D], [B, M, D] and [B, M, Dv], not "
            f"{list(query.shape)}, {list(key.shape)} and {list(value.shape)}."
        )
    if kind != "concatenation":
        if w_f is not None:
            raise ValueError(f"w_f belongs to kind=concatenation; leave it out for kind={kind}.")
    elif w_f is None or w_f.shape != (2 * query.shape[-1],):
        raise ValueError(f"kind=concatenation needs w_f of shape [{2 * query.shape[-1]}].")
