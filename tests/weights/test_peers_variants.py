"""PySlowFast's and MMAction2's variants and faults, on narrow networks under their names."""

import pickle
import re
from functools import cache

import pytest
import torch
import torch.nn.functional as F
import torchvision
import yaml

import nlnet
from nlnet.errors import InputError
from nlnet.preprocessing import IMAGENET_MEAN, Preprocessing
from nlnet.weights.peers import caffe2, slowfast_names
from nlnet.weights.peers.convert import convert

BLOCKS = {"nl": "embedded_gaussian", "nl_at": ("res3.1", "res4.0")}
MMACTION2_NAMES = [
    (r"^head\.fc", "cls_head.fc_cls"),
    (r"^non_local\.res(\d)_(\d+)", r"res\1.\2.non_local_block"),
    (r"^res(\d)", lambda match: f"backbone.layer{int(match[1]) - 1}"),
    (r"^(conv|bn)1", r"backbone.\g<0>"),
    (r"(conv\d)", r"\1.conv"),
    (r"bn(\d)", r"conv\1.bn"),
    (r"downsample\.0", "downsample.conv"),
    (r"downsample\.1", "downsample.bn"),
    (r"\.(phi|g)\.", r".\1.0.conv."),
    (r"\.theta", ".theta.conv"),
    (r"\.w_f", ".concat_project.conv.weight"),
    (r"\.w_z", ".conv_out.conv"),
    (r"\.norm", ".conv_out.bn"),
]


@cache
def narrow_state(arch="i3d", depth=50, **options):
    state = nlnet.build_model(arch, depth, width=2, num_classes=3, **options).state_dict()
    return {key: torch.rand_like(v) if v.is_floating_point() else v for key, v in state.items()}


def as_convolutions(state):
    """The peers' blocks hold convolutions where ours hold linear layers."""
    for key, tensor in state.items():
        if key.endswith("w_f"):
            yield key, tensor[None, :, None, None]
        elif key.startswith("non_local") and tensor.dim() == 2:
            yield key, tensor[..., None, None, None]
        else:
            yield key, tensor


def slowfast_weights(state):
    return {slowfast_names.RESNET.name(key): tensor for key, tensor in as_convolutions(state)}


def mmaction2_weights(state):
    weights = {}
    for key, tensor in as_convolutions(state):
        for pattern, replacement in MMACTION2_NAMES:
            key = re.sub(pattern, replacement, key)
        if not key.endswith("conv_out.conv.bias"):
            weights[key] = tensor
    return weights


def mmaction2_c2d(state):
    return {k: v.squeeze(2) if v.dim() == 5 else v for k, v in mmaction2_weights(state).items()}


@pytest.fixture
def saved(tmp_path):
    def save(**contents):
        torch.save(contents, tmp_path / "theirs.pth")
        return tmp_path / "theirs.pth"

    return save


@pytest.mark.parametrize(
    ("arch", "depth", "places"),
    [("c2d", 50, ["res2.2", "res5.0"]), ("c2d", 101, []), ("i3d", 101, ["res4.1", "res4.22"])],
)
def test_slowfast_network_is_found(arch, depth, places, saved):
    blocks = {"nl": "embedded_gaussian", "nl_at": tuple(places)} if places else {}
    state = narrow_state(arch, depth, **blocks)
    checkpoint = convert(saved(model_state=slowfast_weights(state)), "slowfast")
    spec = checkpoint.spec
    assert (spec.arch, spec.depth, spec.places, spec.geometry) == (arch, depth, places, "slowfast")
    torch.testing.assert_close(checkpoint.state_dict, state, rtol=0, atol=0)
    clip = checkpoint.preprocessing
    assert (clip.frames, clip.stride, clip.fps, clip.mean) == (8, 8, 30, (0.45,) * 3)


def test_slowfast_published_c2d_has_no_pool2(tmp_path):
    state = narrow_state("c2d")
    blobs = {caffe2.LAYOUT.name(key): v.numpy() for key, v in state.items() if v.dim()}
    path = tmp_path / "C2D_NOPOOL_8x8_R50.pkl"
    path.write_bytes(pickle.dumps({"blobs": blobs}))
    clip = torch.zeros(1, 3, 8, 32, 32)
    assert convert(path, "slowfast").build().features(clip).shape[2] == 8
    assert convert(path, "slowfast", pool2="yes").build().features(clip).shape[2] == 4


