"""Every family of backbones through the commands."""

import socket

import pytest
import timm
import torch
from safetensors.torch import save

from nlnet import load_model
from nlnet.errors import InputError
from nlnet.options.compose import compose_options
from nlnet.options.resolve import resolve
from runs import (
    QUICK,
    assert_same_run,
    error_of,
    every_command,
    nlnet,
    result_of,
    rows_of,
    stop_in,
    weights_of,
)

NETWORK = "test_efficientnet.r160_in1k"
TIMM = ("model=timm", f"model.pretrained=timm/{NETWORK}")
BLOCK = ("model.nl=embedded_gaussian", "model.nl_at=res3")


def options(videos, *overrides):
    quick = [option for option in QUICK if not option.startswith("model")]
    return ["data=folder", f"data.root={videos}", *quick, "recipe.epochs=1", *overrides]


@pytest.fixture
def published(tmp_path, monkeypatch):
    """Seeded weights in Hugging Face's cache, under timm's name."""
    torch.manual_seed(0)
    state = timm.create_model(NETWORK).state_dict()
    folder = tmp_path / "hub" / f"models--timm--{NETWORK}"
    for name, contents in {"refs/main": b"0", "snapshots/0/model.safetensors": save(state)}.items():
        (folder / name).parent.mkdir(parents=True)
        (folder / name).write_bytes(contents)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("It uses the network."))
    return state, folder / "snapshots/0/model.safetensors"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "name"),
    [
        (("model=tiny", "model.arch=tsm"), "tsm"),
        (("model=timm", "model.arch_options={network:test_convnext,shift:true}"), "with shift"),
        (("model=mc3_18", "model.pretrained=null", "trainer.limit_train_batches=1"), "mc3_18"),
    ],
    ids=["tsm", "timm", "torchvision"],
)
def test_every_command(model, name, videos, tmp_path, capsys):
    run, video = tmp_path / "run", next(videos.glob("*/*.mp4"))
    nlnet("train", *options(videos, *model, *BLOCK), f"run_dir={run}")
    summary, table = every_command(run, video, capsys)
    assert rows_of(tmp_path / "again/predictions.csv") == rows_of(run / "predictions.csv")
    assert "non_local.res3_0" in summary
    assert name in table
    for path in tmp_path.rglob("*"):  # pytest would keep these 300 MB
        if path.suffix in (".ckpt", ".onnx", ".safetensors"):
            path.unlink()


@pytest.mark.slow
def test_timm_weights_by_name_train_from_a_stage_and_are_then_not_needed(
    published, videos, tmp_path
):
    state, file = published
    given = options(videos, *TIMM, *BLOCK, "recipe.train_from=res4", "recipe.frozen_bn=true")
    nlnet("train", *given, "run_dir=run")
    file.unlink()
    trained = {k.replace("plain_norm.", ""): v for k, v in weights_of(tmp_path / "run").items()}
    changed = {
        key for key in state if not torch.equal(trained.get(f"net.{key}", state[key]), state[key])
    }
    assert "conv_head.weight" in changed
    assert not [key for key in changed if key.startswith(("conv_stem", "blocks.1.")) or "bn" in key]

    again = options(videos, "model=checkpoint", "model.pretrained=run", "run_dir=next")
    nlnet("train", *again)
    assert result_of(tmp_path / "next")["model"]["arch_options"]["network"] == NETWORK
    assert "network=test_eff" in error_of("train", *again, "model.arch_options.network=test_resnet")


@pytest.mark.slow
def test_a_timm_network_with_a_shift_resumes_exactly(videos, tmp_path):
    network = "model.arch_options={network:test_byobnet,shift:true}"
    given = options(videos, "model=timm", network, *BLOCK, "trainer.log_every_n_steps=1")
    nlnet("train", *given, "run_dir=unbroken")
    stop_in(2, "train", *given, "run_dir=broken")
    nlnet("train", *given, "run_dir=broken", "model.checkpoint_activations=true")
    assert_same_run(tmp_path / "broken", tmp_path / "unbroken")


@pytest.mark.slow
def test_a_table_names_each_backbone_and_compares_it_with_the_plain_one(videos, tmp_path):
    timm_model = ("model=timm", "model.arch_options.network=test_resnet")
    models = [("model=tiny",), ("model=tiny", "model.arch=tsm"), timm_model]
    for number, model in enumerate([*models, (*timm_model, "model.arch_options.shift=true")]):
        nlnet("train", *options(videos, *model, "model.dropout=0"), f"run_dir=all/{number}")
    nlnet("table", "all", "--out", "table.csv")
    assert [(row["model"], row["baseline"]) for row in rows_of(tmp_path / "table.csv")] == [
        ("arch=c2d", ""),
        ("arch=tsm", "arch=c2d"),
        ("arch=test_resnet", ""),
        ("arch=test_resnet with shift", "arch=test_resnet"),
    ]


def test_each_network_of_timm_has_its_own_normalisation():
    plan = resolve(compose_options(["model=timm", "model.pretrained=timm/resnet50_clip.openai"]))
    assert plan.preprocessing.mean == timm.data.OPENAI_CLIP_MEAN
    assert plan.preprocessing.std == timm.data.OPENAI_CLIP_STD


@pytest.mark.parametrize("network", ["hf-hub:lab/resnet18", "local-dir:.", "resnet18.a:b", 18])
def test_a_checkpoint_can_name_only_a_network_in_timms_registry(network, tmp_path, monkeypatch):
    monkeypatch.setattr(timm, "create_model", lambda *_, **__: pytest.fail("timm got the name."))
    contents = {
        "format_version": 1,
        "model": {"arch": "timm", "arch_options": {"network": network}},
        "preprocessing": dict.fromkeys(
            ["frames", "stride", "fps", "test_size", "test_clips", "test_crops"], 1
        ),
    }
    torch.save(contents | {"class_names": [], "state_dict": {}, "origin": {}}, tmp_path / "a.ckpt")
    with pytest.raises(InputError, match="cannot be built"):
        load_model(tmp_path / "a.ckpt")


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("model=timm", "Set model.pretrained=timm/NAME"),
        ("model=timm model.pretrained=timm/resnet18", "such as timm/resnet18.a1_in1k"),
        ("model=timm model.pretrained=timm/resnet18.tv_in1", "Did you mean resnet18.tv_in1k"),
        ("model=timm model.pretrained=timm/test_vit.r160_in1k", "cannot cut test_vit"),
        (f"{' '.join(TIMM)} model.arch_options.network=resnet18", "Leave the network unset"),
        ("model=timm model.arch_options={network:vgg11,shift:true}", "needs residual blocks"),
        ("model=timm model.arch_options.network=botnet26t_256", "cannot take a clip of 8×32×32"),
        (f"{' '.join(TIMM)} model.arch=tsm", "set model.arch_options.shift=true"),
        ("model=tsm_r18 model.geometry=paper", "never pools in time"),
        ("model=r3d_18 model.arch=c2d", "does not fit model.arch=c2d"),
    ],
)
def test_refusals(overrides, message):
    assert message in error_of("summary", *overrides.split())
