"""One query's weights in one block, placed in the video's own frames and pixels."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from nlnet.data.clips import to_test_size
from nlnet.data.sampling import Segment, Timeline
from nlnet.data.video import open_video
from nlnet.errors import InputError
from nlnet.inference.attention.positions import Axis, layer_axes
from nlnet.inference.block_statistics import positions_in_reach
from nlnet.inference.views import finite, pool_logits
from nlnet.models.base import VideoModel, block_key
from nlnet.models.slowfast import SlowFast, slow_frames
from nlnet.nn.attention import NoWeights
from nlnet.preprocessing import Levels

QUERIES_TRIED = 100
NEARLY_UNIFORM = 0.98  # in normalised entropy

Point = tuple[float, float]  # x, y


class VideoPosition(NamedTuple):
    """Frames count from 0, and the top left pixel has its centre at x = y = 0."""

    frame: int
    x: float
    y: float
    step: int  # along the block's time axis


@dataclass(frozen=True, kw_only=True, eq=False)
class Attention:
    """`weights[t, h, w]` belongs to the pixel (`xs[w]`, `ys[h]`) of frame `frames[t]`."""

    block: str  # the layer that it follows, such as "res4.4"
    kind: str
    weights: np.ndarray  # f / C for each position j, [T, H', W']; 0 outside the block's extent
    reach: int  # the number of positions j within that extent
    query: VideoPosition
    query_index: tuple[int, int, int]  # (t, h, w) in the block's input
    xs: np.ndarray  # the centres of the receptive fields, [W']
    ys: np.ndarray  # [H']
    times: np.ndarray  # [T], which may fall between frames
    frames: np.ndarray  # for each of `times`, the nearest frame that the network read
    cell: tuple[float, float]  # the spacing of `xs` and of `ys`
    clip: np.ndarray  # the frames that the network was given
    crop: tuple[float, float, float, float]  # the part that it saw: left, top, right, bottom
    predicted: tuple[int, str, float]  # this view's likeliest class: number, name, probability
    levels: Levels | None = None  # with which the network read images of over 8 bits

    @property
    def relative(self) -> np.ndarray:
        """`weights` in multiples of what each position would have if all in reach were equal."""
        return self.weights * self.reach / (abs(self.weights).sum() or 1)

    @property
    def entropy(self) -> float:
        """Normalised, of the absolute weights: 1 if all are equal, and 0 for one alone."""
        shares = abs(self.relative[self.weights != 0]) / self.reach
        return float(abs(shares @ np.log(shares)) / np.log(self.reach)) if self.reach > 1 else 1.0

    def describe_weights(self) -> str:
        if not self.weights.any():
            return "all 0 for this query"
        largest, is_signed = abs(self.relative).max(), self.weights.min() < 0 < self.weights.max()
        text = f"normalised entropy {self.entropy:.3f}, largest {largest:.1f}× uniform"
        return text if is_signed or self.entropy < NEARLY_UNIFORM else f"nearly uniform: {text}"

    def strongest(self, count: int = 20) -> list[tuple[VideoPosition, float]]:
        """The positions of greatest absolute weight, strongest first. None has weight 0."""
        order = np.argsort(-abs(self.weights), axis=None, kind="stable")[:count]
        indices = np.transpose(np.unravel_index(order, self.weights.shape)).tolist()
        found = []
        for t, h, w in indices:
            position = VideoPosition(int(self.frames[t]), float(self.xs[w]), float(self.ys[h]), t)
            if self.weights[t, h, w] != 0:
                found.append((position, float(self.weights[t, h, w])))
        return found


@torch.no_grad()
def attend(
    model: VideoModel,
    path: Path,
    folder_fps: float,
    block: str | None,
    frame: int | None,
    point: Point | None,
    segment: Segment | None = None,
) -> Attention:
    """Run one view of a video or segment, and return the weights f / C nearest to the query.

    The view is the middle clip's middle crop, moved if it does not hold the query. A `frame` or
    `point` that is left out is put on what moves most; see `_queries`.
    """
    place = _choose_block(model, block)
    module: Any = model.non_local[block_key(place)]
    kind = model.spec.blocks[place]
    if not callable(getattr(module, "attention", None)):
        raise InputError(
            f"The block {kind} has no weights to draw. A block offers them with a method "
            "attention(x, queries) -> [B, queries, T, H, W], as NonLocalBlock does."
        )
    clip_length, size = model.preprocessing.frames, model.preprocessing.test_size
    time, rows, columns = layer_axes(model, place, (clip_length, size, size))
    centres = time.centres
    if isinstance(model, SlowFast):  # no stride tells its slow frames, which are unevenly spaced
        centres = np.array(slow_frames(clip_length, model.conv1.alpha))
    # For each time step, the one or two frames nearest to its centre that the network reads.
    read = np.arange(0, clip_length, model.spec.frame_step)
    nearest_read = [read[row == row.min()] for row in abs(centres[:, None] - read)]

    with open_video(path, model.preprocessing.levels) as video:
        if frame is not None and not 0 <= frame < video.frames:
            raise InputError(f"{path} has no frame {frame}. Choose from 0 to {video.frames - 1}.")
        if point and not (-0.5 <= point[0] < video.width and -0.5 <= point[1] < video.height):
            raise InputError(
                f"The point {point[0]:g} {point[1]:g} is outside {path}. "
                f"Choose x from 0 to {video.width - 1} and y from 0 to {video.height - 1}."
            )
        one_clip = replace(model.preprocessing, test_clips=1)
        timeline = Timeline(video, one_clip, folder_fps, model.spec.frame_step, segment)
        ticks = timeline.test_clips()[0]
        if frame is not None:
            seconds = frame / timeline.rate if video.times is None else video.times[frame]
            tick = timeline.tick_at(seconds)
            if segment and not 0 <= tick < timeline.length:
                raise InputError(f"Frame {frame} is at {seconds:.2f} s, outside the segment.")
            # A window stays around its segment, which it may exceed.
            if not timeline.spans_all and not (segment and one_clip.window):
                ticks = _move_clip(ticks, timeline.length, np.concatenate(nearest_read), tick)
        clip = timeline.frames_at(ticks)
        pictures = video.gather(clip.tolist(), lambda each: to_test_size(each, one_clip))
    height, width = pictures.shape[1:3]
    y_scale, x_scale = video.height / height, video.width / width
    top = _crop_start(height, size, (point[1] + 0.5) / y_scale if point else None)
    left = _crop_start(width, size, (point[0] + 0.5) / x_scale if point else None)
    pixels = pictures[:, top : top + size, left : left + size]
    rows, columns = rows.in_original(top, y_scale), columns.in_original(left, x_scale)

    seen = []
    with module.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0].clone())):
        device = next(model.parameters()).device
        logits = finite(model(model.preprocessing.normalise(pixels[None].to(device))))
    x = seen[0]  # [1, C, T', H', W']
    frames = _frames_to_show(clip, nearest_read, pixels, frame)
    for t, h, w in _queries(x, frames, rows, columns, frame, point):
        try:
            weights = finite(module.attention(x, [(t, h, w)])[0, 0]).cpu().numpy()
        except NoWeights as why:
            raise InputError(
                f"The block {kind} has no weights to draw: {why}. Give it a method "
                "attention(x, queries) -> [B, queries, T, H, W] of its own."
            ) from None
        if weights.ndim != 3 or len(weights) != time.length:
            raise InputError(f"{kind}'s attention must return [B, queries, T, H, W].")
        if weights.any():  # the concatenation's ReLU leaves some queries with nothing to show
            break

    key_rows, key_columns = rows.cells(weights.shape[1]), columns.cells(weights.shape[2])
    scores = pool_logits(model.spec, logits).cpu()
    best = int(scores.argmax())
    x0, y0 = left * x_scale - 0.5, top * y_scale - 0.5
    return Attention(
        block=place,
        kind=kind,
        weights=weights,
        reach=positions_in_reach(module, *weights.shape),
        frames=frames,
        ys=key_rows.centres,
        xs=key_columns.centres,
        cell=(key_columns.step, key_rows.step),
        query=VideoPosition(int(frames[t]), float(columns.centres[w]), float(rows.centres[h]), t),
        query_index=(t, h, w),
        times=np.interp(centres, read, clip[read]),
        clip=clip,
        crop=(x0, y0, x0 + size * x_scale, y0 + size * y_scale),
        levels=model.preprocessing.levels,
        predicted=(best, model.class_names[best], float(scores[best])),
    )


def _choose_block(model: VideoModel, name: str | None) -> str:
    places = model.spec.places
    if not places:
        raise InputError(
            "This network has no non-local block, so it has no attention to show. "
            "Give one that was trained with model.nl set, as in model.nl=embedded_gaussian."
        )
    if name is None:
        # The last block of the earliest stage has the finest grid. The paper draws res3's.
        return [p for p in places if p.split(".")[0] == places[0].split(".")[0]][-1]
    if name not in places:
        raise InputError(f"No non-local block follows {name}. Choose from: {', '.join(places)}.")
    return name


def _move_clip(clip: np.ndarray, length: int, shown: np.ndarray, tick: int) -> np.ndarray:
    """Move a clip within `length` ticks, as little as puts `tick` at one of the places `shown`."""
    moves = np.clip(tick - clip[shown], -clip[0], length - 1 - clip[-1])
    misses = abs(clip[shown] + moves - tick)
    return clip + moves[np.lexsort((abs(moves), misses))[0]]


def _crop_start(length: int, size: int, wanted: float | None) -> int:
    """Where the middle crop starts, or one around `wanted` if the middle one leaves that out."""
    middle = (length - size) // 2
    if wanted is None or middle <= wanted <= middle + size:
        return middle
    return min(max(round(wanted - size / 2), 0), length - size)


def _frames_to_show(
    clip: np.ndarray, nearest_read: list[np.ndarray], pixels: Tensor, asked: int | None
) -> np.ndarray:
    """A video frame for each time step.

    A step's centre may lie halfway between two frames, which a max-pool merged. Unless one was
    asked for, take the one with more contrast, whose responses are the likelier to have won.
    """

    def interest(place: int) -> tuple[bool, float]:
        return clip[place] == asked, pixels[place].float().var((0, 1)).sum().item()

    return clip[[max(places.tolist(), key=interest) for places in nearest_read]]


def _queries(
    x: Tensor, frames: np.ndarray, rows: Axis, columns: Axis, frame: int | None, point: Point | None
) -> list[list[int]]:
    """The positions (t, h, w) nearest to what was asked for, those that move most first.

    Motion is measured as the rise of the features above their mean over time.
    Where the block adds most is no guide: that is often an empty corner.
    """
    motion = (x - x.mean(2, keepdim=True)).relu().norm(dim=1)[0].cpu().numpy().ravel()
    t, h, w = positions = np.indices(x.shape[2:]).reshape(3, -1)
    miss = np.zeros(len(motion))
    if frame is not None:
        miss += abs(frames[t] - frame)
    if point is not None:
        miss += np.hypot(columns.centres[w] - point[0], rows.centres[h] - point[1])
    off_centre = np.hypot(h - rows.length / 2, w - columns.length / 2)  # for a single time step
    order = np.lexsort((off_centre, -motion))
    return positions.T[order[miss[order] == miss.min()][:QUERIES_TRIED]].tolist()
