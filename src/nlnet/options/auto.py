"""What `model=auto` and `recipe=auto` stand for. They are the defaults for a user's own videos."""

import os
from importlib import import_module
from typing import Any

# The default network has one stage and no batch norm, and its clip has no stride. So a command
# that changes one of these options from the value here means a ResNet.
RESNET_OPTIONS: dict[str, Any] = {
    **dict.fromkeys(["arch", "depth", "width", "geometry", "nl_at", "frozen_bn"]),
    "arch_options": {},
    "pretrained": "auto",
    "default_nl_at": "res4",
}
# Likewise for the recipes that suit the default network. No other recipe does.
_UNSET = {"stride": None, "fps": 30, "frozen_eval": None, "frozen_bn": False}
RECIPES: dict[str, dict[str, Any]] = {
    "auto": _UNSET | {"geometry": None, "train_from": None},
    "finetune": _UNSET | {"geometry": "slowfast", "train_from": "conv1"},
    "frozen": {},
}


def choose_model(values: dict[str, Any], *, in_sweep: bool) -> str:
    """`values` are the composed options."""
    model, recipe = values["model"], values["recipe"]
    weights = str(model.get("pretrained"))
    if os.path.exists(os.path.expanduser(weights)) and _stored_arch(weights) == "vit":
        return "checkpoint"
    if weights.startswith("timm/vit_"):
        return "dinov2"
    if recipe.get("name") == "scratch":  # which must not get pretrained weights unasked
        return "tiny"
    # A user's recipe may build on frozen under another name.
    is_frozen = recipe.get("clips_per_video") and recipe.get("train_from") == "head"
    name = "frozen" if is_frozen else recipe.get("name")
    if in_sweep or name not in RECIPES:  # a sweep's rows must all get the same network
        return "c2d_r18"
    unchanged = _has(model, RESNET_OPTIONS) and _has(recipe, RECIPES[name])
    return "dinov2" if unchanged else "c2d_r18"


def _has(section: dict[str, Any], values: dict[str, Any]) -> bool:
    """`vit` is the default network's own arch and stage, so naming it changes nothing."""
    return all(section.get(key) in (value, "vit") for key, value in values.items())


def choose_arch(model: dict[str, Any]) -> str | None:
    """The starting checkpoint's arch, if recipes adapt to it. They can see only `model.arch`."""
    if model.get("arch") is not None or not isinstance(model.get("pretrained"), str):
        return None
    arch = _stored_arch(model["pretrained"])
    return arch if arch in import_module("nlnet.configs").NEEDS else None


def choose_recipe(model: dict[str, Any]) -> str:
    return "frozen" if model.get("arch") == "vit" else "small"


def _stored_arch(weights: str) -> str | None:
    from nlnet.weights.pretrained import starting_checkpoint  # which loads torch

    start = starting_checkpoint(weights)
    return start.spec.arch if start else None
