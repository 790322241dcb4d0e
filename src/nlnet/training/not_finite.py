"""Finding the layer that made a NaN or an infinity, by running the same pass again."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from nlnet.errors import Diverged
from nlnet.models.base import VideoModel
from nlnet.models.streams import tensors
from nlnet.nn.norm import BufferCopies

HUGE = 1e4  # features or weights above this mean that training had gone astray before


class NanSource(NamedTuple):
    """Where the first value that is not finite arose."""

    where: str
    is_mistake: bool  # the user's own layer made it from ordinary values


def diverged(sign: str, source: NanSource | None) -> Diverged:
    remedy = "Lower recipe.lr, or use trainer.precision=32-true, and start again in a new run_dir."
    if source is None:
        return Diverged(f"{sign}. {remedy}")
    if source.is_mistake:
        remedy = (
            "Look there for a division by zero, a log, square root or norm of zero or less, or an "
            "exp that overflows."
        )
    return Diverged(f"{sign}. NaN or infinity first arose in {source.where}. {remedy}")


def find_source(model: VideoModel, run: Callable[[], Tensor]) -> NanSource | None:
    """`run` repeats the pass. If it returns a loss, the backward pass is followed too."""
    if not all(parameter.isfinite().all() for parameter in model.parameters()):
        return None  # an earlier step spoilt them, so no layer is to blame for this one
    layers = dict([*model.with_blocks(model.layers()), ("head", model.head)])
    inputs: dict[str, list[Tensor]] = {}
    largest: dict[str, Tensor] = {}  # of each layer's input, which it may overwrite
    spoilt: list[str] = []

    def before(name: str, _: nn.Module, given: Any) -> None:
        inputs[name] = list(tensors(given[0]))
        largest[name] = _largest(inputs[name])

    def after(name: str, _: nn.Module, given: Any, output: Any) -> None:
        if not _largest(tensors(output)).isfinite():
            spoilt.append(name)

    def is_ordinary(name: str) -> bool:
        return bool(_largest([largest[name], *layers[name].parameters()]) < HUGE)

    def source(part: str, name: str) -> NanSource:
        if not largest[name].isfinite():
            return NanSource(f"what comes before {name}", is_mistake=False)
        layer = layers[name]
        is_block = name.startswith("non_local.")
        owner = type(layer if is_block or name == "head" else model)
        is_users = not owner.__module__.startswith("nlnet.")
        where = f"the {part} of {name} ({type(layer).__name__})"
        return NanSource(where, is_users and is_ordinary(name))

    with ExitStack() as stack:
        stack.enter_context(BufferCopies(model))
        for name, layer in layers.items():
            stack.enter_context(layer.register_forward_pre_hook(partial(before, name)))
            stack.enter_context(layer.register_forward_hook(partial(after, name)))
        loss = run()
        if spoilt:
            return source("output", spoilt[0])
        if not loss.isfinite().all():
            return NanSource("the loss", is_mistake=is_ordinary("head"))
        if not loss.requires_grad:
            return None
        wanted = [
            (name, tensor)
            for name in reversed(inputs)
            for tensor in [*inputs[name], *layers[name].parameters()]
            if tensor.requires_grad
        ]
        gradients = torch.autograd.grad(loss, [tensor for _, tensor in wanted], allow_unused=True)
    for (name, _), gradient in zip(wanted, gradients, strict=True):
        if gradient is not None and not gradient.isfinite().all():
            return source("gradient", name)
    return None


def _largest(values: Any) -> Tensor:
    """NaN if any is."""
    return torch.stack([each.detach().abs().max().float() for each in values]).max()
