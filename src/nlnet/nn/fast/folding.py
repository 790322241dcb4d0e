"""The fast substitute for a block's `response`, and the check that it may stand in.

It moves the linear layers to where they cost least, and each move is exact algebra. y is linear in
g, so W_z can be applied to the M values in place of the N outputs. Likewise, (W_θ x)ᵀφ = xᵀ(W_θᵀφ)
moves θ to the keys. `cheaper_at_keys` decides from the shapes. A mask, positions in time or a hook
keeps the layers where the paper has them.
"""

from dataclasses import dataclass
from functools import cache, partial
from inspect import isfunction
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from nlnet.nn import equations, padding, positions
from nlnet.nn.fast import agreement
from nlnet.nn.fast.agreement import HasFastForm
from nlnet.nn.fast.operation import fast_form, non_local
from nlnet.nn.fast.precision import has_free_sizes, is_unaltered, linear, without_autocast
from nlnet.nn.fast.products import working_dtype
from nlnet.nn.positions import Layer

Block = Any  # a NonLocalBlock, whose file imports this one

# The kinds whose f sees θ only through θᵀφ.
BILINEAR = ("embedded_gaussian", "dot_product")
REPLACED = ("response", "attend", "embed")  # the block's methods that the substitute does not call
# What the substitute knows of. A `response` that reads any other attribute runs as written.
KNOWN_OPTIONS = ("kind", "extent", "subsample", "group_frames", "position")
KNOWN = {*KNOWN_OPTIONS, "channels", "scale", "theta", "phi", "g", "w_f", "w_z", "norm"}
SMALL_CHANNELS = 10


class Trial(NamedTuple):
    """What a block for the comparison takes from the real one."""

    block_class: Any
    options: tuple[tuple[str, Any], ...]
    unknown: frozenset[str]  # the names of its other attributes
    code: object  # so that a result is not kept past an edit


def agrees_with(block: Block) -> bool:
    """Whether `fast_response` gives what this block's `response` does, as that is now written."""
    block_class = type(block)
    if block_class.plain:  # Its author says that the trials cannot tell.
        return False
    classes = [cls for cls in block_class.__mro__ if cls not in (nn.Module, object)]
    names = {name for name in dir(block) if not name.startswith("__")}
    names -= {*dir(HasFastForm()), *KNOWN, "fast_form_agrees"}
    trial = Trial(
        block_class,
        tuple((name, getattr(block, name)) for name in KNOWN_OPTIONS),
        frozenset(name for name in names if not isfunction(getattr(block_class, name, None))),
        agreement.code_in(equations, *classes),
    )
    inner = getattr(block.g, "out_features", agreement.WIDTH)
    return _agrees(trial) and _agrees_at_width(trial, block.channels, inner)


@cache
def _agrees(trial: Trial) -> bool:
    def check() -> None:
        agreement.refuse_overrides(trial.block_class, REPLACED)
        block = _random_block(trial, SMALL_CHANNELS, agreement.WIDTH)
        for training in (True, False):
            _compare(block.train(training))

    return agreement.passes(check, _name_of(trial))


@cache
def _agrees_at_width(trial: Trial, channels: int, inner: int) -> bool:
    """An edit may depend on the width, as a head for every 64 channels does."""

    def check() -> None:
        block = _random_block(trial, channels, inner)
        x_i = agreement.noise(1, 2, 2, 4, channels, seed=0) / channels**0.5
        equation, fast = block.response, partial(fast_response, block)
        agreement.compare(partial(equation, valid=None), partial(fast, valid=None), [x_i])

    return agreement.passes(check, _name_of(trial))


def _name_of(trial: Trial) -> str:
    return f"{trial.block_class.__name__} {dict(trial.options)['kind']}"


