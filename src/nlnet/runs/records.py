"""A run's record, and the files that hold it: plan.json, result.json and sweep.json."""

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
from nlnet.runs.upgrade import FORMAT_VERSION, upgrade

CLIP = ("frames", "stride", "fps", "sampling")
VIEWS = ("test_size", "test_clips", "test_crops")
NO_SPLIT = "none"  # as the scored split of a final network, which trained on every video
CLASSES_FOR_TOP5 = 20  # With fewer, top-5 is not shown: guessing would score over 25%.
PAPER_DROPS = [0.375, 0.75]  # what `recipe.lr_drops=null` means: every 150k of 400k steps


def _check_options(options: dict[str, Any]) -> dict[str, Any]:
    match options:
        case {"run_dir": _, "data": {"name": str()}, "recipe": dict()}:
            return options
    raise ValueError("they are not those of a run")


def _check_protocol(protocol: dict[str, Any]) -> dict[str, Any]:
    for key in ("split", *CLIP, *VIEWS):
        if key not in protocol:
            raise ValueError(f"protocol.{key} is missing")
    return protocol


def _as_spec(value: Any) -> ModelSpec:
    try:
        return value if isinstance(value, ModelSpec) else ModelSpec(**value)
    except TypeError as error:
        raise ValueError(f"{error}; a newer nlnet may have written it") from None


Percent = Annotated[float, Field(ge=0, le=100.001)]  # a float32 sum may end a little high


class Checked(BaseModel):
    model_config = ConfigDict(extra="allow", strict=True, allow_inf_nan=False)


class JsonFile(Checked):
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
            return cls.model_validate(cls._upgraded(contents, version))
        except ValidationError as error:
            problem = error.errors()[0]
            key = ".".join(map(str, problem["loc"]))
            raise damaged(path, f"{key}: {problem['msg'].rstrip('.')}") from None
        except (AttributeError, KeyError, TypeError, ValueError):
            raise damaged(path, "it lacks the options of a run") from None

    @classmethod
    def _upgraded(cls, contents: dict[str, Any], version: int) -> dict[str, Any]:
        return upgrade(contents, version)

    def write(self, folder: Path) -> None:
        contents = {"format_version": FORMAT_VERSION, **self.model_dump()}
        write_whole(folder / self.file, json.dumps(contents, indent=2) + "\n")


class Training(Checked):
    """The batch is known from the start, and the rest as the run goes on."""

    devices: int | None = None
    clips_per_pass: int | None = None
    passes: int | None = None
    videos: int | None = None
    videos_unreadable: int | None = None
    steps: int | None = None
    seconds: float | None = None
    clips_per_second: float | None = None
    data_wait_share: float | None = None


class EarlierCode(Checked):
    """Code that ran a run up to some step. Then nlnet was upgraded, or an edit was accepted."""

    code: dict[str, str]
    until_step: int | None


class Record(JsonFile):
    """What a run is. Its plan, its checkpoints, its result and its sweep all store this.

    identity.py makes the three keys from it, by which any two runs are compared.
    """

    file = "plan.json"
    options: Annotated[dict[str, Any], AfterValidator(_check_options)]
    model: Annotated[ModelSpec, PlainValidator(_as_spec), PlainSerializer(asdict)]
    protocol: dict[str, Any]  # the clip, the views, the normalisation and the scored split
    seed: int | None  # an evaluation has its checkpoint's
    data_digests: dict[str, str] = {}
    folds_digest: str | None = None  # of the videos of all folds
    training: Training | None = None  # None for an evaluation
    caveats: list[str] = []  # sentences that must go with the score

    start: "Record | None" = None  # the run that this one fine-tunes
    start_job: str | None = None  # that run's folder, if it is a job of the same sweep
    trained: "Record | None" = None  # the run that an evaluation scores
    weights_digest: str | None = None  # in place of those, for a file that holds no record

    code: dict[str, str] = {}  # a digest of each part of the source that the run uses
    earlier_code: list[EarlierCode] = []
    commits: dict[str, str | None] = {}
    upgraded_from: int | None = None  # the format that an earlier release wrote it in

    @property
    def is_evaluation(self) -> bool:
        return "checkpoint" in self.options

    @property
    def steps(self) -> int | None:
        return self.training.steps if self.training else None


class Result(Record):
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
    videos_left_out: int = 0  # of the scored split, to prevent a leak. The other counts lack them.
    # Of whole recordings, under data.background. `runs/events.py` defines the three figures.
    recordings_listed: int | None = None
    recordings_scored: int | None = None
    time_right: Percent | None = None
    event_f1: Percent | None = None
    time_error: Annotated[float, Field(ge=0)] | None = None
    class_names: list[str]
    parameters: int
    multiply_adds: int
    contributions: dict[str, float] = {}  # each block's mean ‖z − x‖ / ‖z‖ on the scored clips
    device: str | None = None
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

    def views(self) -> str:
        clips, crops = self.protocol["test_clips"], self.protocol["test_crops"]
        text = f"{clips} {'clip' if clips == 1 else 'clips'} of {self.protocol['frames']} frames"
        return text if crops == 1 else f"{crops} crops of {text}"

    def __str__(self) -> str:
        if self.protocol["split"] == NO_SPLIT:
            return "This network was trained on every video, so it has no score."
        names = {"top-1": self.video_top1, "mAP": self.video_map}
        if len(self.class_names) >= CLASSES_FOR_TOP5:
            names["top-5"] = self.video_top5
        figures = [f"{name} {value:.1f}%" for name, value in names.items() if value is not None]
        given = self.videos_expected + self.videos_left_out
        sentences = [
            f"Video {', '.join(figures) or 'accuracy unknown'} on {self.videos_scored} of "
            f"{given} {self.protocol['split']} videos, from {self.views()} each."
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
        if self.recordings_listed:
            sentences.append(self._of_recordings())
        if self.contributions:
            shares = [f"{share:.1%} after {place}" for place, share in self.contributions.items()]
            sentences.append(f"Block contribution, ‖z − x‖ / ‖z‖: {', '.join(shares)}.")
        return " ".join(sentences + self.caveats)

    def _of_recordings(self) -> str:
        text = f"{self.recordings_scored} of {self.recordings_listed} recordings were scored whole"
        if self.time_right is not None:
            text += f": {self.time_right:.1f}% of their time is right"
        if self.event_f1 is not None:
            text += (
                f", event F1 is {self.event_f1:.1f}%, and a label's total time is off by "
                f"{self.time_error:.1f}% on average"
            )
        return f"{text}."


class ListedJob(Record):
    folder: str  # within the sweep's
    row: str | None
    choice: dict[str, str] = {}  # the values that tuning chose for its row and fold


class Tuning(Checked):
    grid: dict[str, list[str]]  # the values that every row tried, by option
    changes: list[str]  # the names in a run's variant that depend on them


class SweepFile(JsonFile):
    file = "sweep.json"
    name: str | None = None
    title: str | None
    tuning: Tuning | None = None
    jobs: list[ListedJob]

    @classmethod
    def _upgraded(cls, contents: dict[str, Any], version: int) -> dict[str, Any]:
        return contents | {"jobs": [upgrade(job, version) for job in contents["jobs"]]}


def read_text(path: Path) -> str:
    try:
        return path.read_text("utf-8", errors="replace")
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None


def damaged(path: Path, why: str) -> InputError:
    return InputError(
        f"{path} is damaged or was not written by nlnet: {why}. Restore it, or move it away."
    )
