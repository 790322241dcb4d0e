"""One query's weights in one block, placed in the video's own frames and pixels."""

import os

import numpy as np
import torch
from torch import Tensor

from nlnet.data.sampling import clip_offsets, spread_clips
from nlnet.data.transforms import scale_short_side
from nlnet.data.video import VideoReader, open_video
from nlnet.errors import InputError
from nlnet.inference.attention.positions import Axis, block_axes
from nlnet.inference.attention.weights import Attention, Position
from nlnet.inference.views import finite
from nlnet.models.base import VideoModel
from nlnet.nn.block import NonLocalBlock

QUERIES_TRIED = 100

Point = tuple[float, float]  # x, y


@torch.no_grad()
def attend(
    model: VideoModel,
    path: str | os.PathLike[str],
    folder_fps: float,
    *,
    block: str | None = None,
    frame: int | None = None,
    point: Point | None = None,
) -> Attention:
    """Run one view of a video, and return the weights f / C of the position nearest the query.

    The view is the middle clip's middle crop, moved if it does not hold the query. A `frame` or
    `point` that is left out is put where the most happens; see `_queries`.
    """
    place = _choose_block(model, block)
    module = model.non_local[place.replace(".", "_")]
    assert isinstance(module, NonLocalBlock)
    clip_length, size = model.preprocessing.frames, model.preprocessing.test_size
    time, rows, columns = block_axes(model, module, (clip_length, size, size))
    nearest_read = _nearest_read(time, np.arange(0, clip_length, model.spec.frame_step))

    with open_video(path) as video:
        _check_query(video, frame, point)
        offsets = clip_offsets(model.preprocessing, video.fps or folder_fps)
        clip = _choose_clip(video.frames, offsets, np.concatenate(nearest_read), frame)
        distinct, order = np.unique(clip, return_inverse=True)
        pictures = [scale_short_side(each, size) for each in video.read(distinct.tolist())]
    height, width, _ = pictures[0].shape
    y_scale, x_scale = video.height / height, video.width / width
    top = _crop_start(height, size, (point[1] + 0.5) / y_scale if point else None)
    left = _crop_start(width, size, (point[0] + 0.5) / x_scale if point else None)
    pixels = torch.stack([pictures[k][top : top + size, left : left + size] for k in order])
    rows, columns = rows.in_original(top, y_scale), columns.in_original(left, x_scale)

    x = _block_input(model, module, pixels)
    frames = _frames_to_show(clip, nearest_read, pixels, frame)
    for t, h, w in _queries(x, frames, rows, columns, frame, point):
        weights = finite(module.attention(x, [(t, h, w)])[0, 0]).cpu().numpy()
        if weights.any():  # the concatenation's ReLU leaves some queries with nothing to show
            break

    key_rows, key_columns = _keys(rows, weights.shape[1]), _keys(columns, weights.shape[2])
    return Attention(
        block=place,
        kind=module.kind,
        weights=weights,
        frames=frames,
        ys=key_rows.centres,
        xs=key_columns.centres,
        cell=(key_columns.step, key_rows.step),
        query=Position(int(frames[t]), float(columns.centres[w]), float(rows.centres[h]), t),
        query_index=(t, h, w),
        times=np.interp(time.centres, np.arange(clip_length), clip),
        clip=clip,
        crop=(
            left * x_scale - 0.5,
            top * y_scale - 0.5,
            (left + size) * x_scale - 0.5,
            (top + size) * y_scale - 0.5,
        ),
    )


def _choose_block(model: VideoModel, name: str | None) -> str:
    places = [n.partition(".")[2].replace("_", ".") for n, _ in model.layers() if "non_local" in n]
    if not places:
        raise InputError(
            "This network has no non-local block, so it has no attention to show. "
            "Give one that was trained with model.nl set, as in model.nl=embedded_gaussian."
        )
    if name is None:
        # The last block of the earliest stage has the finest grid. The paper draws res3's.
        stage = places[0].partition(".")[0]
        return [place for place in places if place.startswith(stage)][-1]
    if name not in places:
        raise InputError(f"No non-local block follows {name}. Choose from: {', '.join(places)}.")
    return name


def _check_query(video: VideoReader, frame: int | None, point: Point | None) -> None:
    if frame is not None and not 0 <= frame < video.frames:
        raise InputError(
            f"{video.path} has no frame {frame}. Choose one from 0 to {video.frames - 1}."
        )
    if point and not (-0.5 <= point[0] < video.width and -0.5 <= point[1] < video.height):
        raise InputError(
            f"The point {point[0]:g} {point[1]:g} is outside {video.path}. "
            f"Choose x from 0 to {video.width - 1} and y from 0 to {video.height - 1}."
        )


def _nearest_read(time: Axis, read: np.ndarray) -> list[np.ndarray]:
    """For each time step, the one or two of the clip's `read` frames nearest to its centre."""
    distances = abs(time.centres[:, None] - read)
    return [read[row == row.min()] for row in distances]


def _choose_clip(
    length: int, offsets: np.ndarray, shown: np.ndarray, frame: int | None
) -> np.ndarray:
    """The middle clip, moved as little as puts `frame` at one of the places `shown`: [T]."""
    middle = spread_clips(length, offsets, 1)[0]
    if frame is None:
        return middle
    last_start = spread_clips(length, offsets, 2)[1, 0]
    starts = np.clip(frame - offsets[shown], 0, last_start)
    misses = abs(starts + offsets[shown] - frame)
    start = starts[np.lexsort((abs(starts - middle[0]), misses))[0]]
    return middle + (start - middle[0])


def _crop_start(length: int, size: int, wanted: float | None) -> int:
    """Where the middle crop starts, or one around `wanted` if the middle one leaves that out."""
    middle = (length - size) // 2
    if wanted is None or middle <= wanted <= middle + size:
        return middle
    return min(max(round(wanted - size / 2), 0), length - size)


def _block_input(model: VideoModel, block: NonLocalBlock, pixels: Tensor) -> Tensor:
    """uint8 [T, size, size, 3] -> [1, C, T', H', W']."""
    seen = []
    with block.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0].clone())):
        model.features(
            model.preprocessing.normalise(pixels[None].to(next(model.parameters()).device))
        )
    return seen[0]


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
    """The positions (t, h, w) nearest to what was asked for, the most eventful first.

    An event is a rise of the features above their mean over time, which finds what moves.
    Where the block adds most is no guide: that is often an empty corner.
    """
    event = (x - x.mean(2, keepdim=True)).relu().norm(dim=1)[0].cpu().numpy().ravel()
    t, h, w = positions = np.indices(x.shape[2:]).reshape(3, -1)
    miss = np.zeros(len(event))
    if frame is not None:
        miss += abs(frames[t] - frame)
    if point is not None:
        miss += np.hypot(columns.centres[w] - point[0], rows.centres[h] - point[1])
    off_centre = np.hypot(h - rows.length / 2, w - columns.length / 2)  # for a single time step
    order = np.lexsort((off_centre, -event))
    return positions.T[order[miss[order] == miss.min()][:QUERIES_TRIED]].tolist()


def _keys(axis: Axis, length: int) -> Axis:
    """The positions j: those of the block's input, or pairs of them if it pools."""
    return axis if length == axis.length else axis.through(2, 2)
