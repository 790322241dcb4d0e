"""From one video to a training clip, or to its test views."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from nlnet.data.sampling import clip_offsets, random_clip, repeat_unread, spread_clips
from nlnet.data.transforms import Augmentation, scale_short_side, square_crops
from nlnet.data.video import open_video
from nlnet.preprocessing import Preprocessing


class Clip(NamedTuple):
    pixels: Tensor  # uint8 [T, crop, crop, 3]
    start: float  # seconds
    end: float


class Views(NamedTuple):
    """A video's test views. Clips overlap and crops share frames, so each frame is held once."""

    frames: Tensor  # uint8 [distinct frames, H, W, 3], with the short side at the test size
    clips: Tensor  # [clips, T], indices into `frames`
    crops: int

    def cut(self) -> Iterator[Tensor]:
        """Each view in turn: uint8 [T, size, size, 3]."""
        for clip in self.clips.to(self.frames.device):
            # This copies whole frames, where `frames[clip]` would copy byte by byte.
            yield from square_crops(self.frames.index_select(0, clip), self.crops)


def read_clip(
    path: Path,
    preprocessing: Preprocessing,
    augmentation: Augmentation,
    rng: np.random.Generator,
    folder_fps: float,
    frame_step: int = 1,
) -> Clip:
    """A random, augmented clip.

    `folder_fps` is the frame rate of a folder of images. `frame_step` is the network's.
    """
    with open_video(path) as video:
        fps = video.fps or folder_fps
        indices = random_clip(video.frames, clip_offsets(preprocessing, fps), rng)
        transform = augmentation.draw(video.height, video.width, rng)
        pixels = video.gather(repeat_unread(indices, frame_step).tolist(), transform)
    return Clip(pixels, start=indices[0] / fps, end=(indices[-1] + 1) / fps)


def read_views(
    path: Path, preprocessing: Preprocessing, folder_fps: float, frame_step: int = 1
) -> Views:
    """All test views, from one pass over the video."""
    with open_video(path) as video:
        offsets = clip_offsets(preprocessing, video.fps or folder_fps)
        indices = spread_clips(video.frames, offsets, preprocessing.test_clips)
        distinct, order = np.unique(repeat_unread(indices, frame_step), return_inverse=True)
        scale = partial(scale_short_side, size=preprocessing.test_size)
        frames = video.gather(distinct.tolist(), scale)
    clips = torch.from_numpy(order.reshape(indices.shape))
    return Views(frames, clips, preprocessing.test_crops)
