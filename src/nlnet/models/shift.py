"""The temporal shift of TSM (Lin, Gan and Han, ICCV 2019), which has no parameters."""

import torch
import torch.nn.functional as F
from torch import Tensor


def temporal_shift(x: Tensor) -> Tensor:
    """[B, C, T, H, W] -> the same, with C/8 channels each from the next and the previous frame.

    Zeros come in at the ends of the clip.
    """
    part = x.shape[1] // 8
    if part == 0:
        return x
    ahead, behind, rest = x.split([part, part, x.shape[1] - 2 * part], 1)
    ahead, behind = F.pad(ahead, (0, 0, 0, 0, -1, 1)), F.pad(behind, (0, 0, 0, 0, 1, -1))
    return torch.cat([ahead, behind, rest], 1)
