"""Blocks and backbones by name. Ours and a user's are registered in the same way."""

import inspect
import time
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, TypeVar

from torch import nn

from nlnet.nn import controls, relatives
from nlnet.nn.block import NonLocalBlock
from nlnet.nn.options import KINDS

Factory = TypeVar("Factory", bound=Callable[..., nn.Module])


class Registry(dict[str, Callable[..., Any]]):
    """Classes or functions that make a module. A signature is the schema of its options."""

    def __init__(self, what: str, first_arguments: int) -> None:
        self.what = what
        self.since = time.time()  # a module that was edited later may be out of date in memory
        self.first_arguments = first_arguments  # which are not options

    def register(self, name: str) -> Callable[[Factory], Factory]:
        if not isinstance(name, str) or not name.isidentifier() or name == "none":
            raise ValueError(f'Give a plain name, as in register_{self.what}("mine").')

        def add(factory: Factory) -> Factory:
            # A notebook's cell may run again, and so replace its own class.
            if name in self and _module_of(self[name]) != _module_of(factory):
                raise ValueError(
                    f"{_module_of(self[name])} has a {self.what} {name}. Rename yours."
                )
            self[name] = factory
            return factory

        return add

    def module_of(self, name: str) -> str:
        return _module_of(self[name])

    def takes(self, name: str, argument: str) -> bool:
        return argument in inspect.signature(self[name]).parameters

    def options(self, name: str) -> dict[str, inspect.Parameter]:
        if name not in self:
            raise ValueError(f"There is no {self.what} {name}. Choose from: {', '.join(self)}.")
        parameters = list(inspect.signature(self[name]).parameters.items())[self.first_arguments :]
        fixed = ["spec", *getattr(self[name], "keywords", ())]  # by us, and by `partial`
        return {key: parameter for key, parameter in parameters if key not in fixed}

    def check(self, name: str, given: Mapping[str, Any], label: str = "An option") -> None:
        options = self.options(name)
        try:
            inspect.Signature(list(options.values())).bind(**given)
        except TypeError as error:
            raise ValueError(
                f"{label} does not suit the {self.what} {name}: {error}. "
                f"Its options are: {', '.join(options) or 'none'}."
            ) from None

    def with_defaults(self, name: str, given: Mapping[str, Any], label: str) -> dict[str, Any]:
        """`given` and the plain defaults, so that a checkpoint outlives a change of default."""
        self.check(name, given, label)
        values = {}
        for key, option in self.options(name).items():
            if type(option.default) in (bool, int, float, str, type(None)):
                values[key] = option.default
        values.update(given)
        return values


def _module_of(factory: Callable[..., Any]) -> str:
    return getattr(factory, "func", factory).__module__


BLOCKS = Registry("block", first_arguments=1)


def register_block(name: str) -> Callable[[Factory], Factory]:
    """Name a class `(channels, **options)` that maps [B, C, T, H, W] to the same shape."""
    return BLOCKS.register(name)


def build_block(name: str, channels: int, /, **options: Any) -> nn.Module:
    BLOCKS.check(name, options)
    return BLOCKS[name](channels, **options)


for _kind in KINDS:
    register_block(_kind)(partial(NonLocalBlock, kind=_kind))
register_block("squeeze_excite")(relatives.SqueezeExcite)
register_block("global_context")(relatives.GlobalContext)
register_block("disentangled")(relatives.Disentangled)
register_block("double_attention")(relatives.DoubleAttention)
register_block("no_reach")(controls.NoReach)
register_block("time_code")(controls.TimeCode)
