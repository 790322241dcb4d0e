"""Laying a block's input out as positions i, and finding the positions j that each one sees."""

import math
from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

Layer = Callable[[Tensor], Tensor]


def video_sizes(x: Tensor) -> tuple[int, ...]:
    """T, H and W of [B, C, ...]. An image is one frame; a sequence is one row of it."""
    return (1, 1, *x.shape[2:])[-3:]


def as_video(x: Tensor, channels: int, extent: str, position: str = "none") -> Tensor:
    """[B, C, ...] -> [B, T, H, W, C]."""
    if x.dim() not in (3, 4, 5) or x.shape[1] != channels:
        raise ValueError(
            "The input must be [B, C, L], [B, C, H, W] or [B, C, T, H, W] with "
            f"C = {channels}, not {list(x.shape)}."
        )
    if x.dim() != 5 and "time" in (extent, position):
        option = "extent" if extent == "time" else "position"
        raise ValueError(f"{option}=time needs a video, [B, C, T, H, W]. Leave it out.")
    return x.movedim(1, -1).reshape(x.shape[0], *video_sizes(x), channels)


def pool(x: Tensor, function: Callable[..., Tensor] = F.max_pool2d) -> Tensor:
    """Pool each frame by 2: [B, T, H, W, C] -> [B, T, H // 2, W // 2, C], but never to 0."""
    batch, frames, height, width, _ = x.shape
    images = x.flatten(0, 1).movedim(-1, 1)
    pooled = function(images, (2 if height > 1 else 1, 2 if width > 1 else 1))
    return pooled.movedim(1, -1).unflatten(0, (batch, frames))


def time_code(like: Tensor, valid: Tensor | None = None) -> Tensor:
    """Sinusoids of each frame's place in its clip, to add to [B, T, H, W, D]: [B, T, 1, 1, D].

    Each pair of channels holds cos(π k u) and sin(π k u), where u = (t + ½) / T and k rises from 1
    towards 4. So they make from half a turn to two turns over the clip, whatever its length.
    Frames that are not `valid` anywhere do not count.
    """
    frames, width = like.shape[1], like.shape[-1]
    real = like.new_ones(1, frames, 1, 1, 1) if valid is None else valid.any((2, 3), keepdim=True)
    real = real.to(torch.promote_types(like.dtype, torch.float32))
    place = (real.cumsum(1) - 0.5) / real.sum(1, keepdim=True).clamp(min=1)  # from 0 to 1
    channel = torch.arange(width, device=like.device, dtype=real.dtype)
    odd = channel % 2  # has the sine of its neighbour's angle
    half_turns = 4 ** ((channel - odd) / width)
    return torch.cos(math.pi * (place * half_turns - odd / 2)).to(like.dtype)


def check_queries(queries: Sequence[Sequence[int]], sizes: Sequence[int]) -> None:
    for query in queries:
        if not all(0 <= i < size for i, size in zip(query, sizes, strict=True)):
            raise ValueError(f"The query {tuple(query)} lies outside a map of {list(sizes)}.")


def run_length(frames: int, group_frames: int | None) -> int:
    """How many consecutive frames see each other."""
    if group_frames is None:
        return frames
    run = min(group_frames, frames)
    if frames % run:
        raise ValueError(f"{frames} frames do not divide into groups of {run}.")
    return run


def group(x: Tensor, extent: str, group_frames: int | None) -> Tensor:
    """[B, T, H, W, C] -> [groups, positions, C]."""
    if extent == "time":
        return x.permute(0, 2, 3, 1, 4).flatten(0, 2)
    frames = x.shape[1]
    run = run_length(frames, group_frames)
    return x.unflatten(1, (frames // run, run)).flatten(2, 4).flatten(0, 1)


def like_input(y: Tensor, x: Tensor, extent: str) -> Tensor:
    """Undo `group` and `as_video`: [groups · positions, C] -> the shape and type of x."""
    y = y.to(x.dtype)
    batch, channels = x.shape[:2]
    t, h, w = video_sizes(x)
    if extent == "time":
        return y.reshape(batch, h, w, t, channels).permute(0, 4, 3, 1, 2)
    return y.reshape(batch, t, h, w, channels).movedim(-1, 1).reshape(x.shape)
