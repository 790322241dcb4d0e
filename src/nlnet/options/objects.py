"""The user's callbacks, transforms, losses and networks: making them, and checking them early.

A `_target_` is only ever taken from the present command's config, never from a stored file.
"""

import inspect
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from hydra.errors import InstantiationException
from hydra.utils import get_object, instantiate
from pydantic import PydanticUserError, TypeAdapter, ValidationError

from nlnet.block_check import SMALL, CannotRun, Findings, check_block
from nlnet.data.transforms import Augmentation, temporary_seed, transform_batch
from nlnet.errors import InputError
from nlnet.models.block_options import block_arguments
from nlnet.models.build import build, is_ours, summarise
from nlnet.models.spec import ModelSpec
from nlnet.nn.registry import BLOCKS, Registry
from nlnet.options.schema import Options, Recipe
from nlnet.plugins import sources_of
from nlnet.preprocessing import Preprocessing


def make(key: str, config: Any) -> Any:
    """The object, or list of objects, that the option `key` describes."""
    try:
        return instantiate(config, _convert_="all")
    except InstantiationException as error:
        reason = str(error).split("\nfull_key")[0].replace(", set env var HYDRA_FULL_ERROR=1", "")
        reason = reason.replace(" to see chained exception", "")
        remedy = "Check its _target_ and options."
        if key == "recipe.loss":
            remedy = _remedy_for_weights(config) or remedy
        raise InputError(f"{key} cannot be made. {reason}\n{remedy}") from error


def _remedy_for_weights(loss: dict[str, Any]) -> str | None:
    """torch's losses take their class weights as a tensor, and a config can only hold a list."""
    for name in ("weight", "pos_weight"):
        weights = loss.get(name)
        if isinstance(weights, list) and all(isinstance(each, int | float) for each in weights):
            numbers = ",".join(str(float(each)) for each in weights)
            return (
                f"Its {name} is a list, and must be a tensor. Write "
                f"'recipe.loss.{name}={{_target_:torch.tensor,data:[{numbers}]}}' in its place. "
                "Or sample all classes equally, with recipe.balance_classes=true."
            )
    return None


def make_augmentation(recipe: Recipe) -> Augmentation:
    low, high = recipe.short_side
    return Augmentation(
        crop=recipe.crop,
        short_side=(low, high),
        flip=recipe.flip,
        colour_jitter=recipe.colour_jitter,
        transforms=tuple(make("recipe.transforms", recipe.transforms)),
    )


def targets_in(config: Any) -> list[str]:
    """Every `_target_` in `config`, at any depth."""
    targets = []
    if isinstance(config, dict):
        if "_target_" in config:
            targets.append(config["_target_"])
        for value in config.values():
            targets += targets_in(value)
    elif isinstance(config, list):
        for item in config:
            targets += targets_in(item)
    return targets


def check_objects(options: Options, preprocessing: Preprocessing) -> dict[str, list[Any]]:
    """Make each object and try each transform. Returns the classes and functions, by option."""
    recipe = options.recipe
    configs = {f"callbacks.{name}": config for name, config in options.callbacks.items()}
    for key in ("transforms", "batch_transforms", "loss"):
        if getattr(recipe, key):
            configs[f"recipe.{key}"] = getattr(recipe, key)
    imported = {key: _import_targets(key, config) for key, config in configs.items()}
    _import_targets("logger", options.logger)  # making a logger could already start a remote run

    frames, crop = preprocessing.frames, recipe.crop
    with temporary_seed(0):
        made = {key: make(key, config) for key, config in configs.items()}
        if recipe.transforms:
            clip = torch.zeros(frames, crop, crop, 3, dtype=torch.uint8)
            rng = np.random.default_rng(0)
            _try("recipe.transforms", make_augmentation(recipe).finish, clip, rng)
        if recipe.batch_transforms:
            transforms = made["recipe.batch_transforms"]
            clips = torch.zeros(2, 3, frames, crop, crop)
            # Any given num_classes must match the data, which shows only once that is listed.
            classes = max(getattr(transform, "num_classes", 0) or 2 for transform in transforms)
            targets = torch.eye(classes)[:2]
            _try("recipe.batch_transforms", transform_batch, transforms, clips, targets)
    return imported


