"""Transformers against their libraries, and with blocks between their layers."""

import copy
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
import timm
import torch
from safetensors.torch import load, save, save_file
from torch import nn
from torch.testing import assert_close

from hub import local_hub
from nlnet.errors import InputError
from nlnet.inference.attention.positions import layer_axes
from nlnet.inference.interventions import IntervenedNetwork
from nlnet.models.build import build, build_model, summarise
from nlnet.nn.registry import BLOCKS
from nlnet.options.compose import compose_options
from nlnet.options.resolve import resolve
from nlnet.preprocessing import Preprocessing
from nlnet.training.module import VideoClassifier
from nlnet.weights import libraries
from nlnet.weights.hub_parts import part_file
from nlnet.weights.pretrained import load_pretrained
from transformers_models import MEAN, SIZE, publish, seeded

CLOSE = {"atol": 1e-4, "rtol": 1e-4}
TINY = {
    "vit": {"network": "test_vit"},
    "xclip": SIZE | {"intermediate_size": 48},
    "vjepa2": SIZE,
    "videomae": SIZE | {"intermediate_size": 48, "image_size": 32},
}


def plan_of(line):
    return resolve(compose_options(f"data=folder {line}".split()))


def loaded(line):
    plan = plan_of(line)
    model = build(plan.model).eval()
    load_pretrained(model, plan.pretrained)
    return model


def as_tokens(x):
    """[B, C, T, H, W] -> [B, T, H·W, C]."""
    return x.permute(0, 2, 3, 4, 1).flatten(2, 3)


@pytest.mark.parametrize(("frames", "side"), [(4, 32), (2, 48)])
@pytest.mark.parametrize("arch", ["xclip", "vjepa2", "videomae"])
@torch.no_grad()
def test_the_features_are_transformers_own(arch, frames, side, tmp_path, monkeypatch):
    """The oracle's config has this clip's size. The published one has another, where it may."""
    publish(seeded(arch, 4, side if arch == "videomae" else 32), tmp_path, monkeypatch)
    line = f"model={arch} model.pretrained=hf:lab/tiny model.head=mean recipe.crop={side}"
    ours = loaded(f"{line} recipe.frames=4")
    theirs, clips = seeded(arch, frames, side), torch.randn(2, 3, frames, side, side)
    found, pixels = ours.features(clips), clips.transpose(1, 2)
    if arch == "xclip":
        weights = seeded(arch).vision_model.state_dict()
        theirs.vision_model.load_state_dict(weights)
        output = theirs.vision_model(pixels.flatten(0, 1), interpolate_pos_encoding=True)
        assert_close(as_tokens(found.side).flatten(0, 2), output.pooler_output, **CLOSE)
        assert_close(as_tokens(found.map).flatten(0, 1), output.last_hidden_state[:, 1:], **CLOSE)
    else:
        output = (theirs.videomae if arch == "videomae" else theirs.encoder)(pixels)
        assert found.shape[2:] == (frames // 2, side // 8, side // 8)
        assert_close(as_tokens(found).flatten(1, 2), output.last_hidden_state, **CLOSE)


def test_only_the_vision_tower_is_downloaded_and_only_once(tmp_path, monkeypatch):
    with pytest.MonkeyPatch.context() as patch:
        file = publish(published := seeded("xclip"), tmp_path, patch) / "model.safetensors"
    contents = file.read_bytes()
    file.unlink()
    monkeypatch.setattr("nlnet.weights.hub_parts.BYTES_AT_ONCE", 30_000)
    line = "model=xclip model.pretrained=lab/tiny recipe.crop=32"
    with local_hub(tmp_path) as hub:
        hub.upload("lab/tiny", contents, revision="0")
        first = loaded(line)
        tower = published.vision_model.state_dict()
        header = 8 + int.from_bytes(contents[:8], "little")
        assert hub.sent == 1 + header + sum(each.nbytes for each in tower.values()) < len(contents)
        hub.go_down()
        for model in (first, loaded(line)):
            assert_close(model.net.state_dict(), tower, rtol=0, atol=0)


def test_a_download_keeps_nothing_cut_short_and_runs_that_start_together_share_it(tmp_path):
    contents = save({"tower.weight": torch.arange(1000.0)})
    with local_hub(tmp_path) as hub:
        hub.upload("lab/tiny", contents, revision="0")
        download = partial(part_file, "lab/tiny", "0", "tower.")
        hub.longest_stretch = 0
        assert download() is None
        hub.longest_stretch = 500
        with pytest.raises(ConnectionError):
            download()
        hub.longest_stretch, hub.sent = None, 0
        with ThreadPoolExecutor(2) as runs:
            files = [runs.submit(download) for _ in range(2)]
        for file in files:
            assert_close(load(file.result().read_bytes()), load(contents))
        assert hub.sent == 1 + len(contents)


def test_a_model_is_described_by_its_files_under_any_name(tmp_path, monkeypatch):
    folder = publish(seeded("vjepa2"), tmp_path, monkeypatch)
    for source in ("hf:lab/tiny", "lab/tiny@main", folder / "model.safetensors"):
        plan = plan_of(f"model=vjepa2 model.pretrained={source}")
        assert plan.model.arch_options == SIZE
        assert plan.preprocessing.mean == tuple(MEAN)
    assert (plan.preprocessing.frames, plan.options.recipe.crop) == (16, 256)
    with pytest.raises(InputError, match=r"Name its file: model.pretrained=.*model.safetensors"):
        plan_of(f"model=vjepa2 model.pretrained={folder}")


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("model=xclip model.pretrained=hf:lab/tiny", "Set model=vjepa2"),
        ("model.arch=vjepa2", "with model=vjepa2"),
        ("model.arch=vit", "with model=dinov2"),
        ("model.pretrained=null recipe.sampling=uniform", "recipe.sampling=pairs"),
        ("model.pretrained=null recipe.frames=7", "such as 6 or 8"),
        ("model=tiny model.head=flow", "is for model=xclip"),
        ("model=videomae", "names no weights"),
        ("model=xclip model.arch_options._attn_implementation=a/b", "has no _attn_impl"),
        ("model=xclip model.arch_options.hidden_size=wide", "must be of type int"),
        ("model=xclip model.arch_options.hidden_act=gleu", "hidden_act=gleu.*gelu"),
        ("model=xclip model.pretrained=null recipe.crop=112", "of 32, such as 96 or 128"),
        ("model=vjepa2 model.pretrained=lab/tiny recipe.test_size=260", "such as 256 or 264"),
        ("model=vjepa2 model.pretrained=lab/tiny recipe.frames=5", "frames .* such as 4 or 6"),
        ("model=videomae model.arch_options.image_size=32", "of 32×32"),
        ("model=dinov2 model.arch_options.network=resnet18", "set model=timm"),
        ("model=timm model.arch_options.network=test_vit", "set model=dinov2"),
        ("model=dinov2 model.arch_options.network=vit_small_patch16_dinov3", "Choose one such as"),
        ("model=timm model.arch_options.network=vit_small_patch16_dinov3", "Choose a convol"),
        ("model=dinov2 model.arch_options={network:test_vit3,class_token:true}", "has none"),
    ],
)
def test_refusals(line, words, tmp_path, monkeypatch):
    publish(seeded("vjepa2"), tmp_path, monkeypatch)
    if "arch_options" in line:
        line += " model.pretrained=null"
    with pytest.raises(InputError, match=words):
        plan_of(line)


