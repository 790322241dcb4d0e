"""From a feature map to class scores."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from nlnet.models.spec import ModelSpec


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
