"""The study's controls are what they claim to be."""

import runpy
from pathlib import Path
from unittest.mock import patch

import pytest
import torch

import nlnet
from nlnet.nn.registry import BLOCKS

ROOT = Path(__file__).parents[1]


@pytest.fixture(scope="module")
def controls():
    with patch.dict(BLOCKS):
        return runpy.run_path(str(ROOT / "study/controls.py"))


def test_no_reach_uses_all_of_a_blocks_parameters_on_one_position(controls):
    torch.manual_seed(0)
    control, x = controls["NoReach"](8).eval(), torch.randn(1, 8, 3, 4, 4, requires_grad=True)
    shapes = [[p.shape for p in each.parameters()] for each in (control, nlnet.NonLocalBlock(8))]
    assert shapes[0] == shapes[1]
    assert torch.equal(control(x), x)

    for parameter in control.parameters():
        torch.nn.init.normal_(parameter, std=0.3)
    control(x)[0, :, 1, 2, 3].sum().backward()
    assert x.grad.any(1)[0].nonzero().tolist() == [[1, 2, 3]]
    assert all(parameter.grad.any() for parameter in control.parameters())


def test_the_time_code_tells_frames_apart_and_nothing_else(controls):
    code = controls["TimeCode"](8)(torch.zeros(2, 8, 6, 4, 4))
    assert torch.equal(code, code[:1, :, :, :1, :1].expand_as(code))
    assert len(code[0, :, :, 0, 0].unique(dim=1).T) == 6
