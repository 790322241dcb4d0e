"""Checking a block by running it on small inputs, on the CPU."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from nlnet.data.transforms import temporary_seed
from nlnet.errors import InputError, users_line
from nlnet.nn.registry import build_block

Shape = tuple[int, ...]  # [C, T, H, W]

SMALL = (64, 4, 8, 8)
# The sizes at which memory is measured. Pooling leaves the same share of each.
GROWING = ((2, 4, 4), (4, 8, 8), (6, 12, 12))
STEPS = 5
STARTS = 3  # a narrow ReLU can be dead from one random start, and alive from the next
ROUNDING = 1e-5  # two outputs that differ by less than this share are the same
OTHER_KERNELS = 1e-3  # the same, for batches of two sizes
NEARLY_IDENTITY = 1e-3  # which a branch that starts scaled by 1e-5 is


class BlockError(InputError):
    """A block that must not be trained."""


class CannotRun(BlockError):
    """On this input, the block raises an exception or returns another shape."""


@dataclass(frozen=True)
class Findings:
    """What `check_block` saw. None means that it could not tell."""

    name: str
    change_at_start: float  # ‖z − x‖ / ‖x‖ of a new block
    without_gradient: list[str] | None  # the names of such parameters
    takes_negative_features: bool
    is_random_in_eval: bool
    reaches_space: bool | None
    reaches_time: bool | None
    sees_order: bool | None
    memory: str | None  # "linear" or "superlinear" in the positions

    @property
    def starts_as_identity(self) -> bool:
        return self.change_at_start < NEARLY_IDENTITY

    @property
    def warnings(self) -> list[str]:
        found = []
        if not self.starts_as_identity:
            found.append(
                f"It does not start as the identity: it changes its input by "
                f"{self.change_at_start:.1%}, which disturbs a pretrained network. Return x plus "
                "a branch whose last layer starts at zero."
            )
        if self.without_gradient is None:
            found.append("It has no backward pass on a CPU, so its gradients were not checked.")
        if self.without_gradient:
            found.append(
                f"These parameters have no gradient after {STEPS} steps, so they may never learn: "
                f"{', '.join(self.without_gradient)}. Look for one that is unused or detached, a "
                "dead ReLU, or two factors that both start at zero."
            )
        if not self.takes_negative_features:
            found.append("Its output is not finite for negative features, as a transformer has.")
        if self.is_random_in_eval:
            found.append("It is random in eval mode. Give any dropout training=self.training.")
        return found

    def __str__(self) -> str:
        words = {True: "yes", False: "no", None: "unknown"}
        lines = [
            f"The block {self.name} keeps its shape, stays finite and keeps clips apart.",
            f"Reach across space: {words[self.reaches_space]}. "
            f"Across time: {words[self.reaches_time]}. "
            f"Sees the order of frames: {words[self.sees_order]}. "
            f"Memory in the positions: {self.memory or 'unknown'}.",
        ]
        verdict = [f"Warning: {warning}" for warning in self.warnings]
        lines += verdict or ["It starts as the identity, and every parameter gets a gradient."]
        return "\n  ".join(lines)

    __repr__ = __str__


def check_block(
    block: str | Callable[..., nn.Module], shape: Shape = SMALL, /, **options: Any
) -> Findings:
    """Make a block from its class or its registered name, and run it on clips of `shape`.

    `shape` is (C, T, H, W), and `options` go to the block. Raises `BlockError` if the block fails,
    changes the shape, is not finite, mixes the clips of a batch or has weights that would not be
    saved. The global random generators are left as they were.
    """
    if isinstance(block, nn.Module):
        raise InputError(f"Give check_block the class {type(block).__name__} and its options.")
    if len(shape) != 4:
        raise InputError(f"check_block takes the shape of one clip, (C, T, H, W), not {shape}.")
    make = partial(build_block, block) if isinstance(block, str) else block
    name = block if isinstance(block, str) else getattr(block, "func", block).__name__

    for seed in range(STARTS):
        with temporary_seed(seed), torch.inference_mode(False), torch.enable_grad():
            findings = _Trial(name, partial(make, **options), shape).findings()
        if not findings.without_gradient:
            break
    return findings


@contextmanager
def _explaining(what_failed: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        line = users_line(error)
        raise CannotRun(
            f"{what_failed}, at {line}." if line else f"{what_failed}: {error}"
        ) from error


class _Trial:
    """A block, and two clips of features. They are like a ReLU's, which every block must take."""

    def __init__(self, name: str, make: Callable[[int], nn.Module], shape: Shape) -> None:
        self.name, self.make = name, make
        with _explaining(f"The block {name} cannot be made for {shape[0]} channels"):
            self.block = make(shape[0])
        if not isinstance(self.block, nn.Module):
            raise BlockError(f"The block {name} must be a torch.nn.Module.")
        self.parameters = dict(self.block.named_parameters())  # as an optimiser would get them
        self.x, self.other = torch.randn(2, 2, *shape).relu()

    def findings(self) -> Findings:
        x = self.x
        change = max(_distance(x, self.output(x, training)) for training in (False, True))
        self.output(x[:1])  # a video may be scored alone
        signed = self.run(x - self.other, training=False)
        without_gradient = self.train()

        z = self.output(x)
        is_random = _differ(z, self.output(x, seed=1))
        self.refuse_mixing(z, is_random)
        frames, height, width = x.shape[2:]
        one_frame = (..., frames // 2, slice(None), slice(None))
        one_location = (..., height // 2, width // 2)
        return Findings(
            name=self.name,
            change_at_start=change,
            without_gradient=without_gradient,
            takes_negative_features=bool(signed.isfinite().all()),
            is_random_in_eval=is_random,
            reaches_space=self.sees_beyond(one_location, z) if height * width > 1 else None,
            reaches_time=self.sees_beyond(one_frame, z) if frames > 1 else None,
            sees_order=self.sees_order(z) if frames > 1 and not is_random else None,
            memory=self.memory(),
        )

    def run(self, x: Tensor, training: bool, seed: int = 0) -> Tensor:
        """On a copy, since a block may work in place."""
        given = x.clone(memory_format=torch.contiguous_format)
        failure = f"The block {self.name} fails on [B, C, T, H, W] = {list(x.shape)}"
        with temporary_seed(seed), _explaining(failure):
            z = self.block.train(training)(given)
        if not isinstance(z, Tensor) or (z.shape, z.dtype) != (x.shape, x.dtype):
            got = f"{z.dtype} {list(z.shape)}" if isinstance(z, Tensor) else type(z).__name__
            raise CannotRun(
                f"The block {self.name} must return a tensor like its input, {x.dtype} "
                f"{list(x.shape)}, but its `forward` returns {got}."
            )
        return z

    @torch.no_grad()
    def output(self, x: Tensor, training: bool = False, seed: int = 0) -> Tensor:
        z = self.run(x, training, seed)
        self.refuse_not_finite(z, "output")
        return z

    def refuse_not_finite(self, values: Tensor, what: str) -> None:
        if not values.isfinite().all():
            raise BlockError(
                f"The block {self.name} gives NaN or infinity in its {what}, on ordinary features "
                "of which some are zero. Look for a division by zero, a log or square root of "
                "zero or less, or an exp that overflows."
            )

    def train(self) -> list[str] | None:
        """Returns the parameters that never got a gradient.

        A new block hides what it computes behind a zero. So each parameter is moved once it has
        a gradient, which may in turn open the way to others.
        """
        waiting = {name: p for name, p in self.parameters.items() if p.requires_grad}
        for _ in range(STEPS):
            try:
                self.backward()
            except CannotRun as error:
                if not isinstance(error.__cause__, NotImplementedError):
                    raise
                for parameter in waiting.values():
                    _move(parameter)
                return None
            for name, parameter in list(waiting.items()):
                if parameter.grad is not None and parameter.grad.any():
                    self.refuse_not_finite(parameter.grad, f"gradient for {name}")
                    _move(waiting.pop(name))
            if not waiting:
                break
        return list(waiting)

    def backward(self) -> None:
        self.block.zero_grad()
        x = self.x.clone().requires_grad_()
        seed = int(torch.randint(2**31, ()))  # or stochastic depth might drop every step
        z = self.run(x, training=True, seed=seed)
        self.refuse_not_finite(z, "output")
        if _leaves(z) - {x, *self.parameters.values()}:
            raise BlockError(
                f"The block {self.name} uses weights that are not among its parameters, so they "
                "would be neither trained nor saved. Make every layer in `__init__`, and keep "
                "several in an nn.ModuleList, not a list."
            )
        if z.requires_grad:
            with _explaining(f"The backward pass of the block {self.name} fails"):
                z.backward(torch.randn_like(z))

    def refuse_mixing(self, z: Tensor, is_random: bool) -> None:
        (a, b), c = self.x, 2 * self.other[0]
        mixes = _differ(z[0], self.output(torch.stack([a, c]))[0])
        mixes |= _differ(z[1], self.output(torch.stack([c, b]))[1])
        if not is_random:  # or else each place in the batch has its own random numbers
            mixes |= _differ(z.flip(0), self.output(torch.stack([b, a])))
            mixes |= _distance(z[0], self.output(a[None])[0]) > OTHER_KERNELS
        if mixes:
            raise BlockError(
                f"The block {self.name} mixes clips: in eval mode, one clip's output depends on "
                "the others, their number or its place among them, so scores would depend on the "
                "batch. Look for a mean, softmax, reshape, count or attention over axis 0. "
                "torch's attention layers need batch_first=True."
            )

    def sees_beyond(self, part: tuple[Any, ...], z: Tensor) -> bool:
        """Whether the output in `part` changes when all of the input but that part does."""
        changed = 2 * self.other
        changed[part] = self.x[part]
        # Without reach, the same sums run in the same order. Sharp attention may let little by.
        return not torch.equal(z[part], self.output(changed)[part])

    def sees_order(self, z: Tensor) -> bool:
        """A swap and a rotation generate all orders, so a block that ignores both ignores all."""
        frames = list(range(z.shape[2]))
        orders = ([1, 0, *frames[2:]], [*frames[1:], 0])
        return any(_differ(z[:, :, order], self.output(self.x[:, :, order])) for order in orders)

    def memory(self) -> str | None:
        """Whether each further position costs more than the one before.

        The block is made narrow, since a wide one may rightly keep the pairs of so few positions.
        """
        try:
            narrow = _Trial(self.name, self.make, SMALL)
            small, middle, large = map(narrow.bytes_kept, GROWING)
        except CannotRun:  # it takes only some sizes
            return None
        few, more, most = map(math.prod, GROWING)
        earlier, later = (middle - small) / (more - few), (large - middle) / (most - more)
        return "superlinear" if later > 1.002 * earlier else "linear"

    def bytes_kept(self, size: tuple[int, int, int]) -> int:
        """For the backward pass."""
        kept = {}

        def keep(tensor: Tensor) -> Tensor:
            kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage()
            return tensor.detach()

        x = torch.rand(*self.x.shape[:2], *size, requires_grad=True)
        with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
            self.run(x, training=True)
        return sum(storage.nbytes() for storage in kept.values())


@torch.no_grad()
def _move(parameter: Tensor) -> None:
    """To where training might take it. No sign or range changes, so a log of it stays finite."""
    if parameter.is_complex():
        parameter = torch.view_as_real(parameter)
    fan_in = parameter[0].numel() if parameter.dim() > 1 else 1
    size = torch.empty_like(parameter).uniform_(0.2, 0.4) / math.sqrt(fan_in)
    sign = torch.randn_like(parameter).sign() if fan_in > 1 else 1
    grown = size * torch.where(parameter == 0, sign, parameter.sign())
    parameter.copy_(torch.where(parameter.abs() < size, grown, 0.9 * parameter))


def _leaves(z: Tensor) -> set[Tensor]:
    """The tensors that a backward pass from z would give a gradient."""
    waiting: list[Any] = [z.grad_fn]
    seen = set()
    while waiting:
        node = waiting.pop()
        if node is not None and node not in seen:
            seen.add(node)
            waiting += [earlier for earlier, _ in node.next_functions]
    return {node.variable for node in seen if hasattr(node, "variable")}


def _distance(x: Tensor, z: Tensor) -> float:
    return float((z - x).norm() / x.norm().clamp(min=1e-30))


def _differ(x: Tensor, z: Tensor) -> bool:
    return _distance(x, z) > ROUNDING