def test_slowfast_stored_config_is_followed(saved):
    config = {
        "DATA": {"NUM_FRAMES": 16, "SAMPLING_RATE": 4, "TRAIN_CROP_SIZE": 160, "MEAN": [0.5] * 3},
        "MODEL": {"ARCH": "i3d_nopool", "HEAD_ACT": "sigmoid"},
        "NONLOCAL": {"INSTANTIATION": "dot_product", "POOL": [[[1, 2, 2]] * 2] * 4},
        "NUM_GPUS": 8,
    }
    path = saved(model_state=slowfast_weights(narrow_state(**BLOCKS)), cfg=yaml.dump(config))
    checkpoint = convert(path, "slowfast")
    spec, clip = checkpoint.spec, checkpoint.preprocessing
    assert (spec.nl, spec.geometry) == ("dot_product", "slowfast_nopool")
    assert (spec.train_crop, spec.multi_label) == (160, True)
    assert (clip.frames, clip.stride, clip.mean) == (16, 4, (0.5,) * 3)
    with pytest.raises(InputError, match=r"--frames 8 contradicts .* frames=16"):
        convert(path, "slowfast", frames=8)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ("RESNET: {STRIDE_1X1: true}", "RESNET.STRIDE_1X1=True"),
        ("NONLOCAL: {GROUP: [[1], [4], [1], [1]]}", "NONLOCAL.GROUP="),
        ("{", "not PySlowFast's YAML"),
    ],
)
def test_slowfast_config_that_we_cannot_follow(config, message, saved):
    path = saved(model_state=slowfast_weights(narrow_state(**BLOCKS)), cfg=config)
    with pytest.raises(InputError, match=message):
        convert(path, "slowfast")


@pytest.mark.parametrize(
    ("arch", "kind"), [("i3d", "gaussian"), ("c2d", "concatenation"), ("i3d_3x3x3", "none")]
)
def test_mmaction2_kinds_that_the_tensors_tell(arch, kind, saved):
    state = narrow_state(arch, **BLOCKS | {"nl": kind})
    path = saved(state_dict=mmaction2_weights(state))
    checkpoint = convert(path, "mmaction2")
    spec = checkpoint.spec
    assert (spec.arch, spec.nl, spec.geometry) == (arch, kind, "mmaction2")
    assert (spec.nl_subsample, spec.nl_scale) == ("after", False)
    expected = {key: 0 * v if key.endswith("w_z.bias") else v for key, v in state.items()}
    torch.testing.assert_close(checkpoint.state_dict, expected, rtol=0, atol=0)
    assert checkpoint.preprocessing == Preprocessing(
        frames=32, stride=2, fps=None, test_size=256, test_clips=10, test_crops=3
    )
    with pytest.raises(InputError, match=f"--nl dot_product contradicts .* nl={kind}"):
        convert(path, "mmaction2", nl="dot_product")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "Add --nl embedded_gaussian or --nl dot_product"),
        ({"nl": "gaussian"}, "--nl gaussian does not fit"),
        ({"nl": "none"}, "--nl none does not fit"),
        ({"nl": "dot_product", "frames": 8}, "Use --frames 32"),
        ({"nl": "dot_product", "pool2": "no"}, "Use --pool2 yes"),
    ],
)
def test_mmaction2_options_must_fit(options, message, saved):
    path = saved(state_dict=mmaction2_weights(narrow_state(**BLOCKS)))
    with pytest.raises(InputError, match=message):
        convert(path, "mmaction2", **options)


def test_mmaction2_stored_config_is_followed(saved):
    weights = mmaction2_weights(narrow_state(**BLOCKS))
    unpooled = {re.sub(r"\.(phi|g)\.0", r".\1", key): v for key, v in weights.items()}
    config = """
        backbone=dict(type='ResNet3d', conv1_stride_t=2, non_local_cfg=dict(
            # use_scale=False,
            sub_sample=False, mode='embedded_gaussian'))
        dict(type='SampleFrames', clip_len=16, frame_interval=3, test_mode=True)
    """
    checkpoint = convert(saved(state_dict=unpooled, meta={"cfg": config}), "mmaction2")
    spec, clip = checkpoint.spec, checkpoint.preprocessing
    assert (spec.nl, spec.nl_scale, spec.nl_subsample) == ("embedded_gaussian", True, "none")
    assert (clip.frames, clip.stride) == (16, 3)

    path = saved(state_dict=weights, meta={"config": config.replace("# ", "")})
    assert not convert(path, "mmaction2").spec.nl_scale
    with pytest.raises(InputError, match="--nl dot_product contradicts"):
        convert(path, "mmaction2", nl="dot_product")
    path = saved(state_dict=weights, meta={"cfg": config.replace("stride_t=2", "stride_t=1")})
    with pytest.raises(InputError, match="conv1_stride_t=1"):
        convert(path, "mmaction2")


