"""What `model=auto` and `recipe=auto` stand for. They are the defaults for a user's own videos."""

from typing import Any

# The default network has one stage, and its clip no stride, so these options ask for a ResNet.
FOR_A_RESNET = {
    "model": ("arch", "arch_options", "depth", "width", "geometry", "nl_at"),
    "recipe": ("stride", "geometry", "train_from"),
}
FINETUNE = {"geometry": "slowfast", "train_from": "conv1"}  # the values that it has unasked


def choose_model(values: dict[str, Any], *, in_sweep: bool) -> str:
    """`values` are the composed options. A sweep compares the paper's networks unless asked."""
    recipe = values["recipe"].get("name")
    unasked = {"finetune": FINETUNE, "frozen": values["recipe"]}.get(recipe, {})
    is_described = values["model"].get("pretrained") != "auto" or any(
        values[section].get(key)
        not in (None, {}, unasked.get(key) if section == "recipe" else None)
        for section, keys in FOR_A_RESNET.items()
        for key in keys
    )
    is_suited = recipe == "frozen" or (recipe in ("auto", "finetune") and not in_sweep)
    return "dinov2" if is_suited and not is_described else "c2d_r18"


def choose_recipe(model: dict[str, Any]) -> str:
    arch = model.get("arch")
    if arch is None and isinstance(model.get("pretrained"), str):
        from nlnet.weights.pretrained import starting_checkpoint  # which loads torch

        start = starting_checkpoint(model["pretrained"])
        arch = start and start.spec.arch
    return "frozen" if arch == "vit" else "small"
