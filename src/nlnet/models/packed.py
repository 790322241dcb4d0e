"""Frozen linear layers, with their weights laid out once as the CPU's kernel reads them.

Torch would convert and reorder each weight for every clip, which takes a third of a transformer's
time. These are the two operators that torch's own compiler uses for frozen weights.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial

import torch
from torch import Tensor, nn

from nlnet.models.tokens import FastLinear

LEAST_WEIGHTS = 2**16  # A smaller layer gains nothing.
USUAL_ROWS = 400  # the tokens of a clip, from which oneDNN chooses the layout


class PackedWeights:
    """Of the transformer layers within `modules`, which must not change any more."""

    def __init__(self, modules: Iterable[nn.Module], dtype: torch.dtype) -> None:
        self.forwards = {}
        for layer in nn.ModuleList(modules).modules() if _has_kernels(dtype) else ():
            if type(layer) is FastLinear and layer.weight.numel() >= LEAST_WEIGHTS:
                weight = torch.ops.mkldnn._reorder_linear_weight(layer.weight.to(dtype), USUAL_ROWS)
                bias = None if layer.bias is None else layer.bias.to(dtype)
                self.forwards[layer] = partial(_linear, weight, bias)

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Outside it the network holds nothing of them, so it can still be saved and copied."""
        try:
            for layer, forward in self.forwards.items():
                vars(layer)["forward"] = forward
            yield
        finally:
            for layer in self.forwards:
                vars(layer).pop("forward", None)


def _has_kernels(dtype: torch.dtype) -> bool:
    is_x86 = torch.backends.cpu.get_cpu_capability().startswith("AVX")
    if not (is_x86 and torch.backends.mkldnn.is_available()):
        return False
    if dtype == torch.bfloat16:
        return torch.ops.mkldnn._is_mkldnn_bf16_supported()
    return dtype == torch.float32


def _linear(weight: Tensor, bias: Tensor | None, x: Tensor) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(x.to(weight.dtype), weight, bias, "none", [], "")
