"""What the allocator holds, whichever kernel torch picks."""

import os
import subprocess
import sys

import pytest
import torch

from blocks import needs_gpu, peak_bytes
from nlnet import NonLocalBlock
from nlnet.nn.block import use_plain_form
from nlnet.nn.equations import KINDS

LAYOUTS = [torch.contiguous_format, torch.channels_last_3d]


def growth(block, frames, size, device, layout, autocast=None):
    """A training step's peak memory with 4 times the frames, over that with `frames`."""
    peaks = []
    for length in (frames, 4 * frames):
        x = torch.randn(1, block.channels, length, size, size, device=device)
        x = x.contiguous(memory_format=layout).requires_grad_()

        def step(x=x):
            with torch.autocast(device, autocast, enabled=autocast is not None):
                z = block(x)
            torch.autograd.grad(z.sum(), [x, *block.parameters()])

        peaks.append(peak_bytes(step, device))
    return peaks[1] / peaks[0]


@pytest.mark.parametrize(("channels", "layout"), list(zip([10, 130], LAYOUTS, strict=True)))
@pytest.mark.parametrize("kind", KINDS)
def test_memory_is_linear_in_the_frames(kind, channels, layout):
    assert 2 < growth(NonLocalBlock(channels, kind), 2, 14, "cpu", layout) < 5


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.slow
def test_resident_memory_with_the_default_allocator_is_far_below_that_of_the_pairs():
    """The pairs would take 246 MB. A fragmented heap would too, unseen by torch's own count."""
    code = """if True:
        import torch, nlnet
        def megabytes(key):
            return int(open("/proc/self/status").read().split(key)[1].split()[0]) // 1024
        block, x = nlnet.NonLocalBlock(136, "gaussian"), torch.randn(1, 136, 10, 28, 28) / 8
        before = megabytes("VmRSS:")
        block(x).sum().backward()
        print(megabytes("VmHWM:") - before)"""
    plain = {k: v for k, v in os.environ.items() if not k.startswith(("THP_", "MALLOC_", "GLIBC"))}
    assert int(subprocess.check_output([sys.executable, "-c", code], env=plain)) < 200


def test_it_stays_linear_with_a_hook_on_a_layer():
    block = NonLocalBlock(10)
    block.g.register_forward_hook(lambda *_: None)
    assert 2 < growth(block, 2, 14, "cpu", LAYOUTS[0]) < 5


def test_the_plain_form_is_not():
    block = NonLocalBlock(10)
    use_plain_form(block)
    assert growth(block, 2, 14, "cpu", LAYOUTS[0]) > 12


@needs_gpu
@pytest.mark.parametrize("autocast", [None, torch.bfloat16, torch.float16])
@pytest.mark.parametrize("channels", [50, 256, 301, 512, 1024, 2048])
@pytest.mark.parametrize("kind", KINDS)
def test_memory_is_linear_on_a_gpu(kind, channels, autocast):
    block = NonLocalBlock(channels, kind).cuda()
    assert growth(block, 8, 28, "cuda", LAYOUTS[channels % 512 == 0], autocast) < 5
