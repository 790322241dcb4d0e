"""Stand-ins for a trained block that lack one of its abilities, and figures of what it does."""

import math
from copy import copy
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from nlnet.nn import positions
from nlnet.nn.block import NonLocalBlock
from nlnet.nn.relatives import Disentangled, DoubleAttention, GlobalContext

FIGURES = {
    "share": "share of output",
    "entropy": "entropy",
    "query_difference": "queries differ",
    "other_frames": "on other frames",
    "other_frames_if_uniform": "if uniform",
}


class Unavailable(Exception):
    """Why a block cannot offer something, in words for the table."""


class Uniform(nn.Module):
    """The block with each query's weights replaced by their mean, which keeps their sum."""

    def __init__(self, block: Any, x: Tensor) -> None:
        super().__init__()
        self.block = block
        known = type(block) in (NonLocalBlock, Disentangled, DoubleAttention, GlobalContext)
        if not known and not hasattr(block, "with_uniform_weights"):
            shows = hasattr(block, "attention")
            raise Unavailable("it has no with_uniform_weights(x)" if shows else "it has no weights")

    def forward(self, x: Tensor) -> Tensor:
        block = self.block
        if hasattr(block, "with_uniform_weights"):
            return block.with_uniform_weights(x.contiguous())  # as a user's `forward` gets it
        if isinstance(block, GlobalContext):
            with block.w.register_forward_hook(lambda *call: torch.zeros_like(call[2])):
                return block(x)
        # Σ_j mean(w_i) g_j = Σ_j w_ij mean(g), so level the values, and no pair need be stored.
        with block.g.register_forward_hook(lambda *call: self._level(call[2])):
            return block(x)

    def _level(self, g: Tensor) -> Tensor:
        block = self.block
        if not isinstance(block, NonLocalBlock):
            return g.mean(1, keepdim=True).expand_as(g).contiguous()  # [B, N, D]
        # The block goes on to add its code of time, and to pool. The mean is of what that gives.
        code = positions.time_code(g) if block.position == "time" else 0
        values = (positions.pool(g) if block.subsample == "after" else g) + code
        if block.extent == "time":
            return values.mean(1, keepdim=True).expand_as(g) - code
        run = positions.run_length(g.shape[1], block.group_frames)
        means = values.unflatten(1, (-1, run)).mean((2, 3, 4)).repeat_interleave(run, 1)
        return means[:, :, None, None].expand_as(g) - code


class WithinFrame(nn.Module):
    """The block with each position drawing only on its own frame."""

    def __init__(self, block: Any, x: Tensor) -> None:
        super().__init__()
        if _frames_in_reach(block, x.shape[2]) == 1:
            raise Unavailable("it sees one frame already")
        self.block = block
        if type(block) is NonLocalBlock:  # Its frames must keep their places in time.
            self.block = copy(block)  # which shares the weights
            self.block.group_frames = 1
            if block.extent == "time":  # which leaves a position only itself
                self.block.group = lambda x: block.group(x).flatten(0, 1)[:, None]

    def forward(self, x: Tensor) -> Tensor:
        if type(self.block) is NonLocalBlock:
            return self.block(x)
        frames = x.transpose(1, 2).flatten(0, 1)[:, :, None]  # each a clip of its own
        return self.block(frames).squeeze(2).unflatten(0, (len(x), -1)).transpose(1, 2)


def share_of_output(x: Tensor, z: Tensor) -> Tensor:
    """‖z − x‖ / ‖z‖ for each clip: [B]."""
    added, whole = (torch.linalg.vector_norm(t, dim=(1, 2, 3, 4)) for t in (z - x, z))
    return added / whole


def weight_figures(block: Any, x: Tensor, pairs: int, rng: np.random.Generator) -> dict[str, Any]:
    """Some values of each figure, from so many random pairs of queries. NaN stands for none."""
    if not hasattr(block, "attention"):
        raise Unavailable("it has no attention(x, queries)")
    frames, height, width = x.shape[2:]
    run, is_time = _frames_in_reach(block, frames), getattr(block, "extent", None) == "time"
    # The two of a pair have the same reach, or they would differ for that reason alone.
    box: Any = np.array((run, 1, 1) if is_time else (run, height, width))
    first = rng.integers((frames, height, width), size=(pairs, 3))
    places = np.ravel_multi_index((first % box).T, box) + rng.integers(1, max(box.prod(), 2), pairs)
    second = first // box * box + np.stack(np.unravel_index(places % box.prod(), box), axis=1)
    queries = np.concatenate([first, second])

    weights = block.attention(x, list(map(tuple, queries.tolist()))).float()
    if weights.dim() != 5 or weights.shape[:3] != (len(x), len(queries), frames):
        raise Unavailable("its attention does not return [B, queries, T, H, W]")
    # A dot product's weights have signs and any sum. A query with only zeros becomes NaN.
    weights = weights / weights.abs().sum((2, 3, 4), keepdim=True)
    sizes, reach = weights.abs(), run if is_time else run * math.prod(weights.shape[3:])
    own_frame = sizes.sum((3, 4))[:, range(len(queries)), queries[:, 0].tolist()]
    figures = {"other_frames": (1 - own_frame).clamp(min=0)}
    figures["other_frames_if_uniform"] = torch.tensor(1 - 1 / run)
    if reach > 1:
        figures["entropy"] = torch.special.entr(sizes).sum((2, 3, 4)) / math.log(reach)
    if box.prod() > 1:
        apart = weights[:, :pairs] - weights[:, pairs:]
        figures["query_difference"] = apart.abs().sum((2, 3, 4)) / 2
    return figures


def _frames_in_reach(block: Any, frames: int) -> int:
    if getattr(block, "extent", None) == "space":
        return 1
    return positions.run_length(frames, getattr(block, "group_frames", None))
