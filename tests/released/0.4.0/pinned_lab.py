"""A user's block."""

from torch import nn

import nlnet


@nlnet.register_block("pinned")
class Pinned(nn.Module):
    def __init__(self, channels, *, ratio=4):
        super().__init__()
        self.squeeze = nn.Linear(channels, channels // ratio)
        self.w_z = nn.Linear(channels // ratio, channels)
        nn.init.zeros_(self.w_z.weight)
        nn.init.zeros_(self.w_z.bias)

    def forward(self, x):
        summary = self.w_z(self.squeeze(x.mean((2, 3, 4))).tanh())
        return x + summary[:, :, None, None, None]
