"""Whether a fast form still computes its equation, which anyone may have edited.

Both forms run on small inputs in float64. The inputs are tiny, ordinary and huge, and some have
thousands of positions, so that a clamp or a top-k shows. The equation is also watched for what
values cannot show: a changed gradient, and a rare random branch.

The gradients themselves are not compared. On a machine with a GPU, one backward pass would keep
the process from forking, as training on several GPUs from a notebook does.
"""

from collections.abc import Callable, Hashable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from types import ModuleType
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import BackwardCFunction
from torch.overrides import TorchFunctionMode

from nlnet.console import warn_once

Form = Callable[..., Tensor]

TOLERANCE = 1e-9  # of the largest output; rounding in float64 stays far below this
MAGNITUDES = (1e-4, 1.0, 30.0, 1e5)
MANY = 8192  # positions
WIDTH = 6  # of θ, φ and g
SCALE = 0.7  # any but 1, which would hide what an edit does with it
CHANGE_GRADIENTS = (
    torch.detach,
    Tensor.detach,
    Tensor.detach_,
    Tensor.register_hook,
    Tensor.data.__get__,  # type: ignore[attr-defined]
)
RANDOM = ("rand", "bernoulli", "multinomial", "uniform_", "normal_")  # how their names begin


class Disagreement(Exception):
    """Why a fast form cannot stand in for its equation. The text goes into a warning."""


class HasFastForm(nn.Module):
    """A block that computes its equations as written once `plain` is set."""

    plain = False


def passes(check: Callable[[], None], name: str) -> bool:
    """Run `check`, and tell the user if it fails, since `name` will then be slower."""
    try:
        # Torch keeps its modes by thread: autocast, no_grad, the meta device, a tracer's fake
        # tensors. A new thread has none of the caller's.
        with torch.random.fork_rng(devices=[]), ThreadPoolExecutor(1) as thread:
            thread.submit(check).result()
    except Disagreement as error:
        reason = str(error)
    except Exception as error:  # an edit may need sizes or weights that the small input lacks
        reason = f"it cannot be compared with a fast form ({type(error).__name__})"
    else:
        return True
    warn_once(
        f"{name} runs its equation as written, since {reason}. "
        "That is slower, and stores every pair of positions."
    )
    return False


def code_in(*namespaces: ModuleType | type) -> tuple[object, ...]:
    """A key that changes when one of their functions is replaced or reloaded, as in a notebook."""
    key: list[object] = []
    for namespace in namespaces:
        for value in vars(namespace).values():
            if callable(value) and isinstance(value, Hashable):
                key += [value, getattr(value, "__code__", None)]
    return tuple(key)


def refuse_overrides(block_class: type, methods: Sequence[str]) -> None:
    """An override is meant to differ, even if it does not on these inputs or by default."""
    for name in methods:
        if sum(name in vars(cls) for cls in block_class.__mro__) > 1:
            raise Disagreement(f"it overrides `{name}`")


class _Unannounced:
    def __init_subclass__(cls) -> None:
        """Keeps a trial out of a registry that a user's base class fills."""


def unable_to_read(block_class: type, names: Iterable[str]) -> type:
    """A subclass that notices these attributes being read, where a default would hide that."""

    def refuse(name: str, block: object) -> None:
        raise Disagreement(f"it reads `{name}`")

    traps = {name: property(partial(refuse, name)) for name in names}
    return type(f"Trial{block_class.__name__}", (_Unannounced, block_class), traps)


def noise(*shape: int, seed: int) -> Tensor:
    generator = torch.Generator().manual_seed(seed)
    return torch.randn(shape, generator=generator, dtype=torch.float64, device="cpu")


def compare_operations(equation: Form, fast: Form) -> None:
    """Of two forms of Eq. (1), which take a query, a key and a value."""
    cases = [(5, 7, magnitude) for magnitude in MAGNITUDES]
    cases += [(2, MANY, 1.0), (MANY, 2, 1.0)]
    for queries, keys, magnitude in cases:
        query = magnitude * noise(2, queries, WIDTH, seed=1)
        key = magnitude * noise(2, keys, WIDTH, seed=2)
        value = magnitude * noise(2, keys, WIDTH, seed=3)
        compare(equation, fast, [query, key, value])


def compare(equation: Form, fast: Form, inputs: Sequence[Tensor]) -> None:
    """Raises `Disagreement` unless both give the same values, and so the same gradients."""
    with torch.no_grad():
        found = fast(*inputs)
    inputs = [x.clone().requires_grad_() for x in inputs]
    with _WatchEquation():
        expected = equation(*inputs)
    if _has_custom_gradient(expected):
        raise Disagreement("it has a gradient of its own")
    close = partial(torch.allclose, rtol=0, atol=TOLERANCE * found.abs().max().item())
    if found.shape != expected.shape or not close(found, expected):
        raise Disagreement("it differs from the fast form")


class _WatchEquation(TorchFunctionMode):
    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function in CHANGE_GRADIENTS or not torch.is_grad_enabled():
            raise Disagreement("it stops or changes a gradient")
        if getattr(function, "__name__", "").startswith(RANDOM):
            raise Disagreement("it uses random numbers")
        return function(*args, **kwargs or {})


def _has_custom_gradient(output: Tensor) -> bool:
    """Whether a `torch.autograd.Function` took part in computing it."""
    waiting, seen = [output.grad_fn], set()
    while waiting:
        node = waiting.pop()
        if isinstance(node, BackwardCFunction):
            return True
        if node is not None and node not in seen:
            seen.add(node)
            waiting += [earlier for earlier, _ in node.next_functions]
    return False
