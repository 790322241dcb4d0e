from dataclasses import asdict, replace

import pytest
import timm
import torch
from safetensors.torch import save_file
from timm.layers import BatchNormAct2d

from nlnet import build_model
from nlnet.errors import InputError
from nlnet.inference.attention.positions import layer_axes
from nlnet.models import timm_nets
from nlnet.models.build import build, complete
from nlnet.models.spec import ModelSpec
from nlnet.models.timm_nets import plan_layers
from nlnet.training.processes.sync_bn import SyncBatchNormAnywhere
from nlnet.weights.pretrained import load_pretrained


def image_network(name, folder, **options):
    """timm's network with no weight at zero or one, and the file of its weights."""
    torch.manual_seed(0)
    net = timm.create_model(name, num_classes=7, **options).eval()
    for key, tensor in net.state_dict().items():
        if tensor.dim() == 1 and tensor.is_floating_point():
            is_shift = key.endswith(("bias", "running_mean"))
            tensor.uniform_(*((-0.2, 0.2) if is_shift else (0.7, 1.1)))
    save_file(net.state_dict(), path := folder / "weights.safetensors")
    return net, path


def video_network(name, path, shift=False, **options):
    arch_options = {"network": name, "shift": shift}
    model = build_model("timm", arch_options=arch_options, num_classes=3, **options)
    load_pretrained(model, str(path))
    path.unlink()
    return model.use_fastest_layout().eval()


def timm_features(net, images):
    return net.forward_head(net.forward_features(images), pre_logits=True)


def assert_close(ours, theirs):
    torch.testing.assert_close(ours, theirs, rtol=0, atol=1e-4 * theirs.abs().max().item())


@pytest.mark.parametrize(
    "name",
    [
        "test_resnet",
        "test_convnext",  # a norm after the pooling
        "test_nfnet",  # a convolution and an activation before it
        "mobilenetv3_small_050",  # a hidden layer after it
        pytest.param("resnet50_clip", marks=pytest.mark.slow),  # attention in its place
        "regnety_002",
        "ghostnet_050",
    ],
)
@torch.no_grad()
def test_each_frame_gets_timms_own_features(name, tmp_path):
    net, path = image_network(name, tmp_path)
    model = video_network(name, path, nl="embedded_gaussian", train_crop=64)
    clips = torch.randn(2, 3, 3, 64, 96)
    expected = torch.stack([timm_features(net, clips[:, :, t]) for t in range(3)], 2)
    assert_close(model.features(clips)[..., 0, 0], expected)


@pytest.mark.parametrize(
    ("name", "depths", "shifts"),
    [
        ("resnet50", [3, 4, 6, 3], 16),
        ("resnetv2_50", [3, 4, 6, 3], 16),
        ("convnext_tiny", [3, 3, 9, 3], 18),
        ("mobilenetv2_100", [3, 3, 7, 4], 10),
        ("mobilenetv3_large_100", [3, 3, 6, 3], 10),
        ("tf_efficientnet_b0", [3, 2, 6, 5], 9),
        ("densenet121", [1, 1, 1, 1], 4),
        ("vgg11", [2, 1, 1], 0),
    ],
)
def test_stages_have_the_published_numbers_of_blocks(name, depths, shifts):
    plan = plan_layers(name)
    stages = [layer.partition(".")[0] for layer in plan.layers]
    assert [stages.count(stage) for stage in dict.fromkeys(stages)] == [1, *depths]
    assert len(plan.branches) == shifts


@pytest.mark.parametrize("name", ["test_vit", "swin_tiny_patch4_window7_224", "hrnet_w18_small"])
def test_a_network_without_one_map_between_its_stages_is_refused(name):
    with pytest.raises(ValueError, match=f"cannot cut {name} into stages"):
        build_model("timm", arch_options={"network": name})


