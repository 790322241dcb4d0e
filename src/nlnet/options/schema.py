"""Every option of a run, with its type and range. `configs/train.yaml` says what each one does."""

import difflib
import os
import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    field_validator,
    model_validator,
)
from pydantic_core import PydanticCustomError

from nlnet.errors import InputError
from nlnet.models.geometry import GEOMETRIES
from nlnet.nn.options import check_choice
from nlnet.runs.upgrade import AUTO_HOLDOUT


def _absolute(path: str) -> str:
    return os.path.abspath(os.path.expanduser(path))


def _absolute_if_present(path: str) -> str:
    return _absolute(path) if os.path.exists(_absolute(path)) else path


def _as_list(value: Any) -> Any:
    """A list may also be given as its one item, or as items by name, which suits a command line."""
    if isinstance(value, dict) and "_target_" not in value:
        return [item for item in value.values() if item is not None]
    if value is None:
        return []
    return value if isinstance(value, list) else [value]


def _has_target(value: dict[str, Any]) -> dict[str, Any]:
    if not isinstance(value.get("_target_"), str):
        raise PydanticCustomError("target", "It needs a _target_, the dotted name of a class")
    return value


def _empty_if_null(value: Any) -> Any:
    """Hydra would merge {} into the options that are there, so only null can clear them."""
    return {} if value is None else value


def _without_nulls(value: Any) -> Any:
    return {k: v for k, v in value.items() if v is not None} if isinstance(value, dict) else value


Target = Annotated[dict[str, Any], AfterValidator(_has_target)]
Targets = Annotated[list[Target], BeforeValidator(_as_list)]
Plugins = Annotated[list[str], BeforeValidator(_as_list)]
Names = list[str] | str | None
Count = Annotated[int, Field(ge=1)]
Natural = Annotated[int, Field(ge=0)]
Positive = Annotated[float, Field(gt=0)]
Share = Annotated[float, Field(ge=0, lt=1)]
# Absolute paths let a checkpoint find its data from any folder.
LocalPath = Annotated[str, AfterValidator(_absolute)]
PathOrName = Annotated[str, AfterValidator(_absolute_if_present)]


class Section(BaseModel):
    model_config = ConfigDict(strict=True, frozen=True, extra="forbid", allow_inf_nan=False)


class ModelOptions(Section):
    """None stands for the starting checkpoint's value, or else the default."""

    name: str
    arch: str | None
    depth: int | None
    width: Count | None
    pretrained: PathOrName | None
    geometry: str | None
    head: Literal["mean", "motion", "flow"] | None
    dropout: Share | None
    default_nl_at: str
    frozen_bn: bool | None
    nl: Names
    nl_at: Any  # ModelSpec checks it against the network's depth
    nl_extent: str | None
    nl_subsample: str | None
    nl_scale: bool | None
    nl_norm: str | None
    nl_position: str | None
    nl_options: Annotated[dict[str, Any], BeforeValidator(_empty_if_null)]
    arch_options: dict[str, Any]
    compile: bool
    checkpoint_activations: bool


class DataOptions(Section):
    name: str
    root: LocalPath | None
    annotations: LocalPath | None
    train: PathOrName | None
    val: PathOrName | None
    test: PathOrName | None
    split: int
    holdout: Share | Literal["auto"]
    holdout_seed: Natural
    score_on: Literal["train", "val", "test"] | None
    allow_missing: bool
    folder_fps: Positive
    workers: Natural | None
    # A checkpoint's data options come back in `nlnet evaluate`, so later ones need defaults.
    list: PathOrName | None = None
    group: str | None = None
    group_pattern: str | None = None
    folds: Annotated[int, Field(ge=2)] | None = None
    fold: Natural | None = None
    path_column: str | None = None
    label_column: str | None = None
    label_separator: str | None = None
    split_column: str | None = None
    start_column: str | None = None
    end_column: str | None = None
    ignore_columns: Names = None
    time_unit: Literal["seconds", "frames", "days"] | None = None
    background: str | None = None

    @field_validator("background", mode="before")
    @classmethod
    def _as_name(cls, name: Any) -> Any:
        return str(name) if type(name) is int else name  # classes may be numbers

    tuning: bool = False

    @field_validator("holdout", mode="before")
    @classmethod
    def _check_holdout(cls, share: Any) -> Any:
        if share != "auto" and not (type(share) in (int, float) and 0 <= share < 1):
            raise ValueError(f"data.holdout={share} is not valid. Give auto, or a share below 1.")
        return share

    @property
    def holdout_share(self) -> float:
        """The share of the training videos that val takes, if it is taken from them."""
        return AUTO_HOLDOUT if self.holdout == "auto" else self.holdout


