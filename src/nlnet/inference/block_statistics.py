"""Statistics of what a trained block adds, and of how it spreads its weights."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nlnet.nn.positions import run_length


class Unavailable(Exception):
    """Why a block has no such statistic or intervention. The text goes into the report."""


def frames_in_reach(block: Any, frames: int) -> int:
    """How many of its input's frames a query attends to."""
    if getattr(block, "extent", None) == "space":
        return 1
    return run_length(frames, getattr(block, "group_frames", None))


def positions_in_reach(block: Any, frames: int, height: int, width: int) -> int:
    """How many positions j a query attends to."""
    in_a_frame = 1 if getattr(block, "extent", None) == "time" else height * width
    return frames_in_reach(block, frames) * in_a_frame


def share_of_output(x: Tensor, z: Tensor) -> Tensor:
    """‖z − x‖ / ‖z‖ for each clip: [B]."""
    axes = (1, 2, 3, 4)
    return torch.linalg.vector_norm(z - x, dim=axes) / torch.linalg.vector_norm(z, dim=axes)


def weight_statistics(
    block: Any, x: Tensor, pairs: int, rng: np.random.Generator
) -> dict[str, Any]:
    """Samples of each statistic, from `pairs` random pairs of queries. NaN stands for none.

    Each query's weights are first scaled so that their absolute values sum to 1.
    """
    if not hasattr(block, "attention"):
        raise Unavailable("it has no attention(x, queries)")
    frames, height, width = x.shape[2:]
    run, is_time = frames_in_reach(block, frames), getattr(block, "extent", None) == "time"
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
    sizes, reach = weights.abs(), positions_in_reach(block, *weights.shape[2:])
    own_frame = sizes.sum((3, 4))[:, range(len(queries)), queries[:, 0].tolist()]
    statistics = {"other_frames": (1 - own_frame).clamp(min=0)}
    statistics["other_frames_if_uniform"] = torch.tensor(1 - 1 / run)
    if reach > 1:
        statistics["entropy"] = torch.special.entr(sizes).sum((2, 3, 4)) / math.log(reach)
    if box.prod() > 1:
        apart = weights[:, :pairs] - weights[:, pairs:]
        statistics["query_difference"] = apart.abs().sum((2, 3, 4)) / 2
    return statistics
