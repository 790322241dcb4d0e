"""The study's controls are what they claim to be, and its figures follow from its results."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import nlnet
from nlnet.nn.registry import BLOCKS

ROOT = Path(__file__).parents[1]


def test_no_reach_uses_all_of_a_blocks_parameters_on_one_position():
    torch.manual_seed(0)
    control, x = BLOCKS["no_reach"](8).eval(), torch.randn(1, 8, 3, 4, 4, requires_grad=True)
    shapes = [[p.shape for p in each.parameters()] for each in (control, nlnet.NonLocalBlock(8))]
    assert shapes[0] == shapes[1]
    assert torch.equal(control(x), x)

    for parameter in control.parameters():
        torch.nn.init.normal_(parameter, std=0.3)
    control(x)[0, :, 1, 2, 3].sum().backward()
    assert x.grad.any(1)[0].nonzero().tolist() == [[1, 2, 3]]
    assert all(parameter.grad.any() for parameter in control.parameters())


def test_the_time_code_tells_frames_apart_and_nothing_else():
    code = BLOCKS["time_code"](8)(torch.zeros(2, 8, 6, 4, 4))
    assert torch.equal(code, code[:1, :, :, :1, :1].expand_as(code))
    assert len(code[0, :, :, 0, 0].unique(dim=1).T) == 6


@pytest.mark.slow
def test_every_figure_in_the_docs_is_printed_from_the_stored_results(tmp_path):
    subprocess.run(["tar", "xf", ROOT / "study/results.tar.xz", "-C", tmp_path], check=True)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    printed = subprocess.check_output(
        [ROOT / "study/tables.sh", tmp_path / "results"],
        env=os.environ | {"PATH": path},
        encoding="utf-8",
    )
    figures = re.compile(r"\d+\.\d ± \d\.\d|[+-]?\d+\.\d +\[.*?\]").findall
    pages = "".join((ROOT / name).read_text("utf-8") for name in ("README.md", "docs/results.md"))
    assert len(figures(pages)) > 40
    assert set(figures(pages)) <= set(figures(re.sub(" +", " ", printed)))
