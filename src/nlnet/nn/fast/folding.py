"""The block with its linear layers moved to where they cost least. Each move is exact algebra.

y is linear in g, so W_z can be applied to the M values in place of the N outputs. Likewise,
(W_θ x)ᵀφ = xᵀ(W_θᵀφ) moves θ to the keys. `cheaper_at_keys` decides from the shapes. A block with a
mask, or with positions in time, keeps its layers where the paper has them.
"""

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from nlnet.nn import padding
from nlnet.nn.equations import plain_non_local
from nlnet.nn.fast.operation import non_local
from nlnet.nn.fast.precision import has_free_sizes, is_unaltered, linear, without_autocast
from nlnet.nn.fast.products import working_dtype
from nlnet.nn.positions import Layer, at_j, with_code

if TYPE_CHECKING:
    from nlnet.nn.block import NonLocalBlock

# The kinds whose f sees θ only through θᵀφ.
BILINEAR = ("embedded_gaussian", "dot_product")


def fast_branch(block: "NonLocalBlock", x_i: Tensor, valid: Tensor | None) -> Tensor:
    """norm(W_z y), which the block adds to x: [B, T, H, W, C] -> [groups · positions, C]."""
    layers = (block.theta, block.phi, block.g, block.w_z)
    norm: Layer = block.norm
    if valid is not None:
        x_i = x_i.where(valid, 0)  # padding may hold anything, even NaN
        norm = partial(padding.normalise, block.norm, valid=block.group(valid).flatten(0, 1))
    if block.plain or not all(map(is_affine, layers)):  # a hook or an adapter must be called
        return norm(_unfolded(block, x_i, valid, *layers).flatten(0, 1))
    x_i = x_i.to(working_dtype(x_i, block.kind))
    with without_autocast(x_i):
        if valid is None and block.position == "none":
            z = _folded(block, x_i).flatten(0, 1)
        else:
            z = _unfolded(block, x_i, valid, *map(affine, layers)).flatten(0, 1)
        # A norm in half precision takes no wider input.
        return norm(z.half() if block.w_z.weight.dtype == torch.float16 else z)


def _unfolded(block: "NonLocalBlock", x_i: Tensor, valid: Tensor | None, *layers: Layer) -> Tensor:
    """W_z y, with the layers in the paper's order: [groups, positions, C]."""
    (theta, phi, g), w_z = with_code(block.position, *layers[:3], valid=valid), layers[3]
    form = plain_non_local if block.plain else non_local
    operation = partial(form, kind=block.kind, w_f=block.w_f, scale=block.scale)
    query = block.group(theta(x_i))
    if valid is None:
        return w_z(operation(query, *map(block.group, at_j(x_i, block.subsample, phi, g))))
    pool = partial(padding.pool, valid=valid)
    key, value = map(block.group, at_j(x_i, block.subsample, phi, g, pool=pool))
    valid_j = block.group(valid if block.subsample == "none" else padding.pooled(valid))
    return w_z(padding.over_valid_keys(operation, block.kind, query, key, value, valid_j))


def _folded(block: "NonLocalBlock", x_i: Tensor) -> Tensor:
    """W_z y, with the products taken in their cheapest order: [groups, positions, C]."""
    theta, phi, g, w_z = map(affine, (block.theta, block.phi, block.g, block.w_z))
    kind, scale = block.kind, block.scale
    w_f: Tensor | None = block.w_f
    if kind == "concatenation":
        # f reads one number of θ and one of φ. A maximum after φ needs all its channels.
        assert w_f is not None
        w_theta, w_phi = w_f.chunk(2)
        theta = project(theta, w_theta)
        phi = phi if block.subsample == "after" else project(phi, w_phi)
        w_f = w_f.new_ones(2)
    x = block.group(x_i)
    key, value = map(block.group, at_j(x_i, block.subsample, phi, g))
    if kind == "concatenation" and block.subsample == "after":
        key = linear(key, w_phi[None])

    sizes = x.shape[1], value.shape[1], block.channels, value.shape[2]
    at_keys = not has_free_sizes(x) and cheaper_at_keys(kind, *sizes)
    # W_θᵀφ and its gradient can leave float16's range where θ and φ do not.
    if at_keys and kind in BILINEAR and x.dtype != torch.float16:
        query, key = move_theta_to_keys(theta, x, key)
    else:
        query = theta(x)
    if not at_keys:
        return w_z(non_local(query, key, value, kind, w_f=w_f, scale=scale))
    z = non_local(query, key, linear(value, block.w_z.weight), kind, w_f=w_f, scale=scale)
    return z + block.w_z.bias.to(z.dtype)


@dataclass
class Affine:
    """x -> W x + b on the last axis; without W, the identity."""

    weight: Tensor | None = None
    bias: Tensor | None = None

    def __call__(self, x: Tensor) -> Tensor:
        return x if self.weight is None else linear(x, self.weight, self.bias)


def is_affine(layer: nn.Module) -> bool:
    """Whether `affine(layer)` can stand in for it."""
    if is_unaltered(layer, nn.Linear):
        return layer.bias is not None
    return is_unaltered(layer, nn.Identity)


def affine(layer: nn.Linear | nn.Identity) -> Affine:
    return Affine() if isinstance(layer, nn.Identity) else Affine(layer.weight, layer.bias)


def apply(layer: nn.Linear, x: Tensor) -> Tensor:
    """layer(x), by the fastest kernel."""
    return affine(layer)(x) if is_affine(layer) else layer(x)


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
    rows = theta.weight.T, F.pad(theta.bias[None], (0, 0, 0, 7))
    return F.pad(x, (0, 8), value=1.0), torch.cat([linear(key, part) for part in rows], -1)
