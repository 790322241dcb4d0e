"""Two controls for the study in docs/results.md. Each goes where the non-local block would."""

import torch
from torch import nn

import nlnet
from nlnet.nn.positions import time_code


@nlnet.register_block("no_reach")
class NoReach(nn.Module):
    """The embedded Gaussian block's layers, with each position drawing on itself alone.

    A softmax over one position is 1, which would leave θ and φ unused, so a sigmoid weighs g.
    """

    def __init__(self, channels: int):
        super().__init__()
        self.layers = nlnet.NonLocalBlock(channels, "embedded_gaussian", scale=True)

    def forward(self, x):
        block, x_i = self.layers, x.movedim(1, -1)  # [B, T, H, W, C]
        f = torch.sigmoid(block.scale * (block.theta(x_i) * block.phi(x_i)).sum(-1, keepdim=True))
        w_z_y = block.norm(block.w_z(f * block.g(x_i)).flatten(0, -2))
        return x + w_z_y.view(x_i.shape).movedim(-1, 1)


@nlnet.register_block("time_code")
class TimeCode(nn.Module):
    """The code of each frame's place that `model.nl_position=time` uses, with no attention."""

    def __init__(self, channels: int):
        super().__init__()

    def forward(self, x):
        return x + time_code(x.movedim(1, -1)).movedim(-1, 1)
