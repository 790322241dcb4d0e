"""From the options to the network that a run starts with."""

import logging
from dataclasses import asdict, dataclass, fields
from typing import Any

import torch

from nlnet.data.transforms import Augmentation
from nlnet.errors import InputError
from nlnet.models.resnet import ModelSpec, VideoResNet
from nlnet.models.summary import Layer, summarise
from nlnet.options.schema import Options, Recipe
from nlnet.preprocessing import Preprocessing
from nlnet.weights.checkpoint import Checkpoint, is_checkpoint, parse_checkpoint, read_checkpoint
from nlnet.weights.files import read_weights
from nlnet.weights.imagenet import load_imagenet, local_file
from nlnet.weights.transfer import check_transfer, transfer

log = logging.getLogger(__name__)


@dataclass
class Network:
    model: VideoResNet
    pretrained: frozenset[str]  # the names of the parameters that were loaded


def starting_checkpoint(options: Options) -> Checkpoint | None:
    """The checkpoint in `model.pretrained`. None if that is null or holds ImageNet weights."""
    source = options.model.pretrained
    if source is None or (path := local_file(source)) is None:
        return None
    if path.is_dir():
        return read_checkpoint(path)
    contents = read_weights(path)
    return parse_checkpoint(contents, path) if is_checkpoint(contents) else None


def describe_model(options: Options, start: Checkpoint | None) -> ModelSpec:
    """The network that the options ask for. Its classes come later, from the data."""
    model, recipe = options.model, options.recipe
    if start is None and model.name == "checkpoint":
        given = f"{model.pretrained} is not an nlnet checkpoint or run folder. "
        raise InputError(
            f"{given if model.pretrained else ''}model=checkpoint takes its network from one. "
            "Set model.pretrained to it, or choose a model such as model=i3d_r50."
        )
    defaults = asdict(ModelSpec()) | {"geometry": recipe.geometry, "nl_at": model.default_nl_at}
    values: dict[str, Any] = asdict(start.spec) if start else defaults
    values["frozen_bn"] |= recipe.frozen_bn
    values["train_crop"] = recipe.crop
    chosen = model.model_dump(
        include={field.name for field in fields(ModelSpec)}, exclude_none=True
    )
    # Someone who places blocks wants some, and the paper's default kind is this one.
    if values["nl"] == "none" and any(key.startswith("nl_") for key in chosen):
        values["nl"] = "embedded_gaussian"
    try:
        spec = ModelSpec(**values | chosen)
    except ValueError as error:
        raise InputError(f"model.{error}") from None

    if start:
        check_transfer(start, spec)
    if spec.frozen_bn and model.pretrained is None:
        raise InputError(
            "Frozen batch norm needs the statistics of a trained network. "
            "Set model.pretrained, or model.frozen_bn=false."
        )
    return spec


def describe_preprocessing(options: Options, start: Checkpoint | None) -> Preprocessing:
    """The recipe's clip and views. A checkpoint gives its colours, and a clip left as null."""
    values: dict[str, Any] = asdict(start.preprocessing) if start else {"frames": 8, "stride": 8}
    keys = {field.name for field in fields(Preprocessing)}
    values |= options.recipe.model_dump(include=keys, exclude_none=True)
    values["fps"] = options.recipe.fps
    if start and options.recipe.stride is None:  # a stride means nothing without its rate
        values["fps"] = start.preprocessing.fps
    return Preprocessing(**values)


def measure(spec: ModelSpec, frames: int, size: int) -> list[Layer]:
    """`summarise`, with an error for a clip that the network cannot take."""
    try:
        return summarise(spec, frames, size)
    except (RuntimeError, ValueError) as error:
        raise InputError(
            f"A clip of {frames}×{size}×{size} does not fit the poolings of geometry "
            f"{spec.geometry} ({str(error).strip('. ')}). Raise recipe.frames, recipe.crop or "
            "recipe.test_size, or set model.geometry=paper, which takes any clip."
        ) from None


def build_network(
    options: Options, spec: ModelSpec, start: Checkpoint | None, class_names: list[str]
) -> Network:
    torch.manual_seed(options.seed)
    model = VideoResNet(spec)
    model.class_names = class_names
    model.preprocessing = describe_preprocessing(options, start)

    source = options.model.pretrained
    if source is None:
        return Network(model, frozenset())
    new = transfer(start, model, class_names) if start else load_imagenet(model, source)
    loaded = frozenset(name for name, _ in model.named_parameters() if not name.startswith(new))
    log.info(
        "Loaded %d parameter tensors from %s. New: %s.",
        len(loaded),
        source,
        ", ".join(prefix.rstrip(".") for prefix in new) or "nothing",
    )
    return Network(model, loaded)


def describe_augmentation(recipe: Recipe) -> Augmentation:
    low, high = recipe.short_side
    return Augmentation(
        crop=recipe.crop,
        short_side=(low, high),
        flip=recipe.flip,
        colour_jitter=recipe.colour_jitter,
    )
