"""Making a module run a block on its output, while it keeps its name, keys and children.

The module's class is replaced by a subclass whose `forward` ends with the block, much as torch
does for parametrisations. A wrapper would rename the module's keys. A forward hook is lost without
an error in two ways: `torch.compile` reuses the graph of a twin that has no hook, and after
unpickling, a new hook can be given the old one's id.
"""

import threading
from collections.abc import Callable
from contextlib import ExitStack
from functools import cache, partial
from typing import Any

from torch import Tensor, nn
from torch.nn.modules.module import register_module_module_registration_hook

from nlnet.nn.block import NonLocalBlock
from nlnet.nn.norm import BATCH_NORMS
from nlnet.nn.positions import video_sizes

CONTAINERS = (nn.Sequential, nn.ModuleList, nn.ModuleDict)


class WithNonLocal(nn.Module):
    """Mixed in ahead of a module's own class."""

    plain_class: type[nn.Module]
    # A path, not a reference, so that each copy and DataParallel replica finds its own block.
    non_local_path: tuple[str, ...] = ("non_local",)

    def forward(self, *args: Any, **kwargs: Any) -> Tensor:
        return self.run_non_local(super().forward(*args, **kwargs))

    def run_non_local(self, x: Tensor) -> Tensor:
        if "forward" in self.__dict__:
            _calls.awaiting[:] = [module for module in _calls.awaiting if module is not self]
        block: nn.Module = self
        for name in self.non_local_path:
            block = getattr(block, name)
        if block.host_channel_axis == 1:  # kept on the block, which can outlive this module
            return _run(block, x)
        return _run(block, x.movedim(-1, 1)).movedim(1, -1)

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "forward":
            value = partial(_then_block, self, value)
        super().__setattr__(name, value)

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        # Pickle cannot import a class that was made at run time, so it is told how to make it.
        return new_with_non_local, (self.plain_class,), self.__getstate__()


class _Calls(threading.local):
    """The modules that are in `_then_block`, and whose block has yet to run."""

    def __init__(self) -> None:
        self.awaiting: list[nn.Module] = []  # changed in place, which the compiler can follow


_calls = _Calls()


def _then_block(
    module: WithNonLocal, forward: Callable[..., Tensor], /, *args: Any, **kwargs: Any
) -> Tensor:
    """A `forward` that was assigned to the module. It may replace ours, or wrap it."""
    _calls.awaiting.append(module)
    x = forward(*args, **kwargs)
    return module.run_non_local(x) if any(m is module for m in _calls.awaiting) else x


def _run(block: nn.Module, x: Tensor) -> Tensor:
    """A user's block need only take video, so it gets images and sequences with axes of size 1."""
    if type(block) is NonLocalBlock:
        return block(x)
    shape = (*x.shape[:2], *video_sizes(x))
    z = block(x.reshape(shape))
    if z.shape != shape:
        raise ValueError(f"A block must keep its input's shape, {shape}, not {tuple(z.shape)}.")
    return z.reshape(x.shape)


def new_with_non_local(plain_class: type) -> nn.Module:
    """An empty module for pickle to fill. Saved models name this function, so it must not move."""
    return object.__new__(_subclass(plain_class))


@cache
def _subclass(plain_class: type) -> type[nn.Module]:
    if issubclass(plain_class, BATCH_NORMS):
        _watch_batch_norms()
    members = {"plain_class": plain_class, "__module__": __name__}
    return type(f"{plain_class.__name__}WithNonLocal", (WithNonLocal, plain_class), members)


def _extend(module: Any) -> None:
    module.__class__ = _subclass(module.__class__)


@cache
def _watch_batch_norms() -> None:
    """Make a batch norm that is handed another's block run it.

    `convert_sync_batchnorm` builds a new layer and gives it the old one's children, but not its
    class. Only a global hook sees that, so it is set once a batch norm has a block.
    """

    def adopt(module: nn.Module, name: str, child: nn.Module | None) -> None:
        handed = name == "non_local" and hasattr(child, "host_channel_axis")
        if handed and isinstance(module, BATCH_NORMS) and not isinstance(module, WithNonLocal):
            _extend(module)

    register_module_module_registration_hook(adopt)


def attach(
    block: nn.Module, module: nn.Module, name: str, channel_axis: int, undo: ExitStack
) -> None:
    """Run `block` after `module`, which is called `name`. Closing `undo` takes it out again."""
    # A container would run one more child as one more layer, so a layer inside it keeps the block.
    keeper, path = module, []
    while isinstance(keeper, CONTAINERS) and len(keeper):
        child_name, keeper = next(keeper.named_children())
        path.append(child_name)
    key = f"non_local_after_{name.replace('.', '_')}" if path else "non_local"
    if hasattr(keeper, key):
        raise ValueError(f"'{name}' already has an attribute '{key}', which the block needs.")

    undo.callback(setattr, module, "__class__", type(module))
    _extend(module)
    for owner, attribute, value in (
        (keeper, key, block),
        (module, "non_local_path", (*path, key)),
        (block, "host_channel_axis", channel_axis),
    ):
        setattr(owner, attribute, value)
        undo.callback(delattr, owner, attribute)
