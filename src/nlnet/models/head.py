"""From a feature map to class scores."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from nlnet.models.spec import ModelSpec
from nlnet.models.streams import Features, averaged, map_of, tensors
from nlnet.nn.fast.precision import at_least_float32, without_autocast

# What `MotionHead` takes of each channel. All but the first two weigh each position by w, the
# fourth power of the distance between its features and their mean over time at that place.
STATISTICS = (
    "mean",
    "change",  # the root mean square of the step from each frame to the next
    "moving",  # the weighted mean
    "spread",  # the weighted standard deviation
    "contrast",  # the weighted mean, less what the same places show on average
    # The rest are weighted covariances of the channel with each position's:
    "trend",  # time, which a reversed video negates
    "height",  # height, from the middle of what moves in its frame
    "reach",  # distance from that height
    "rising",  # vertical speed: how far away the most similar positions of the next frame lie
    "crossing",  # horizontal speed
)
SHARPNESS = 20  # of the softmax over cosines that finds a position again in the next frame
EPS = 1e-5


class Head(nn.Module):
    """Average, dropout, linear: [B, C, T, H, W] -> logits [B, classes].

    With a `window`, testing is fully convolutional: each window×window patch of a larger map is
    classified, and the result is the logits of the patches' mean probabilities. The channels of
    a side follow the map's, and with a window it must have the map's height and width.
    """

    def __init__(self, spec: ModelSpec, window: int | None = None) -> None:
        super().__init__()
        self.window = window
        self.multi_label = spec.multi_label
        self.dropout = nn.Dropout(spec.dropout)
        self.fc = nn.Linear(sum(spec.last_channels), spec.num_classes)
        nn.init.normal_(self.fc.weight, std=0.01)
        nn.init.zeros_(self.fc.bias)

    def forward(self, x: Features) -> Tensor:
        height, width = map_of(x).shape[3:]
        if self.training or self.window is None or max(height, width) <= self.window:
            return self.fc(self.dropout(averaged(x)))

        window = (min(self.window, height), min(self.window, width))
        image = torch.cat([part.mean(2) for part in tensors(x)], 1)
        patches = F.avg_pool2d(image, window, stride=1).flatten(2).mT
        logits = at_least_float32(self.fc(patches))  # [B, patches, classes]
        if self.multi_label:
            return F.logsigmoid(logits).logsumexp(1) - F.logsigmoid(-logits).logsumexp(1)
        return logits.log_softmax(-1).logsumexp(1) - math.log(logits.shape[1])


class MotionHead(nn.Module):
    """Statistics of what moves, batch norm, dropout, linear: [B, C, T, H, W] -> [B, classes].

    A plain average is mostly background, and the same for a video and its reverse. A backbone that
    pools each frame first, as arch=timm does, leaves this head only frames to weigh. Of a side,
    such as the class tokens, it takes the average.
    """

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        channels, side_channels = spec.last_channels
        of_map = len(STATISTICS) * channels
        self.norm = nn.BatchNorm1d(of_map + side_channels)
        self.dropout = nn.Dropout(spec.dropout)
        self.fc = nn.Linear(of_map + side_channels, spec.num_classes)
        nn.init.constant_(self.norm.weight[:channels], 0.5)  # the plain mean overfits the most
        nn.init.constant_(self.norm.weight[of_map:], 2.0)  # or ten statistics would outvote it
        nn.init.zeros_(self.fc.weight)
        nn.init.zeros_(self.fc.bias)

    def forward(self, x: Features) -> Tensor:
        with without_autocast(map_of(x)):  # a spread is a small difference of large sums
            main, *side = map(at_least_float32, tensors(x))
            statistics = torch.cat([motion_statistics(main).flatten(1), *map(averaged, side)], 1)
            if self.norm.training:
                self._initialise_statistics(statistics)
            return self.fc(self.dropout(self.norm(statistics)))

    @torch.no_grad()
    def _initialise_statistics(self, statistics: Tensor) -> None:
        """From the usual 0 and 1, running statistics would need more steps than a small set has."""
        norm: Any = self.norm
        is_first = norm.num_batches_tracked == 0  # a tensor, so that nothing waits for a GPU
        variance, mean = torch.var_mean(statistics, 0)
        norm.running_mean.copy_(mean.where(is_first, norm.running_mean))
        norm.running_var.copy_(variance.where(is_first, norm.running_var))


def motion_statistics(x: Tensor) -> Tensor:
    """[B, C, T, H, W] -> [B, statistics, C], in the order of `STATISTICS`."""
    frames, height, width = x.shape[2:]
    x = x.movedim(1, -1).flatten(2, 3)  # [B, T, N, C]
    with torch.no_grad():  # where to look is read from the features, and not learnt
        moved = torch.linalg.vector_norm(x - x.mean(1, keepdim=True), dim=-1).square()
        size = torch.linalg.vector_norm(x, dim=-1).square().mean((1, 2), keepdim=True)
        w = (moved / (size + EPS)).square() + EPS  # even, if nothing moves
        w = w / w.sum((1, 2), keepdim=True)  # [B, T, N]
        covary = [w * (g - (w * g).sum((1, 2), True)) for g in _coordinates(x, w, height, width)]
        even = torch.full_like(w, 1 / (frames * height * width))
        weights = torch.stack([even, w, w - w.mean(1, keepdim=True), *covary], 1).flatten(2)

    mean, moving, *others = (weights @ x.flatten(1, 2)).unbind(1)
    spread = (weights[:, 1:2] @ x.square().flatten(1, 2))[:, 0] - moving.square()
    change = (x[:, 1:] - x[:, :-1]).square().sum((1, 2)) / (max(frames - 1, 1) * height * width)
    spread, change = ((variance.relu() + EPS).sqrt() for variance in (spread, change))
    return torch.stack([mean, change, moving, spread, *others], 1)


def _coordinates(x: Tensor, w: Tensor, height: int, width: int) -> list[Tensor]:
    """Each position's time, height, reach and two speeds, which broadcast to [B, T, N]."""
    time, rows, columns = (
        torch.linspace(-1, 1, n, dtype=x.dtype, device=x.device)
        for n in (x.shape[1], height, width)
    )
    grid = torch.stack(torch.meshgrid(rows, columns, indexing="ij"), -1).flatten(0, 1)  # [N, 2]
    level = grid[:, 0] - (w * grid[:, 0]).sum(2, keepdim=True) / w.sum(2, keepdim=True)
    level = level / ((w * level.square()).sum((1, 2), keepdim=True) + EPS).sqrt()

    unit = F.normalize(x, dim=-1)
    found = (SHARPNESS * (unit[:, :-1] @ unit[:, 1:].mT)).softmax(-1) @ grid
    speeds = F.pad((found - grid).abs(), (0, 0, 0, 0, 0, 1))  # the last frame has no next
    return [time[:, None], level, level.abs(), *speeds.unbind(-1)]