def test_mmaction2_c2d_is_an_image_resnet_on_each_frame(saved):
    torch.manual_seed(0)
    resnet = torchvision.models.resnet50(num_classes=3).eval()
    for name, parameter in resnet.named_parameters():
        if name.endswith("bn3.weight"):
            parameter.data.fill_(0.2)  # keeps activations near 1
    state = {
        re.sub(r"^layer(\d)", lambda m: f"res{int(m[1]) + 1}", key).replace("fc.", "head.fc."): v
        for key, v in resnet.state_dict().items()
    }
    path = saved(state_dict=mmaction2_weights(state))
    frames = torch.randn(4, 3, 32, 256)
    with torch.no_grad():
        unpooled = resnet(frames).mean(0)
        x = F.max_pool2d(resnet.bn1(resnet.conv1(frames)).relu(), 3, 2)
        x = resnet.layer1(x).unflatten(0, (-1, 2)).amax(1)
        pooled = resnet.fc(resnet.layer4(resnet.layer3(resnet.layer2(x))).mean((0, 2, 3)))
        for pool2, expected in {"no": unpooled, "yes": pooled}.items():
            model = convert(path, "mmaction2", pool2=pool2, frames=8).build()
            assert model.spec.averages_logits == (pool2 == "no")
            found = model(frames.transpose(0, 1)[None])[0]
            torch.testing.assert_close(found, expected, rtol=0, atol=1e-5)
    path.unlink()


def test_mmaction2_c2d_asks_for_what_is_open(saved):
    weights = mmaction2_c2d(narrow_state("c2d"))
    path = saved(state_dict=weights)
    with pytest.raises(InputError, match="Add --pool2 yes or --pool2 no"):
        convert(path, "mmaction2")
    with pytest.raises(InputError, match="Add --frames 8 or --frames 16"):
        convert(path, "mmaction2", pool2="yes")
    path = saved(state_dict=weights, meta={"cfg": "backbone=dict(type='C2D')"})
    checkpoint = convert(path, "mmaction2", frames=16)
    clip = checkpoint.preprocessing
    assert checkpoint.spec.geometry == "mmaction2_c2d"
    assert (clip.stride, clip.test_size, clip.mean) == (4, 224, IMAGENET_MEAN)


STEM = "s1.pathway0_stem.conv.weight"
KERNEL = "s2.pathway0_res1.branch2.a.weight"


@pytest.mark.parametrize(
    ("removed", "added", "message"),
    [
        (KERNEL, {}, f"1 missing: {KERNEL}"),
        ("head", {}, "missing: head.projection.weight"),
        ("conv_theta|conv_phi", {}, "8 missing: s3.pathway0_nonlocal1.conv_theta.weight"),
        (r"nonlocal\d\.bn", {}, "8 missing: s3.pathway0_nonlocal1.bn.weight"),
        ("conv_out.bias", {}, "2 missing: s3.pathway0_nonlocal1.conv_out.bias"),
        ("running_", {}, "missing: s1.pathway0_stem.bn.running_mean"),
        ("^$", {"s1_fuse.bn.weight": torch.ones(2)}, "1 unexpected: s1_fuse.bn.weight"),
        ("^$", {KERNEL: torch.ones(2, 8, 1, 3, 1)}, f"1 of another shape: {KERNEL}"),
        ("^$", {KERNEL: torch.full((2, 8, 3, 1, 1), torch.nan)}, f"infinite values: {KERNEL}"),
        ("^$", {STEM: torch.ones(4, 3, 5, 7, 7)}, f"1 of another shape: {STEM}"),
        ("^$", {KERNEL: "text"}, f"1 of the wrong type: {KERNEL}"),
    ],
)
def test_every_tensor_is_accounted_for(removed, added, message, saved):
    weights = slowfast_weights(narrow_state(**BLOCKS))
    kept = {name: tensor for name, tensor in weights.items() if not re.search(removed, name)}
    with pytest.raises(InputError, match=message):
        convert(saved(model_state=kept | added), "slowfast")


def test_file_of_another_codebase(saved):
    with pytest.raises(InputError, match=r"not in caffe2's format\. Use --from mmaction2"):
        convert(saved(state_dict=mmaction2_weights(narrow_state())), "caffe2")
    with pytest.raises(InputError, match=r"holds no ResNet .* first entry is 'cls_token'"):
        convert(saved(model_state={"cls_token": torch.ones(2)}), "slowfast")