@torch.no_grad()
def test_a_stored_cut_keeps_a_block_in_place_when_timm_changes(monkeypatch):
    options = {"arch_options": {"network": "test_resnet"}, "nl": "gaussian", "train_crop": 32}
    model = build_model("timm", nl_at="res3", **options).eval()
    model.non_local["res3_0"].norm.weight.fill_(1)
    clips, stored = torch.randn(1, 3, 2, 32, 32), asdict(model.spec)

    def outputs(spec):
        other = build(spec).eval()
        other.load_state_dict(model.state_dict())
        return other(clips)

    older = ModelSpec(**{key: value for key, value in stored.items() if key != "timm_cut"})
    assert torch.equal(outputs(older), model(clips))
    assert older.choices() == model.spec.choices()

    def cut_elsewhere(network):
        raise AssertionError("the stored cut was not used")

    monkeypatch.setattr(timm_nets, "plan_layers", cut_elsewhere)
    assert torch.equal(outputs(ModelSpec(**stored)), model(clips))
    assert torch.equal(outputs(complete(replace(model.spec, channels={}))), model(clips))
    stored["timm_cut"]["layers"]["res3.0"] = ["renamed.0"]
    with pytest.raises(ValueError, match=r"needs the module renamed\.0"):
        build(ModelSpec(**stored))


@torch.no_grad()
def test_the_shift_makes_timms_resnet_our_tsm(tmp_path):
    _, path = image_network("resnet18", tmp_path)
    tsm = build_model("tsm", 18, num_classes=3).eval()
    load_pretrained(tsm, str(path))
    model = video_network("resnet18", path, shift=True)
    for frames in (4, 3):
        clips = torch.randn(2, 3, frames, 32, 32)
        assert_close(model.features(clips)[..., 0, 0], tsm.features(clips).mean((3, 4)))
    assert model.spec.places == tsm.spec.places
    axes = [layer_axes(each, "res4.0", (4, 64, 64)) for each in (model, tsm)]
    assert axes[0] == axes[1] == [(4, 0, 1), (4, 0, 16), (4, 0, 16)]


@pytest.mark.parametrize("how", ["frozen", "synchronised"])
@torch.no_grad()
def test_a_replaced_batch_norm_keeps_its_activation(how, tmp_path):
    net, path = image_network("test_efficientnet", tmp_path)
    assert isinstance(net.bn1, BatchNormAct2d)
    model = video_network("test_efficientnet", path, frozen_bn=how == "frozen")
    model = model.train() if how == "frozen" else SyncBatchNormAnywhere(on_gpu=False).apply(model)
    images = torch.randn(2, 3, 64, 64)
    assert_close(model.features(images[:, :, None]).flatten(1), timm_features(net, images))


@torch.no_grad()
def test_a_frozen_network_has_no_dropout_of_its_own(tmp_path):
    net, path = image_network("ghostnet_050", tmp_path)
    assert net.drop_rate > 0
    model = video_network("ghostnet_050", path, train_crop=32)
    model.freeze(dict(model.layers()))
    images = torch.randn(2, 3, 32, 32)
    assert_close(model.train().features(images[:, :, None]).flatten(1), timm_features(net, images))


@pytest.mark.slow
def test_the_shift_survives_compiling_and_checkpointing_between_clips_of_other_lengths(tmp_path):
    torch.compiler.reset()
    _, path = image_network("test_resnet", tmp_path)
    model = video_network("test_resnet", path, shift=True, train_crop=32)
    clips = torch.randn(2, 3, 4, 32, 32, requires_grad=True)
    expected = torch.cat([model(clip[None]) for clip in clips])
    model.checkpoint_activations = True
    found = torch.compile(model, backend="aot_eager")(clips)
    model(clips[:, :, :2])
    assert_close(found, expected)
    assert_close(*(torch.autograd.grad(y.square().sum(), clips)[0] for y in (found, expected)))


def test_weights_of_another_network_or_with_a_tensor_missing_are_refused(tmp_path):
    net, path = image_network("test_convnext", tmp_path)
    with pytest.raises(InputError, match="does not fit this network"):
        video_network("test_resnet", path)
    state = net.state_dict()
    del state["head.norm.bias"]
    torch.save({"state_dict": state, "epoch": 3}, path := tmp_path / "last.pth")
    with pytest.raises(InputError, match=r"1 tensors missing \(such as head.norm.bias\)"):
        video_network("test_convnext", path)
