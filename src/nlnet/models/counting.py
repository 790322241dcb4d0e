"""Counting arithmetic, also inside the fused kernels that torch's counter passes over."""

from collections.abc import Iterator
from contextlib import contextmanager
from math import prod
from typing import Any

import torch
from torch import Size
from torch.utils.flop_counter import FlopCounterMode


def _attention(query: Size, key: Size, value: Size, *_: Any, **__: Any) -> int:
    """q kᵀ and its product with v, for [B, heads, positions, D]. A mask saves nothing."""
    pairs = prod(query[:-1]) * key[-2]
    return 2 * pairs * (query[-1] + value[-1])


def _lstm(x: Size, input_weights: Size, hidden_weights: Size, *_: Any, **__: Any) -> int:
    return 2 * prod(x[:-1]) * (prod(input_weights) + prod(hidden_weights))


def _with_vector(matrix: Size, *_: Any, **__: Any) -> int:
    return 2 * prod(matrix)


_FORMULAS = {
    torch.ops.aten._scaled_dot_product_flash_attention_for_cpu: _attention,
    torch.ops.aten.mkldnn_rnn_layer: _lstm,
    torch.ops.aten.mv: _with_vector,
    torch.ops.aten.dot: _with_vector,
}


@contextmanager
def counting_flops() -> Iterator[FlopCounterMode]:
    """Of convolutions and matrix products. A multiply-add is two."""
    # In eval mode, nn.MultiheadAttention and nn.TransformerEncoderLayer would each be one kernel.
    was_fused = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        with FlopCounterMode(display=False, custom_mapping=_FORMULAS) as counter:
            yield counter
    finally:
        torch.backends.mha.set_fastpath_enabled(was_fused)
