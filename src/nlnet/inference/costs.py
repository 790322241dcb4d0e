"""Timing networks against each other. They take turns, so that a busy machine slows all alike."""

import gc
import math
import os
import platform
from collections.abc import Sequence
from itertools import accumulate
from pathlib import Path
from time import perf_counter

import torch
from torch import Tensor, nn

from nlnet.errors import InputError, is_gpu_full
from nlnet.inference.views import CPU_PIXELS_PER_PASS, PIXELS_PER_PASS
from nlnet.models.build import build, check_plugins
from nlnet.provenance.digests import warn_of_edits
from nlnet.runs.costs import Cost, Costs, clip_of, network_key
from nlnet.runs.records import Record

LEAST_TURNS, MOST_TURNS = 11, 41
SECONDS = 3  # after which no further turn begins, once there are enough
MOST_CLIPS = 16  # in a batch


def measure_costs(records: Sequence[Record], device: torch.device) -> Costs:
    """Of each run's network, in float32 as it is scored. The weights are random."""
    distinct = {network_key(record): record for record in records}
    try:
        with torch.random.fork_rng(devices=[]):
            networks = {key: _network(record, device) for key, record in distinct.items()}
            batches = {key: _batch(record, device) for key, record in distinct.items()}
            costs = _take_turns(networks, batches)
    except RuntimeError as error:
        if not is_gpu_full(error):
            raise
        raise InputError(
            "The GPU cannot hold all the rows' networks at once. Measure fewer of them, with "
            "`nlnet table ROW_FOLDER ... --measure`."
        ) from None
    return Costs(hardware=_hardware(device), networks=costs)


def _network(record: Record, device: torch.device) -> nn.Module:
    try:
        check_plugins(record.model, "A row")
    except ValueError as error:
        raise InputError(str(error)) from None
    warn_of_edits(record.model, record.code)
    return build(record.model).use_fastest_layout().eval().to(device)


def _batch(record: Record, device: torch.device) -> Tensor:
    """As many clips as scoring would run at once: [B, 3, T, H, W]."""
    clip = clip_of(record)
    pixels = CPU_PIXELS_PER_PASS if device.type == "cpu" else PIXELS_PER_PASS
    clips = min(max(pixels // math.prod(clip), 1), MOST_CLIPS)
    return torch.randn(clips, 3, *clip).to(device)


@torch.no_grad()
def _take_turns(networks: dict[str, nn.Module], batches: dict[str, Tensor]) -> dict[str, Cost]:
    for key, network in networks.items():
        network(batches[key])  # The first pass chooses kernels, and is slower.
    costs = {}
    for key, network in networks.items():
        batch, peak = batches[key], peak_bytes(network, batches[key])
        costs[key] = Cost(
            clip=[*batch.shape[2:]], batch=len(batch), milliseconds=[], peak_bytes=peak
        )

    order, began = list(networks), perf_counter()
    for turn in range(MOST_TURNS):
        if turn >= LEAST_TURNS and perf_counter() - began > SECONDS:
            break
        for key in order:
            seconds = _seconds(networks[key], batches[key])
            costs[key].milliseconds.append(1000 * seconds / len(batches[key]))
        order.append(order.pop(0))
    return costs


def _seconds(network: nn.Module, batch: Tensor) -> float:
    began = perf_counter()
    network(batch).cpu()  # which waits for a GPU
    return perf_counter() - began


def peak_bytes(network: nn.Module, batch: Tensor) -> int:
    """The weights and the batch, and the most that torch's allocator holds for one pass."""
    held = sum(tensor.nbytes for tensor in (batch, *network.parameters(), *network.buffers()))
    gc.collect()  # Older tensors, if freed during the pass, would lower its peak.
    if batch.is_cuda:
        torch.cuda.reset_peak_memory_stats(batch.device)
        before = torch.cuda.memory_allocated(batch.device)
        network(batch)
        return held + torch.cuda.max_memory_allocated(batch.device) - before
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # or the profiler prints as it starts and stops
    with torch.autograd.profiler.profile(profile_memory=True) as profiler:
        network(batch)
    events = sorted(profiler.kineto_results.events(), key=lambda event: event.start_ns())
    changes = (event.nbytes() for event in events if event.name() == "[memory]")
    return held + max(accumulate(changes, initial=0))


def _hardware(device: torch.device) -> str:
    if device.type == "cuda":
        return f"one {torch.cuda.get_device_name(device)}"
    info = Path("/proc/cpuinfo")
    lines = info.read_text("utf-8").splitlines() if info.exists() else []
    names = [line.partition(": ")[2] for line in lines if line.startswith("model name")]
    name, threads = names[0] if names else platform.processor(), torch.get_num_threads()
    return f"{threads} CPU {'thread' if threads == 1 else 'threads'} ({name or platform.machine()})"