def _import_targets(key: str, config: Any) -> list[Any]:
    try:
        objects = [get_object(target) for target in targets_in(config)]
    except (ImportError, ValueError) as error:
        raise InputError(f"{key} cannot be made. {error.__cause__ or error}") from error
    for part in objects:
        sources_of(part, [])  # which remembers its source, even if a later check fails
    return objects


def _try(key: str, function: Callable[..., object], *example: object) -> None:
    try:
        function(*example)
    except (RuntimeError, TypeError, ValueError) as error:
        raise InputError(f"{key} fails on an example: {error}") from error


def check_blocks(spec: ModelSpec, frames: int, size: int) -> list[Findings]:
    """Each of the user's kinds of block, at the first place that it has."""
    found: dict[str, Findings] = {}
    for place, kind in spec.blocks.items():
        if kind in found or BLOCKS.module_of(kind).startswith("nlnet."):
            continue
        options = block_arguments(spec, place)
        try:
            found[kind] = check_block(kind, (spec.layers[place], *SMALL[1:]), **options)
            continue
        except CannotRun:
            pass  # It may be made for the size that it has in this network.
        try:
            layers = summarise(replace(spec, nl="none"), frames, size)
        except ValueError:  # which the check of the network's sizes explains
            continue
        (shape,) = (layer.shape for layer in layers if layer.name == place)
        found[kind] = check_block(kind, shape, **options)
    return list(found.values())


@torch.no_grad()
def check_backbone(spec: ModelSpec, frames: int, size: int) -> None:
    """Run all of a user's backbone, since its `forward` or `head` may undo what we add."""
    if is_ours(spec.arch):
        return
    ran = set()
    with temporary_seed(0):
        model = build(replace(spec, num_classes=3)).eval()
        for block in model.non_local.values():
            block.register_forward_hook(lambda block, *_: ran.add(block))
        clip = torch.randn(1, 3, frames, size, size)
        logits, again = model(clip), model(clip)

    if len(ran) < len(spec.places):
        raise InputError(
            f"model.arch={spec.arch} skips its blocks. "
            "Leave `forward` and `features` to VideoModel."
        )
    if logits.shape != (1, 3):
        raise InputError(
            f"model.arch={spec.arch} does not give a score for each class. Rename its `head`."
        )
    in_layers = {parameter for _, layer in model.layers() for parameter in layer.parameters()}
    are_registered = in_layers <= set(model.parameters())
    if not are_registered or not torch.allclose(logits, again):
        raise InputError(
            f"model.arch={spec.arch} makes a layer in `layers`. Make it in `__init__`, so that it "
            "is saved and switches to eval mode."
        )


def check_types(label: str, registry: Registry, name: str, given: dict[str, Any]) -> None:
    """Hold a block's or backbone's options to the annotations in its signature."""
    if name not in registry or not given:
        return
    try:
        parameters = inspect.signature(registry[name], eval_str=True).parameters
    except NameError:  # an annotation names something that only type checkers import
        return
    for key, value in given.items():
        if key not in parameters or parameters[key].annotation is inspect.Parameter.empty:
            continue
        try:
            _check_type(value, parameters[key].annotation)
        except ValidationError as error:
            reason = error.errors()[0]["msg"]
            raise ValueError(f"{label}.{key}={value} is not valid. {reason}.") from None


def _check_type(value: Any, annotation: Any) -> None:
    with suppress(NameError, PydanticUserError):  # an annotation that pydantic cannot check
        adapter = TypeAdapter(annotation)
        converted = adapter.validate_python(value)
        # A list may stand for a tuple, but "8" may not stand for 8.
        if not isinstance(value, list) and converted != value:
            adapter.validate_python(value, strict=True)
