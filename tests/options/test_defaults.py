"""The data names its model, the model names its recipe, and no option changes either."""

import re
from pathlib import Path

import pytest

from nlnet import build_model
from nlnet.errors import InputError
from nlnet.options.compose import combinations, compose_evaluation, compose_options
from nlnet.options.resolve import resolve
from nlnet.preprocessing import Preprocessing
from nlnet.weights.checkpoint import Checkpoint


def options_of(line, config_dir=None):
    return compose_options(line.split(), config_dir)


def chosen(line, config_dir=None):
    options = options_of(line, config_dir)
    return f"{options.model.name} {options.recipe.name}"


def remedy_for(line, check=options_of):
    """The options that the refusal of `line` says to add."""
    with pytest.raises(InputError) as refusal:
        check(line)
    return re.search(r"(?:command with|Set) (model=\w+(?: [\w.]+=\w+)*)", str(refusal.value))[1]


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("", "tiny builtin"),
        ("model=dinov2", "dinov2 builtin"),
        ("data=kinetics400", "c2d_r50 kinetics_32x2"),
        ("data=kinetics400 model=dinov2", "dinov2 kinetics_32x2"),
        ("model=i3d_r18 data=kinetics400 recipe=small", "i3d_r18 small"),
        ("data=folder", "xclip frozen"),
        ("data=list recipe=finetune", "xclip finetune"),
        ("data=list model=i3d_r50", "i3d_r50 small"),
        ("data=folder model=tsm_r18 recipe=frozen", "tsm_r18 frozen"),
    ],
)
def test_defaults(line, expected):
    assert chosen(line) == expected


def test_an_option_that_describes_the_default_run_changes_nothing():
    said = "model.arch=xclip model.frozen_bn=false recipe.train_from=head recipe.geometry=slowfast"
    default = options_of("data=folder").changed(model={"frozen_bn": False})
    assert options_of(f"data=folder {said}") == default


def test_a_folder_called_auto_does_not_matter(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("auto").mkdir()
    assert chosen("data=folder") == "xclip frozen"


@pytest.mark.parametrize(
    ("line", "model"),
    [
        ("data=folder model.arch=i3d", "c2d_r18"),
        ("data=folder model.arch=mc3_18", "mc3_18"),
        ("data=folder model.pretrained=torchvision/r3d_18", "r3d_18"),
        ("data=folder model.depth=34", "c2d_r18"),
        ("data=folder model.frozen_bn=true", "c2d_r18"),
        ("data=folder model.nl_at=[res3.0,res4]", "c2d_r18"),
        ("data=folder recipe.train_from=res3", "c2d_r18"),
        ("data=folder recipe=small", "c2d_r18"),
        ("data=list recipe=kinetics_8x8", "c2d_r50"),
        ("data=list recipe=scratch", "tiny"),
        ("data=ucf101 recipe=scratch", "tiny"),
    ],
)
def test_an_option_for_another_model_is_refused_with_the_one_that_takes_it(line, model):
    assert remedy_for(line) == f"model={model}"
    assert options_of(f"{line} model={model}").model.name == model


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("model.pretrained=timm/vit_base_patch14_dinov2.lvd142m", "command with model=dinov2"),
        ("model.arch_options.network=test_vit", "command with model=dinov2"),
        ("model=dinov2 recipe.stride=4", "add recipe.sampling=dense"),
        ("model=dinov2 recipe.fps=10", "add recipe.sampling=dense"),
        ("model=dinov2 model.arch=i3d", "model.arch=i3d is for our ResNets"),
        ("model=dinov2 recipe.geometry=paper", "recipe.geometry is for our ResNets"),
    ],
)
def test_an_option_that_would_be_ignored_is_refused(line, words):
    with pytest.raises(InputError, match=words):
        options_of(f"data=folder {line}")


def test_a_recipe_adapts_to_the_backbone_unless_told_otherwise():
    def clip(line):
        recipe = options_of(f"data=folder {line}").recipe
        return recipe.frames, recipe.crop, recipe.short_side

    assert clip("model=c2d_r18") == (4, 192, [192, 256])
    assert clip("model=c2d_r18 model.arch=mc3_18") == (16, 112, [128, 160])
    assert clip("model=mc3_18 recipe.frames=6") == (6, 112, [128, 160])


