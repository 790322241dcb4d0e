"""What runs must share to stand in one table (a setting), and in one row (a variant).

An option that this file does not know belongs to the variant, so it can split a row but never
be averaged over.
"""

import csv
import io
from dataclasses import dataclass
from typing import Any

from nlnet.models.depths import DEPTHS
from nlnet.runs.identity import PAPER_DROPS, digest
from nlnet.runs.text_files import read_text
from nlnet.tables.runs import Run

PROTOCOL = ("frames", "stride", "fps", "test_size", "test_clips", "test_crops")
# The built network and the protocol say what came of these.
_SUPERSEDED = {
    "seed",
    "model.name",
    "model.default_nl_at",
    "recipe.name",
    "recipe.geometry",
    "recipe.frozen_bn",
    *(f"recipe.{key}" for key in PROTOCOL),
}


@dataclass
class Conditions:
    asked: dict[str, Any]
    measured: dict[str, Any]  # an unfinished run or an older file lacks some of these

    def agrees_with(self, other: "Conditions") -> bool:
        shared = self.measured.keys() & other.measured.keys()
        return self.asked == other.asked and all(
            self.measured[key] == other.measured[key] for key in shared
        )

    @property
    def values(self) -> dict[str, Any]:
        return self.asked | self.measured


def setting(run: Run) -> Conditions:
    """The data and the test protocol."""
    asked = {key: value for key, value in run.options.items() if key.startswith("data.")}
    split = asked.pop("data.score_on", None)
    result = run.result
    if result is None:
        planned = {key: run.options.get(f"recipe.{key}") for key in PROTOCOL} | {"split": split}
        if planned["stride"] is None:  # a checkpoint gives the stride, and its rate with it
            del planned["fps"]
        known = {key: value for key, value in planned.items() if value or key == "fps"}
        return Conditions(asked, known)

    measured = result.protocol.model_dump(exclude={"mean", "std"})
    measured |= result.model_dump(include={"videos_listed", "videos_expected", "videos_scored"})
    measured["classes"] = len(result.class_names)
    measured["digest of class names"] = digest(sorted(result.class_names))
    measured |= {f"digest of {name}": value for name, value in result.data_digests.items()}
    if result.training:
        measured["training videos"] = result.training.videos
    predictions = run.folder / "predictions.csv"
    if result.videos_scored < result.videos_expected and predictions.exists():
        # Two runs may have lost as many videos, but not the same ones.
        rows = csv.reader(io.StringIO(read_text(predictions)))
        measured["digest of scored videos"] = digest(sorted(row[:1] for row in rows))
    return Conditions(asked, measured)


def variant(run: Run) -> Conditions:
    """The network and how it was trained: everything else but the seed."""
    built = network(run)
    spec = {f"model.{key}" for key in run.network.model_dump()}
    asked = built | {
        key: value
        for key, value in run.options.items()
        if key not in _SUPERSEDED and key not in spec and not key.startswith("data.")
    }
    if asked.get("model.pretrained") == f"timm/resnet{run.network.depth}.tv_in1k":
        asked["model.pretrained"] = "ImageNet"  # the same choice at every depth
    if asked.get("recipe.schedule") == "step" and asked.get("recipe.lr_drops") is None:
        asked["recipe.lr_drops"] = PAPER_DROPS

    measured: dict[str, Any] = {}
    if run.result:
        measured = run.result.protocol.model_dump(include={"mean", "std"})
        if run.result.training:
            plan = run.result.training.model_dump(include={"steps", "devices", "clips_per_pass"})
            measured |= {f"training.{key}": value for key, value in plan.items()}

    if run.start:
        asked["model.pretrained"] = "an earlier job"
        asked |= _start(run, run.start)
    if run.is_evaluation:
        return _evaluation(run, Conditions(asked, measured))
    return Conditions(asked, measured)


def network(run: Run) -> dict[str, Any]:
    """The network that was built, without the options that have no effect on it."""
    values = run.network.model_dump(exclude={"num_classes", "multi_label", "train_crop"})
    values["nl_at"] = run.network.places()
    depth = DEPTHS.get(values["depth"])
    if values["arch"] == "i3d_3x3x3" and depth and not depth.bottleneck:
        values["arch"] = "i3d"  # a basic block has one way to be inflated
    if values["nl"] != "embedded_gaussian":
        values.pop("nl_scale", None)
    if values["nl"] == "none":
        values = {key: value for key, value in values.items() if not key.startswith("nl_")}
    return {f"model.{key}": value for key, value in values.items()}


def is_about_blocks(key: str) -> bool:
    return key.rpartition(".")[2].partition("_")[0] == "nl"


def _start(run: Run, start: Run) -> dict[str, Any]:
    """Each seed fine-tunes a checkpoint of its own, so how that was made stands for its path."""
    own = network(run) | {key: run.options.get(key) for key in setting(run).asked}
    made = variant(start).asked | setting(start).asked
    made |= {key: start.options.get(f"recipe.{key}") for key in ("frames", "stride", "fps")}
    made = {key: value for key, value in made.items() if key not in own or own[key] != value}
    if start.seed != run.seed:
        made["seed"] = start.seed
    return {f"start.{key}": value for key, value in made.items()}


def _evaluation(run: Run, own: Conditions) -> Conditions:
    """Likewise, the run that trained an evaluation's checkpoint stands for its path."""
    asked = {key: value for key, value in own.asked.items() if not key.startswith("trainer.")}
    asked["evaluated"] = own.asked.get("trainer.precision", "32-true")
    source = run.source
    if source is None:
        return Conditions(asked, own.measured)
    del asked["checkpoint"]
    trained, then, now = variant(source), setting(source).values, setting(run).values
    for key, value in then.items():
        shaped_training = key.startswith("data.") or key in ("frames", "stride", "fps")
        if shaped_training and now.get(key) != value:
            asked[f"trained.{key}"] = value
    videos = {key: then[key] for key in ("training videos", "digest of train") if key in then}
    return Conditions(trained.asked | asked, trained.measured | own.measured | videos)
