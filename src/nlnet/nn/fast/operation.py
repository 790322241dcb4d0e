"""`non_local`: the result of `equations.py`, by the cheapest exact route that we have."""

from torch import Tensor

from nlnet.nn.equations import GAUSSIANS, KINDS, plain_non_local, w_f_size
from nlnet.nn.fast.precision import without_autocast, working_dtype
from nlnet.nn.fast.products import dots, linear
from nlnet.nn.fast.softmax import softmax_form
from nlnet.nn.fast.sorting import sorted_form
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
    dtype = working_dtype(value, kind)
    query, key, value = query.to(dtype), key.to(dtype), value.to(dtype)
    w_f = None if w_f is None else w_f.to(dtype)
    with without_autocast(value):
        if query.numel() > 0 and value.numel() > 0:
            if kind in GAUSSIANS:
                return softmax_form(query, key, value, scale)
            if kind == "dot_product":
                return _linear_form(query, key, value, scale)
            if kind == "concatenation":
                assert w_f is not None
                w_query, w_key = (scale * w_f)[None].chunk(2, dim=1)
                a, b = linear(query, w_query).squeeze(-1), linear(key, w_key).squeeze(-1)
                return sorted_form(a, b, value)
        return plain_non_local(query, key, value, kind, w_f=w_f, scale=scale)


def _linear_form(query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
    """(θφᵀ)g = θ(φᵀg), so take the order with fewer multiply-adds."""
    (n, d), (m, d_value) = query.shape[1:], value.shape[1:]
    key = key * (scale / m)  # before the sum over j, which could overflow in half precision
    if (n + m) * d * d_value < n * m * (d + d_value):
        return dots(query, dots(value.mT, key.mT))
    return dots(dots(query, key), value.mT)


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
    size = w_f_size(kind, query.shape[-1])
    if size == 0 and w_f is not None:
        raise ValueError(f"kind={kind} has no w_f; leave it out.")
    if size > 0 and (w_f is None or w_f.shape != (size,)):
        raise ValueError(f"kind={kind} needs w_f of shape [{size}].")
