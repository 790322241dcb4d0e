"""Two controls for a claim about a block. Each goes where that block would, and sees one position.

Both take [B, C, T, H, W].
"""

import torch
from torch import Tensor, nn

from nlnet.nn.block import NonLocalBlock
from nlnet.nn.positions import time_code


class NoReach(nn.Module):
    """The embedded Gaussian block's layers, with each position drawing on itself alone.

    A softmax over one position is 1, which would leave θ and φ unused, so a sigmoid weighs g.
    """

    extent = "space"  # tells `nlnet explain` that there are no other frames to cut it off from

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.layers = NonLocalBlock(channels, "embedded_gaussian", scale=True)

    def forward(self, x: Tensor) -> Tensor:
        block, x_i = self.layers, x.movedim(1, -1)  # [B, T, H, W, C]
        f = torch.sigmoid(block.scale * (block.theta(x_i) * block.phi(x_i)).sum(-1, keepdim=True))
        w_z_y = block.norm(block.w_z(f * block.g(x_i)).flatten(0, -2))
        return x + w_z_y.view(x_i.shape).movedim(-1, 1)


class TimeCode(nn.Module):
    """The code of each frame's place that `model.nl_position=time` uses, with no attention.

    It has no parameters, and so is the one built-in block that does not start as the identity.
    """

    extent = "space"

    def __init__(self, channels: int) -> None:
        super().__init__()

    def forward(self, x: Tensor) -> Tensor:
        return x + time_code(x.movedim(1, -1)).movedim(-1, 1)
