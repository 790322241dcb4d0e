"""tests/weights/test_peers_slowfast.py holds these networks' outputs to pytorchvideo's."""

import copy

import pytest
import torch
from torch import nn

from nlnet import build_model
from nlnet.models.build import summarise
from nlnet.models.slowfast import slow_frames
from nlnet.provenance.ours import IMPORTED, backbone_parts

NETWORKS = {"slowfast_r50": {"width": 8}, "x3d_s": {}}
each_network = pytest.mark.parametrize("arch", NETWORKS)


def small(arch, **options):
    """With no layer that starts as the identity."""
    torch.manual_seed(0)
    model = build_model(arch, arch_options=NETWORKS[arch], num_classes=3, dropout=0, **options)
    for norm in model.modules():
        if isinstance(norm, nn.BatchNorm1d | nn.BatchNorm3d):
            nn.init.uniform_(norm.weight, 0.5, 1)
    return model


@pytest.mark.parametrize("alpha", [1, 4, 8])
def test_the_slow_frames_are_pyslowfasts(alpha):
    for frames in range(alpha, 129, alpha):
        theirs = torch.linspace(0, frames - 1, frames // alpha).long()
        assert slow_frames(frames, alpha) == theirs.tolist()


@pytest.mark.parametrize(
    ("arch", "nl_at", "places"),
    [
        ("slowfast_r50", None, ["res4.4"]),
        ("slowfast_r50", 5, ["res3.1", "res3.3", "res4.1", "res4.3", "res4.5"]),
        ("x3d_s", None, ["res4.9"]),
    ],
)
def test_where_blocks_go(arch, nl_at, places):
    assert small(arch, nl="dot_product", nl_at=nl_at).spec.places == places


@pytest.mark.parametrize(
    ("arch", "frames", "size", "published"), [("x3d_s", 13, 160, 1.96), ("x3d_m", 16, 224, 4.73)]
)
def test_x3d_has_the_multiply_adds_of_pyslowfasts_table(arch, frames, size, published):
    rows = summarise(build_model(arch).spec, frames, size)
    assert sum(row.multiply_adds for row in rows) / 1e9 == pytest.approx(published, abs=0.01)


@each_network
def test_every_parameter_learns_and_recomputing_changes_nothing(arch):
    model, clips = small(arch, nl="embedded_gaussian"), torch.randn(2, 3, 8, 48, 48)
    again = copy.deepcopy(model)
    again.checkpoint_activations = True
    for each in (model, again):
        each(clips).square().sum().backward()
    for (name, ours), other in zip(model.named_parameters(), again.parameters(), strict=True):
        assert ours.grad is not None, name  # which DDP needs
        assert torch.equal(ours.grad, other.grad), name
    torch.testing.assert_close(again.state_dict(), model.state_dict(), rtol=0, atol=0)


def test_x3d_leaves_the_motion_head_every_position():
    clips = torch.randn(1, 3, 3, 64, 64)
    assert small("x3d_s").features(clips).shape[1:] == (2048, 1, 1, 1)
    assert small("x3d_s", head="motion").features(clips).shape[1:] == (2048, 3, 2, 2)


@each_network
def test_an_edit_of_the_resnets_parts_counts_as_other_code(arch):
    edited = IMPORTED | {"models/resnet.py": IMPORTED["models/resnet.py"] + b"\nconv = None\n"}
    assert backbone_parts(edited, arch) != backbone_parts(IMPORTED, arch)
