"""How a video becomes a network's input. Checkpoints and exported files store it.

To get the scores of `nlnet predict` from an exported network, follow the values below:

1. Take `test_clips` clips, spread evenly over the video; a single one lies in the middle. Their
   frames are `stride` apart at `fps` frames a second, and never under one frame apart.
2. If `sampling` is "uniform", cut the video into `frames` equal parts instead. Clip k of K takes
   the frame at (k + ½) / K of each part. For "pairs", leave out the video's last stride, take half
   as many frames in that way, and follow each with the frame one stride later. With a `window`,
   each clip spans those seconds, around (k + ½) / K of the video.
3. Resize the short side to `test_size` (bilinear, antialiased), and cut `test_crops` squares along
   the long side. With `whole_frame`, stretch the frame to a square instead.
4. Average the views' softmax. If the model has `multi_label`, take each class's largest sigmoid
   instead. For the geometry mmaction2_c2d_nopool, average the logits before the softmax.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)
SHORTEST_WINDOW, LONGEST_WINDOW = 0.01, 86_400  # seconds

Levels = tuple[float, float]  # the values that are black and white in images of over 8 bits


@dataclass(frozen=True, kw_only=True)
class Preprocessing:
    frames: int
    stride: int  # between a clip's frames, counted at `fps`
    fps: float | None  # None counts the stride in each video's own frames
    # "uniform" takes one frame from each equal part of the video, and "pairs" two, a stride apart.
    sampling: str = "dense"
    whole_frame: bool = False  # each frame is stretched to a square first, so no side is cut off
    test_size: int  # the short side at test time, and the side of each square crop
    test_clips: int
    test_crops: int
    mean: tuple[float, ...] = IMAGENET_MEAN  # of RGB from 0 to 1
    std: tuple[float, ...] = IMAGENET_STD
    levels: Levels | None = None  # None scales each folder of such images to its own range
    # These two are of a network that learnt from whole recordings, through data.background.
    window: float | None = None  # a clip spans these seconds, and only its centre is in the segment
    background: str | None = None  # the class that is no event

    @property
    def dense_seconds(self) -> float | None:
        """What a dense clip spans. Without `fps`, that depends on the video: here, one of 30."""
        return self.frames * self.stride / (self.fps or 30) if self.sampling == "dense" else None

    def normalise(self, clips: Tensor) -> Tensor:
        """uint8 RGB [B, T, H, W, 3] -> float [B, 3, T, H, W]."""
        # Whole rows of pixels at a time: a CPU is slow to broadcast along an axis of 3.
        width = clips.shape[-2]
        colours = torch.tensor([self.mean, self.std]).to(clips.device, non_blocking=True)
        mean, std = 255 * colours.repeat(1, width)
        return (clips.flatten(-2) - mean).div_(std).unflatten(-1, (width, 3)).movedim(-1, 1)
