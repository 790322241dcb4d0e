"""From the options to the plan of a run: its network, its clips and its batch."""

import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass, fields, replace
from typing import Any, NamedTuple

import torch

from nlnet.block_check import Findings
from nlnet.data.samples import Catalog
from nlnet.data.transforms import temporary_seed
from nlnet.devices import can_use_cuda
from nlnet.errors import InputError, users_line
from nlnet.models.block_options import fold_block_options
from nlnet.models.build import BACKBONES, Layer, check_plugins, complete, summarise
from nlnet.models.spec import RESNETS, TRANSFORMERS, ModelSpec
from nlnet.models.vit import SIDE
from nlnet.nn.registry import BLOCKS
from nlnet.options.backbones import (
    check_arch_options,
    fitting_weights,
    hub_options,
    normalised_for,
    published_name,
    timm_options,
)
from nlnet.options.compose import recipes_adapt_to
from nlnet.options.objects import (
    check_backbone,
    check_blocks,
    check_objects,
    check_types,
    make,
    targets_in,
)
from nlnet.options.schema import Options, Recipe
from nlnet.plugins import load_plugins, look_in
from nlnet.preprocessing import Preprocessing
from nlnet.provenance.digests import code_digests, released_digests, warn_of_edits, weights_digest
from nlnet.runs.records import NO_SPLIT, Record, Training
from nlnet.weights.checkpoint import Checkpoint
from nlnet.weights.files import pinned
from nlnet.weights.pretrained import check_transfer, starting_checkpoint


class BatchPlan(NamedTuple):
    """batch_size = devices × clips_per_pass × passes, where a pass is one micro-batch."""

    devices: int
    clips_per_pass: int
    passes: int


@dataclass(frozen=True, kw_only=True)
class RunPlan:
    options: Options  # `choose_precision` later replaces a precision of auto
    model: ModelSpec
    pretrained: str | None
    preprocessing: Preprocessing
    batch: BatchPlan
    code: dict[str, str]  # a digest of each part of the source that the run uses
    released_code: dict[str, str]  # the same as 0.3.0 recorded it
    start: Record | None  # that of the checkpoint in `pretrained`
    start_job: str | None = None  # its folder, if it is a job of the same sweep
    weights_digest: str | None  # of `pretrained`, if that is a file with no record
    origin: dict[str, Any] | None  # all that the checkpoint says of itself and its videos
    plugins: list[str]  # the user's modules
    plugin_folders: tuple[str, ...]
    block_findings: list[Findings]  # of the user's blocks

    def for_data(self, catalog: Catalog) -> "RunPlan":
        classes = len(catalog.class_names)
        model = replace(self.model, num_classes=classes, multi_label=catalog.multi_label)
        return replace(self, model=model)

    def record(self, catalog: Catalog | None = None) -> Record:
        """Without a `catalog`, it lacks what only the videos can tell."""
        options = self.options.model_dump()
        if "_target_" in options["logger"]:  # its arguments may hold a key to an account
            options["logger"] = {"_target_": options["logger"]["_target_"]}
        training = Training(**self.batch._asdict())
        record = Record(
            options=options,
            model=self.model,
            protocol=asdict(self.preprocessing),
            seed=self.options.seed,
            training=training,
            start=self.start,
            start_job=self.start_job,
            weights_digest=self.weights_digest,
            code=self.code,
        )
        if catalog:
            training.videos = len(catalog.splits["train"])
            add_videos(record, catalog)
        return record


def add_videos(record: Record, catalog: Catalog) -> None:
    record.protocol["split"] = catalog.scored if catalog.has_score else NO_SPLIT
    record.data_digests = catalog.digests()
    record.caveats = list(catalog.caveats)
    if record.options["data"]["folds"]:
        record.folds_digest = catalog.folds_digest()


def resolve(options: Options, plugin_folders: tuple[str, ...] = (".",)) -> RunPlan:
    """Also raises every error that can be found without reading the videos."""
    if targets_in(options.model_dump()):
        look_in(plugin_folders)
    plugins = load_plugins(options.plugins, plugin_folders)
    source = published_name(options.model)
    options = options.changed(model={"pretrained": pinned(source) if source else None})
    start = starting_checkpoint(options.model.pretrained)
    preprocessing = _preprocessing(options.recipe, start)
    model = _model(options, start, preprocessing.frames)

    if start is None:
        preprocessing = normalised_for(model, preprocessing, options.model.pretrained)
    check_arch_options(options.model)
    pretrained = fitting_weights(options.model)
    options = options.changed(model={"pretrained": pretrained})
    if model.frozen_bn and pretrained is None:
        raise InputError(
            "Frozen batch norm needs the statistics of a trained network. "
            "Set model.pretrained, or model.frozen_bn=false."
        )
    if pretrained:
        _check_train_from(options.recipe, model)

    batch = plan_batch(options.recipe, count_devices(options.trainer))
    block_findings = check_blocks(model, preprocessing.frames, options.recipe.crop)
    _check_sizes(model, preprocessing, options.recipe.crop, batch)

    objects = check_objects(options, preprocessing)
    if options.data.holdout == "auto" and callbacks_on_val(options):
        options = options.changed(data={"holdout": options.data.holdout_share})
    start_record = start.record() if start else None
    return RunPlan(
        options=options,
        model=model,
        pretrained=pretrained,
        preprocessing=preprocessing,
        batch=batch,
        code=code_digests(model, plugins, objects),
        released_code=released_digests(model, plugins, objects),
        start=start_record,
        weights_digest=None if start_record else weights_digest(pretrained),
        origin=start.origin if start else None,
        plugins=[*model.plugins, *plugins],
        plugin_folders=plugin_folders,
        block_findings=block_findings,
    )


