"""Whether torch can use this machine's GPU, and if not, what to install."""

import os
import re
import subprocess
import sys
import warnings
from collections.abc import Sequence
from functools import cache
from importlib.metadata import version
from typing import NamedTuple

import torch
import torch.nn.functional as F

from nlnet.errors import InputError

Capability = tuple[int, int]  # of a card, such as (7, 5) for a T4


class Card(NamedTuple):
    name: str
    capability: Capability
    driver: int | None = None  # its major version, if we have asked


class Build(NamedTuple):
    """One of torch's CUDA builds, with the oldest driver and the range of cards that it serves."""

    name: str
    driver: int
    cards: tuple[Capability, Capability]


CUDA_13 = Build("cu130", 580, ((7, 5), (12, 9)))
CUDA_12 = Build("cu126", 525, ((5, 0), (9, 9)))
LAST_FOR_CUDA_12 = {"torch": "2.14.1", "torchvision": "0.29.1"}

_SAID: list[str] = []  # why CUDA does not start, which torch says only the first time


def can_use_cuda(indices: Sequence[int] = (0,)) -> bool:
    """Whether CUDA starts, and torch has kernels for the cards with these indices."""
    return _start_cuda() is None and _card_without_kernels(indices) is None


def cuda_problem(indices: Sequence[int] = (0,)) -> str | None:
    """Why torch cannot use these cards, and the remedy. None if it can, or if there are none."""
    if (failure := _start_cuda()) is None:
        card = _card_without_kernels(indices)
        if card is None:
            return None
        reason = "has no kernels for compute capability {}.{}".format(*card.capability)
    else:
        card = _card_of_the_driver()
        if card is None:
            return f"Torch cannot start CUDA: {failure}" if failure else None
        needed = (CUDA_12 if str(torch.version.cuda).startswith("12.") else CUDA_13).driver
        if not torch.version.cuda:
            reason = "is a build without CUDA"
        elif card.driver and card.driver < needed:
            reason = f"needs NVIDIA's driver {needed}, and this machine has {card.driver}"
        else:
            return f"Torch cannot start CUDA on the {card.name}. {failure}".strip()
    return f"The {card.name} cannot be used, since torch {torch.__version__} {reason}. {_fix(card)}"


def _fix(card: Card) -> str:
    builds = [b for b in (CUDA_13, CUDA_12) if b.cards[0] <= card.capability <= b.cards[1]]
    if not builds:
        return "See pytorch.org for a build that serves this card, if there is one."
    driver = card.driver or (_card_of_the_driver() or card).driver
    for build in builds:
        if driver is None or driver >= build.driver:
            return f"This installs a build that fits:\n    {_pip_command(build)}"
    return f"Upgrade the driver to {builds[0].driver} or later."


def _pip_command(build: Build) -> str:
    """It keeps the release. Without the +suffix, pip would be content with what is installed."""
    releases = {name: version(name).partition("+")[0] for name in ("torch", "torchvision")}
    if build == CUDA_12 and torch.__version__ >= "2.15":
        releases = LAST_FOR_CUDA_12
    packages = " ".join(f"{name}=={release}+{build.name}" for name, release in releases.items())
    index = f"https://download.pytorch.org/whl/{build.name}"
    return f"{sys.executable} -m pip install {packages} --index-url {index}"


def _start_cuda() -> str | None:
    """None if CUDA starts, and otherwise what torch has said, which may be nothing."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        if torch.cuda.is_available():
            return None
    _SAID.extend(str(warning.message).partition(" (Triggered")[0] for warning in caught)
    return _SAID[0] if _SAID else ""


def _card_without_kernels(indices: Sequence[int]) -> Card | None:
    if not torch.version.cuda:  # AMD's cards, which torch also calls cuda
        return None
    for index in range(torch.cuda.device_count()):
        if index in indices:
            with warnings.catch_warnings(action="ignore"):  # torch's two on the same matter
                card = torch.cuda.get_device_properties(index)
            if not has_kernels(torch.cuda.get_arch_list(), (card.major, card.minor)):
                return Card(card.name, (card.major, card.minor))
    return None


def has_kernels(architectures: Sequence[str], card: Capability) -> bool:
    """sm_80 runs on cards from 8.0 to 8.9. The driver compiles compute_80 for any later one too."""
    for kind, major, minor in re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(architectures)):
        if (int(major), int(minor)) <= card and (kind == "compute" or int(major) == card[0]):
            return True
    return not architectures


def _card_of_the_driver() -> Card | None:
    """The machine's first card, unless the user has hidden them all. This works without CUDA."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1", "NoDevFiles"):  # the last is Slurm's
        return None
    found = re.match(r"(.+), (\d+)\.(\d+), (\d+)", _ask_the_driver())
    return Card(found[1], (int(found[2]), int(found[3])), int(found[4])) if found else None


@cache
def _ask_the_driver() -> str:
    command = ["nvidia-smi", "--query-gpu=name,compute_cap,driver_version", "--format=csv,noheader"]
    try:
        return subprocess.run(command, capture_output=True, text=True, timeout=30).stdout
    except (OSError, subprocess.TimeoutExpired):
        return ""


def check_batch_norm(device: torch.device) -> None:
    """Some releases of torch get its gradients wrong on Apple's GPUs, with the channels last."""
    generator = torch.Generator().manual_seed(0)
    for shape in ((4, 5, 6, 3), (4, 2, 5, 6, 3)):
        x, direction = torch.randn(2, *shape, generator=generator)
        expected = _batch_norm_gradients(x, direction)
        try:
            found = _batch_norm_gradients(x.to(device), direction.to(device))
        except RuntimeError:
            found = None
        if found is None or not torch.allclose(found, expected, rtol=1e-3, atol=1e-3):
            raise InputError(
                f"With torch {torch.__version__}, batch norm has wrong gradients on {device.type}. "
                "Run `pip install --upgrade torch torchvision`, or set trainer.accelerator=cpu."
            )


@torch.enable_grad()
def _batch_norm_gradients(x: torch.Tensor, direction: torch.Tensor) -> torch.Tensor:
    """For the input [B, ..., C] and the weight, as one vector."""
    x, weight = x.movedim(-1, 1).requires_grad_(), x.new_ones(x.shape[-1]).requires_grad_()
    y = F.batch_norm(x, None, None, weight, torch.zeros_like(weight), training=True)
    gradients = torch.autograd.grad(y, [x, weight], direction.movedim(-1, 1))
    return torch.cat([gradient.cpu().flatten() for gradient in gradients])
