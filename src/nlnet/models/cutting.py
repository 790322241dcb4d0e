"""Cutting an image network into layers, by watching which module hands its output to which."""

import math
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

SHORTCUT = "short|downsample|skip|project|c1x1_w"  # what timm's networks call theirs


@dataclass
class Call:
    """One call of a module, and the calls that it made."""

    name: str
    module: nn.Module
    given: "Value | None"
    returned: "Value | None" = None
    calls: list["Call"] = field(default_factory=list)

    @property
    def is_chain(self) -> bool:
        """Whether it only hands one tensor from each module to the next, with no shortcut."""
        ends = [self.given, *(v for c in self.calls for v in (c.given, c.returned)), self.returned]
        return None not in ends and ends[::2] == ends[1::2]

    def kernels(self) -> Iterator["Call"]:
        if isinstance(self.module, nn.Conv2d | nn.Linear):
            yield self
        for call in self.calls:
            yield from call.kernels()

    @property
    def is_block(self) -> bool:
        """Whether it has several kernels, or one with a shortcut round it."""
        kernels = len(list(self.kernels()))
        return kernels > 1 or (kernels == 1 and bool(self.calls) and not self.is_chain)


@dataclass(frozen=True)
class Value:
    """A tensor at one moment. An operation in place, such as `x += y`, makes another value."""

    tensor: Tensor = field(compare=False)  # held, so that no other gets its id
    identity: tuple[int, int]


def _value(*values: Any) -> Value | None:
    if len(values) != 1 or not isinstance(values[0], Tensor):
        return None
    x = values[0]
    return Value(x, (id(x), x._version))


def watch(net: nn.Module, method: Callable[[Tensor], Any], x: Tensor) -> Call:
    """Run one of the network's methods, and note every call of its modules."""
    names = {module: name for name, module in net.named_modules()}
    stack = [Call("", net, _value(x))]

    def enter(module: nn.Module, args: Any, kwargs: dict[str, Any]) -> None:
        given = _value(*args, *(value for value in kwargs.values() if value is not None))
        stack.append(Call(names[module], module, given))
        stack[-2].calls.append(stack[-1])

    def leave(module: nn.Module, args: Any, output: Any) -> None:
        stack.pop().returned = _value(output)

    hooks = [module.register_forward_pre_hook(enter, with_kwargs=True) for module in names]
    hooks += [module.register_forward_hook(leave) for module in names]
    with torch.no_grad():
        stack[0].returned = _value(method(x))
    for hook in hooks:
        hook.remove()
    return stack[0]


def links(call: Call) -> Iterator[Call]:
    """The blocks and single modules of a chain, in order, out of the stages that hold them."""
    for inner in call.calls:
        holds_kernels = any(isinstance(c.module, nn.Conv2d | nn.Linear) for c in inner.calls)
        is_container = isinstance(inner.module, nn.Sequential) or not holds_kernels
        is_list_of_blocks = any(map(branch_start, inner.calls))
        if inner.is_chain and inner.is_block and (is_container or is_list_of_blocks):
            yield from links(inner)
        else:
            yield inner


def cut(call: Call) -> dict[str, list[Call]]:
    """A chain as layers with a ResNet's names, each of which returns [N, C, H, W].

    "conv1" is the stem. Every other layer ends with a block, and its stage follows from its stride:
    res2 up to 4, res3 at 8, res4 at 16 and res5 at 32. What follows the last block belongs to it.
    """
    chain = list(links(call))
    layers = [chain[:1]]
    for before, link in pairwise(chain):
        if _side(before.returned) and any(any(c.kernels()) for c in layers[-1]):
            shrinks = _side(link.returned) != _side(before.returned)
            has_block = any(each.is_block for each in layers[-1])
            ends_stem = link.is_block and len(layers) == 1
            if shrinks or ends_stem or (has_block and list(link.module.parameters())):
                layers.append([])
        layers[-1].append(link)
    if len(layers) > 1 and not any(link.is_block for link in layers[-1]):
        shrinks = _side(layers[-1][-1].returned) != _side(layers[-2][-1].returned)
        if not shrinks or not any(any(link.kernels()) for link in layers[-1]):
            layers[-2:] = [layers[-2] + layers[-1]]

    named = {"conv1": layers[0]}
    for layer in layers[1:]:
        stride = _side(call.given) / (_side(layer[-1].returned) or 1)
        stage = f"res{max(round(math.log2(stride)), 2)}."
        named[f"{stage}{sum(name.startswith(stage) for name in named)}"] = layer
    return named


def _side(value: Value | None) -> int:
    """Of a square map [1, C, H, W]. It is 0 for tokens, or for channels that come last."""
    shape = value.tensor.shape if value else ()
    return shape[2] if len(shape) == 4 and shape[0] == 1 and shape[2] == shape[3] else 0


def branch_start(link: Call) -> Call | None:
    """The first convolution of a block's residual branch, if it has a shortcut beside that."""
    if link.is_block and not link.is_chain:
        for kernel in link.kernels():
            inner_name = kernel.name.removeprefix(link.name)
            if not re.search(SHORTCUT, inner_name):
                is_image = isinstance(kernel.module, nn.Conv2d) and _side(kernel.given) > 1
                return kernel if is_image else None
    return None
