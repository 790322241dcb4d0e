"""`non_local`: the result of `equations.py`, by the cheapest exact route that we have.

A route is taken only while it agrees with the equation. Otherwise the equation itself runs.
"""

import math
from functools import cache, partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from nlnet.nn import equations
from nlnet.nn.equations import GAUSSIANS
from nlnet.nn.fast import agreement
from nlnet.nn.fast.precision import (
    at_least_float32,
    has_free_sizes,
    is_traced,
    linear,
    without_autocast,
)
from nlnet.nn.fast.products import dots, summed_products, working_dtype
from nlnet.nn.options import KINDS, check_choice

# Up to these widths torch's fused attention beats separate matrix products.
FUSED_WIDTH = {"cpu": 64, "cuda": 256}
LONG = 4096  # keys; from here a chunk outgrows a CPU's caches, and fusing wins at twice the width
FEW_CHUNKS = 4  # up to this many, float32 weights are kept for the backward pass
SMALL_SCORE = 4  # up to which bfloat16 rounds a score by so little that its weight is within 1%
SHIFTS = 8  # channels that move the scores; each leaves 1/256 of what the one before left
MOST_GROUPS = 65_535  # the largest batch that one call of a CUDA kernel takes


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
        is_empty = query.numel() == 0 or value.numel() == 0
        if is_empty or _onnx_lacks(kind) or not has_fast_form(kind):
            return equations.plain_non_local(query, key, value, kind, w_f=w_f, scale=scale)
        return fast_form(query, key, value, kind, w_f=w_f, scale=scale)


def fast_form(
    query: Tensor, key: Tensor, value: Tensor, kind: str, *, w_f: Tensor | None, scale: float
) -> Tensor:
    if kind in GAUSSIANS:
        return _softmax_form(query, key, value, scale)
    if kind == "dot_product":
        return _linear_form(query, key, value, scale)
    if kind == "concatenation":
        assert w_f is not None
        w_query, w_key = (scale * w_f)[None].chunk(2, dim=1)
        a, b = linear(query, w_query).squeeze(-1), linear(key, w_key).squeeze(-1)
        return _sorted_form(a, b, value)
    raise agreement.Disagreement("it has no fast form")


def has_fast_form(kind: str) -> bool:
    """Whether `fast_form` agrees with this kind's equation, as that is now written."""
    return _has_fast_form(kind, agreement.code_in(equations))


# The compiler then calls it, and does not trace it. This is all that the decorator
# `torch.compiler.assume_constant_result` does, but that takes a second to import the compiler.
has_fast_form._dynamo_marked_constant = True  # type: ignore[attr-defined]


@cache
def _has_fast_form(kind: str, code: object) -> bool:
    def check() -> None:
        size = equations.w_f_size(kind, agreement.WIDTH)
        w_f = agreement.noise(size, seed=0) if size else None
        options: dict[str, Any] = {"kind": kind, "w_f": w_f, "scale": agreement.SCALE}
        equation = partial(equations.plain_non_local, **options)
        agreement.compare_operations(equation, partial(fast_form, **options))

    return agreement.passes(check, f"The non-local operation {kind}")


def _onnx_lacks(kind: str) -> bool:
    """ONNX has no operator for a binary search."""
    return kind == "concatenation" and is_traced() and torch.onnx.is_in_onnx_export()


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
    size = equations.w_f_size(kind, query.shape[-1])
    if size == 0 and w_f is not None:
        raise ValueError(f"kind={kind} has no w_f; leave it out.")
    if size > 0 and (w_f is None or w_f.shape != (size,)):
        raise ValueError(f"kind={kind} needs w_f of shape [{size}].")


