"""Every option of a run, with its type and range. `configs/train.yaml` says what each one does."""

import difflib
import os
from collections.abc import Mapping
from typing import Annotated, Any, Literal, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    ValidationError,
    model_validator,
)

from nlnet.errors import InputError
from nlnet.models.geometry import GEOMETRIES
from nlnet.models.resnet import CHOICES
from nlnet.nn.options import check_choice


def _absolute(path: str) -> str:
    return os.path.abspath(os.path.expanduser(path))


def _absolute_if_present(path: str) -> str:
    return _absolute(path) if os.path.exists(_absolute(path)) else path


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
    dropout: Share | None
    default_nl_at: str
    frozen_bn: bool | None
    nl: str | None
    nl_at: Any  # ModelSpec checks it against the network's depth
    nl_extent: str | None
    nl_subsample: str | None
    nl_scale: bool | None
    nl_norm: str | None
    compile: bool
    checkpoint_activations: bool

    @model_validator(mode="after")
    def _check_names(self) -> "ModelOptions":
        for key, choices in CHOICES.items():
            if getattr(self, key) is not None:
                check_choice(f"model.{key}", getattr(self, key), choices)
        return self


class DataOptions(Section):
    name: str
    root: LocalPath | None
    annotations: LocalPath | None
    train: PathOrName | None
    val: PathOrName | None
    test: PathOrName | None
    split: int
    holdout: Share
    holdout_seed: Natural
    score_on: Literal["val", "test"] | None
    allow_missing: bool
    folder_fps: Positive
    workers: Natural | None


class Recipe(Section):
    name: str
    frames: Count | None
    stride: Count | None
    fps: Positive | None
    geometry: str
    crop: Count
    short_side: Annotated[list[Count], Field(min_length=2, max_length=2)]
    flip: bool
    colour_jitter: Share
    batch_size: Count
    clips_per_device: Count
    epochs: Count | None
    steps: Count | None
    optimiser: Literal["sgd", "adamw"]
    lr: Positive
    new_lr_factor: Positive
    momentum: Share
    nesterov: bool
    weight_decay: Annotated[float, Field(ge=0)]
    schedule: Literal["cosine", "step"]
    lr_drops: list[Share] | None
    warmup: Share
    train_from: Literal["conv1", "res2", "res3", "res4", "res5", "head"]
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


class Options(Section):
    seed: Annotated[int, Field(ge=0, lt=2**32)]
    run_dir: LocalPath | None
    checkpoint_minutes: Annotated[float, Field(ge=0)]
    model: ModelOptions
    data: DataOptions
    recipe: Recipe
    trainer: dict[str, Any]
    logger: LoggerOptions


S = TypeVar("S", bound=Section)


def parse(section: type[S], values: Mapping[str, Any]) -> S:
    """Check `values`. The error names every bad key and what would be valid."""
    try:
        return section.model_validate(values)
    except ValidationError as error:
        problems = [_describe(section, problem) for problem in error.errors()]
        raise InputError("\n".join(problems)) from None


def unknown_option(prefix: str, key: str, valid: list[str]) -> str:
    near = difflib.get_close_matches(key, valid, n=1)
    guess = f" Did you mean {prefix}{near[0]}?" if near else ""
    return f"There is no option {prefix}{key}.{guess} Choose from: {', '.join(valid)}."


def _describe(section: Any, problem: Mapping[str, Any]) -> str:
    if problem["type"] == "value_error":
        return str(problem["ctx"]["error"])
    *parents, key = [str(part) for part in problem["loc"] if isinstance(part, str)]
    prefix = ""
    for parent in parents:
        section, prefix = section.model_fields[parent].annotation, f"{prefix}{parent}."
    if problem["type"] == "extra_forbidden":
        return unknown_option(
            prefix, key, [name for name in section.model_fields if name != "name"]
        )
    if problem["type"] == "missing":
        return f"{prefix}{key} has no value. Set it."
    value = "null" if problem["input"] is None else problem["input"]
    return f"{prefix}{key}={value} is not valid. {problem['msg']}."
