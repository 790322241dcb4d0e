"""A recipe's optimiser and learning-rate schedule."""

import math
from collections import defaultdict

import torch
from torch import nn

from nlnet.models.depths import STAGES
from nlnet.nn.norm import BATCH_NORMS, FrozenBatchNorm
from nlnet.options.resolve import Network
from nlnet.options.schema import Recipe
from nlnet.runs.identity import PAPER_DROPS

_LAYER_GROUPS = (("conv1", "bn1"), *((stage,) for stage in STAGES), ("head",))
_NORMS = (*BATCH_NORMS, FrozenBatchNorm)


def freeze_early_layers(network: Network, train_from: str) -> None:
    """Stop the gradients of pretrained layers before `train_from`. New layers always learn."""
    first = [group[0] for group in _LAYER_GROUPS].index(train_from)
    early = tuple(
        prefix
        for group in _LAYER_GROUPS[:first]
        for layer in group
        for prefix in (f"{layer}.", f"non_local.{layer}_")
    )
    for name, parameter in network.model.named_parameters():
        if name.startswith(early) and name in network.pretrained:
            parameter.requires_grad_(False)


def build_optimiser(network: Network, recipe: Recipe) -> torch.optim.Optimizer:
    groups: dict[tuple[float, float], list[nn.Parameter]] = defaultdict(list)
    for prefix, module in network.model.named_modules():
        for name, parameter in module.named_parameters(prefix, recurse=False):
            if parameter.requires_grad:
                lr = recipe.lr * (1 if name in network.pretrained else recipe.new_lr_factor)
                decay = 0.0 if isinstance(module, _NORMS) else recipe.weight_decay
                groups[lr, decay].append(parameter)

    settings = [
        {"params": group, "lr": lr, "weight_decay": wd} for (lr, wd), group in groups.items()
    ]
    if recipe.optimiser == "adamw":
        return torch.optim.AdamW(settings, betas=(recipe.momentum, 0.999))
    nesterov = recipe.nesterov and recipe.momentum > 0
    return torch.optim.SGD(settings, momentum=recipe.momentum, nesterov=nesterov)


def lr_factor(step: int, steps: int, recipe: Recipe) -> float:
    """The share of the recipe's learning rate at `step`, from 0, of a run of `steps`."""
    warmup = min((step + 1) / max(recipe.warmup * steps, 1), 1)
    if recipe.schedule == "step":
        drops = PAPER_DROPS if recipe.lr_drops is None else recipe.lr_drops
        return warmup * 0.1 ** sum(step >= round(drop * steps) for drop in drops)
    return warmup * (1 + math.cos(math.pi * step / steps)) / 2
