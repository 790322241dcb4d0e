"""Linear layers moved to where they cost least. Each move is an identity of linear algebra."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from nlnet.nn.fast.products import linear

# The kinds whose f sees θ only through θᵀφ.
BILINEAR = ("embedded_gaussian", "dot_product")


@dataclass
class Affine:
    """x -> W x + b on the last axis; without W, the identity."""

    weight: Tensor | None = None
    bias: Tensor | None = None

    def __call__(self, x: Tensor) -> Tensor:
        return x if self.weight is None else linear(x, self.weight, self.bias)


def is_unaltered(layer: nn.Module, *classes: type) -> bool:
    """Whether `layer` is exactly one of `classes` and has no hooks, so that it need not be called.

    Pruning and spectral norm work by hooks; adapters and parametrisations change the class.
    """
    return type(layer) in classes and not (
        layer._forward_pre_hooks
        or layer._forward_hooks
        or layer._backward_pre_hooks
        or layer._backward_hooks
    )


def is_affine(layer: nn.Module) -> bool:
    """Whether `affine(layer)` can stand in for it."""
    if is_unaltered(layer, nn.Linear):
        return layer.bias is not None
    return is_unaltered(layer, nn.Identity)


def affine(layer: nn.Linear | nn.Identity) -> Affine:
    return Affine() if isinstance(layer, nn.Identity) else Affine(layer.weight, layer.bias)


def cheaper_at_keys(kind: str, n: int, m: int, channels: int, inner: int) -> bool:
    """Whether to apply W_θ and W_z at the m keys, and not at the n queries.

    Each then costs (n - m)·C·D multiply-adds less, but leaves every pair C channels wide, not D.
    """
    pairs = n + m if kind == "concatenation" else n * m  # sorting visits each position once
    return (n - m) * channels * inner > pairs * (channels - inner)


def project(layer: Affine, w: Tensor) -> Affine:
    """wᵀ(W x + b) = (wᵀW) x + wᵀb: a layer with one output."""
    assert layer.weight is not None
    assert layer.bias is not None
    return Affine(linear(w[None], layer.weight.T), (w * layer.bias).sum(0, keepdim=True))


def move_theta_to_keys(theta: Affine, x: Tensor, key: Tensor) -> tuple[Tensor, Tensor]:
    """(W x + b)ᵀφ = [x, 1]ᵀ([W, b]ᵀφ): a query and a key with the same dot products."""
    assert theta.weight is not None
    assert theta.bias is not None
    # Eight more channels, of which one is used, keep rows aligned for tensor cores.
    matrix = F.pad(torch.cat([theta.weight.T, theta.bias[None]]), (0, 0, 0, 7))
    return F.pad(x, (0, 8), value=1.0), linear(key, matrix)
