"""What block.py and network.py share: options, time, peak memory, arithmetic and tables."""

import argparse
import contextlib
import gc
import importlib
import math
import os
import platform
import time
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from types import ModuleType
from typing import Any

# Torch reads these when it loads. `nlnet` runs with huge pages, and here the peers get them too.
os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # keeps the profiler quiet

import torch
import torch.nn.functional as F
from torch.profiler import ProfilerActivity, profile
from torch.utils.flop_counter import FlopCounterMode

from nlnet.options.precision import has_bfloat16

Step = Callable[[], object]
PRECISIONS = ("float32", "bfloat16")
MATRIX_SIDE = 2048  # of the product that gives a CPU's rate
GPU_REPEATS = 5  # steps between two readings of the clock, so that launches overlap as in training


@dataclass
class Result:
    seconds: float
    bytes: int

    @property
    def ms(self) -> str:
        return (
            f"{1e3 * self.seconds:,.{0 if self.seconds > 0.0995 else 1 + (self.seconds < 0.01)}f}"
        )

    @property
    def mb(self) -> str:
        return f"{self.bytes / 1e6:,.0f}"


class Machine:
    """A device, in float32 or under bfloat16 autocast. Every contender gets the same."""

    def __init__(self, device: str, precision: str, rounds: int) -> None:
        self.device = torch.device(device)
        self.is_gpu = self.device.type == "cuda"
        self.precision, self.dtype = precision, getattr(torch, precision)
        self.rounds = rounds
        if self.is_gpu:
            torch.cuda.set_device(self.device.index or 0)
        torch.manual_seed(0)
        by_product, by_convolution = self._matrix_rates()
        self.rate = max(by_product, by_convolution)
        name = torch.cuda.get_device_name() if self.is_gpu else _processor()
        print(f"\n{name}, torch {torch.__version__}, {precision}, best of {rounds} rounds.")
        if not self.is_gpu:
            pages = os.environ["THP_MEM_ALLOC_ENABLE"]
            print(f"{torch.get_num_threads()} threads, THP_MEM_ALLOC_ENABLE={pages} for all.")
        print(
            f"Matrix multiplication: {by_product / 1e9:,.0f} GFLOP/s as a product, "
            f"{by_convolution / 1e9:,.0f} as a 1×1 convolution. Shares are of the higher."
        )

    def autocast(self) -> contextlib.AbstractContextManager[Any]:
        return torch.autocast(self.device.type, torch.bfloat16, self.dtype == torch.bfloat16)

    def race(self, steps: Mapping[str, Step], *, slow: bool = False) -> dict[str, Result]:
        """Each step's best time and peak memory. They take turns, so that noise falls on all.

        On a CPU, `slow` steps run only once.
        """
        if self.is_gpu:
            for step in steps.values():
                step()  # loads kernels and makes the optimiser's state
        results = {name: self._first_run(step) for name, step in steps.items()}
        if slow and not self.is_gpu:
            return results
        for _ in range(self.rounds):
            for name, step in steps.items():
                results[name].seconds = min(results[name].seconds, self._seconds(step))
        return results

    def share(self, step: Step, result: Result) -> str:
        """The step's own multiplications and additions a second, over the machine's rate."""
        with FlopCounterMode(display=False, custom_mapping=_FORMULAS) as counter:
            step()
        return f"{counter.get_total_flops() / result.seconds / self.rate:.0%}"

    def _first_run(self, step: Step) -> Result:
        """Its time, and the most that torch's allocator held beyond what it held before."""
        gc.collect()  # earlier tensors, if freed during the step, would lower its peak
        if self.is_gpu:
            torch.cuda.reset_peak_memory_stats()
            before = torch.cuda.memory_allocated()
            return Result(self._seconds(step), torch.cuda.max_memory_allocated() - before)
        with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as profiler:
            seconds = self._seconds(step)
        events = sorted(profiler.profiler.kineto_results.events(), key=lambda e: e.start_ns())
        changes = (event.nbytes() for event in events if event.name() == "[memory]")
        return Result(seconds, max(accumulate(changes)))

    def _seconds(self, step: Step) -> float:
        repeats = GPU_REPEATS if self.is_gpu else 1
        wait = torch.cuda.synchronize if self.is_gpu else lambda: None
        wait()
        start = time.perf_counter()
        for _ in range(repeats):
            step()
        wait()
        return (time.perf_counter() - start) / repeats

    def _matrix_rates(self) -> tuple[float, float]:
        size = MATRIX_SIDE * (4 if self.is_gpu else 1)
        a, b = torch.randn(2, size, size, device=self.device, dtype=self.dtype)
        image = a.view(1, size, 1, size).movedim(-1, 1)
        steps = (lambda: a @ b.T, lambda: F.conv2d(image, b[:, :, None, None]))
        product, convolution = (min(self._seconds(step) for _ in range(6)) for step in steps)
        return 2 * size**3 / product, 2 * size**3 / convolution


def argument_parser(about: str, parts: Sequence[str], default: Sequence[str]) -> Any:
    parser = argparse.ArgumentParser(
        description=about, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--parts", nargs="+", choices=parts, default=default)
    parser.add_argument("--rounds", type=int, default=3, help="timed runs of each contender")
    parser.add_argument(
        "--precisions",
        nargs="+",
        choices=PRECISIONS,
        help="by default bfloat16 on a GPU, and on a CPU float32 and any native bfloat16",
    )
    return parser


def machines(arguments: argparse.Namespace) -> Iterator[Machine]:
    """One for each precision."""
    usual = ["bfloat16"]
    if torch.device(arguments.device).type == "cpu":
        usual = ["float32"] + usual * has_bfloat16({"accelerator": "cpu"})
    for precision in arguments.precisions or usual:
        yield Machine(arguments.device, precision, arguments.rounds)


def import_peer(name: str) -> ModuleType | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            return importlib.import_module(name)
    except ImportError as error:
        print(f"\nSkipping {name}: {error}.")
        return None


def print_table(title: str, header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    """As Markdown, for docs/performance.md."""
    cells = [[str(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    lines = ("| " + " | ".join(map(str.ljust, row, widths)) + " |" for row in cells)
    print(f"\n{title}\n", *lines, sep="\n", flush=True)


def times(more: float, less: float) -> str:
    ratio = more / less
    return f"{ratio:.{0 if ratio >= 20 else 1 if ratio >= 3 else 2}f}×"


def _processor() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = [line.partition(": ")[2] for line in lines if line.startswith("model name")]
    return names[0] if names else platform.processor()


def _fused_attention(products: int, first: int) -> Callable[..., int]:
    """Counts `products` matrix products over all pairs. The query is argument `first`."""
    return lambda *shapes, **_: 2 * products * math.prod(shapes[first]) * shapes[first + 1][2]


# The operations that torch's counter lacks, or miscalls when given `out_dtype`.
_FORMULAS = {
    torch.ops.aten._scaled_dot_product_flash_attention_for_cpu: _fused_attention(2, 0),
    torch.ops.aten._scaled_dot_product_flash_attention_for_cpu_backward: _fused_attention(5, 1),
    torch.ops.aten.mkldnn_convolution: lambda _, weight, *__, out_shape: (
        2 * math.prod(out_shape) * math.prod(weight[1:])
    ),
    torch.ops.aten.bmm: lambda a, b, *_, **__: 2 * math.prod(a) * b[2],
}
