"""Four later blocks that also give each position the context of all others.

Each takes [B, C, L], [B, C, H, W] or [B, C, T, H, W], with an optional mask, and starts as the
identity. None depends on where positions lie, and every linear map has a bias. The authors put the
first two inside many residual branches; here each follows a whole residual block, as the non-local
block does, so that a sweep changes one thing. Each class says how else it differs.
"""

from collections.abc import Sequence
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor, nn

from nlnet.nn import equations, padding, positions
from nlnet.nn.attention import NoWeights, weights_of
from nlnet.nn.fast import agreement
from nlnet.nn.fast.folding import apply, is_affine
from nlnet.nn.fast.operation import has_fast_form, non_local
from nlnet.nn.fast.precision import at_least_float32
from nlnet.nn.fast.products import dots

Queries = Sequence[Sequence[int]]
NARROWEST = 8  # hidden channels: a layer norm over one or two leaves next to nothing


class Relative(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.channels = channels

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        """Where `mask` [B, *positions] is False, x is padding: it is ignored, and left as it is."""
        rows = self.rows(x)
        if mask is None:
            z = self.output(rows, None)
        else:
            valid = padding.valid_positions(x, mask).flatten(1, 3)
            z = self.output(rows.where(valid, 0), valid).where(valid, rows)
        return z.to(x.dtype).mT.reshape(x.shape)

    def rows(self, x: Tensor) -> Tensor:
        """[B, C, ...] -> [B, N, C], without a copy."""
        return positions.as_video(x, self.channels, "spacetime").flatten(1, 3)

    def output(self, x: Tensor, valid: Tensor | None) -> Tensor:
        """z from x, both [B, N, C]. `valid` is [B, N, 1]."""
        raise NotImplementedError


class AttentiveRelative(Relative):
    """`output` and `weights` are made of the same methods, so an edit of one shows in both."""

    def attention(self, x: Tensor, queries: Queries) -> Tensor:
        """The weights from Q positions (t, h, w) of x to every position: [B, Q, T, H, W]."""
        for cls in type(self).__mro__:
            if "weights" in vars(cls):
                break
            if "output" in vars(cls):
                raise NoWeights(f"{cls.__name__} overrides `output`, but not `weights`")
        sizes = positions.video_sizes(x)
        _, height, width = sizes
        positions.check_queries(queries, sizes)
        i = [(t * height + h) * width + w for t, h, w in queries]
        weights = self.weights(self.rows(x).to(next(self.parameters()).dtype), i)
        return at_least_float32(weights).unflatten(2, sizes)

    def weights(self, x: Tensor, i: list[int]) -> Tensor:
        """[B, N, C] -> [B, len(i), N]. Each row sums to 1."""
        raise NotImplementedError


class SqueezeExcite(Relative):
    """z_i = x_i · 2σ(W2 ReLU(W1 mean_j x_j)), after Hu, Shen and Sun (2018).

    Theirs has σ, which would start by halving a pretrained network's features. With 2σ, and W2 at
    zero, ours starts as the identity.
    """

    def __init__(self, channels: int, *, ratio: int = 16) -> None:
        super().__init__(channels)
        hidden = _hidden_width(channels, ratio)
        self.w1, self.w2 = nn.Linear(channels, hidden), _zeros(hidden, channels)

    def output(self, x: Tensor, valid: Tensor | None) -> Tensor:
        return x * (2 * self.w2(self.w1(_mean(x, valid)).relu()).sigmoid())


class GlobalContext(AttentiveRelative):
    """z_i = x_i + W2 ReLU(LN(W1 Σ_j softmax_j(w·x_j) x_j)), after Cao et al. (2019)."""

    def __init__(self, channels: int, *, ratio: int = 16) -> None:
        super().__init__(channels)
        hidden = _hidden_width(channels, ratio)
        self.w = nn.Linear(channels, 1)
        self.w1, self.norm = nn.Linear(channels, hidden), nn.LayerNorm(hidden)
        self.w2 = _zeros(hidden, channels)

    def output(self, x: Tensor, valid: Tensor | None) -> Tensor:
        weights = self.context_weights(x, valid)
        # The same sum either way. The second lays x's gradient out as x is.
        context = (x.mT @ weights).mT if self._transposes(x) else weights.mT @ x  # [B, 1, C]
        return x + self.w2(self.norm(self.w1(context)).relu())

    def context_weights(self, x: Tensor, valid: Tensor | None) -> Tensor:
        """softmax_j(w·x_j): [B, N, 1]."""
        if self._transposes(x):
            scores = (self.w.weight.expand(x.shape[0], 1, -1) @ x.mT + self.w.bias).mT
        else:
            scores = self.w(x)
        return _softmax_over_j(scores, valid)

    def weights(self, x: Tensor, i: list[int]) -> Tensor:
        return self.context_weights(x, None).mT.repeat(1, len(i), 1)

    def _transposes(self, x: Tensor) -> bool:
        return x.stride(2) != 1 and is_affine(self.w)


class Disentangled(AttentiveRelative, agreement.HasFastForm):
    """z_i = x_i + W_z Σ_j (p_ij + u_j) g_j, after Yin et al. (2020).

    p_ij = softmax_j((θ_i - mean θ)·φ_j / (√D temperature)), and u_j = softmax_j(w·x_j).

    This is MMSegmentation's form. The positions j are not pooled, so it has four times the pairs of
    our networks' non-local block. No batch norm follows W_z.
    """

    def __init__(
        self, channels: int, *, inner_channels: int | None = None, temperature: float = 0.05
    ) -> None:
        super().__init__(channels)
        if not temperature > 0:
            raise ValueError("temperature must be above 0.")
        self.theta, self.phi, self.g, self.w_z = _embeddings(channels, inner_channels)
        self.w = nn.Linear(channels, 1)
        self.scale = self.g.out_features**-0.5 / temperature
        self.pairwise_is_softmax = self._check_pairwise()

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self.pairwise_is_softmax = self._check_pairwise()

    def _check_pairwise(self) -> bool:
        """Masks and pictures have shortcuts, which an edit of `pairwise` or of f would break."""
        if type(self).plain or not has_fast_form("gaussian"):
            return False
        block_class: Any = type(self)
        return _is_softmax(block_class, agreement.code_in(equations, Disentangled))

    def output(self, x: Tensor, valid: Tensor | None) -> Tensor:
        rows = x.contiguous()
        theta, phi, g = self.embeddings(rows, valid)
        if valid is None:
            y = self.pairwise(theta, phi, g)
        elif self.pairwise_is_softmax:
            y = padding.over_valid_keys(self.pairwise, "gaussian", theta, phi, g, valid)
        else:
            y = padding.group_by_group(self.pairwise, theta, phi, g, valid, valid)
        return x + apply(self.w_z, y + self.unary(rows, valid) @ g)

    def embeddings(self, x: Tensor, valid: Tensor | None) -> tuple[Tensor, Tensor, Tensor]:
        """θ less its mean, φ and g, each [B, N, D]. Centring φ too would change no softmax."""
        theta, phi, g = apply(self.theta, x), apply(self.phi, x), apply(self.g, x)
        return theta - _mean(theta, valid), phi, g

    def pairwise(self, theta: Tensor, phi: Tensor, g: Tensor) -> Tensor:
        """Σ_j p_ij g_j: [B, N, D]."""
        is_fast = self.pairwise_is_softmax and not self.plain
        form = non_local if is_fast else equations.plain_non_local
        return form(theta, phi, g, "gaussian", scale=self.scale)

    def unary(self, x: Tensor, valid: Tensor | None) -> Tensor:
        """u: [B, 1, N]."""
        return _softmax_over_j(self.w(x), valid).mT

    def weights(self, x: Tensor, i: list[int]) -> Tensor:
        """The mean of the two terms."""
        theta, phi, g = map(at_least_float32, self.embeddings(x, None))
        if self.pairwise_is_softmax:  # whose rows do not depend on each other
            p = equations.pair_weights(theta[:, i], phi, "gaussian", scale=self.scale)
        else:
            p = weights_of(self.pairwise, theta, phi, g)[:, i]
        return (p + self.unary(x, None)) / 2


class DoubleAttention(AttentiveRelative):
    """z_i = x_i + W_z Σ_j (Q_i·K_j) g_j, after Chen et al. (2018).

    Q is a softmax of θ over its channels, and K a softmax of φ over the positions. This is also the
    efficient attention of Shen et al. (2021), with one head. Ours has the non-local block's width,
    its W_z starts at zero, and no batch norm follows.
    """

    def __init__(self, channels: int, *, inner_channels: int | None = None) -> None:
        super().__init__(channels)
        self.theta, self.phi, self.g, self.w_z = _embeddings(channels, inner_channels)

    def output(self, x: Tensor, valid: Tensor | None) -> Tensor:
        rows = x.contiguous()
        q, k = self.factors(rows, valid)
        gathered = dots(apply(self.g, rows).mT, k.mT)  # [B, D, D]: no pair is ever formed
        return x + apply(self.w_z, dots(q, gathered))

    def factors(self, x: Tensor, valid: Tensor | None) -> tuple[Tensor, Tensor]:
        """Q and K, each [B, N, D]."""
        return apply(self.theta, x).softmax(2), _softmax_over_j(apply(self.phi, x), valid)

    def weights(self, x: Tensor, i: list[int]) -> Tensor:
        q, k = self.factors(x, None)
        return q[:, i] @ k.mT


@cache
def _is_softmax(block_class: type[Disentangled], code: object) -> bool:
    def check() -> None:
        agreement.refuse_overrides(block_class, ["pairwise"])
        block = object.__new__(block_class)
        nn.Module.__init__(block)
        block.pairwise_is_softmax, block.scale = False, agreement.SCALE
        softmax = partial(non_local, kind="gaussian", scale=block.scale)
        agreement.compare_operations(block.pairwise, softmax)

    return agreement.passes(check, block_class.__name__)


def _mean(x: Tensor, valid: Tensor | None) -> Tensor:
    """Over the positions: [B, N, C] -> [B, 1, C]."""
    count = x.shape[1] if valid is None else valid.sum(1, keepdim=True).clamp(min=1)
    terms = at_least_float32(x if valid is None else x.where(valid, 0))
    return (terms.sum(1, keepdim=True) / count).to(x.dtype)


def _softmax_over_j(scores: Tensor, valid: Tensor | None) -> Tensor:
    lowest = torch.finfo(scores.dtype).min  # not -inf, which gives NaN if all is padding
    return (scores if valid is None else scores.where(valid, lowest)).softmax(1)


def _hidden_width(channels: int, ratio: int) -> int:
    if ratio < 1:
        raise ValueError("ratio must be at least 1.")
    return max(channels // ratio, NARROWEST)


def _embeddings(channels: int, inner_channels: int | None) -> list[nn.Linear]:
    """θ, φ and g as the non-local block starts them, and W_z."""
    inner = max(channels // 2, 1) if inner_channels is None else inner_channels
    if inner < 1:
        raise ValueError("inner_channels must be at least 1.")
    layers = [_zeros(channels, inner) for _ in range(3)]
    for layer in layers:
        nn.init.normal_(layer.weight, std=0.01)
    return [*layers, _zeros(inner, channels)]


def _zeros(inputs: int, outputs: int) -> nn.Linear:
    layer = nn.Linear(inputs, outputs)
    nn.init.zeros_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer
