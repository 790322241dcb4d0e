"""A plugin with a block and a backbone. docs/extending.md walks through it."""

from torch import nn

import nlnet


@nlnet.register_block("mine")
class Mine(nn.Module):
    """Every position gets the same summary of the clip: [B, C, T, H, W] -> the same."""

    def __init__(self, channels: int, *, ratio: int = 4, dropout: float = 0.1):
        super().__init__()
        inner = max(channels // ratio, 1)
        self.mix = nn.Sequential(nn.Linear(channels, inner), nn.ReLU(), nn.Dropout(dropout))
        self.w_z = nn.Linear(inner, channels, bias=False)
        nn.init.zeros_(self.w_z.weight)  # so that it starts as the identity

    def forward(self, x):
        summary = self.w_z(self.mix(x.mean((2, 3, 4))))
        return x + summary[:, :, None, None, None]


@nlnet.register_backbone("my_net")
class MyNet(nlnet.VideoModel):
    def __init__(self, width: int = 16):
        super().__init__()
        self.early, self.middle, self.late = (
            nn.Sequential(nn.Conv3d(c, width, 3, (1, 2, 2), 1), nn.BatchNorm3d(width), nn.ReLU())
            for c in (3, width, width)
        )

    def layers(self):
        return [("early", self.early), ("middle", self.middle), ("late", self.late)]
