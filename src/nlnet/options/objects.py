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

from nlnet.data.transforms import Augmentation, own_streams, transform_batch
from nlnet.errors import InputError
from nlnet.models.build import build, is_ours
from nlnet.models.spec import ModelSpec
from nlnet.nn.registry import Registry
from nlnet.options.schema import Options, Recipe
from nlnet.plugins import source_digest
from nlnet.preprocessing import Preprocessing


def make(key: str, config: Any) -> Any:
    """The object, or list of objects, that the option `key` describes."""
    try:
        return instantiate(config, _convert_="all")
    except InstantiationException as error:
        reason = str(error).split("\nfull_key")[0].replace(", set env var HYDRA_FULL_ERROR=1", "")
        reason = reason.replace(" to see chained exception", "")
        raise InputError(
            f"{key} cannot be made. {reason}\nCheck its _target_ and options."
        ) from error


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
    if isinstance(config, dict):
        own = [config["_target_"]] if "_target_" in config else []
        return own + targets_in(list(config.values()))
    return [t for part in config for t in targets_in(part)] if isinstance(config, list) else []


def check_objects(options: Options, preprocessing: Preprocessing) -> dict[str, list[Any]]:
    """Make each object and try each transform. Returns the classes and functions, by option."""
    recipe = options.recipe
    configs = {f"callbacks.{name}": config for name, config in options.callbacks.items()}
    keys = ("transforms", "batch_transforms", "loss")
    configs |= {f"recipe.{key}": getattr(recipe, key) for key in keys if getattr(recipe, key)}
    named = {}
    for key, config in (configs | {"logger": options.logger}).items():
        try:
            named[key] = [get_object(target) for target in targets_in(config)]
        except (ImportError, ValueError) as error:
            raise InputError(f"{key} cannot be made. {error.__cause__ or error}") from error
        for part in named[key]:
            source_digest(part, [])  # which notes its source, even if a check below fails
    shape = (preprocessing.frames, recipe.crop, recipe.crop, 3)
    with own_streams(0):
        made = {key: make(key, config) for key, config in configs.items()}
        if recipe.transforms:
            clip, rng = torch.zeros(shape, dtype=torch.uint8), np.random.default_rng(0)
            _try("recipe.transforms", make_augmentation(recipe).finish, clip, rng)
        if recipe.batch_transforms:
            clips, transforms = torch.zeros(2, 3, *shape[:3]), made["recipe.batch_transforms"]
            # Any given num_classes must match the data, which shows only once that is listed.
            classes = max(getattr(transform, "num_classes", 0) or 2 for transform in transforms)
            targets = torch.eye(classes)[:2]
            _try("recipe.batch_transforms", transform_batch, transforms, clips, targets)
    return {key: named[key] for key in configs}


def _try(key: str, function: Callable[..., object], *example: object) -> None:
    try:
        function(*example)
    except (RuntimeError, TypeError, ValueError) as error:
        raise InputError(f"{key} fails on an example: {error}") from error


@torch.no_grad()
def check_backbone(spec: ModelSpec, frames: int, size: int) -> None:
    """Run a user's backbone whole, since its own `forward` or `head` may undo what we add."""
    if is_ours(spec.arch):
        return
    ran = set()
    with own_streams(0):
        model = build(replace(spec, num_classes=3)).eval()
        for block in model.non_local.values():
            block.register_forward_hook(lambda block, *_: ran.add(block))
        clip = torch.randn(1, 3, frames, size, size)
        logits, again = model(clip), model(clip)
    listed = {parameter for _, layer in model.layers() for parameter in layer.parameters()}
    skipped = len(ran) < len(spec.places)
    problems = {
        "skips its blocks. Leave `forward` and `features` to VideoModel": skipped,
        "does not give a score for each class. Rename its `head`": logits.shape != (1, 3),
        "makes a layer in `layers`. Make it in `__init__`, so that it is saved and switches to "
        "eval mode": listed - set(model.parameters()) or not torch.allclose(logits, again),
    }
    for problem in filter(problems.get, problems):
        raise InputError(f"model.arch={spec.arch} {problem}.")


def check_types(label: str, registry: Registry, name: str, given: dict[str, Any]) -> None:
    """Hold a block's or backbone's options to the annotations in its signature."""
    if name not in registry or not given:
        return
    with suppress(NameError, PydanticUserError):  # an annotation that cannot be checked
        parameters = inspect.signature(registry[name], eval_str=True).parameters
        for key, value in given.items():
            if key in parameters and parameters[key].annotation is not inspect.Parameter.empty:
                try:
                    checked = TypeAdapter(parameters[key].annotation).validate_python(value)
                    if not isinstance(value, list) and checked != value:  # as "8" for 8
                        TypeAdapter(parameters[key].annotation).validate_python(value, strict=True)
                except ValidationError as error:
                    reason = error.errors()[0]["msg"]
                    raise ValueError(f"{label}.{key}={value} is not valid. {reason}.") from None
