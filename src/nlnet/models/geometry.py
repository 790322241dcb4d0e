"""Stems, poolings and heads of the paper and of the codebases that implement it.

Weights have the same shapes under every geometry, so only the name tells them apart.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

Triple = tuple[int, int, int]  # T, H, W


class Pool(NamedTuple):
    kernel: Triple
    stride: Triple
    padding: Triple = (0, 0, 0)


@dataclass(frozen=True)
class Geometry:
    conv1_time_stride: int
    pool1: Pool
    pool2: Pool = Pool((2, 1, 1), (2, 1, 1))  # noqa: RUF009 (a tuple is immutable)
    # At test time, slide a window of the training crop's size; else average the whole map.
    sliding_head: bool = True
    # Non-local blocks in res3 attend within runs of this many frames.
    res3_group_frames: int | None = None
    # A video's score is the softmax of its views' mean logits; else the mean of their softmax.
    averages_logits: bool = False


_CAFFE2_8 = Geometry(1, Pool((1, 3, 3), (1, 2, 2)))
_CAFFE2_32 = Geometry(2, Pool((2, 3, 3), (2, 2, 2)))
_SLOWFAST = Geometry(1, Pool((1, 3, 3), (1, 2, 2), (0, 1, 1)))
_NO_POOL = Pool((1, 1, 1), (1, 1, 1))

GEOMETRIES = {
    # The paper's Table 1, for 32 or 128 frames.
    "paper": Geometry(
        2, Pool((3, 3, 3), (2, 2, 2), (1, 1, 1)), Pool((3, 1, 1), (2, 1, 1), (1, 0, 0))
    ),
    # The authors' release, by clip length.
    "caffe2_8": _CAFFE2_8,
    "caffe2_32": _CAFFE2_32,
    "caffe2_128": replace(_CAFFE2_32, res3_group_frames=4),
    # Its cheaper long clip: 32 frames, every 4th, through the 8-frame stem.
    "caffe2_32x4": replace(_CAFFE2_8, res3_group_frames=4),
    # PySlowFast's 8-frame models: each frame passes through the ImageNet stem unchanged.
    "slowfast": _SLOWFAST,
    "slowfast_nopool": replace(_SLOWFAST, pool2=_NO_POOL),
    # MMAction2's 32-frame models.
    "mmaction2": Geometry(2, Pool((1, 3, 3), (2, 2, 2), (0, 1, 1)), sliding_head=False),
    # Its C2D models: the release's 8-frame network, and an image ResNet run on each frame.
    "mmaction2_c2d": replace(_CAFFE2_8, sliding_head=False),
    "mmaction2_c2d_nopool": replace(
        _SLOWFAST, pool2=_NO_POOL, sliding_head=False, averages_logits=True
    ),
}