def test_a_users_own_configs(tmp_path):
    files = {
        "data/lab": "defaults: [folder, _self_]",
        "data/old": "defaults:\n- override /model@_global_.model: dinov2\nname: folder",
        "model/bare": "name: bare\narch: i3d\ndepth: 18",
        "model/vit": "defaults: [dinov2, _self_]\nname: vit",
        "recipe/cool": "defaults: [frozen, _self_]\nname: cool",
        "recipe/sgd": "name: sgd",
        "recipe/spread": "defaults: [frozen, _self_]\nsampling: uniform",
        "experiment/i3d": "# @package _global_\nmodel:\n  arch: i3d",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / f"{name}.yaml").write_text(text)
    assert chosen("data=lab model=bare", tmp_path) == "bare small"
    assert chosen("data=lab model=vit", tmp_path) == "vit frozen"
    assert chosen("data=lab recipe=cool", tmp_path) == "xclip cool"
    assert chosen("data=lab recipe=spread model.head=motion", tmp_path) == "xclip frozen"
    for line in ("data=lab recipe=sgd", "data=lab +experiment=i3d"):
        assert remedy_for(line, lambda line: options_of(line, tmp_path)) == "model=c2d_r18"


@pytest.mark.parametrize(
    ("arch", "line", "remedy", "expected"),
    [
        ("c2d", "", "model=checkpoint", ("small", 4, 192, 1e-4)),
        ("vit", "model=checkpoint", "model.arch=vit recipe=frozen", ("frozen", 6, 224, 1e-3)),
        ("vit", "model=checkpoint recipe=finetune", "model.arch=vit", ("finetune", 6, 224, 1e-5)),
        ("mc3_18", "recipe=finetune", "model.arch=mc3_18", ("finetune", 6, 112, 1e-4)),
    ],
)
def test_a_checkpoint_never_gets_another_backbones_recipe(arch, line, remedy, expected, tmp_path):
    network = {"network": "test_vit"} if arch == "vit" else {}
    spec = build_model(arch, 10, width=4, arch_options=network, num_classes=2).spec
    clip = Preprocessing(frames=6, stride=3, fps=30, test_size=64, test_clips=1, test_crops=1)
    path = tmp_path / "start.ckpt"
    Checkpoint(spec=spec, preprocessing=clip, class_names=["a", "b"], state_dict={}).save(path)

    line = f"data=folder model.pretrained={path} {line}"
    found = remedy_for(line, lambda line: resolve(options_of(line)))
    assert found.endswith(remedy)
    plan = resolve(options_of(f"{line} {found}"))
    recipe = plan.options.recipe
    assert (recipe.name, plan.preprocessing.frames, recipe.crop, recipe.lr) == expected


def test_a_sweeps_default_model_does_not_count_as_asking_for_its_weights():
    def in_a_sweep(line):
        return compose_options(line.split(), default_model="c2d_r18")

    assert in_a_sweep("data=folder model.nl_at=res3").model.name == "c2d_r18"
    assert remedy_for("data=folder recipe=scratch", in_a_sweep) == "model=tiny"
    assert in_a_sweep("data=folder recipe=scratch model=tiny").model.pretrained is None


@pytest.mark.parametrize("option", ["model=glob(c2d*)", "recipe.lr=interval(0,1)"])
def test_a_sweep_needs_its_values_listed(option):
    with pytest.raises(InputError, match="List the values"):
        combinations([option])


def test_an_evaluation_is_not_held_to_the_default_recipe():
    """The clips are the checkpoint's, so only they say whether a stride has an effect."""
    overrides = ["data=folder", "recipe.fps=30"]
    views = {"frames": 4, "stride": 2, "fps": 10, "test_size": 32, "test_clips": 1, "test_crops": 1}
    dense, uniform = ({"preprocessing": views | {"sampling": s}} for s in ("dense", "uniform"))
    assert compose_evaluation("run", dense, overrides, None).recipe.fps == 30
    with pytest.raises(InputError, match="has no effect"):
        compose_evaluation("run", uniform, overrides, None)
