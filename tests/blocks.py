"""Blocks with random values everywhere. A new block is the identity and would hide any fault."""

import copy
import gc
from contextlib import contextmanager
from functools import partial
from itertools import accumulate

import pytest
import torch
from torch.profiler import ProfilerActivity, profile

from nlnet import NonLocalBlock, use_plain_form
from nlnet.nn.equations import KINDS
from nlnet.nn.registry import build_block

RELATIVES = ("squeeze_excite", "global_context", "disentangled", "double_attention")
each_block = pytest.mark.parametrize("kind", [*KINDS, *RELATIVES])
each_kind = pytest.mark.parametrize("kind", KINDS)
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
devices = ["cpu", pytest.param("cuda", marks=needs_gpu)]


def quick_for(values, *quick):
    """Parameters of a costly test, of which all but `quick` are marked as slow."""
    parameters = []
    for value in values:
        arguments = value if isinstance(value, tuple) else (value,)
        marks = () if value in quick else pytest.mark.slow
        parameters.append(pytest.param(*arguments, marks=marks))
    return parameters


def awaken(module, std=0.5):
    for name, tensor in module.state_dict().items():
        if name.endswith("running_var"):
            tensor.uniform_(0.5, 2)
        elif tensor.is_floating_point():
            tensor.normal_(std=std)
    return module


def awake_block(kind, channels=4, std=0.5, **options):
    torch.manual_seed(0)
    make = partial(build_block, kind) if kind in RELATIVES else partial(NonLocalBlock, kind=kind)
    return awaken(make(channels, **options).double(), std)


def error(actual, expected):
    """‖actual - expected‖ / ‖expected‖. A NaN fails every comparison."""
    actual, expected = actual.detach().cpu().double(), expected.detach().cpu().double()
    return ((actual - expected).norm() / expected.norm()).item()


@contextmanager
def no_collection():
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


@no_collection()  # earlier tests' tensors, if freed during the work, would lower its peak
def peak_bytes(work, device):
    """The most that torch's allocator holds during `work`, beyond what it held before."""
    if device == "cuda":
        work()  # libraries keep the workspaces that they make on first use
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        work()
        return torch.cuda.max_memory_allocated() - before
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as profiler:
        work()
    events = sorted(profiler.profiler.kineto_results.events(), key=lambda e: e.start_ns())
    return max(accumulate(event.nbytes() for event in events if event.name() == "[memory]"))


def outputs(block, x, autocast=None, run=None):
    """What the block adds to x, and its gradients for x and for g's weights."""
    x = x.to(block.g.weight).requires_grad_()
    direction = torch.randn(x.shape, generator=torch.Generator().manual_seed(1)).to(x)
    with torch.autocast(x.device.type, autocast, enabled=autocast is not None):
        z = (block if run is None else run)(x) - x
    return z, *torch.autograd.grad(z, [x, block.g.weight], direction)


def errors(block, x, device="cpu", autocast=None, backend=None):
    """Of a float32 copy of the block, beside the plain form in float64."""
    fast, plain = copy.deepcopy(block).float().to(device), block.to(device)
    use_plain_form(plain)
    run = torch.compile(fast, fullgraph=True, backend=backend) if backend else None
    found = map(error, outputs(fast, x, autocast, run), outputs(plain, x))
    return torch.tensor(list(found))


def large_case(kind, channels):
    block = awake_block(kind, channels, std=channels**-0.5, subsample="before", scale=True)
    if kind == "embedded_gaussian":  # or each query would see one key, which rounding could change
        block.theta.weight.data /= 100
        block.phi.weight.data /= 100
    if kind == "concatenation":  # or the pooled keys' mean could shut every ReLU
        block.phi.weight.data /= 4
    block.norm.weight.data.fill_(100)
    # Values that both half types hold exactly.
    return block, 8 * (12 * torch.randn(2, channels, 2, 4, 6)).round()
