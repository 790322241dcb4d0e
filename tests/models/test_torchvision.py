import hashlib

import pytest
import torch
import torchvision

from blocks import quick_for
from nlnet import build_model
from nlnet.errors import InputError
from nlnet.models.torchvision_nets import TORCHVISION_NETS
from nlnet.options.compose import compose_options
from nlnet.options.resolve import resolve
from nlnet.preprocessing import Preprocessing
from nlnet.weights.checkpoint import Checkpoint
from nlnet.weights.libraries import fetch, read_published
from nlnet.weights.pretrained import load_pretrained


@pytest.mark.parametrize("name", quick_for(TORCHVISION_NETS, "mc3_18"))
def test_outputs_and_gradients_are_torchvisions(name, tmp_path):
    torch.manual_seed(0)
    theirs = torchvision.models.get_model(name)
    for key, tensor in theirs.state_dict().items():
        if tensor.dim() == 1:
            tensor.uniform_(*((-0.2, 0.2) if key.endswith(("bias", "mean")) else (0.7, 1.1)))
    torch.save(theirs.state_dict(), path := tmp_path / "kinetics.pth")
    ours = build_model(name, nl="dot_product", dropout=0).use_fastest_layout()
    load_pretrained(ours, str(path))
    path.unlink()
    ours.head.fc = theirs.fc

    clips = torch.randn(2, 3, 9, 24, 32, requires_grad=True)
    for training in (False, True):
        found, expected = (model.train(training)(clips) for model in (ours, theirs))
        torch.testing.assert_close(found, expected, rtol=0, atol=1e-4 * expected.abs().max().item())
    found, expected = (torch.autograd.grad(y.square().sum(), clips)[0] for y in (found, expected))
    assert (found - expected).norm() < 0.02 * expected.norm()  # rounding switches a few ReLUs


@pytest.mark.parametrize(
    "overrides",
    [
        ["data=folder", "model=r3d_18"],
        ["data=folder", "model=c2d_r18", "model.arch=r3d_18", "recipe=small"],
        ["data=ssv2", "model=mc3_18", "model.arch=r3d_18"],
    ],
)
def test_the_weights_come_with_their_clip_and_colours(overrides):
    plan = resolve(compose_options(overrides))
    theirs = torchvision.models.video.R3D_18_Weights.KINETICS400_V1.transforms()
    clip = plan.preprocessing
    assert plan.pretrained == "torchvision/r3d_18"
    assert (list(clip.mean), list(clip.std)) == (theirs.mean, theirs.std)
    assert (plan.options.recipe.crop, clip.test_size) == (
        theirs.crop_size[0],
        theirs.resize_size[0],
    )
    assert (clip.frames, clip.fps / clip.stride, clip.sampling) == (16, 15, "dense")


def test_a_checkpoint_under_another_model_is_refused_for_that(tmp_path):
    spec = build_model("mc3_18", num_classes=2).spec
    clip = Preprocessing(frames=6, stride=3, fps=30, test_size=64, test_clips=1, test_crops=1)
    path = tmp_path / "start.ckpt"
    Checkpoint(spec=spec, preprocessing=clip, class_names=[*"ab"], state_dict={}).save(path)
    with pytest.raises(InputError, match=r"has model.arch=mc3_18, .* Set model=checkpoint"):
        resolve(compose_options(["model=c2d_r18", f"model.pretrained={path}"]))


def test_the_user_may_choose_another_clip(tmp_path):
    (tmp_path / "recipe").mkdir()
    (tmp_path / "recipe/mine.yaml").write_text("defaults: [finetune, _self_]\ncrop: 96\n")
    overrides = ["model=r3d_18", "recipe=mine", "recipe.frames=8"]
    recipe = compose_options(overrides, tmp_path).recipe
    assert (recipe.frames, recipe.stride, recipe.crop) == (8, 2, 96)


def test_weights_by_name_are_fetched_once_and_checked(tmp_path, monkeypatch):
    torch.save({"stem.0.weight": torch.arange(3)}, tmp_path / "state.pth")
    contents = (tmp_path / "state.pth").read_bytes()
    served = tmp_path / f"r3d_18-{hashlib.sha256(contents).hexdigest()[:8]}.pth"
    weights = torchvision.models.video.R3D_18_Weights.KINETICS400_V1
    monkeypatch.setattr(weights.value, "url", served.as_uri())
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "torch"))

    with pytest.raises(InputError, match="could not be fetched"):
        fetch("torchvision/r3d_18", "r3d_18")
    served.write_bytes(contents[:3])
    with pytest.raises(InputError, match="invalid hash"):
        fetch("torchvision/r3d_18", "r3d_18")
    served.write_bytes(contents)
    fetch("torchvision/r3d_18", "r3d_18")
    served.unlink()
    assert read_published("torchvision/r3d_18")["stem.0.weight"].tolist() == [0, 1, 2]
    with pytest.raises(InputError, match="Choose from: torchvision/r3d_18"):
        fetch("torchvision/s3d", "r3d_18")
