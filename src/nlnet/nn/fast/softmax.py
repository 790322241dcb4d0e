"""The Gaussian forms, softmax(θφᵀ) g, in memory that is linear in the number of positions."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from nlnet.nn.fast.precision import at_least_float32
from nlnet.nn.fast.products import dots

# Up to these widths torch's fused attention beats separate matrix products.
FUSED_WIDTH = {"cpu": 64, "cuda": 256}
MOST_GROUPS = 65_535  # that one call of a CUDA kernel takes


def softmax_form(query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
    """[B, N, D], [B, M, D], [B, M, Dv] -> [B, N, Dv]."""
    if query.dtype == torch.bfloat16 and _before_ampere(query):
        return softmax_form(query.float(), key.float(), value.float(), scale).bfloat16()
    width = max(query.shape[-1], value.shape[-1])
    # Where no fused kernel exists, torch would store every pair without a word.
    has_kernel = query.is_cpu or query.dtype != torch.float64
    if has_kernel and width <= FUSED_WIDTH.get(query.device.type, 0):
        return _fused(query, key, value, scale, width)
    return _in_chunks(query, key * scale, value, width)


def _before_ampere(x: Tensor) -> bool:
    """Such GPUs (T4, V100) have neither fused attention nor `out_dtype` for bfloat16."""
    return x.is_cuda and torch.cuda.get_device_properties(x.device).major < 8


def _fused(query: Tensor, key: Tensor, value: Tensor, scale: float, width: int) -> Tensor:
    """Attention with one head, in a kernel that never writes the pairs out."""
    if len(query) > MOST_GROUPS:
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


def _in_chunks(query: Tensor, key: Tensor, value: Tensor, width: int) -> Tensor:
    """A few queries at a time, so that the pairs in hand take no more room than the features."""
    chunks = math.ceil(key.shape[1] / width)
    if chunks <= 1:
        return _attend(query, key, value.mT)
    value_t = value.mT.contiguous()
    # The backward pass computes each chunk's pairs again.
    responses = [
        checkpoint(_attend, chunk, key, value_t, use_reentrant=False, preserve_rng_state=False)
        for chunk in query.chunk(chunks, dim=1)
    ]
    return torch.cat(responses, dim=1)


def _attend(query: Tensor, key: Tensor, value_t: Tensor) -> Tensor:
    # Scores pass float16's range, and bfloat16 rounds a score of 300 by up to 1: a factor of e.
    if query.is_cuda and query.dtype.itemsize == 2:
        scores = _Float32Scores.apply(query, key)
    else:
        scores = dots(at_least_float32(query), at_least_float32(key))
    return dots(scores.softmax(-1).to(value_t.dtype), value_t)


class _Float32Scores(torch.autograd.Function):
    """θφᵀ on tensor cores, keeping their float32 sums. Torch has no gradient for `out_dtype`."""

    @staticmethod
    def forward(ctx: Any, query: Tensor, key: Tensor) -> Tensor:
        ctx.save_for_backward(query, key)
        return torch.bmm(query, key.mT, out_dtype=torch.float32)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        query, key = ctx.saved_tensors
        gradient = gradient.to(query.dtype)
        return gradient @ key, gradient.mT @ query
