"""The network and the recipe that a user's own videos get."""

import pytest
import yaml

from nlnet.errors import InputError
from nlnet.options.compose import check_evaluation, compose_evaluation, compose_options
from nlnet.sweep.plan import plan_sweep
from runs import error_of, nlnet


def chosen(line, **how):
    options = compose_options(["data=folder", "data.root=videos", *line.split()], **how)
    return f"{options.model.name} {options.recipe.name}"


@pytest.mark.parametrize(
    ("line", "alone", "in_a_sweep"),
    [
        ("", "dinov2 frozen", "c2d_r18 small"),
        ("model.nl=gaussian recipe.frames=16 recipe.flip=true", "dinov2 frozen", "c2d_r18 small"),
        ("model=dinov2", "dinov2 frozen", "dinov2 frozen"),
        ("recipe=frozen", "dinov2 frozen", "c2d_r18 frozen"),
        ("model.nl_at=vit", "dinov2 frozen", "c2d_r18 small"),
        ("model.pretrained=timm/vit_base_patch14_dinov2.lvd142m", "dinov2 frozen", "dinov2 frozen"),
        ("recipe=finetune", "dinov2 finetune", "c2d_r18 finetune"),
        ("recipe=finetune recipe.stride=4", "c2d_r18 finetune", "c2d_r18 finetune"),
        ("recipe=scratch", "tiny scratch", "tiny scratch"),
        ("recipe=small", "c2d_r18 small", "c2d_r18 small"),
        ("recipe=kinetics_8x8", "c2d_r18 kinetics_8x8", "c2d_r18 kinetics_8x8"),
        ("model=i3d_r50", "i3d_r50 small", "i3d_r50 small"),
        ("model=tsm_r18 recipe=frozen", "tsm_r18 frozen", "tsm_r18 frozen"),
    ],
)
def test_defaults(line, alone, in_a_sweep):
    assert (chosen(line), chosen(line, in_sweep=True)) == (alone, in_a_sweep)


@pytest.mark.parametrize(
    "line",
    [
        "model.arch=i3d",
        "model.nl_at=res3",
        "model.pretrained=null",
        "recipe.stride=4",
        "recipe.fps=null",
        "recipe.frozen_bn=true",
        "recipe.frozen_eval=false",
    ],
)
def test_options_for_a_resnet_get_one(line):
    overrides = ["data=list", *line.split()]
    named = compose_options([*overrides, "model=c2d_r18", "recipe=small"])
    assert compose_options(overrides) == named


def test_a_users_config_counts_as_typed(tmp_path):
    (tmp_path / "experiment").mkdir()
    (tmp_path / "experiment/mine.yaml").write_text("# @package _global_\nmodel:\n  arch: i3d\n")
    assert chosen("+experiment=mine", config_dir=tmp_path) == "c2d_r18 small"


def test_a_recipe_that_builds_on_frozen_gets_its_model(tmp_path):
    (tmp_path / "recipe").mkdir()
    (tmp_path / "recipe/lab.yaml").write_text("defaults: [frozen, _self_]\nname: lab\n")
    assert chosen("recipe=lab", config_dir=tmp_path) == "dinov2 lab"


def test_the_rows_of_a_sweep_get_one_network():
    plan = plan_sweep("stages", ["data=folder", "recipe=frozen", "seed=0"], None, slurm=False)
    assert [job.options.model.name for job in plan.jobs] == ["c2d_r18"] * 5


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("model=dinov2 recipe.stride=4", "add recipe.sampling=dense"),
        ("recipe=frozen recipe.fps=10", "add recipe.sampling=dense"),
        ("model=dinov2 model.arch=i3d", "model.arch=i3d is for our ResNets"),
        ("model=dinov2 recipe.geometry=paper", "recipe.geometry is for our ResNets"),
    ],
)
def test_options_that_the_default_cannot_follow_are_refused(line, words):
    with pytest.raises(InputError, match=words):
        chosen(line)


def test_the_printed_options_are_the_chosen_ones(capsys):
    nlnet("train", "data=folder", "--cfg", "job")
    printed = yaml.safe_load(capsys.readouterr().out)
    assert (printed["model"]["arch"], printed["recipe"]["name"]) == ("vit", "frozen")


def test_the_jobs_of_one_multirun_get_the_same_defaults(tmp_path):
    line = "train", "-m", "data=folder", f"run_dir={tmp_path}", "model=dinov2,tsm_r18"
    assert "recipe=frozen or recipe=small. Set model and recipe" in error_of(*line)


def test_every_job_of_a_multirun_is_checked(tmp_path):
    line = "train", "-m", "data=folder", f"run_dir={tmp_path}", "recipe=finetune", "recipe.stride=4"
    assert "recipe.stride has no effect" in error_of(*line, "model=c2d_r18,dinov2")


def test_an_evaluation_is_not_held_to_the_default_recipe():
    """The clips are the checkpoint's, so only they say whether a stride has an effect."""
    overrides = ["data=folder", "recipe.fps=30"]
    check_evaluation(overrides, None)
    views = {"frames": 4, "stride": 2, "fps": 10, "test_size": 32, "test_clips": 1, "test_crops": 1}
    dense, uniform = ({"preprocessing": views | {"sampling": s}} for s in ("dense", "uniform"))
    assert compose_evaluation("run", dense, overrides, None).recipe.fps == 30
    with pytest.raises(InputError, match="has no effect"):
        compose_evaluation("run", uniform, overrides, None)
