import re

import pytest
import torch
import torchvision
from safetensors.torch import save_file

from nlnet import build_model, load_imagenet
from nlnet.errors import InputError


def image_resnet(depth, folder):
    """A torchvision ResNet with uneven batch-norm values, and the file of its weights."""
    torch.manual_seed(depth)
    resnet = torchvision.models.get_model(f"resnet{depth}").eval()
    for name, layer in resnet.named_modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.weight.data.uniform_(*((0.1, 0.3) if name.endswith("bn3") else (0.7, 1.1)))
            layer.bias.data.normal_(std=0.1)
            layer.running_mean.normal_(std=0.1)
            layer.running_var.uniform_(0.8, 1.2)
    torch.save(resnet.state_dict(), folder / "resnet.pth")
    return resnet, folder / "resnet.pth"


def still(image, frames):
    return image[:, :, None].expand(-1, -1, frames, -1, -1)


@pytest.mark.parametrize("depth", [18, 50, 101])
@torch.no_grad()
def test_c2d_on_a_still_video_is_the_image_resnet(depth, tmp_path):
    resnet, path = image_resnet(depth, tmp_path)
    model = build_model("c2d", depth, num_classes=1000, nl="embedded_gaussian").eval()
    load_imagenet(model, path, classifier=True)
    image = torch.randn(2, 3, 64, 80)
    torch.testing.assert_close(model(still(image, 8)), resnet(image), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(("arch", "depth"), [("i3d", 18), ("i3d", 50), ("i3d_3x3x3", 50)])
@torch.no_grad()
def test_i3d_gives_c2ds_features_away_from_the_ends(arch, depth, tmp_path):
    _, path = image_resnet(depth, tmp_path)
    clip, features = still(torch.randn(1, 3, 32, 32), 160), []
    for model in (build_model("c2d", depth), build_model(arch, depth)):
        load_imagenet(model, path)
        features.append(model.eval().features(clip)[:, :, :, 0, 0])
    c2d, i3d = features
    torch.testing.assert_close(i3d[..., 9:11], c2d[..., 9:11], rtol=1e-4, atol=1e-4)
    assert not torch.allclose(i3d[..., 0], c2d[..., 0], atol=1e-2)  # here the padding shows


@torch.no_grad()
def test_weights_come_from_hugging_face_by_name():
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file

    name, model = "timm/resnet18.tv_in1k", build_model("c2d", 18, num_classes=1000).eval()
    try:
        load_imagenet(model, name, classifier=True)
    except InputError as error:
        if "Hugging Face" not in str(error):
            raise
        pytest.skip("Hugging Face cannot be reached")
    resnet = torchvision.models.resnet18().eval()
    resnet.load_state_dict(load_file(hf_hub_download(name, "model.safetensors")))
    image = torch.randn(1, 3, 224, 224)
    torch.testing.assert_close(model(still(image, 4)), resnet(image), rtol=1e-4, atol=1e-4)


def test_every_tensor_is_accounted_for(tmp_path):
    state = image_resnet(18, tmp_path)[0].state_dict()
    state["extra.weight"] = state.pop("layer2.0.bn1.weight")
    state["bn1.bias"] = torch.zeros(3)
    save_file(state, tmp_path / "odd.safetensors")
    with pytest.raises(InputError, match=r"res3\.0\.bn1\.weight.*extra\.weight.*bn1\.bias"):
        load_imagenet(build_model("c2d", 18), tmp_path / "odd.safetensors")


def test_a_missing_file_is_not_looked_for_on_hugging_face():
    with pytest.raises(InputError, match="no such file"):
        load_imagenet(build_model("c2d", 10), "weights/resnet.pth")


def test_another_codebases_video_network_is_not_taken_for_an_image_resnet(tmp_path):
    model = build_model("i3d", 10, width=2)
    own = {key: v for key, v in model.state_dict().items() if not key.startswith("head.")}
    theirs = {re.sub(r"^res(\d)", lambda m: f"layer{int(m[1]) - 1}", k): v for k, v in own.items()}
    torch.save(theirs, tmp_path / "i3d.pth")
    with pytest.raises(InputError, match=r"i3d\.pth holds .* video network.*--from caffe2"):
        load_imagenet(model, tmp_path / "i3d.pth")