@pytest.mark.parametrize(("crop", "side"), [(224, 224), (64, 224), (336, 336)])
@pytest.mark.parametrize("network", ["test_vit", "test_vit2"])  # with a class token; a register
@torch.no_grad()
def test_each_frame_gets_timms_tokens(network, crop, side, tmp_path, monkeypatch):
    """timm resizes the position embeddings, which are for 160 pixels, to `side` as it loads."""
    monkeypatch.setattr("nlnet.nn.fast.precision.LARGE", 1)  # so that the fast kernel runs
    torch.manual_seed(0)
    state = timm.create_model(network).state_dict()
    state["pos_embed"].normal_()
    save_file(state, file := tmp_path / "vit.safetensors")
    settings = {"img_size": side, "dynamic_img_size": True}
    theirs = timm.create_model(network, True, pretrained_cfg_overlay={"file": file}, **settings)
    options = f"{{network:{network},class_token:{theirs.has_class_token}}}"
    line = f"model=dinov2 model.pretrained={file} model.arch_options={options}"
    ours = loaded(f"{line} recipe.crop={crop}")

    clips = torch.randn(2, 3, 2, crop, crop)
    expected = theirs.eval().forward_features(clips.transpose(1, 2).flatten(0, 1))
    found = ours.features(clips)
    if theirs.has_class_token:
        found, side = found
        assert_close(as_tokens(side).flatten(0, 2), expected[:, 0], **CLOSE)
    assert_close(as_tokens(found).flatten(0, 1), expected[:, 1:], **CLOSE)


def with_block(arch, place, **options):
    torch.manual_seed(0)
    options = {"arch_options": TINY[arch], "num_classes": 3, "train_crop": 32} | options
    model = build_model(arch, nl="embedded_gaussian", nl_at=place, **options)
    (block,) = model.non_local.values()
    nn.init.constant_(block.norm.weight, 10)
    nn.init.normal_(model.head.fc.weight)
    return model.eval(), block


