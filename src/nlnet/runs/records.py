"""plan.json, result.json and sweep.json. Writers and readers share these types."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    PlainSerializer,
    PlainValidator,
    PrivateAttr,
    ValidationError,
)

from nlnet.errors import InputError
from nlnet.files import write_whole
from nlnet.models.spec import ModelSpec
from nlnet.runs.identity import WEIGHTS_FILE, experiment, freezes_layers

FORMAT_VERSION = 1
CLIP = ("frames", "stride", "fps", "test_size", "test_clips", "test_crops")
PAPER_DROPS = [0.375, 0.75]  # what `recipe.lr_drops=null` means: every 150k of 400k steps


def _check_options(options: dict[str, Any]) -> dict[str, Any]:
    match options:
        case {"run_dir": _, "data": {"name": str()}, "recipe": dict()}:
            return options
    raise ValueError("they are not those of a run")


def _as_spec(value: Any) -> ModelSpec:
    try:
        return value if isinstance(value, ModelSpec) else ModelSpec(**value)
    except TypeError as error:
        raise ValueError(f"{error}; a newer nlnet may have written it") from None


Percent = Annotated[float, Field(ge=0, le=100.001)]  # a float32 sum may end a little high


class Record(BaseModel):
    model_config = ConfigDict(extra="allow", strict=True, allow_inf_nan=False)
    file: ClassVar[str]

    @classmethod
    def read(cls, folder: Path) -> Self | None:
        """None if the folder has no such file."""
        path = folder / cls.file
        if not path.exists():
            return None
        try:
            contents = json.loads(read_text(path))
        except json.JSONDecodeError as error:
            raise damaged(path, f"it is not JSON (line {error.lineno})") from None
        version = contents.pop("format_version", None) if isinstance(contents, dict) else None
        if type(version) is not int:
            raise damaged(path, "it has no format_version")
        if version > FORMAT_VERSION:
            raise InputError(
                f"{path} has format {version}, and this nlnet reads up to {FORMAT_VERSION}. "
                "Upgrade nlnet."
            )
        try:
            return cls.model_validate(contents)
        except ValidationError as error:
            problem = error.errors()[0]
            key = ".".join(map(str, problem["loc"]))
            raise damaged(path, f"{key}: {problem['msg'].rstrip('.')}") from None

    def write(self, folder: Path) -> None:
        contents = {"format_version": FORMAT_VERSION, **self.model_dump()}
        write_whole(folder / self.file, json.dumps(contents, indent=2) + "\n")


class Plan(Record):
    """A run's options, and what they came to."""

    file = "plan.json"
    options: Annotated[dict[str, Any], AfterValidator(_check_options)]
    model: Annotated[ModelSpec, PlainValidator(_as_spec), PlainSerializer(asdict)]
    protocol: dict[str, Any] = {}  # the clip, the views, and once it is known the scored split
    code: dict[str, str] = {}  # a digest of the user's source, by the option that names it
    commits: dict[str, str | None] = {}

    def experiment(self) -> dict[str, Any]:
        code = {f"code of {key}": value for key, value in self.code.items() if key != WEIGHTS_FILE}
        return experiment(self.options) | code

    def clip(self) -> dict[str, Any]:
        """The sweep.json of 0.2.0 has no protocol, so there it is what the options state."""
        stated = {key: self.options["recipe"].get(key) for key in CLIP}
        return self.protocol or {key: value for key, value in stated.items() if value}

    def choices(self) -> dict[str, Any]:
        """The network and its training, by dotted key, however the options spelt them."""
        spelling = ("name", "default_nl_at", "geometry", "frozen_bn", *CLIP, *asdict(self.model))
        values = {f"model.{key}": value for key, value in self.model.choices().items()}
        for key, value in self.experiment().items():
            section, _, name = key.partition(".")
            is_settled = section in ("model", "recipe") and name in spelling
            if not (is_settled or section in ("seed", "data", "code of plugins")):
                values[key] = value
        if values.get("recipe.schedule") == "step" and values.get("recipe.lr_drops") is None:
            values["recipe.lr_drops"] = PAPER_DROPS
        # Eval mode is the usual way to freeze layers, so it is the other that a row must name.
        if not values.pop("recipe.frozen_eval", False) and freezes_layers(values):
            values["recipe.frozen_eval"] = False
        return values