def callbacks_on_val(options: Options) -> dict[str, Any]:
    """The user's callbacks that monitor a metric of val, by name."""
    found = {}
    for name, config in options.callbacks.items():
        with temporary_seed(0):
            callback = make(f"callbacks.{name}", config)
        if str(getattr(callback, "monitor", "")).startswith("val_"):
            found[name] = callback
    return found


def check_views(model: ModelSpec, views: Preprocessing) -> None:
    """The network must take these test clips."""
    if model.head == "flow" and views.sampling == "uniform":
        raise InputError(
            "model.head=flow needs frames that lie close together. Set recipe.sampling=pairs or "
            "dense, or train with model.head=motion."
        )
    measure(model, views.frames, views.test_size)


def _check_sizes(
    model: ModelSpec, preprocessing: Preprocessing, crop: int, batch: BatchPlan
) -> None:
    """The network must take the training and test clips, and its batch norm the micro-batch."""
    check_views(model, preprocessing)
    check_backbone(model, preprocessing.frames, crop)
    layers = measure(model, preprocessing.frames, crop)
    last_map = layers[-2].shape[1:]  # [T, H, W] before the head
    if batch.clips_per_pass == 1 and model.head != "mean":
        raise InputError(
            f"The batch norm of model.head={model.head} needs two clips at a time, on each device. "
            "Raise recipe.batch_size or recipe.clips_per_device."
        )
    if batch.clips_per_pass == 1 and last_map == (1, 1, 1) and not model.frozen_bn:
        raise InputError(
            "Batch norm would see one value a channel. Raise recipe.batch_size, "
            "recipe.clips_per_device, recipe.frames or recipe.crop."
        )


def _check_train_from(recipe: Recipe, model: ModelSpec) -> None:
    stages = list(model.stages)
    if "conv1" not in stages:  # which stands for the whole network, whatever its layers are called
        stages.insert(0, "conv1")
    if recipe.train_from not in (*stages, *model.layers, "head"):
        raise InputError(
            f"{model.name} has no stage {recipe.train_from}. Choose recipe.train_from from: "
            f"{', '.join(stages)}, head, or a layer. Or set recipe=frozen or recipe=finetune."
        )


def _model(options: Options, start: Checkpoint | None, frames: int) -> ModelSpec:
    """The network that the run trains. Its classes come later, with the data."""
    model = options.model
    if start:
        _check_stored_arch(options, start.spec.arch)
    elif model.name == "checkpoint":
        problem = "model=checkpoint takes its network from an nlnet checkpoint or run folder"
        if model.pretrained:
            problem += f", and {model.pretrained} is not one"
        raise InputError(
            f"{problem}. Set model.pretrained to one, or choose a model such as model=i3d_r50."
        )

    try:
        if start:
            check_plugins(start.spec, "pretrained")
        values = _spec_values(options, start.spec if start else None)
        spec = ModelSpec(**values)
        for kind in spec.kinds:
            check_types("nl_options", BLOCKS, kind, spec.options_of(kind))
        check_types("arch_options", BACKBONES, values["arch"], values["arch_options"])
        spec = complete(spec, frames)
    except InputError:  # which is a whole message, and does not begin with a key
        raise
    except ValueError as error:
        raise InputError(f"model.{error}") from error
    if start:
        check_transfer(start, spec)
        warn_of_edits(start.spec, start.origin.get("code", {}))
    return spec


def _spec_values(options: Options, start: ModelSpec | None) -> dict[str, Any]:
    """The fields of a `ModelSpec`: the defaults, then the starting network's, then `model.*`."""
    model, recipe = options.model, options.recipe
    values: dict[str, Any] = {"arch": "c2d", "geometry": recipe.geometry, "nl": "none"}
    values["native_positions"] = model.arch == "vit" and max(recipe.crop, recipe.test_size) > SIDE
    if start:
        values.update({key: value for key, value in asdict(start).items() if value is not None})
    if not values.get("frozen_bn"):  # a recipe can freeze batch norm, but cannot unfreeze it
        values["frozen_bn"] = recipe.frozen_bn

    given = model.model_dump(include={field.name for field in fields(ModelSpec)})
    given = {key: value for key, value in given.items() if value not in (None, {})}
    # Someone who places blocks wants some, and the paper's default kind is this one.
    if values["nl"] == "none" and any(key.startswith("nl_") for key in given):
        values["nl"] = "embedded_gaussian"
    arch_options = values.get("arch_options", {}) | model.arch_options
    values.update(given)

    if start is None:
        arch_options = hub_options(model) | arch_options
    values["arch_options"] = timm_options(model, values["arch"], arch_options)
    values.update(fold_block_options(values["nl"], given, start))
    if values["arch"] in RESNETS:
        values.setdefault("nl_at", model.default_nl_at)
    values["train_crop"] = recipe.crop
    values["channels"] = {}  # `complete` measures them again
    return values


