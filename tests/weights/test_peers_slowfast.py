"""PySlowFast's SlowFast and X3D files, against what pytorchvideo computed from their tensors."""

import json
from pathlib import Path

import pytest
import torch

from nlnet import build_model
from nlnet.errors import InputError
from nlnet.preprocessing import Preprocessing
from nlnet.weights.peers.convert import convert
from pyslowfast import CASES, clip, config, tensors, write_pickle, write_pyth

THEIRS = json.loads(Path(__file__).with_name("pytorchvideo_outputs.json").read_text())
TOLERANCE = 1e-5
slow = pytest.mark.slow


def assert_gives_their_outputs(checkpoint, name):
    model, case = checkpoint.build(), CASES[name]
    for size in (case.crop, case.test_size):  # at the second, the head slides
        with torch.inference_mode():
            found = model(clip(case.frames, size)).log_softmax(-1)[0]
        difference = (found - torch.tensor(THEIRS[f"{name} at {size}"])).abs().max()
        print(f"{name} at {size}: largest difference {difference:.1e}")
        assert difference < TOLERANCE


def published_clip(frames, stride, test_size):
    views = {"test_size": test_size, "test_clips": 10, "test_crops": 3}
    colours = {"mean": (0.45,) * 3, "std": (0.225,) * 3}
    return Preprocessing(frames=frames, stride=stride, fps=30, **views, **colours)


@pytest.mark.parametrize(("arch", "more"), [("slowfast_r50", 0), ("x3d_s", 48), ("x3d_m", 48)])
def test_parameter_counts(arch, more):
    """PySlowFast's X3D has a batch norm of 24 channels that pytorchvideo's lacks."""
    with torch.device("meta"):
        model = build_model(arch)
    assert sum(p.numel() for p in model.parameters()) == THEIRS[f"{arch} parameters"] + more


@slow
@pytest.mark.parametrize(
    ("name", "options", "places"),
    [
        ("slowfast_8x8", {}, ""),
        ("slowfast_4x16", {"alpha": 8}, ""),
        ("slowfast_nln_8x8", {"alpha": 4}, "res3.1 res3.3 res4.1 res4.3 res4.5"),
    ],
)
def test_slowfast_pickles(name, options, places, tmp_path):
    checkpoint = convert(write_pickle(CASES[name], tmp_path / "a.pkl"), "slowfast", **options)
    assert (checkpoint.spec.arch, checkpoint.spec.places) == ("slowfast_r50", places.split())
    assert checkpoint.preprocessing == published_clip(32, 2, 256)
    assert checkpoint.origin["training_state_skipped"] == 3
    assert_gives_their_outputs(checkpoint, name)


@slow
@pytest.mark.parametrize(("name", "stride"), [("x3d_s", 6), ("x3d_m", 5)])
def test_x3d_files_with_no_config(name, stride, tmp_path):
    case = CASES[name]
    checkpoint = convert(write_pyth(case, tmp_path / "a.pyth"), "slowfast", frames=case.frames)
    assert checkpoint.spec.arch == name
    assert checkpoint.preprocessing == published_clip(case.frames, stride, case.test_size)
    assert_gives_their_outputs(checkpoint, name)


@pytest.mark.parametrize("name", [pytest.param("slowfast_wide", marks=slow), "x3d_small_clips"])
def test_a_stored_config_is_followed(name, tmp_path):
    case = CASES[name]
    path = write_pyth(case, tmp_path / "a.pyth", config(case))
    checkpoint = convert(path, "slowfast")
    path.unlink()  # pytest would keep these 140 MB
    assert checkpoint.preprocessing == published_clip(case.frames, 3, case.test_size)
    assert_gives_their_outputs(checkpoint, name)


def test_multigrid_training_changes_only_slowfasts_head(tmp_path):
    for name, crop in {"slowfast_8x8": None, "x3d_m": 224}.items():
        stored = config(CASES[name]) | {"MULTIGRID": {"SHORT_CYCLE": True}}
        path = write_pyth(CASES[name], tmp_path / "a.pyth", stored)
        assert convert(path, "slowfast").spec.train_crop == crop


@pytest.mark.parametrize(
    ("name", "stored", "options", "message"),
    [
        ("slowfast_4x16", None, {}, "Add --alpha 4 or --alpha 8"),
        ("slowfast_4x16", {"SLOWFAST": {"ALPHA": 8}}, {"alpha": 4}, "--alpha 4 contradicts"),
        ("slowfast_8x8", None, {"frames": 8}, "Use --frames 32"),
        ("slowfast_8x8", None, {"pool2": "no"}, "--pool2 does not apply"),
        ("slowfast_8x8", {"RESNET": {"SPATIAL_DILATIONS": [[1, 2]] * 4}}, {}, "DILATIONS="),
        ("x3d_s", None, {}, "Add --frames 4 or --frames 13 or --frames 16"),
        ("x3d_s", None, {"frames": 13, "alpha": 4}, "--alpha does not apply"),
        ("x3d_small_clips", {"NONLOCAL": {"GROUP": [[4], [1], [1], [1]]}}, {}, "GROUP="),
    ],
)
def test_what_is_open_or_unsupported_is_refused(name, stored, options, message, tmp_path):
    with pytest.raises(InputError, match=message):
        convert(write_pyth(CASES[name], tmp_path / "a.pyth", stored), "slowfast", **options)


@pytest.mark.parametrize(
    ("name", "extra"),
    [
        ("slowfast_8x8", "s3.pathway1_nonlocal1.conv_g.weight"),  # a block on the fast pathway
        ("slowfast_8x8", "s4.pathway0_res6.branch2.a.weight"),  # ResNet-101
        ("x3d_m", "s2.pathway0_res3.branch2.a.weight"),  # X3D-L
    ],
)
def test_another_network_of_the_family_is_refused(name, extra, tmp_path):
    torch.save({"model_state": tensors(CASES[name]) | {extra: torch.ones(2)}}, tmp_path / "a.pyth")
    with pytest.raises(InputError, match=f"1 unexpected: {extra}\nGive .* SlowFast R50"):
        convert(tmp_path / "a.pyth", "slowfast", frames=CASES[name].frames)


def test_a_slowfast_pickle_is_not_of_the_authors_release(tmp_path):
    with pytest.raises(InputError, match=r"not in caffe2's format\. Use --from slowfast\.$"):
        convert(write_pickle(CASES["slowfast_8x8"], tmp_path / "a.pkl"), "caffe2")