class Recipe(Section):
    name: str
    frames: Count | None
    stride: Count | None
    fps: Positive | None
    sampling: Literal["dense", "uniform", "pairs"] | None
    window: Annotated[float, Field(ge=0.01, le=86_400)] | None
    whole_frame: bool | None
    geometry: str
    crop: Count
    short_side: Annotated[list[Count], Field(min_length=2, max_length=2)]
    flip: bool
    colour_jitter: Share
    transforms: Targets
    batch_transforms: Targets
    clips_per_video: Count | None
    balance_classes: bool
    loss: Target | None
    label_smoothing: Share
    batch_size: Count
    clips_per_device: Count
    epochs: Count | None
    steps: Count | None
    enough_steps: Count
    optimiser: Literal["sgd", "adamw"]
    lr: Positive
    new_lr_factor: Positive
    block_lr_factor: Positive
    momentum: Share
    nesterov: bool
    weight_decay: Annotated[float, Field(ge=0)]
    schedule: Literal["cosine", "step"]
    lr_drops: list[Share] | None
    warmup: Share
    train_from: str  # the plan checks it against the backbone's stages
    frozen_eval: bool | None
    frozen_bn: bool
    precise_bn_batches: Natural
    test_size: Count
    test_clips: Count
    test_crops: Literal[1, 3]

    @model_validator(mode="after")
    def _check_together(self) -> "Recipe":
        check_choice("recipe.geometry", self.geometry, GEOMETRIES)
        low, high = self.short_side
        if not self.crop <= low <= high:
            raise ValueError(
                f"recipe.short_side=[{low},{high}] must be a rising range that starts at "
                f"recipe.crop={self.crop} or above."
            )
        if self.epochs and self.steps:
            raise ValueError("Set one of recipe.epochs and recipe.steps, and the other to null.")
        if self.lr_drops and self.schedule != "step":
            raise ValueError("recipe.lr_drops needs recipe.schedule=step. Or set it to null.")
        if self.loss and self.label_smoothing:
            raise ValueError(
                "recipe.label_smoothing is for our loss. Give it to recipe.loss instead."
            )
        return self


class LoggerOptions(Section):
    name: Literal["csv", "wandb"]
    project: str | None = None
    entity: str | None = None
    group: str | None = None
    run_name: str | None = None
    mode: Literal["online", "offline"] | None = None

    @model_validator(mode="after")
    def _check_together(self) -> "LoggerOptions":
        given = self.model_dump(exclude={"name"}, exclude_none=True)
        if self.name == "csv" and given:
            raise ValueError(f"logger.{next(iter(given))} needs logger=wandb.")
        return self


PRECISIONS = ("auto", "32-true", "bf16-mixed", "16-mixed", "32", 32)
# Lightning's arguments that would undo a guarantee, and what to use in their place.
RESERVED = {
    "accumulate_grad_batches": "Set recipe.batch_size and recipe.clips_per_device.",
    "barebones": "Set trainer.enable_progress_bar=false.",
    "callbacks": "Set callbacks.NAME._target_: see docs/extending.md.",
    "default_root_dir": "Set run_dir.",
    "enable_checkpointing": "Every run keeps checkpoints/last.ckpt.",
    "fast_dev_run": "Set trainer.max_steps=1 trainer.limit_test_batches=1.",
    "logger": "Set logger.",
    "overfit_batches": "Give a short list of videos with data=list.",
    "plugins": "nlnet sets Lightning's plugins. For modules of your own, set plugins.",
    "reload_dataloaders_every_n_epochs": "Each epoch has its own order and clips already.",
    "use_distributed_sampler": "nlnet shares out the videos so that each counts once.",
}


class TrainerOptions(Section):
    """Lightning's other arguments, so that a mistake shows before it loads. It checks the rest."""

    accelerator: Literal["auto", "cpu", "cuda", "gpu", "mps", "tpu"]
    strategy: Literal["auto", "ddp", "ddp_find_unused_parameters_true"] = "auto"
    devices: Any
    num_nodes: Any = None
    precision: Literal[PRECISIONS] = "auto"  # type: ignore[valid-type]
    max_epochs: Any = None
    min_epochs: int | None = None
    max_steps: Any = None
    min_steps: int | None = None
    max_time: Any = None
    limit_train_batches: float | None = None
    limit_val_batches: float | None = None
    limit_test_batches: float | None = None
    limit_predict_batches: float | None = None
    val_check_interval: Any = None
    check_val_every_n_epoch: int | None = None
    num_sanity_val_steps: int | None = None
    log_every_n_steps: int | None = None
    enable_progress_bar: bool | None = None
    enable_model_summary: bool | None = None
    gradient_clip_val: float | None = None
    gradient_clip_algorithm: Literal["norm", "value"] | None = None
    deterministic: Literal[True, False, "warn"] | None = None
    benchmark: bool | None = None
    inference_mode: bool | None = None
    profiler: Literal["simple", "advanced", "pytorch", "xla"] | None = None
    detect_anomaly: bool | None = None
    sync_batchnorm: bool | None = None
    enable_autolog_hparams: bool | None = None
    model_registry: str | None = None