def _linear_form(query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
    """The dot product. (θφᵀ)g = θ(φᵀg), so take the order with fewer multiply-adds.

    φᵀg is only D×Dv, which makes the cost linear in N. This is the regrouping of Shen et al.,
    "Efficient Attention: Attention with Linear Complexities".
    """
    (n, d), (m, d_value) = query.shape[1:], value.shape[1:]
    key = key * (scale / m)  # before the sum over j, which could overflow in half precision
    if has_free_sizes(query, value) or (n + m) * d * d_value < n * m * (d + d_value):
        return dots(query, dots(value.mT, key.mT))
    return dots(dots(query, key), value.mT)


def _sorted_form(a: Tensor, b: Tensor, value: Tensor) -> Tensor:
    """The mean over j of ReLU(a_i + b_j) · value_j: [B, N], [B, M], [B, M, Dv] -> [B, N, Dv].

    This is the concatenation, since w_fᵀ[θ_i, φ_j] = a_i + b_j. With the keys in order of falling
    b, query i meets only the first k_i, where a_i + b_j > 0, and a binary search finds k_i.
    Its sum is a_i · S0[k_i] + S1[k_i], with S0 and S1 the running sums of g_j and of b_j g_j.

    The cost is (N + M)(log M + Dv). Boufadène and Vialard sort in this way in "Sliced ReLU
    attention" (arXiv 2512.11411). The sums stay in float32 under autocast.
    """
    groups, m, width = value.shape
    a, b = at_least_float32(a).contiguous(), at_least_float32(b).contiguous()
    minus_b, order = (-b).sort(dim=1, stable=True)
    # A pair with a_i + b_j = 0 is left out, as ReLU passes it no gradient.
    k = torch.searchsorted(minus_b.detach(), a.detach())  # [B, N]

    first_row = m * torch.arange(groups, device=a.device)[:, None]
    g = value.flatten(0, 1).index_select(0, (first_row + order).flatten()).view(groups, m, width)
    # Running sums are fastest along the last axis.
    factors = torch.stack([torch.ones_like(b), -minus_b]) / m
    sums = (factors[:, :, None] * g.mT.contiguous()).cumsum(-1)  # S0 and S1: [2, B, Dv, M]
    table = sums.mT.contiguous().view(-1, width)

    # y_i is a weighted sum of two rows of the table, which `embedding_bag` takes in one pass.
    row = first_row + (k - 1).clamp(min=0)
    rows = torch.stack([row, row + groups * m], dim=-1).view(-1, 2)
    weights = (torch.stack([a, torch.ones_like(a)], dim=-1) * (k > 0)[..., None]).view(-1, 2)
    y = F.embedding_bag(rows, table, per_sample_weights=weights, mode="sum")
    return y.view(groups, -1, width).to(value.dtype)


def _softmax_form(query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
    """The Gaussians, softmax(θφᵀ) g. The softmax needs every pair, so only memory is linear.

    Narrow blocks take torch's fused attention, and wide ones take a few queries at a time.
    """
    if query.dtype == torch.bfloat16 and _before_ampere(query):
        return _softmax_form(query.float(), key.float(), value.float(), scale).bfloat16()
    width = max(query.shape[-1], value.shape[-1])
    # A graph cannot hold a loop whose length depends on the sizes.
    if is_traced() or width <= _widest_fused(key):
        # The CPU's half-precision kernel loses θ's gradient if g has a large mean.
        if value.is_cpu:
            q, k, v = map(at_least_float32, (query, key, value))
            return _fused(q, k, v, scale, width).to(value.dtype)
        if value.dtype.itemsize == 2:
            return _fused_about_means(query, key, value, scale, width)
        return _fused(query, key, value, scale, width)
    return _InChunks.apply(query, key * scale, value)


def _fused_about_means(
    query: Tensor, key: Tensor, value: Tensor, scale: float, width: int
) -> Tensor:
    """`_fused` for a GPU in half precision, whose backward pass reads y after rounding it.

    That puts an error of (mean value) × (mean key) × rounding into θ's gradient, so both means are
    taken out. This is exact: a softmax ignores a shift of all its keys, and its weights sum to 1.
    """
    with torch.no_grad():
        # The means are under the mean query's weights, in which a masked key has no part.
        keys, mean_query = key.float(), query.mean(1, keepdim=True, dtype=torch.float32)
        weights = (scale * mean_query @ keys.mT).softmax(-1)  # [B, 1, M]
        key_mean, value_mean = weights @ keys, (weights @ value.float()).to(value.dtype)
        # A shifted key is rounded again, which sharp attention feels unless it has become smaller.
        shrinks = (keys - key_mean).norm(dim=1, keepdim=True) < keys.norm(dim=1, keepdim=True) / 2
        key_mean = key_mean.where(shrinks, 0).to(key.dtype)
    return _fused(query, key - key_mean, value - value_mean, scale, width) + value_mean


def _widest_fused(key: Tensor) -> int:
    widest = FUSED_WIDTH.get(key.device.type, 0)
    if key.is_cpu:
        return 2 * widest if key.shape[1] >= LONG and key.dtype != torch.bfloat16 else widest
    # Where no fused kernel exists, torch would silently store every pair.
    return 0 if key.dtype == torch.float64 else widest


def _before_ampere(x: Tensor) -> bool:
    """Such GPUs (T4, V100) have neither fused attention nor `out_dtype` for bfloat16."""
    return x.is_cuda and torch.cuda.get_device_properties(x.device).major < 8


def _fused(query: Tensor, key: Tensor, value: Tensor, scale: float, width: int) -> Tensor:
    """Attention with one head, in a kernel that never writes the pairs out."""
    if not torch.compiler.is_exporting() and query.shape[0] > MOST_GROUPS:
        parts = zip(*(t.split(MOST_GROUPS) for t in (query, key, value)), strict=True)
        return torch.cat([_fused(q, k, v, scale, width) for q, k, v in parts])
    if scale <= 0:  # which the kernels do not expect
        key, scale = key * scale, 1.0
    # They need contiguous rows of one width, a multiple of 8. Zeros change no dot product.
    width += -width % 8
    q, k, v = (
        (t if t.shape[-1] == width else F.pad(t, (0, width - t.shape[-1]))).contiguous()[:, None]
        for t in (query, key, value)
    )
    return F.scaled_dot_product_attention(q, k, v, scale=scale).squeeze(1)[..., : value.shape[-1]]


class _InChunks(torch.autograd.Function):
    """A few queries at a time, so that a chunk's pairs take no more memory than the features.

    The backward pass computes the pairs again, after Rabe and Staats (arXiv 2112.05682), unless
    there are at most `FEW_CHUNKS` times as many keys as channels.

    Nothing that a chunk allocates outlives it. A small tensor left between large freed ones keeps
    the C library from reusing them, and resident memory then grows with the number of pairs.
    """

    @staticmethod
    def forward(ctx: Any, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        kept = []
        y, value_t = value.new_empty(*query.shape[:2], value.shape[2]), value.mT.contiguous()
        chunks, ctx.width = _chunks(query, value), query.shape[2]
        if _rounds_scores(query):
            query, key = F.pad(query, (0, SHIFTS)), F.pad(key, (0, SHIFTS), value=1.0)
        for i in chunks:
            weights = _small_scores(query[:, i], key).softmax(-1)
            y[:, i] = dots(weights.to(value.dtype), value_t)
            if len(chunks) <= FEW_CHUNKS * (2 if weights.itemsize == 2 else 1):
                kept.append(weights)
            del weights
        ctx.save_for_backward(query, key, value, *kept)
        return y

    @staticmethod
    def backward(ctx: Any, d_y: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        wide_query, wide_key, value, *kept = ctx.saved_tensors
        query, key = wide_query[..., : ctx.width], wide_key[..., : ctx.width]
        d_query, key_t = torch.empty_like(query), key.mT.contiguous()
        d_key, d_value = (at_least_float32(t.new_zeros(t.shape)) for t in (key, value))
        with without_autocast(query):
            for i in _chunks(query, value):
                weights = kept.pop(0) if kept else _scores(wide_query[:, i], wide_key).softmax(-1)
                d_value += summed_products(weights.to(value.dtype), d_y[:, i])
                d_scores = _through_softmax(dots(d_y[:, i], value), weights)
                del weights
                d_query[:, i] = dots(d_scores.to(key.dtype), key_t)
                d_key += summed_products(d_scores.to(key.dtype), query[:, i])
                del d_scores
        return d_query, d_key.to(key.dtype), d_value.to(value.dtype)


def _chunks(query: Tensor, value: Tensor) -> list[slice]:
    (n, d), (m, d_value) = query.shape[1:], value.shape[1:]
    size = math.ceil(n / math.ceil(m / max(d, d_value)))
    return [slice(first, first + size) for first in range(0, n, size)]


def _rounds_scores(query: Tensor) -> bool:
    """A CPU's product of bfloat16 is over twice as fast as float32's, but rounds its result."""
    return query.is_cpu and query.dtype == torch.bfloat16


def _scores(query: Tensor, key: Tensor) -> Tensor:
    if _rounds_scores(query):
        return dots(query, key)
    # Scores pass float16's range.
    if query.is_cuda and query.dtype.itemsize == 2:  # tensor cores, keeping their float32 sums
        return torch.bmm(query, key.mT, out_dtype=torch.float32)
    return dots(at_least_float32(query), at_least_float32(key))


def _small_scores(query: Tensor, key: Tensor) -> Tensor:
    """Where `_scores` are rounded, each query's are first moved until the largest is near 0.

    Bfloat16 rounds a score of 300 by up to 1, and so its weight by a factor of e. But the product
    sums in float32, and a softmax ignores a shift. So minus the largest score is written into one
    of the query's last `SHIFTS` channels, where every key has a 1, and the product is taken again.
    """
    scores = _scores(query, key)
    for channel in range(-SHIFTS, 0) if _rounds_scores(query) else ():
        largest = scores.amax(-1)
        if not (largest.abs() > SMALL_SCORE).any():
            break
        query[..., channel] = -largest
        del scores
        scores = _scores(query, key)
    return scores


def _through_softmax(d_weights: Tensor, weights: Tensor) -> Tensor:
    """The scores' gradient, w_j (d_j - Σ_k w_k d_k), whose sum over j is 0."""
    dtype = weights.dtype
    d_scores = torch.ops.aten._softmax_backward_data(d_weights.to(dtype), weights, -1, dtype)
    if dtype == torch.bfloat16:  # Rounded weights do not sum to 1, so the keys' mean would leak in.
        d_scores.addcmul_(weights, d_scores.sum(-1, keepdim=True), value=-1)
    return d_scores
