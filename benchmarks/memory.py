"""The resident memory that one training step adds, on a CPU under Linux.

    python benchmarks/memory.py [--parts blocks network]

Each figure is from a new process that only imports the library, with the default allocator.

blocks    each block on a long, narrow input, and the Gaussian in its plain form
network   I3D ResNet-50 with five blocks, with and without checkpointing
"""

import argparse
import os
import re
from multiprocessing import get_context
from pathlib import Path

import torch
from torch import Tensor, nn

import nlnet
from nlnet.nn.equations import KINDS
from nlnet.nn.registry import build_block
from nlnet.options.early import RELATIVES

PARTS = ("blocks", "network")


def megabytes(key: str) -> float:
    found = re.findall(rf"{key}:\s*(\d+) kB", Path("/proc/self/status").read_text())
    return int(found[0]) * 1024 / 1e6


def added_by_a_step(model: nn.Module, x: Tensor) -> str:
    before = megabytes("VmRSS")
    model(x).sum().backward()
    return f"{megabytes('VmHWM') - before:,.0f}"


def block(kind: str, frames: int, plain: bool = False) -> str:
    module = build_block(kind, 128, **{"subsample": "before"} if kind in KINDS else {})
    if plain:
        nlnet.use_plain_form(module)
    return added_by_a_step(module, torch.randn(1, 128, frames, 28, 28).div_(8).requires_grad_())


def network(frames: int, checkpoint_activations: bool) -> str:
    model = nlnet.build_model("i3d", 50, nl="embedded_gaussian", nl_at=5).use_fastest_layout()
    model.checkpoint_activations = checkpoint_activations
    return added_by_a_step(model, torch.randn(1, 3, frames, 224, 224))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parts = parser.parse_args().parts
    for name in [name for name in os.environ if name.startswith(("THP_", "MALLOC_", "GLIBC_"))]:
        del os.environ[name]

    def row(*cells: object) -> None:
        print("|", " | ".join(map(str, cells)), "|", flush=True)

    with get_context("spawn").Pool(1, maxtasksperchild=1) as fresh:
        if "blocks" in parts:
            row("MB on 1×128×T×28×28", "T = 16", "T = 64")
            row("gaussian, plain form", fresh.apply(block, ("gaussian", 16, True)), "")
            for kind in (*KINDS, *RELATIVES):
                row(kind, *(fresh.apply(block, (kind, frames)) for frames in (16, 64)))
        if "network" in parts:
            row("frames", "MB", "with checkpointing")
            for frames in (32, 128):
                row(frames, *(fresh.apply(network, (frames, on)) for on in (False, True)))


if __name__ == "__main__":
    main()