def _random_block(trial: Trial, channels: int, inner: int) -> Block:
    """Its `__init__` is skipped, since that calls the check."""
    block: Block = object.__new__(agreement.unable_to_read(trial.block_class, trial.unknown))
    nn.Module.__init__(block)
    block.__dict__.update(trial.options, channels=channels, scale=agreement.SCALE)
    block.fast_form_agrees = False
    if block.group_frames is not None:
        block.group_frames = min(block.group_frames, 2)

    block.theta = nn.Identity() if block.kind == "gaussian" else nn.Linear(channels, inner)
    block.phi = nn.Identity() if block.kind == "gaussian" else nn.Linear(channels, inner)
    block.g = nn.Linear(channels, inner)
    size = equations.w_f_size(block.kind, inner)
    block.w_f = nn.Parameter(torch.empty(size)) if size else None
    block.w_z = nn.Linear(inner, channels)
    block.norm = nn.Linear(channels, channels)  # a real norm would hide a change of scale
    for seed, parameter in enumerate(block.parameters()):
        parameter.data = agreement.noise(*parameter.shape, seed=10 + seed) / channels**0.5
    return block


def _compare(block: Block) -> None:
    operation = partial(fast_form, kind=block.kind, w_f=block.w_f, scale=block.scale)
    agreement.compare_operations(block.attend, operation)

    def compare(x_i: Tensor, valid: Tensor | None = None) -> None:
        equation = partial(block.response, valid=valid)
        agreement.compare(equation, partial(fast_response, block, valid=valid), [x_i])

    x_i = agreement.noise(2, 4, 4, 5, SMALL_CHANNELS, seed=0)
    for magnitude in agreement.MAGNITUDES:
        compare(magnitude * x_i)
    valid = torch.ones(2, 4, 4, 5, 1, dtype=torch.bool, device="cpu")
    valid[1, :, :, 3:] = False
    compare(x_i.where(valid, 0), valid)
    if block.training:
        compare(agreement.noise(1, 8, 12, 12, SMALL_CHANNELS, seed=0))


def fast_response(block: Block, x_i: Tensor, valid: Tensor | None) -> Tensor:
    """W_z y and its norm: [B, T, H, W, C] -> [groups · positions, C]."""
    layers = (block.theta, block.phi, block.g, block.w_z)
    learned = layers[2:] if block.kind == "gaussian" else layers
    was_removed = any(isinstance(layer, nn.Identity) for layer in learned)
    if was_removed or not all(map(is_affine, layers)):  # a hook or an adapter must be called
        return padding.normalise(block, _unmoved(block, x_i, valid, *layers), valid)
    x_i = x_i.to(working_dtype(x_i, block.kind))
    with without_autocast(x_i):
        if valid is None and block.position == "none":
            z = _moved(block, x_i)
        else:
            z = _unmoved(block, x_i, valid, *map(affine, layers))
        if block.w_z.weight.dtype == torch.float16:
            z = z.half()  # a norm in half precision takes no wider input
        return padding.normalise(block, z, valid)


def _keys_and_values(
    block: Block, x_i: Tensor, valid: Tensor | None, phi: Layer, g: Layer
) -> tuple[Tensor, Tensor]:
    x_j = padding.pool(x_i, valid) if block.subsample == "before" else x_i
    key, value = _embed(block, phi, x_j, valid), _embed(block, g, x_j, valid)
    if block.subsample == "after":
        key, value = padding.pool(key, valid), padding.pool(value, valid)
    return block.group(key), block.group(value)


def _embed(block: Block, layer: Layer, x: Tensor, valid: Tensor | None) -> Tensor:
    """Not the block's own `embed`, so that the check sees any edit of that."""
    embedded = layer(x)
    return embedded + positions.time_code(embedded, valid) if block.position == "time" else embedded


def _unmoved(block: Block, x_i: Tensor, valid: Tensor | None, *layers: Layer) -> Tensor:
    """W_z y, where only Eq. (1) takes its fast form: [groups, positions, C]."""
    theta, phi, g, w_z = layers
    operation = partial(non_local, kind=block.kind, w_f=block.w_f, scale=block.scale)
    query = block.group(_embed(block, theta, x_i, valid))
    key, value = _keys_and_values(block, x_i, valid, phi, g)
    if valid is None:
        return w_z(operation(query, key, value))
    valid_j = padding.valid_keys(block, valid)
    return w_z(padding.over_valid_keys(operation, block.kind, query, key, value, valid_j))


def _moved(block: Block, x_i: Tensor) -> Tensor:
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
    key, value = _keys_and_values(block, x_i, None, phi, g)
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
