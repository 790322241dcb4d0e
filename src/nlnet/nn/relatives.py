"""Four later blocks that also give each position the context of all others.

Each takes [B, C, L], [B, C, H, W] or [B, C, T, H, W], with an optional mask, and starts as the
identity. None depends on where positions lie, and every linear map has a bias. The authors put the
first two inside many residual branches; here each follows a whole residual block, as the non-local
block does, so that a sweep changes one thing. Each class says how else it differs.
"""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor, nn

from nlnet.nn import padding, positions
from nlnet.nn.equations import pair_weights, plain_non_local
from nlnet.nn.fast.folding import apply, is_affine
from nlnet.nn.fast.operation import non_local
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
    def attention(self, x: Tensor, queries: Queries) -> Tensor:
        """The weights from Q positions (t, h, w) of x to every position: [B, Q, T, H, W]."""
        _, height, width = sizes = positions.video_sizes(x)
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
        if x.stride(2) == 1 or not is_affine(self.w):
            context = _softmax_over_j(self.w(x), valid).mT @ x  # [B, 1, C]
        else:  # the same, transposed, so that x's gradients are laid out as x is
            scores = self.w.weight.expand(x.shape[0], 1, -1) @ x.mT + self.w.bias
            context = (x.mT @ _softmax_over_j(scores.mT, valid)).mT
        return x + self.w2(self.norm(self.w1(context)).relu())

    def weights(self, x: Tensor, i: list[int]) -> Tensor:
        return self.w(x).softmax(1).mT.repeat(1, len(i), 1)


class Disentangled(AttentiveRelative):
    """z_i = x_i + W_z Σ_j (p_ij + u_j) g_j, after Yin et al. (2020).

    p_ij = softmax_j((θ_i - mean θ)·φ_j / (√D temperature)), and u_j = softmax_j(w·x_j).

    This is MMSegmentation's form. The positions j are not pooled, so it has four times the pairs of
    our networks' non-local block. No batch norm follows W_z.
    """

    plain = False  # see `use_plain_form`

    def __init__(
        self, channels: int, *, inner_channels: int | None = None, temperature: float = 0.05
    ) -> None:
        super().__init__(channels)
        if not temperature > 0:
            raise ValueError("temperature must be above 0.")
        self.theta, self.phi, self.g, self.w_z = _embeddings(channels, inner_channels)
        self.w = nn.Linear(channels, 1)
        self.scale = self.g.out_features**-0.5 / temperature

    def output(self, x: Tensor, valid: Tensor | None) -> Tensor:
        rows = x.contiguous()
        theta, phi, g = (apply(layer, rows) for layer in (self.theta, self.phi, self.g))
        theta = theta - _mean(theta, valid)  # centring φ too would change no softmax
        form = plain_non_local if self.plain else non_local
        pairwise = partial(form, kind="gaussian", scale=self.scale)
        if valid is None:
            y = pairwise(theta, phi, g)
        else:
            y = padding.over_valid_keys(pairwise, "gaussian", theta, phi, g, valid)
        unary = _softmax_over_j(self.w(rows), valid).mT @ g
        return x + apply(self.w_z, y + unary)

    def weights(self, x: Tensor, i: list[int]) -> Tensor:
        """The mean of the two terms."""
        theta, phi = at_least_float32(self.theta(x)), at_least_float32(self.phi(x))
        p = pair_weights(theta[:, i] - _mean(theta, None), phi, "gaussian", scale=self.scale)
        return (p + self.w(x).softmax(1).mT) / 2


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
        theta, phi, g = (apply(layer, rows) for layer in (self.theta, self.phi, self.g))
        gathered = dots(g.mT, _softmax_over_j(phi, valid).mT)  # [B, D, D]: no pair is ever formed
        return x + apply(self.w_z, dots(theta.softmax(2), gathered))

    def weights(self, x: Tensor, i: list[int]) -> Tensor:
        return self.theta(x[:, i]).softmax(2) @ self.phi(x).softmax(1).mT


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
