"""Resizing, cropping, flipping and colour jitter. A frame is uint8 [H, W, 3].

A transform of a frame also takes frames [T, H, W, 3], and gives each the pixels it would get alone.
"""

import random
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

FrameTransform = Callable[[Tensor], Tensor]
LUMA = (0.299, 0.587, 0.114)  # the grey of a colour, by ITU-R BT.601
MID_GREY = 115  # ImageNet's mean, about which contrast changes


@dataclass(frozen=True, kw_only=True)
class Augmentation:
    """The paper's: scale the short side to a random length, crop a square, and maybe flip it."""

    crop: int
    short_side: tuple[int, int]
    flip: bool
    colour_jitter: float = 0  # ours: see `_random_colours`
    transforms: tuple[Callable[[Tensor], Tensor], ...] = ()  # the user's: see `finish`

    def sample(
        self, height: int, width: int, rng: np.random.Generator, whole_frame: bool = False
    ) -> FrameTransform:
        """One random transform, for every frame of a clip."""
        short_side = int(rng.integers(*self.short_side, endpoint=True))
        # Cropping first, in the video's own pixels, leaves less to resize.
        if whole_frame:
            crop_height = max(round(self.crop * height / short_side), 1)
            crop_width = max(round(self.crop * width / short_side), 1)
        else:
            crop_height = crop_width = max(round(self.crop * min(height, width) / short_side), 1)
        top, left = rng.integers([height - crop_height, width - crop_width], endpoint=True).tolist()
        rows, columns = slice(top, top + crop_height), slice(left, left + crop_width)
        flip = self.flip and rng.random() < 0.5
        recolour = _random_colours(self.colour_jitter, rng) if self.colour_jitter else None

        def transform(frame: Tensor) -> Tensor:
            frame = _resize(frame[..., rows, columns, :], self.crop, self.crop)
            if recolour:
                frame = recolour(frame)
            return frame.flip(-2) if flip else frame

        return transform

    def finish(self, clip: Tensor, rng: np.random.Generator) -> Tensor:
        """The user's transforms of a clip [T, H, W, 3], which they see as [T, 3, H, W]."""
        if not self.transforms:
            return clip
        video: Tensor = clip.movedim(-1, 1)
        shape = video.shape
        with temporary_seed(int(rng.integers(2**32))):
            for transform in self.transforms:
                video = transform(_as_video(video))
        if video.shape != shape or video.dtype != torch.uint8:
            raise ValueError(
                f"recipe.transforms must return uint8 {list(shape)} as given, not {video.dtype} "
                f"{list(video.shape)}. Leave out normalising, and resize to recipe.crop."
            )
        return video.as_subclass(Tensor).movedim(1, -1).contiguous()


def transform_batch(
    transforms: Iterable[Callable[..., tuple[Tensor, Tensor]]], clips: Tensor, targets: Tensor
) -> tuple[Tensor, Tensor]:
    """Normalised clips [B, 3, T, H, W], seen as [B, T, 3, H, W], and targets [B, classes]."""
    clips = clips.transpose(1, 2)
    for transform in transforms:
        clips, targets = transform(_as_video(clips), targets)
    return clips.as_subclass(Tensor).transpose(1, 2), targets


def seed_generators(seed: int) -> None:
    """Seed the global random generators of Python, NumPy and torch."""
    random.seed(seed)
    np.random.seed(seed)
    torch.default_generator.manual_seed(seed)
    if torch.cuda.is_initialized():  # never in a loader's worker
        torch.cuda.manual_seed(seed)


@contextmanager
def temporary_seed(seed: int) -> Iterator[None]:
    """Seed the global generators that a user's code uses, and restore the CPU's afterwards."""
    python, numpy, cpu = random.getstate(), np.random.get_state(), torch.get_rng_state()
    seed_generators(seed)
    try:
        yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)
        torch.set_rng_state(cpu)


def _random_colours(strength: float, rng: np.random.Generator) -> FrameTransform:
    """Scale saturation, brightness and contrast by 1 ± `strength`, and each channel by half that.

    A share `strength / 2` of the clips turn grey before their channels are scaled. Together these
    are one affine map of RGB.
    """
    saturation, brightness, contrast = 1 + strength * rng.uniform(-1, 1, 3)
    tint = 1 + strength / 2 * rng.uniform(-1, 1, (3, 1))
    if rng.random() < strength / 2:
        saturation = np.float64(0)
    mix = saturation * np.eye(3) + (1 - saturation) * np.array(LUMA)
    matrix = torch.tensor(contrast * brightness * tint * mix, dtype=torch.float32)
    shift = float((1 - contrast) * MID_GREY)

    def recolour(frame: Tensor) -> Tensor:
        if frame.dim() == 4:  # How a matrix product rounds may depend on its size.
            return torch.stack([recolour(each) for each in frame])
        return (frame.float() @ matrix.T + shift).round_().clamp_(0, 255).byte()

    return recolour


def scale_short_side(frame: Tensor, size: int, whole_frame: bool = False) -> Tensor:
    """With `whole_frame`, the long side becomes `size` too."""
    height, width = (size, size) if whole_frame else frame.shape[-3:-1]
    scale = size / min(height, width)
    return _resize(frame, round(height * scale), round(width * scale))


def square_crops(frames: Tensor, crops: int) -> list[Tensor]:
    """The middle square of [T, H, W, 3], or squares spread from end to end of the long side."""
    height, width = frames.shape[1:3]
    side, slack = min(height, width), abs(height - width)
    starts = [slack * k // (crops - 1) for k in range(crops)] if crops > 1 else [slack // 2]
    long_axis = 1 if height > width else 2
    return [frames.narrow(long_axis, start, side) for start in starts]


def _resize(frame: Tensor, height: int, width: int) -> Tensor:
    if frame.shape[-3:-1] == (height, width):
        return frame.contiguous()
    # Given a crop's strides, torch would split the channels into planes and join them again.
    channels_last = frame.flatten().view(-1, *frame.shape[-3:]).movedim(-1, 1)
    resized = F.interpolate(channels_last, (height, width), mode="bilinear", antialias=True)
    return resized.movedim(1, -1).view(*frame.shape[:-3], height, width, 3)


def _as_video(frames: Tensor) -> Tensor:
    from torchvision import tv_tensors  # which takes a second to load, and predicting needs none

    return tv_tensors.Video(frames)
