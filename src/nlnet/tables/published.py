"""The paper's figures, for the runs that repeat its experiments.

A row gets one only if every value below is the paper's, whatever its configs are called. The number
of devices and mixed precision are free. An imported checkpoint gets none.
"""

from typing import Any

from nlnet.models.spec import ModelSpec, resolve_places
from nlnet.runs.records import PAPER_DROPS, Trained
from nlnet.tables.conditions import setting, training
from nlnet.tables.rows import Row
from nlnet.tables.runs import Run

# Wang et al., CVPR 2018. A key is the architecture, the depth, and the blocks if there are any.
_E = "embedded_gaussian"
_TOP1_TOP5_AT_32_FRAMES = {  # Tables 2a to 2f
    "c2d 50": (71.8, 89.7),
    "c2d 50 gaussian res4 spacetime": (72.5, 90.2),
    "c2d 50 dot_product res4 spacetime": (72.9, 90.3),
    "c2d 50 concatenation res4 spacetime": (72.8, 90.5),
    f"c2d 50 {_E} res2 spacetime": (72.7, 90.3),
    f"c2d 50 {_E} res3 spacetime": (72.9, 90.4),
    f"c2d 50 {_E} res4 spacetime": (72.7, 90.5),
    f"c2d 50 {_E} res5 spacetime": (72.3, 90.1),
    f"c2d 50 {_E} 5 space": (72.9, 90.8),
    f"c2d 50 {_E} 5 time": (73.1, 90.5),
    f"c2d 50 {_E} 5 spacetime": (73.8, 91.0),
    f"c2d 50 {_E} 10 spacetime": (74.3, 91.2),
    "c2d 101": (73.1, 91.0),
    f"c2d 101 {_E} res4 spacetime": (74.3, 91.3),
    f"c2d 101 {_E} 5 space": (74.4, 91.3),
    f"c2d 101 {_E} 5 time": (74.4, 90.5),
    f"c2d 101 {_E} 5 spacetime": (75.1, 91.7),
    f"c2d 101 {_E} 10 spacetime": (75.1, 91.6),
    "i3d 50": (73.3, 90.7),
    f"i3d 50 {_E} 5 spacetime": (74.9, 91.6),
    "i3d 101": (74.4, 91.1),
    f"i3d 101 {_E} 5 spacetime": (76.0, 92.1),
    "i3d_3x3x3 101": (74.1, 91.2),
}
_TOP1_TOP5_AT_128_FRAMES = {  # Table 2g
    "c2d 50": (73.8, 91.2),
    "i3d 50": (74.9, 91.7),
    f"i3d 50 {_E} 5 spacetime": (76.5, 92.6),
    "c2d 101": (75.3, 91.8),
    "i3d 101": (76.4, 92.7),
    f"i3d 101 {_E} 5 spacetime": (77.7, 93.3),
}
_MAP_ON_CHARADES = {"i3d 101": (35.5,), f"i3d 101 {_E} 5 spacetime": (37.5,)}  # trained on train

