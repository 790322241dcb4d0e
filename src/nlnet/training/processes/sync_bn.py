"""Batch norm over the clips of all processes. Torch's own runs only on GPUs."""

from typing import Any

import torch
from pytorch_lightning.plugins import TorchSyncBatchNorm
from torch import Tensor, distributed, nn

from nlnet.nn.norm import BATCH_NORMS


class SyncBatchNormAnywhere(TorchSyncBatchNorm):
    def __init__(self, *, on_gpu: bool) -> None:
        self.on_gpu = on_gpu  # the model cannot say, since Lightning moves it only afterwards

    def apply(self, model: nn.Module) -> nn.Module:
        if self.on_gpu:
            return super().apply(model)
        for module in model.modules():
            if isinstance(module, BATCH_NORMS) and module.training:  # a frozen one can be folded
                module.__class__ = _CpuSyncBatchNorm
        return model


class _CpuSyncBatchNorm(nn.modules.batchnorm._BatchNorm):
    running_mean: Tensor
    running_var: Tensor
    momentum: float

    def _check_input_dim(self, x: Tensor) -> None:
        """Any rank will do."""

    def forward(self, x: Tensor) -> Tensor:
        if not self.training:
            return super().forward(x)
        rows = x.movedim(1, -1).float()
        axes = tuple(range(x.dim() - 1))
        # Every process has as many clips, so the mean of their means is the mean of all.
        mean = _MeanOverProcesses.apply(rows.mean(axes))
        variance = _MeanOverProcesses.apply((rows - mean).square().mean(axes))
        count = distributed.get_world_size() * x.numel() // len(mean)
        self.running_mean.lerp_(mean.detach(), self.momentum)
        self.running_var.lerp_(variance.detach() * count / (count - 1), self.momentum)
        y = (rows - mean) * (variance + self.eps).rsqrt() * self.weight + self.bias
        return y.movedim(-1, 1).to(x.dtype)


class _MeanOverProcesses(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, value: Tensor) -> Tensor:
        share = value / distributed.get_world_size()
        distributed.all_reduce(share)
        return share

    backward = forward  # type: ignore[assignment]
