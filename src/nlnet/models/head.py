"""From a feature map to class scores."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from nlnet.models.flow import HISTOGRAMS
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
# `FlowHead` magnifies nothing that is smaller than these, or noise would look like motion.
LEAST_SPREAD = 0.05  # of a statistic over the clips; most have 0.1 to 1
STILL = 1e-3  # as w; a position that moves has about 0.1
# One number would be lost among thousands of others. Under Adam, a weight would not make up for it.
PACE_COPIES = 512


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


class StatisticsHead(nn.Module):
    """A clip's `statistics`, batch norm, dropout, linear: [B, C, T, H, W] -> [B, classes].

    `groups` has the size of each group of statistics, and the weight with which it starts.
    """

    def __init__(self, spec: ModelSpec, groups: list[tuple[int, float]], eps: float = EPS) -> None:
        super().__init__()
        sizes = [size for size, _ in groups]
        self.norm = nn.BatchNorm1d(sum(sizes), eps)
        self.dropout = nn.Dropout(spec.dropout)
        self.fc = nn.Linear(sum(sizes), spec.num_classes)
        for part, (_, weight) in zip(self.norm.weight.data.split(sizes), groups, strict=True):
            part.fill_(weight)
        nn.init.zeros_(self.fc.weight)
        nn.init.zeros_(self.fc.bias)

    def statistics(self, main: Tensor, *side: Tensor) -> list[Tensor]:
        raise NotImplementedError

    def forward(self, x: Features) -> Tensor:
        with without_autocast(map_of(x)):  # a spread is a small difference of large sums
            statistics = torch.cat(self.statistics(*map(at_least_float32, tensors(x))), 1)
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


class MotionHead(StatisticsHead):
    """Statistics of what moves, and the average of any side, such as the class tokens.

    A plain average is mostly background, and the same for a video and its reverse. A backbone that
    pools each frame first, as arch=timm does, leaves this head only frames to weigh.
    """

    def __init__(self, spec: ModelSpec) -> None:
        channels, side_channels = spec.last_channels
        others = (len(STATISTICS) - 1) * channels
        # The plain mean overfits the most, and ten statistics would outvote the side.
        super().__init__(spec, [(channels, 0.5), (others, 1), (side_channels, 2)])

    def statistics(self, main: Tensor, *side: Tensor) -> list[Tensor]:
        return [motion_statistics(main).flatten(1), *map(averaged, side)]


class FlowHead(StatisticsHead):
    """Three statistics of the patches, the class token's mean and spread, the flow and the pace.

    The three are `moving`, `height` and `reach`. A block after the last layer acts through them.
    """

    def __init__(self, spec: ModelSpec) -> None:
        channels = spec.last_channels[0]
        groups = [(3 * channels, 0.7), (channels, 2), (channels, 1.4), (HISTOGRAMS, 1)]
        super().__init__(spec, [*groups, (PACE_COPIES, 1)], eps=LEAST_SPREAD**2)

    def statistics(self, main: Tensor, *side: Tensor) -> list[Tensor]:
        x = main.movedim(1, -1).flatten(2, 3)  # [B, T, N, C]
        with torch.no_grad():
            w = _motion_weights(x, floor=STILL)
            level = _level(w, _grid(main.shape[3], main.shape[4], x)[:, 0])
            weights = torch.stack([w, _covary(w, level), _covary(w, level.abs())], 1).flatten(2)
        token, flow, pace = side[0].flatten(2).split([x.shape[-1], HISTOGRAMS, 1], 1)
        spread = ((token - token.mean(2, True)).square().mean(2) + LEAST_SPREAD**2).sqrt()
        patches = (weights @ x.flatten(1, 2)).flatten(1)
        return [patches, token.mean(2), spread, flow[..., 0], pace[..., 0].expand(-1, PACE_COPIES)]


HEADS = {"motion": MotionHead, "flow": FlowHead}


def motion_statistics(x: Tensor) -> Tensor:
    """[B, C, T, H, W] -> [B, statistics, C], in the order of `STATISTICS`."""
    frames, height, width = x.shape[2:]
    x = x.movedim(1, -1).flatten(2, 3)  # [B, T, N, C]
    with torch.no_grad():  # where to look is read from the features, and not learnt
        w = _motion_weights(x, floor=EPS)
        covary = [_covary(w, g) for g in _coordinates(x, w, height, width)]
        even = torch.full_like(w, 1 / (frames * height * width))
        weights = torch.stack([even, w, w - w.mean(1, keepdim=True), *covary], 1).flatten(2)

    mean, moving, *others = (weights @ x.flatten(1, 2)).unbind(1)
    spread = (weights[:, 1:2] @ x.square().flatten(1, 2))[:, 0] - moving.square()
    change = (x[:, 1:] - x[:, :-1]).square().sum((1, 2)) / (max(frames - 1, 1) * height * width)
    spread, change = ((variance.relu() + EPS).sqrt() for variance in (spread, change))
    return torch.stack([mean, change, moving, spread, *others], 1)


def _motion_weights(x: Tensor, floor: float) -> Tensor:
    """[B, T, N, C] -> w [B, T, N], which sums to 1. The floor makes it even if nothing moves."""
    moved = torch.linalg.vector_norm(x - x.mean(1, keepdim=True), dim=-1).square()
    size = torch.linalg.vector_norm(x, dim=-1).square().mean((1, 2), keepdim=True)
    w = (moved / (size + EPS)).square() + floor
    return w / w.sum((1, 2), keepdim=True)


def _covary(w: Tensor, coordinate: Tensor) -> Tensor:
    """The weights whose sum over x is its weighted covariance with this coordinate."""
    return w * (coordinate - (w * coordinate).sum((1, 2), True))


def _grid(height: int, width: int, like: Tensor) -> Tensor:
    """Each position's row and column, from -1 to 1: [N, 2]."""
    axes = (torch.linspace(-1, 1, n, dtype=like.dtype, device=like.device) for n in (height, width))
    return torch.stack(torch.meshgrid(*axes, indexing="ij"), -1).flatten(0, 1)


def _level(w: Tensor, rows: Tensor) -> Tensor:
    """Each position's height from the middle of what moves in its frame: [B, T, N]."""
    level = rows - (w * rows).sum(2, keepdim=True) / w.sum(2, keepdim=True)
    return level / ((w * level.square()).sum((1, 2), keepdim=True) + EPS).sqrt()


def _coordinates(x: Tensor, w: Tensor, height: int, width: int) -> list[Tensor]:
    """Each position's time, height, reach and two speeds, which broadcast to [B, T, N]."""
    time = torch.linspace(-1, 1, x.shape[1], dtype=x.dtype, device=x.device)
    grid = _grid(height, width, x)
    level = _level(w, grid[:, 0])

    unit = F.normalize(x, dim=-1)
    found = (SHARPNESS * (unit[:, :-1] @ unit[:, 1:].mT)).softmax(-1) @ grid
    speeds = F.pad((found - grid).abs(), (0, 0, 0, 0, 0, 1))  # the last frame has no next
    return [time[:, None], level, level.abs(), *speeds.unbind(-1)]