_SHORT: dict[str, Any] = {
    "data.name": "kinetics400",
    "classes": 400,
    "split": "val",
    "frames": 32,
    "stride": 2,
    "fps": 30,
    "sampling": "dense",
    "test_size": 256,
    "test_clips": 10,
    "test_crops": 3,
    "model.width": 64,
    "model.geometry": "paper",
    "model.dropout": 0.5,
    "model.frozen_bn": False,
    "recipe.crop": 224,
    "recipe.short_side": [256, 320],
    "recipe.flip": True,
    "recipe.batch_size": 64,
    "recipe.epochs": None,
    "recipe.steps": 400_000,
    "recipe.optimiser": "sgd",
    "recipe.lr": 0.01,
    "recipe.new_lr_factor": 1,
    "recipe.momentum": 0.9,
    "recipe.nesterov": True,
    "recipe.weight_decay": 1e-4,
    "recipe.schedule": "step",
    "recipe.lr_drops": PAPER_DROPS,
    "recipe.warmup": 0,
    "recipe.train_from": "conv1",
    "recipe.precise_bn_batches": 200,
}
_LONG = _SHORT | {
    "frames": 128,
    "stride": 1,
    "model.frozen_bn": True,
    "recipe.batch_size": 16,
    "recipe.lr": 0.0025,
    "recipe.precise_bn_batches": 0,
}
_CHARADES = _LONG | {
    "data.name": "charades",
    "classes": 157,
    "test_size": 320,
    "recipe.crop": 288,
    "recipe.short_side": [320, 400],
    "recipe.batch_size": 8,
    "recipe.steps": 200_000,
    "recipe.lr": 0.00125,
}
# Each stage starts from the one before it, and the first from ImageNet.
_RECIPES: Any = (_SHORT, _LONG, _CHARADES)
_FIGURES: Any = (_TOP1_TOP5_AT_32_FRAMES, _TOP1_TOP5_AT_128_FRAMES, _MAP_ON_CHARADES)
# The fewest training and scored videos that count as the data set. No copy of Kinetics is whole
# any more, so its limits are about 85% of the paper's 246k and 20k.
_FEWEST_VIDEOS = {"kinetics400": (210_000, 17_000), "charades": (7_900, 1_800)}
_BLOCKS = {"model.nl_subsample": "before", "model.nl_scale": True, "model.nl_norm": "batch"}
_BLOCKS |= {"model.nl_position": "none"}
_TEST_ONLY = ("split", "sampling", "test_size", "test_clips", "test_crops")
# These spread the same batch over hardware in another way.
_FREE = ("recipe.clips_per_device", "trainer.devices", "trainer.num_nodes", "trainer.strategy")


def published(row: Row) -> tuple[float, ...] | None:
    """Top-1 and top-5, or mAP, if every finished run of the row is an experiment of the paper."""
    figures = {_figures(run) for run in row.runs if run.result}
    return figures.pop() if len(figures) == 1 else None


def _figures(run: Run) -> tuple[float, ...] | None:
    tested = setting(run).values
    for stage, recipe in enumerate(_RECIPES):
        protocol = {key: recipe[key] for key in recipe if "." not in key or key == "data.name"}
        is_whole = tested.get("videos_scored", 0) >= _FEWEST_VIDEOS[recipe["data.name"]][1]
        if is_whole and _holds(tested, protocol) and _trained_as_published(run.trained, stage):
            return _FIGURES[stage].get(_network_key(run.plan.model))
    return None


def _trained_as_published(trained: Trained | None, stage: int) -> bool:
    if trained is None:
        return False
    recipe = {key: value for key, value in _RECIPES[stage].items() if key not in _TEST_ONLY}
    values = training(trained) | trained.clip()
    values |= {"data.name": trained.options["data"]["name"], "classes": trained.model.num_classes}
    # Any other option that is set, such as a callback or a loss, makes another experiment.
    free = ("model.", *_FREE, "trainer.precision")
    others = [k for k, v in values.items() if v and "." in k and not k.startswith(free)]
    is_whole = (trained.videos or 0) >= _FEWEST_VIDEOS[recipe["data.name"]][0]
    is_whole &= trained.steps == recipe["recipe.steps"] and not trained.options["data"].get("folds")
    if not (is_whole and _holds(values, recipe)) or set(others) - set(recipe):
        return False
    if stage == 0:  # only here does batch norm see the batch, eight clips at a time
        return values["model.pretrained"] == "ImageNet" and trained.clips_per_pass == 8
    start = trained.start
    same_network = start is not None and _network_key(start.model) == _network_key(trained.model)
    return same_network and _trained_as_published(start, stage - 1)


def _network_key(spec: ModelSpec) -> str:
    if spec.nl == "none":
        return f"{spec.arch} {spec.depth}"
    choices = {f"model.{key}": value for key, value in spec.choices().items()}
    if spec.bottleneck and _holds(_BLOCKS | choices, _BLOCKS) and not spec.nl_options:
        for name in ("res2", "res3", "res4", "res5", "5", "10"):
            if resolve_places(name, spec.stages) == spec.places:
                return f"{spec.arch} {spec.depth} {spec.nl} {name} {spec.nl_extent}"
    return "not in the paper"


def _holds(values: dict[str, Any], wanted: dict[str, Any]) -> bool:
    return all(key in values and values[key] == value for key, value in wanted.items())