def _check_trainer(trainer: dict[str, Any]) -> dict[str, Any]:
    for key in trainer:
        if key in RESERVED:
            raise ValueError(f"trainer.{key} cannot be set. {RESERVED[key]}")
    parse(TrainerOptions, trainer, "trainer.")
    given = [trainer[key] for key in ("max_epochs", "max_steps") if key in trainer]
    limits = [value for value in given if value != -1]
    if given and (not limits or any(type(value) is not int or value < 1 for value in limits)):
        raise ValueError("trainer.max_epochs and trainer.max_steps must be whole numbers from 1.")
    return trainer


Trainer = Annotated[dict[str, Any], AfterValidator(_check_trainer)]


class Options(Section):
    seed: Annotated[int, Field(ge=0, lt=2**32)]
    run_dir: LocalPath | None
    after_edit: Literal["stop", "keep", "retrain"]
    checkpoint_minutes: Annotated[float, Field(ge=0)]
    model: ModelOptions
    data: DataOptions
    recipe: Recipe
    trainer: Trainer
    logger: dict[str, Any]  # `LoggerOptions`, or any Lightning logger by its _target_
    callbacks: Annotated[dict[str, Target], BeforeValidator(_without_nulls)]
    plugins: Plugins

    @field_validator("logger")
    @classmethod
    def _check_logger(cls, logger: dict[str, Any]) -> dict[str, Any]:
        return logger if "_target_" in logger else dict(parse(LoggerOptions, logger, "logger."))

    def changed(self, **changes: Any) -> "Options":
        """A section's changes are a dict of some of its options."""
        values = self.model_dump()
        for key, change in changes.items():
            values[key] = values[key] | change if isinstance(change, dict) else change
        return parse(Options, values)


class Protocol(Section):
    """The options of a recipe that still matter once a model is trained."""

    frames: Count
    stride: Count
    fps: Positive | None
    sampling: Literal["dense", "uniform", "pairs"]
    test_size: Count
    test_clips: Count
    test_crops: Literal[1, 3]


class EvaluationOptions(Section):
    checkpoint: PathOrName
    run_dir: LocalPath | None
    data: DataOptions
    recipe: Protocol
    trainer: Trainer
    plugins: Plugins


S = TypeVar("S", bound=Section)


def parse(section: type[S], values: Mapping[str, Any], prefix: str = "") -> S:
    """Check `values`. The error names every bad key and what would be valid."""
    try:
        return section.model_validate(values)
    except ValidationError as error:
        problems = [_describe(section, problem, prefix) for problem in error.errors()]
        raise InputError("\n".join(problems)) from None


def unknown_option(prefix: str, key: str, valid: list[str]) -> str:
    near = difflib.get_close_matches(key, valid, n=1)
    guess = f" Did you mean {prefix}{near[0]}?" if near else ""
    return f"There is no option {prefix}{key}.{guess} Choose from: {', '.join(valid)}."


def _describe(section: Any, problem: Mapping[str, Any], prefix: str) -> str:
    if problem["type"] == "value_error":
        return str(problem["ctx"]["error"])
    *parents, key = [str(part) for part in problem["loc"] if isinstance(part, str)]
    prefix += "".join(f"{parent}." for parent in parents)
    if problem["type"] == "extra_forbidden":
        for parent in parents:
            section = section.model_fields[parent].annotation
        return unknown_option(
            prefix, key, [name for name in section.model_fields if name != "name"]
        )
    if problem["type"] == "missing":
        return f"{prefix}{key} has no value. Set it."
    value = "null" if problem["input"] is None else problem["input"]
    if isinstance(value, str) and re.fullmatch(r"[-+.\de]+|true|false", value):
        return f'{prefix}{key}="{value}" is not valid. {problem["msg"]}, with no quotation marks.'
    return f"{prefix}{key}={value} is not valid. {problem['msg']}."
