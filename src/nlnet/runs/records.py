"""What a table needs from result.json, config.yaml and sweep.json, read and checked."""

from pathlib import Path
from typing import Annotated, Any, Self

import yaml
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError, model_validator

from nlnet.models.depths import DEPTHS
from nlnet.models.placement import resolve_places
from nlnet.runs.text_files import damaged, read_json, read_text


def _are_ours(options: object) -> bool:
    match options:
        case {"run_dir": _, "data": {"name": str()}, "recipe": dict()}:
            return True
    return False


def _check_options(options: dict[str, Any]) -> dict[str, Any]:
    if not _are_ours(options):
        raise ValueError("they are not those of a run")
    return options


Options = Annotated[dict[str, Any], AfterValidator(_check_options)]
Percent = Annotated[float, Field(ge=0, le=100.001)]  # a float32 sum may end a little high


class Record(BaseModel):
    model_config = ConfigDict(extra="allow", strict=True, allow_inf_nan=False)

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            return cls.model_validate(read_json(path))
        except ValidationError as error:
            problem = error.errors()[0]
            key = ".".join(map(str, problem["loc"]))
            raise damaged(path, f"{key}: {problem['msg'].rstrip('.')}") from None


class Network(Record):
    """A `ModelSpec`. Only a run that has not finished can lack its architecture."""

    arch: str | None
    depth: int | None
    nl: str
    nl_at: Any

    @model_validator(mode="after")
    def _check_places(self) -> "Network":
        self.places()
        return self

    def places(self) -> list[str]:
        """The residual blocks that a non-local block follows."""
        if self.nl == "none":
            return []
        if self.depth not in DEPTHS:
            return [str(self.nl_at)]
        return resolve_places(self.nl_at, DEPTHS[self.depth].stages)


class Protocol(Record):
    split: str
    frames: int
    stride: int
    test_size: int
    test_clips: int
    test_crops: int


class Training(Record):
    videos: int
    videos_unreadable: int
    steps: int
    clips_per_second: float
    devices: int
    clips_per_pass: int
    data_wait_share: float | None = None


class Result(Record):
    video_top1: Percent | None
    video_top5: Percent | None
    video_map: Percent | None
    videos_listed: int
    videos_expected: int
    videos_scored: int
    protocol: Protocol
    model: Network
    class_names: list[str]
    parameters: int
    multiply_adds: int
    seed: int | None
    training: Training | None
    options: Options
    versions: dict[str, str]
    data_digests: dict[str, str] = {}
    device: str | None = None


class Job(Record):
    folder: str
    row: str | None
    options: Options
    model: Network
    start: str | None = None


class Sweep(Record):
    title: str | None
    jobs: list[Job]


def read_config(folder: Path) -> dict[str, Any] | None:
    """A run's options. None for the config.yaml of another program, such as wandb."""
    path = folder / "config.yaml"
    try:
        options = yaml.safe_load(read_text(path))
    except yaml.YAMLError:
        raise damaged(path, "it is not YAML") from None
    return options if _are_ours(options) else None
