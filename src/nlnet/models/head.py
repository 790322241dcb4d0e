"""From a feature map to class scores."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from nlnet.models.spec import ModelSpec
from nlnet.nn.fast.precision import at_least_float32, without_autocast

# What `MotionHead` takes of each channel, with the gain that it starts at. All but the mean and
# the change weigh each position by w, which is large where it differs from its own mean over time.
STATISTICS = {
    "mean": 0.5,
    "moving": 1.0,  # the weighted mean
    "contrast": 1.0,  # that, less what the same places show at other times
    "spread": 1.0,  # the weighted standard deviation
    "change": 1.0,  # the root mean square of the step from each frame to the next
    "trend": 0.75,  # the weighted covariance with time, which a reversed video negates
}
EPS = 1e-5


class Head(nn.Module):
    """Average, dropout, linear: [B, C, T, H, W] -> logits [B, classes].

    With a `window`, testing is fully convolutional: each window×window patch of a larger map is
    classified, and the result is the logits of the patches' mean probabilities.
    """

    def __init__(self, spec: ModelSpec, window: int | None = None) -> None:
        super().__init__()
        self.window = window
        self.multi_label = spec.multi_label
        self.dropout = nn.Dropout(spec.dropout)
        self.fc = nn.Linear([*spec.layers.values()][-1], spec.num_classes)
        nn.init.normal_(self.fc.weight, std=0.01)
        nn.init.zeros_(self.fc.bias)

    def forward(self, x: Tensor) -> Tensor:
        height, width = x.shape[3:]
        if self.training or self.window is None or max(height, width) <= self.window:
            return self.fc(self.dropout(x.mean((2, 3, 4))))

        window = (min(self.window, height), min(self.window, width))
        patches = F.avg_pool2d(x.mean(2), window, stride=1).flatten(2).mT
        logits = self.fc(patches)  # [B, patches, classes]
        logits = logits.to(torch.promote_types(logits.dtype, torch.float32))
        if self.multi_label:
            return F.logsigmoid(logits).logsumexp(1) - F.logsigmoid(-logits).logsumexp(1)
        return logits.log_softmax(-1).logsumexp(1) - math.log(logits.shape[1])


class MotionHead(nn.Module):
    """Statistics of what moves, batch norm, dropout, linear: [B, C, T, H, W] -> [B, classes].

    A plain average is mostly background, and the same for a video and its reverse.
    """

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        channels = [*spec.layers.values()][-1]
        self.norm = nn.BatchNorm1d(len(STATISTICS) * channels)
        self.dropout = nn.Dropout(spec.dropout)
        self.fc = nn.Linear(len(STATISTICS) * channels, spec.num_classes)
        with torch.no_grad():
            for gains, gain in zip(
                self.norm.weight.split(channels), STATISTICS.values(), strict=True
            ):
                gains.fill_(gain)
        nn.init.zeros_(self.fc.weight)
        nn.init.zeros_(self.fc.bias)

    def forward(self, x: Tensor) -> Tensor:
        with without_autocast(x):  # a spread is a small difference of large sums
            statistics = motion_statistics(at_least_float32(x)).flatten(1)
            if self.norm.training:
                self._start_at(statistics)
            return self.fc(self.dropout(self.norm(statistics)))

    @torch.no_grad()
    def _start_at(self, statistics: Tensor) -> None:
        """From the usual 0 and 1, running statistics would need more steps than a small set has."""
        norm: Any = self.norm
        is_first = norm.num_batches_tracked == 0  # a tensor, so that nothing waits for a GPU
        variance, mean = torch.var_mean(statistics, 0)
        norm.running_mean.copy_(mean.where(is_first, norm.running_mean))
        norm.running_var.copy_(variance.where(is_first, norm.running_var))


def motion_statistics(x: Tensor) -> Tensor:
    """[B, C, T, H, W] -> [B, statistics, C], in the order of `STATISTICS`."""
    x = x.movedim(1, -1).flatten(2, 3)  # [B, T, N, C]
    frames = x.shape[1]
    with torch.no_grad():  # where to look is read from the features, and not learnt
        moved = torch.linalg.vector_norm(x - x.mean(1, keepdim=True), dim=-1).square()
        size = torch.linalg.vector_norm(x, dim=-1).square().mean((1, 2), keepdim=True)
        w = (moved / (size + EPS)).square() + EPS  # even, if nothing moves
        w = w / w.sum((1, 2), keepdim=True)  # [B, T, N]
        time = torch.linspace(-1, 1, frames, dtype=x.dtype, device=x.device)[:, None]
        time = time - (w * time).sum((1, 2), keepdim=True)
        even = torch.full_like(w, 1 / (frames * x.shape[2]))
        weights = torch.stack([even, w, w - w.mean(1, keepdim=True), w * time], 1).flatten(2)

    mean, moving, contrast, trend = (weights @ x.flatten(1, 2)).unbind(1)
    spread = (weights[:, 1:2] @ x.square().flatten(1, 2))[:, 0] - moving.square()
    change = (x[:, 1:] - x[:, :-1]).square().sum((1, 2)) / (max(frames - 1, 1) * x.shape[2])
    spread, change = ((variance.relu() + EPS).sqrt() for variance in (spread, change))
    return torch.stack([mean, moving, contrast, spread, change, trend], 1)
