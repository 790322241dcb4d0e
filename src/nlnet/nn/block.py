"""The non-local block: z_i = W_z y_i + x_i, the paper's Eq. (6)."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from nlnet.nn import positions
from nlnet.nn.equations import pair_weights, w_f_size
from nlnet.nn.fast.folding import fast_branch
from nlnet.nn.fast.layout import channels_last, laid_out_as
from nlnet.nn.fast.precision import at_least_float32, without_autocast
from nlnet.nn.norm import FrozenBatchNorm
from nlnet.nn.options import EXTENTS, KINDS, NORMS, POSITIONS, SUBSAMPLES, check_choice
from nlnet.nn.padding import valid_positions
from nlnet.nn.relatives import Disentangled

INITIAL_STD = 0.01  # as in the authors' release
INITIAL_F = 0.3  # the concatenation's f for a pair of zero features


class NonLocalBlock(nn.Module):
    """A non-local block for [B, C, L], [B, C, H, W] or [B, C, T, H, W]. It starts as the identity.

    Args:
        channels: C, of both input and output.
        kind: the pairwise function f, one of `KINDS`.
        inner_channels: D, the width of θ, φ and g. Half of C by default.
        extent: the positions j that i draws on: all ("spacetime"), those in its frame ("space"),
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
        self.plain = False  # see `use_plain_form`

        # The paper's 1×1×1 convolutions are linear maps of each position's channels.
        self.theta = nn.Identity() if kind == "gaussian" else nn.Linear(channels, inner)
        self.phi = nn.Identity() if kind == "gaussian" else nn.Linear(channels, inner)
        self.g = nn.Linear(channels, inner)
        size = w_f_size(kind, inner)
        self.w_f = nn.Parameter(torch.empty(size)) if size else None
        self.w_z = nn.Linear(inner, channels)
        self.norm: nn.BatchNorm1d | FrozenBatchNorm | nn.Identity = nn.Identity()
        if norm == "batch":
            self.norm = nn.BatchNorm1d(channels)
        elif norm == "frozen":
            self.norm = FrozenBatchNorm(channels, learn_affine=True)
        self.reset_parameters()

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
        if self.plain and mask is None:
            embed_i, *embed_j = positions.with_code(self.position, self.theta, self.phi, self.g)
            theta = self.group(embed_i(x_i))  # [groups, N, D]
            phi, g = map(self.group, positions.at_j(x_i, self.subsample, *embed_j))
            y = pair_weights(theta, phi, self.kind, w_f=self.w_f, scale=self.scale) @ g  # Eq. (1)
            w_z_y = self.norm(self.w_z(y).flatten(0, 1))
        else:  # the default: the same result, without storing every pair
            w_z_y = fast_branch(self, x_i, None if mask is None else valid_positions(x, mask))
        return x + laid_out_as(x, positions.like_input(w_z_y, x, self.extent))  # Eq. (6)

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
        x_i = self.as_video(x).to(self.g.weight.dtype)
        theta, embed_j = positions.with_code(self.position, self.theta, self.phi)
        positions.check_queries(queries, x_i.shape[1:4])
        run = positions.run_length(x_i.shape[1], self.group_frames)
        w_f = None if self.w_f is None else at_least_float32(self.w_f)
        with without_autocast(x):
            phi = at_least_float32(positions.at_j(x_i, self.subsample, embed_j)[0])
            weights = phi.new_zeros(len(x), len(queries), *phi.shape[1:4])
            for row, (t, h, w) in enumerate(queries):
                first = t - t % run
                seen: tuple[slice, ...] = (slice(None), slice(first, first + run))
                if self.extent == "time":
                    seen = (*seen, slice(h, h + 1), slice(w, w + 1))
                query = at_least_float32(theta(x_i[:, :, h, w, None, None])[:, t, 0])
                keys = phi[seen]
                f = pair_weights(query, keys.flatten(1, 3), self.kind, w_f=w_f, scale=self.scale)
                weights[:, row][seen] = f.reshape(keys.shape[:4])
        return weights

    def extra_repr(self) -> str:
        options = f"extent={self.extent}, subsample={self.subsample}, position={self.position}"
        return f"{self.channels}, {self.kind}, {options}"


def use_plain_form(model: nn.Module) -> None:
    """Make every block in `model` compute the equations as written, with every pair stored.

    Second derivatives and `torch.func` need this: torch lacks them for parts of the fast forms.
    """
    for module in model.modules():
        if isinstance(module, NonLocalBlock | Disentangled):
            module.plain = True
