"""Precise BN: batch-norm statistics measured with the final weights, not trailing behind them."""

from collections.abc import Iterable, Iterator
from itertools import count, islice
from typing import Any

import torch
from pytorch_lightning import Callback, LightningModule, Trainer
from torch import Tensor, distributed, nn

from nlnet.nn.norm import BATCH_NORMS
from nlnet.training.datamodule import VideoData


@torch.no_grad()
def measure_statistics(model: nn.Module, batches: Iterable[Tensor]) -> None:
    """Set each batch norm's mean and variance to those of its input over all processes' batches."""
    layers = [module for module in model.modules() if isinstance(module, BATCH_NORMS)]
    sums: dict[nn.Module, Tensor] = {}  # of 1, x and x² over equal batches: [3, channels]

    def accumulate(layer: nn.Module, inputs: tuple[Tensor]) -> None:
        x = inputs[0].float()
        variance, mean = torch.var_mean(x, dim=[0, *range(2, x.dim())], correction=0)
        variance, mean = variance.cpu().double(), mean.cpu().double()
        moments = torch.stack([torch.ones_like(mean), mean, variance + mean**2])
        sums[layer] = sums.get(layer, 0) + moments

    hooks = [layer.register_forward_pre_hook(accumulate) for layer in layers]
    model.train()
    for batch in batches:
        model(batch)
    for hook in hooks:
        hook.remove()

    for layer in layers:
        assert layer.running_mean is not None
        assert layer.running_var is not None
        total = sums[layer]
        if distributed.is_available() and distributed.is_initialized():
            total = total.to(layer.running_mean.device)
            distributed.all_reduce(total)
        mean, mean_square = total[1:] / total[0]
        layer.running_mean.copy_(mean)
        layer.running_var.copy_((mean_square - mean**2).clamp(min=0))


class PreciseBatchNorm(Callback):
    """Measures the statistics on fresh training clips once training ends."""

    def __init__(self, data: VideoData, batches: int) -> None:
        self.data = data
        self.batches = batches

    def on_train_end(self, trainer: Trainer, module: LightningModule) -> None:
        model: Any = module.model
        if self.batches == 0 or model.spec.frozen_bn:
            return
        passes = self.batches * trainer.accumulate_grad_batches
        clips = islice(self._clips(trainer.current_epoch + 1), passes)
        with trainer.precision_plugin.forward_context():
            measure_statistics(
                model, (model.preprocessing.normalise(batch.to(module.device)) for batch in clips)
            )

    def _clips(self, first_epoch: int) -> Iterator[Tensor]:
        for epoch in count(first_epoch):
            for batch in self.data.train_dataloader(epoch):
                yield batch.require_clips()
