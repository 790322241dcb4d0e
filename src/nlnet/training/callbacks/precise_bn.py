"""Precise BN: batch-norm statistics measured with the final weights, not trailing behind them."""

from collections.abc import Callable, Iterable, Iterator
from itertools import count, islice
from typing import Any

import torch
from pytorch_lightning import Trainer
from torch import Tensor, distributed, nn

from nlnet.data.order import Position
from nlnet.data.transforms import temporary_seed
from nlnet.nn.norm import BATCH_NORMS
from nlnet.training.datamodule import TrainingData
from nlnet.training.frozen import OnFeatures, OnPixels


@torch.no_grad()
def measure_statistics(
    model: nn.Module, batches: Iterable[Tensor], run: Callable[[Tensor], Tensor]
) -> None:
    """Set each batch norm's mean and variance to those of its input over all processes' batches.

    `run` takes a batch through the model.
    """
    model.train()
    norms = [module for module in model.modules() if isinstance(module, BATCH_NORMS)]
    layers = [norm for norm in norms if norm.training and norm.track_running_stats]  # not frozen
    sums: dict[Any, Tensor] = {}  # of 1, x and x² over equal batches: [3, channels]

    def accumulate(layer: nn.Module, inputs: tuple[Tensor]) -> None:
        x = inputs[0].float()
        variance, mean = torch.var_mean(x, dim=[0, *range(2, x.dim())], correction=0)
        variance, mean = variance.cpu().double(), mean.cpu().double()
        moments = torch.stack([torch.ones_like(mean), mean, variance + mean**2])
        sums[layer] = sums.get(layer, 0) + moments

    hooks = [layer.register_forward_pre_hook(accumulate) for layer in layers]
    for batch in batches:
        run(batch)
    for hook in hooks:
        hook.remove()

    for layer, total in sums.items():
        if distributed.is_available() and distributed.is_initialized():
            total = total.to(layer.running_mean.device)
            distributed.all_reduce(total)
        mean, mean_square = total[1:] / total[0]
        layer.running_mean.copy_(mean)
        layer.running_var.copy_((mean_square - mean**2).clamp(min=0))


def precise_batch_norm(
    network: OnPixels | OnFeatures, data: TrainingData, batches: int, trainer: Trainer
) -> None:
    """Measure the statistics on the clips that further epochs would have."""
    if batches == 0 or network.model.spec.frozen_bn:
        return

    def further_batches() -> Iterator[Tensor]:
        for epoch in count(trainer.current_epoch + 1):
            for batch in data.training_loader(Position(epoch)):
                clips, _ = batch.clips_and_targets()
                yield network.prepare(clips.to(trainer.strategy.root_device))

    passes = islice(further_batches(), batches * trainer.accumulate_grad_batches)
    # A block's dropout must not depend on the random numbers that this process used before.
    with temporary_seed(trainer.global_rank), trainer.precision_plugin.forward_context():
        measure_statistics(network.model, passes, network.logits)
