"""What `model=auto` and `recipe=auto` stand for. They are the defaults for a user's own videos."""

import os
from importlib import import_module
from typing import Any

# The default network has one stage and no batch norm, and its clip has no stride. So any other
# value of these options asks for a ResNet.
UNASKED: dict[str, dict[str, Any]] = {
    "model": dict.fromkeys(["arch", "depth", "width", "geometry", "nl_at", "frozen_bn"])
    | {"arch_options": {}, "pretrained": "auto", "default_nl_at": "res4"},
    "recipe": dict.fromkeys(["stride", "geometry", "train_from", "frozen_eval"])
    | {"fps": 30, "frozen_bn": False},
}
FINETUNE = {"geometry": "slowfast", "train_from": "conv1"}  # the values that it has unasked


def choose_model(values: dict[str, Any], *, in_sweep: bool) -> str:
    """`values` are the composed options."""
    model, recipe = values["model"], values["recipe"]
    weights = str(model.get("pretrained"))
    if os.path.exists(os.path.expanduser(weights)) and _stored_arch(weights) == "vit":
        return "checkpoint"
    if weights.startswith("timm/vit_"):
        return "dinov2"
    if in_sweep:  # whose rows must not get different networks by their options
        return "c2d_r18"

    name = recipe.get("name")
    if recipe.get("clips_per_video") and recipe.get("train_from") == "head":
        name = "frozen"  # or a user's recipe that builds on it
    own = {"auto": {}, "finetune": FINETUNE, "frozen": recipe}.get(name)
    is_suited = own is not None and all(
        values[section].get(key) in ("vit", own.get(key, value) if section == "recipe" else value)
        for section, unasked in UNASKED.items()
        for key, value in unasked.items()
    )
    return "dinov2" if is_suited else "c2d_r18"


def choose_arch(model: dict[str, Any]) -> str | None:
    """The starting checkpoint's, if recipes have values for it. They look only at `model.arch`."""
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
