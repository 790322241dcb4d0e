"""`check_block`, on blocks whose properties follow from their equations."""

import random

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torchvision.ops import StochasticDepth

import nlnet
from nlnet.block_check import BlockError
from nlnet.nn.registry import BLOCKS


class Gated(nn.Module):
    """x + gate · branch(x), unless the whole `forward` is given."""

    def __init__(self, channels, branch=None, forward=None):
        super().__init__()
        self.gate = nn.Parameter(torch.zeros(()))
        self.branch, self.whole = branch, forward

    def forward(self, x):
        return self.whole(self, x) if self.whole else x + self.gate * self.branch(x)


def attention(x):
    rows = x.flatten(2).mT
    return ((rows @ rows.mT / 64).softmax(-1) @ rows).mT.reshape(x.shape)


def pooled(x):
    return F.interpolate(F.avg_pool3d(x, (2, 4, 4)).tanh(), x.shape[2:])


def seen(findings):
    return findings.reaches_space, findings.reaches_time, findings.sees_order


@pytest.mark.parametrize("kind", [k for k in BLOCKS if BLOCKS.module_of(k).startswith("nlnet.")])
def test_every_built_in_block_is_reported_truly(kind):
    findings = nlnet.check_block(kind)
    controls = {"no_reach": (False, False, False), "time_code": (False, False, True)}
    assert seen(findings) == controls.get(kind, (True, True, False))
    assert findings.starts_as_identity == (kind != "time_code")
    assert (findings.without_gradient, findings.memory) == ([], "linear")
    assert len(findings.warnings) == (kind == "time_code")


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"extent": "space"}, (True, False, False)),
        ({"extent": "time"}, (False, True, False)),
        ({"position": "time"}, (True, True, True)),
        ({"subsample": "before", "norm": "none"}, (True, True, False)),
    ],
)
def test_the_options_of_the_papers_block_show(options, expected):
    findings = nlnet.check_block(nlnet.NonLocalBlock, **options)
    assert (seen(findings), findings.warnings) == (expected, [])


@pytest.mark.parametrize(
    ("branch", "expected", "memory"),
    [
        (torch.tanh, (False, False, False), "linear"),
        (lambda x: x.cumsum(2), (False, True, True), "linear"),
        (lambda x: x.flip(2), (False, True, True), "linear"),
        (lambda x: F.max_pool3d(x, (1, 3, 3), 1, (0, 1, 1)), (True, False, False), "linear"),
        (pooled, (True, True, True), "linear"),
        (attention, (True, True, False), "superlinear"),
        (nn.BatchNorm3d(64), (False, False, False), "linear"),  # which mixes only in training
    ],
)
def test_reach_order_and_memory(branch, expected, memory):
    findings = nlnet.check_block(Gated, branch=branch)
    assert (seen(findings), findings.memory, findings.warnings) == (expected, memory, [])


@pytest.mark.parametrize(
    ("forward", "expected"),
    [
        (lambda b, x: x + b.gate * x.mean(0), "mixes clips"),
        (lambda b, x: x + b.gate * x.cumsum(0), "mixes clips"),
        (lambda b, x: x + b.gate * torch.arange(len(x)).view(-1, 1, 1, 1, 1), "mixes clips"),
        (lambda b, x: x + b.gate * x / len(x), "mixes clips"),
        (lambda b, x: x.mean(2), r"returns torch.float32 \[2, 64, 8, 8\]"),
        (lambda b, x: x.squeeze(0), r"\[1, 64, 4, 8, 8\], but"),
        (lambda b, x: (x, None), "returns tuple"),
        (lambda b, x: x + b.gate * x.log(), "NaN or infinity in its output"),
        (lambda b, x: x + b.gate.sqrt() * x, "NaN or infinity in its gradient for gate"),
        (lambda b, x: x + b.gate * nn.Conv3d(64, 64, 1)(x), "neither trained nor saved"),
        (lambda b, x: x + (b.gate * x).exp().mul_(2) - 2, "backward pass"),
        (lambda b, x: x + x.flatten(2) @ x.flatten(2), r"test_block_check.py, line \d+"),
    ],
)
def test_a_broken_block_is_refused(forward, expected):
    with pytest.raises(BlockError, match=expected):
        nlnet.check_block(Gated, forward=forward)


@pytest.mark.parametrize(
    ("forward", "expected"),
    [
        (lambda b, x: b.gate * x, "changes its input by 100.0%"),
        (lambda b, x: x + b.gate * b.gate * x, "may never learn: gate"),
        (lambda b, x: x + b.gate.detach() * x, "may never learn: gate"),
        (lambda b, x: x + b.gate * F.dropout(x), "random in eval mode"),
        (lambda b, x: x + b.gate * (x + 0.1).log(), "not finite for negative features"),
    ],
)
def test_a_doubtful_block_gets_one_warning(forward, expected):
    (warning,) = nlnet.check_block(Gated, forward=forward).warnings
    assert expected in warning


@pytest.mark.parametrize(("share", "mode"), [(0.2, "batch"), (0.5, "batch"), (0.5, "row")])
def test_stochastic_depth_hides_no_gradient(share, mode):
    branch = nn.Sequential(nn.Conv3d(64, 64, 1), StochasticDepth(share, mode))
    assert nlnet.check_block(Gated, branch=branch).warnings == []


def test_a_block_may_have_complex_weights():
    class Fourier(nn.Module):
        def __init__(self, channels):
            super().__init__()
            self.filter = nn.Parameter(torch.zeros(channels, 1, 1, 1, dtype=torch.cfloat))

        def forward(self, x):
            return x + torch.fft.ifft(self.filter * torch.fft.fft(x, dim=2), dim=2).real

    assert nlnet.check_block(Fourier).warnings == []


def test_a_block_of_one_size_is_checked_at_that_size():
    def branch(x):
        return x @ torch.ones(3, 3)

    findings = nlnet.check_block(Gated, (8, 1, 3, 3), branch=branch)
    assert (seen(findings), findings.memory) == ((True, None, None), None)


@torch.inference_mode()
def test_the_random_generators_are_left_alone():
    def draws(check):
        torch.manual_seed(1), np.random.seed(1), random.seed(1)
        if check:
            nlnet.check_block(Gated, branch=lambda x: x * np.random.rand() * random.random())
        return torch.rand(1).item(), np.random.rand(), random.random()

    assert draws(check=True) == draws(check=False)