@torch.no_grad()
def test_a_block_between_layers_changes_the_patches_that_the_next_one_gets():
    model, block = with_block("vit", "layer.2", arch_options=TINY["vit"] | {"class_token": True})
    clips, net = torch.randn(2, 3, 3, 32, 32), copy.deepcopy(model.net)

    def insert(layer, given, tokens):
        patches = tokens[:, 1:].reshape(2, 3, 2, 2, -1).permute(0, 4, 1, 2, 3)
        return torch.cat([tokens[:, :1], as_tokens(block(patches)).flatten(0, 1)], 1)

    net.blocks[2].register_forward_hook(insert)
    expected = net.forward_features(clips.transpose(1, 2).flatten(0, 1))
    patches, token = map(as_tokens, model.features(clips))
    assert_close(torch.cat([token, patches], 2).flatten(0, 1), expected, **CLOSE)


@pytest.mark.parametrize("place", ["layer", "norm"])
@pytest.mark.parametrize("head", ["mean", "motion"])
@torch.no_grad()
def test_a_block_changes_the_answer_and_explain_can_turn_it_off(place, head):
    model, block = with_block("xclip", place, head=head)
    model.preprocessing = Preprocessing(
        frames=2, stride=1, fps=None, test_size=32, test_clips=1, test_crops=1
    )
    network, clips = IntervenedNetwork(model), torch.randn(1, 3, 2, 32, 32)
    assert network.can_resume
    as_trained, off, *_ = network.logits(clips, ["a"])[0]
    block.norm.weight.zero_()
    assert_close(off, model(clips)[0], **CLOSE)
    assert (off - as_trained).abs().max() > 0.01


@pytest.mark.parametrize(
    ("arch", "network"),
    [
        *((arch, None) for arch in TINY),
        ("vit", "test_vit2"),  # with fc_norm
        ("vit", "test_vit3"),  # with attention pooling, as SigLIP has
    ],
)
def test_every_parameter_that_learns_gets_a_gradient_as_ddp_requires(arch, network):
    options = {"network": network} if network else TINY[arch]
    model, _ = with_block(arch, "layer.1", arch_options=options, head="motion")
    model.checkpoint_activations = True
    model.train()(torch.randn(2, 3, 4, 32, 32)).square().sum().backward()
    learning = {name: p for name, p in model.named_parameters() if p.requires_grad}
    assert not [name for name, p in learning.items() if p.grad is None]
    in_layers = {p for _, layer in model.layers() for p in layer.parameters()}
    assert in_layers == {p for name, p in learning.items() if name.startswith("net.")}


@pytest.mark.parametrize("train_from", ["vit", "head"])
def test_the_optimiser_holds_timms_unused_pooling_where_a_stopped_run_of_0_3_0_has_it(train_from):
    options = "model.pretrained=null model.arch_options.network=test_vit3 recipe.crop=32"
    plan = plan_of(f"model=dinov2 {options} recipe.train_from={train_from}")
    model = build(plan.model)
    of_timm = frozenset(name for name, _ in model.net.named_parameters("net"))
    module = VideoClassifier(model, plan, of_timm)
    held = {p for group in module._parameter_groups() for p in group["params"]}
    assert held == set((model if train_from == "vit" else model.head).parameters())


@pytest.mark.parametrize(
    ("nl_at", "places"),
    [("sparse", [1, 3]), ("dense", [0, 1, 2, 3]), ("layer", [2])],
)
def test_named_placements(nl_at, places):
    options = TINY["xclip"] | {"num_hidden_layers": 4}
    model = build_model("xclip", arch_options=options, nl="gaussian", nl_at=nl_at, train_crop=32)
    assert model.spec.places == [f"layer.{index}" for index in places]


class Mine(nn.Conv3d):
    def __init__(self, channels):
        super().__init__(channels, channels, 1, bias=False)


@pytest.mark.parametrize("arch", ["vit", "xclip"])
def test_a_users_block_between_layers_is_measured(arch, monkeypatch):
    monkeypatch.setitem(BLOCKS, "mine", Mine)
    spec = build_model(arch, arch_options=TINY[arch], nl="mine", nl_at="layer.1").spec
    (row,) = (row for row in summarise(spec, 2, 32) if row.name == "non_local.layer_1")
    assert row.parameters == row.shape[0] ** 2
    assert row.side_shape == (row.shape[0], 2, 1, 1)


@pytest.mark.parametrize(("arch", "times"), [("xclip", [0, 1, 2, 3]), ("vjepa2", [0.5, 2.5])])
def test_a_token_is_drawn_at_the_middle_of_its_patch(arch, times):
    time, rows, _ = layer_axes(with_block(arch, "layer.1")[0], "layer.1", (4, 32, 32))
    assert (time.centres.tolist(), rows.centres.tolist()) == (times, [3.5, 11.5, 19.5, 27.5])


def test_timms_weights_come_from_where_timm_keeps_them(tmp_path, monkeypatch):
    folder = publish(
        seeded("vjepa2"), tmp_path, monkeypatch, "timm/vit_base_patch32_clip_224.openai"
    )
    found = libraries._weights_file("timm/vit_base_patch32_clip_quickgelu_224.openai", "")
    assert found == folder / "model.safetensors"
    with pytest.raises(InputError, match="Download https://"):
        libraries.fetch("timm/legacy_seresnet18.in1k", "timm")
