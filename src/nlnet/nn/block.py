"""The non-local block: z_i = W_z y_i + x_i, the paper's Eq. (6).

Edit it, or override a part in a subclass, and that is what trains. The faster substitute in
fast/folding.py runs only while it agrees with `response`, which is checked as a block is built.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from nlnet.nn import attention, equations, padding, positions
from nlnet.nn.fast import folding
from nlnet.nn.fast.agreement import HasFastForm
from nlnet.nn.fast.layout import channels_last, laid_out_as
from nlnet.nn.fast.operation import has_fast_form, non_local
from nlnet.nn.norm import FrozenBatchNorm
from nlnet.nn.options import EXTENTS, KINDS, NORMS, POSITIONS, SUBSAMPLES, check_choice

INITIAL_STD = 0.01  # as in the authors' release
INITIAL_F = 0.3  # the concatenation's f for a pair of zero features


class NonLocalBlock(HasFastForm):
    """A non-local block for [B, C, L], [B, C, H, W] or [B, C, T, H, W]. It starts as the identity.

    Args:
        channels: C, of both input and output.
        kind: the pairwise function f, one of `KINDS`.
        inner_channels: D, the width of θ, φ and g. Half of C by default.
        extent: the positions j that i attends to: all ("spacetime"), those in its frame ("space"),
            or its own location in every frame ("time").
        subsample: max-pool the positions j by 2 in each spatial axis (a sequence along its one
            axis), "before" or "after" φ and g. An odd last row or column is dropped. Nothing is
            pooled when the extent is "time".
        scale: multiply the embedded Gaussian's logits by D^-0.5. Other kinds are not affected.
        norm: what follows W_z: "batch" norm, "frozen" (fixed statistics, learned scale and
            shift) or "none".
        group_frames: cut a video into runs of this many frames, each a spacetime of its own.
        position: "time" adds a code of the frame's place in the clip to θ, φ and g. With "none",
            as in the paper, the block cannot tell a clip from its reverse.
    """

    position = "none"  # blocks pickled by 0.2.0 have no such attribute

    def __init__(
        self,
        channels: int,
        kind: str = "embedded_gaussian",
        *,
        inner_channels: int | None = None,
        extent: str = "spacetime",
        subsample: str = "none",
        scale: bool = False,
        norm: str = "batch",
        group_frames: int | None = None,
        position: str = "none",
    ) -> None:
        super().__init__()
        check_choice("kind", kind, KINDS)
        check_choice("extent", extent, EXTENTS)
        check_choice("subsample", subsample, SUBSAMPLES)
        check_choice("norm", norm, NORMS)
        check_choice("position", position, POSITIONS)
        inner = max(channels // 2, 1) if inner_channels is None else inner_channels
        if channels < 1 or inner < 1:
            raise ValueError("channels and inner_channels must be at least 1.")
        if group_frames is not None and (group_frames < 1 or extent != "spacetime"):
            raise ValueError("group_frames must be at least 1, and needs extent=spacetime.")

        self.channels = channels
        self.kind = kind
        self.extent = extent
        self.subsample = "none" if extent == "time" else subsample
        self.scale = inner**-0.5 if scale and kind == "embedded_gaussian" else 1.0
        self.group_frames = 1 if extent == "space" else group_frames
        self.position = position

        # The paper's 1×1×1 convolutions are linear maps of each position's channels.
        self.theta = nn.Identity() if kind == "gaussian" else nn.Linear(channels, inner)
        self.phi = nn.Identity() if kind == "gaussian" else nn.Linear(channels, inner)
        self.g = nn.Linear(channels, inner)
        size = equations.w_f_size(kind, inner)
        self.w_f = nn.Parameter(torch.empty(size)) if size else None
        self.w_z = nn.Linear(inner, channels)
        self.norm: nn.BatchNorm1d | FrozenBatchNorm | nn.Identity = nn.Identity()
        if norm == "batch":
            self.norm = nn.BatchNorm1d(channels)
        elif norm == "frozen":
            self.norm = FrozenBatchNorm(channels, learn_affine=True)
        self.reset_parameters()
        self.fast_form_agrees = folding.agrees_with(self)

    def reset_parameters(self) -> None:
        for layer in (self.theta, self.phi, self.g, self.w_z):
            if isinstance(layer, nn.Linear):
                nn.init.normal_(layer.weight, std=INITIAL_STD)
                nn.init.zeros_(layer.bias)
        if self.w_f is not None:
            nn.init.normal_(self.w_f, std=INITIAL_STD)
        if self.kind == "concatenation":
            # Features share a large mean, so w_fᵀ[θ, φ] has much the same sign for all pairs. Once
            # that is negative, the ReLU passes no gradient ever again. θ's bias starts it positive.
            w_theta = self.get_parameter("w_f").detach().chunk(2)[0]
            self.get_parameter("theta.bias").data = INITIAL_F * w_theta / w_theta.square().sum()
        # One zero makes the block the identity. Two would leave it without any gradient.
        if isinstance(self.norm, nn.Identity):
            nn.init.zeros_(self.w_z.weight)
        else:
            nn.init.zeros_(self.norm.weight)
            nn.init.zeros_(self.norm.bias)

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        """Where `mask` [B, *positions] is False, x is padding: it is ignored, and left as it is."""
        x_i = self.as_video(channels_last(x)).contiguous()  # [B, T, H, W, C]
        valid = None
        if mask is not None:
            valid = padding.valid_positions(x, mask)
            x_i = x_i.where(valid, 0)  # padding may hold anything, even NaN
        if self.runs_fast_form():
            w_z_y = folding.fast_response(self, x_i, valid)
        else:
            w_z_y = self.response(x_i, valid)
        return x + laid_out_as(x, positions.like_input(w_z_y, x, self.extent))  # Eq. (6)

    def response(self, x_i: Tensor, valid: Tensor | None) -> Tensor:
        """W_z y and its norm: [B, T, H, W, C] -> [groups · positions, C].

        `valid` is None, unless the input has padding.
        """
        theta = self.group(self.embed(self.theta, x_i, valid))

        x_j = padding.pool(x_i, valid) if self.subsample == "before" else x_i
        phi = self.embed(self.phi, x_j, valid)
        g = self.embed(self.g, x_j, valid)
        if self.subsample == "after":
            phi, g = padding.pool(phi, valid), padding.pool(g, valid)
        phi, g = self.group(phi), self.group(g)

        if valid is None:
            y = self.attend(theta, phi, g)
        else:
            y = padding.without_padding(self, self.attend, theta, phi, g, valid)
        return padding.normalise(self, self.w_z(y), valid)

    def attend(self, theta: Tensor, phi: Tensor, g: Tensor) -> Tensor:
        """y, by Eq. (1): [groups, N, D], [groups, M, D], [groups, M, D] -> [groups, N, D]."""
        return equations.plain_non_local(theta, phi, g, self.kind, w_f=self.w_f, scale=self.scale)

    def embed(self, layer: positions.Layer, x: Tensor, valid: Tensor | None) -> Tensor:
        """θ, φ or g of each position: [B, T, H, W, C] -> [B, T, H, W, D]."""
        embedded = layer(x)
        if self.position == "time":
            return embedded + positions.time_code(embedded, valid)
        return embedded

    def as_video(self, x: Tensor) -> Tensor:
        return positions.as_video(x, self.channels, self.extent, self.position)

    def group(self, x: Tensor) -> Tensor:
        """[B, T, H, W, C] -> [groups, positions, C], where a group's positions see each other."""
        return positions.group(x, self.extent, self.group_frames)

    def attention(self, x: Tensor, queries: Sequence[Sequence[int]]) -> Tensor:
        """f / C from Q positions (t, h, w) of the input x to every position j: [B, Q, T, H', W'].

        H' and W' are the sizes after pooling. Positions outside a query's extent have weight 0.
        An image is one frame and a sequence one row, so their queries are (0, h, w) and (0, 0, w).
        """
        return attention.query_weights(self, x, queries)

    def with_uniform_weights(self, x: Tensor) -> Tensor:
        """The output if each query's weights were replaced by their mean, which keeps their sum."""
        operation: equations.Operation = self.attend
        if self.runs_fast_form():
            operation = partial(non_local, kind=self.kind, w_f=self.w_f, scale=self.scale)

        def attend(theta: Tensor, phi: Tensor, g: Tensor) -> Tensor:
            # Σ_j mean(f_i) g_j = Σ_j f_ij mean(g), so it is enough to average the values.
            return operation(theta, phi, g.mean(1, keepdim=True).expand_as(g))

        return attention.run_with(attention.shallow_copy(self), attend, x)

    def is_the_papers(self) -> bool:
        """Whether its code agreed with the fast form, and its f has not been replaced since."""
        return self.fast_form_agrees and has_fast_form(self.kind)

    def runs_fast_form(self) -> bool:
        """Whether the substitute runs in place of `response`."""
        was_assigned = any(name in self.__dict__ for name in folding.REPLACED)
        return self.is_the_papers() and not self.plain and not was_assigned

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        # The code may have been edited since the block was pickled.
        self.fast_form_agrees = folding.agrees_with(self)

    def extra_repr(self) -> str:
        options = f"extent={self.extent}, subsample={self.subsample}, position={self.position}"
        return f"{self.channels}, {self.kind}, {options}"


def use_plain_form(model: nn.Module) -> None:
    """Make every block in `model` compute the equations as written, with every pair stored.

    Second derivatives and `torch.func` need this: torch lacks them for parts of the fast forms.
    """
    for module in model.modules():
        if isinstance(module, HasFastForm):
            module.plain = True