class Training(Record):
    videos: int
    videos_unreadable: int
    steps: int
    seconds: float | None = None
    clips_per_second: float
    data_wait_share: float | None = None
    devices: int
    clips_per_pass: int
    passes: int | None = None


class Trained(Plan):
    """How a checkpoint was trained, by its own account. Those of 0.2.0 say less."""

    steps: int | None = None
    data_digests: dict[str, str] = {}
    videos: int | None = None
    devices: int | None = None
    clips_per_pass: int | None = None
    start: "Trained | None" = None  # the checkpoint that it fine-tuned


def _check_protocol(protocol: dict[str, Any]) -> dict[str, Any]:
    if absent := [key for key in ("split", *CLIP) if key not in protocol]:
        raise ValueError(f"protocol.{absent[0]} is missing")
    return protocol


class Result(Plan):
    """Written last and in one step, so that its presence means a finished run."""

    file = "result.json"
    protocol: Annotated[dict[str, Any], AfterValidator(_check_protocol)]
    video_top1: Percent | None
    video_top5: Percent | None
    video_map: Percent | None
    video_mean_class: Percent | None = None
    # Of top-1 or mAP. It is not strict because JSON has no tuples.
    video_interval: Annotated[tuple[Percent, Percent], Field(strict=False)] | None = None
    chance: Percent | None = None  # the top-1 of always guessing the commonest class
    uneven_classes: bool = False
    groups: int | None = None  # among the scored videos
    videos_listed: int
    videos_expected: int
    videos_scored: int
    class_names: list[str]
    parameters: int
    multiply_adds: int
    data_digests: dict[str, str] = {}
    folds_digest: str | None = None  # of the videos of all folds
    seed: int | None
    device: str | None = None
    training: Training | None = None
    start: Trained | None = None  # the checkpoint that a run fine-tuned
    trained: Trained | None = None  # the checkpoint that an evaluation scored
    versions: dict[str, str]
    _folder: Path = PrivateAttr()

    @classmethod
    def read(cls, folder: Path) -> Self | None:
        if result := super().read(folder):
            result._folder = folder
        return result

    @property
    def folder(self) -> Path:
        return self._folder

    def __repr__(self) -> str:
        return f"Result({str(self)!r})"

    def __str__(self) -> str:
        names = {"top-1": self.video_top1, "mAP": self.video_map}
        names |= {"top-5": self.video_top5} if len(self.class_names) > 5 else {}
        figures = [f"{name} {value:.1f}%" for name, value in names.items() if value is not None]
        views = "{test_clips}×{test_crops} views of {frames}×{test_size}×{test_size}"
        sentences = [
            f"Video {', '.join(figures) or 'accuracy unknown'} on {self.videos_scored} of "
            f"{self.videos_expected} {self.protocol['split']} videos "
            f"({views.format(**self.protocol)})."
        ]
        if self.protocol["split"] == "train":
            sentences.append("These are training videos, so this is no measure of new ones.")
        elif self.video_interval:
            low, high = self.video_interval
            over = f" over {self.groups} groups" if self.groups != self.videos_scored else ""
            sentences.append(f"95% interval{over}: {low:.1f} to {high:.1f}.")
        elif self.groups == 1:
            sentences.append("They are all of one group, which gives no interval.")
        if self.uneven_classes and None not in (self.video_mean_class, self.chance):
            sentences.append(
                f"Classes are uneven: mean-class accuracy is {self.video_mean_class:.1f}%, and "
                f"always guessing the commonest class scores {self.chance:.1f}%."
            )
        return " ".join(sentences)


class Job(Plan):
    folder: str  # within the sweep's
    row: str | None
    start: str | None = None  # the job whose network this one fine-tunes


class Sweep(Record):
    file = "sweep.json"
    name: str | None = None
    title: str | None
    jobs: list[Job]


def read_text(path: Path) -> str:
    try:
        return path.read_text("utf-8", errors="replace")
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None


def damaged(path: Path, why: str) -> InputError:
    return InputError(
        f"{path} is damaged or was not written by nlnet: {why}. Restore it, or move it away."
    )