def _check_stored_arch(options: Options, stored: str) -> None:
    """`stored` is the starting checkpoint's arch. The recipe was composed without knowing it."""
    given = options.model.arch
    if given == stored or (given in RESNETS and stored in RESNETS):
        return
    must_be_named = recipes_adapt_to(stored)
    remedy = f"model=checkpoint model.arch={stored}" if must_be_named else "model=checkpoint"
    if stored in TRANSFORMERS and options.recipe.name == "small":
        remedy += " recipe=frozen"
    if given is not None:
        raise InputError(
            f"The checkpoint in model.pretrained has model.arch={stored}, and this run "
            f"has {given}. Set {remedy} to take the network from it."
        )
    if must_be_named:
        raise InputError(
            f"The checkpoint in model.pretrained has model.arch={stored}, for which recipes have "
            f"other values than for a ResNet. Run the same command with {remedy}."
        )


def _preprocessing(recipe: Recipe, start: Checkpoint | None) -> Preprocessing:
    """The recipe's clip and views. A checkpoint gives its colours, and a clip left as null."""
    values: dict[str, Any] = {"frames": 8, "stride": 8}
    if start:
        values = asdict(start.preprocessing)
    keys = {field.name for field in fields(Preprocessing)}
    values.update(recipe.model_dump(include=keys, exclude_none=True))
    # A stride means nothing without its rate, so both come from the same place.
    if start and recipe.stride is None:
        values["fps"] = start.preprocessing.fps
    else:
        values["fps"] = recipe.fps
    return Preprocessing(**values)


def measure(spec: ModelSpec, frames: int, size: int) -> list[Layer]:
    """`summarise`, with an error for a clip that the network cannot take."""
    try:
        return summarise(spec, frames, size)
    except ValueError as error:
        in_users_block = spec.plugins and str(error).startswith("non_local.")
        if in_users_block or (error.__cause__ and users_line(error.__cause__)):
            raise InputError(f"For a clip of {frames}×{size}×{size}, {error}.") from error
        if spec.plugins:
            remedy = "mend that layer"
        elif spec.geometry:
            remedy = "set model.geometry=paper"
        else:
            remedy = "use the size that it was made for"
        raise InputError(
            f"The network cannot take a clip of {frames}×{size}×{size}, since {error}. Raise "
            f"recipe.frames, recipe.crop or recipe.test_size, or {remedy}."
        ) from error


def accelerator(trainer: dict[str, Any]) -> str:
    """auto is CUDA or the CPU. Apple's MPS has given wrong gradients in our memory layout."""
    if trainer["accelerator"] != "auto":
        return trainer["accelerator"]
    return "cuda" if can_use_cuda(cards_asked_for(trainer)) else "cpu"


def cards_asked_for(trainer: dict[str, Any]) -> Sequence[int]:
    """The indices that `trainer.devices` stands for on a machine with GPUs."""
    devices = str(trainer.get("devices", 1))
    if devices.isdecimal():
        return range(int(devices))
    if devices in ("auto", "-1"):
        return range(torch.cuda.device_count())
    return [int(index) for index in re.findall(r"\d+", devices)]


def count_devices(trainer: dict[str, Any]) -> int:
    """On all nodes. Lightning refuses any value that does not count as a number of devices."""
    devices, nodes = trainer["devices"], trainer.get("num_nodes", 1)
    if isinstance(devices, str) and "," in devices:
        devices = [part for part in devices.split(",") if part]
    if devices in ("auto", -1, "-1"):
        devices = 1 if accelerator(trainer) == "cpu" else torch.cuda.device_count()
    per_node = len(devices) if isinstance(devices, list) else devices
    are_numbers = str(per_node).isdecimal() and type(nodes) is int
    if not are_numbers or int(per_node) * nodes < 1:
        raise InputError("trainer.devices and trainer.num_nodes must each come to 1 or more.")
    return int(per_node) * nodes


def plan_batch(recipe: Recipe, devices: int) -> BatchPlan:
    share, left_over = divmod(recipe.batch_size, devices)
    if left_over:
        counts = [n for n in range(1, recipe.batch_size + 1) if recipe.batch_size % n == 0]
        raise InputError(
            f"recipe.batch_size={recipe.batch_size} does not divide over {devices} devices. "
            f"Change it, or choose a number of devices from: {', '.join(map(str, counts))}."
        )
    clips = max(n for n in range(1, recipe.clips_per_device + 1) if share % n == 0)
    return BatchPlan(devices, clips, share // clips)
