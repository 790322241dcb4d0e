"""What runs must share to stand in one table (a setting), and in one row (a variant).

An option that this file does not know belongs to the variant, so it can split a row but never
be averaged over.
"""

import csv
import io
import re
from dataclasses import dataclass
from typing import Any

from nlnet.runs.identity import digest
from nlnet.runs.records import Plan, Trained, read_text
from nlnet.tables.runs import Run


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
    asked = {key: value for key, value in _data(run.plan).items() if key.startswith("data.")}
    result = run.result
    measured = {key: value for key, value in run.plan.clip().items() if key not in ("mean", "std")}
    if split := run.options.get("data.score_on"):
        measured["split"] = split
    if result is None:
        return Conditions(asked, measured)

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
    trained, clip = run.trained, run.plan.clip()
    asked = training(trained) if trained else run.plan.choices()
    measured: dict[str, Any] = {key: clip[key] for key in ("mean", "std") if key in clip}
    if trained:
        facts = {"steps", "devices", "clips_per_pass"}
        if not run.is_evaluation and any(key.startswith("callbacks.") for key in asked):
            facts.remove("steps")  # a callback may stop each seed at a step of its own
        counts = trained.model_dump(include=facts, exclude_none=True)
        measured |= {f"training.{key}": value for key, value in counts.items()}
    if trained and (start := trained.start):
        made = training(start) | _data(start) | {"seed": start.options.get("seed")}
        if run.start:  # each seed fine-tunes a job of its own, so how that was made stands for it
            own = asked | {k: v for k, v in _data(trained).items() if "." in k} | {"seed": run.seed}
            asked |= {f"start.{k}": value for k, value in made.items() if own.get(k, own) != value}
            asked["model.pretrained"] = "an earlier job"
        else:  # the same path may have held another checkpoint
            measured["digest of start"] = digest([made, start.steps])
    if run.is_evaluation:
        asked = {k: v for k, v in asked.items() if trained or not k.startswith("trainer.")}
        asked |= {key: value for key, value in run.plan.choices().items() if "code of" in key}
        asked["evaluated"] = run.options.get("trainer.precision", "32-true")
    if run.is_evaluation and trained:
        now = _data(run.plan)
        asked |= {
            f"trained.{k}": value for k, value in _data(trained).items() if now.get(k) != value
        }
        measured["digest of train"] = trained.data_digests.get("train")
    return Conditions(asked, measured)


def training(trained: Trained) -> dict[str, Any]:
    choices, depth = trained.choices(), trained.model.depth
    if choices.get("model.pretrained") == f"timm/resnet{depth}.tv_in1k":
        choices["model.pretrained"] = "ImageNet"  # the same choice at every depth
    stated = trained.options.get("model", {}).get("depth")
    if not depth and choices.get("model.pretrained") == f"timm/resnet{stated}.tv_in1k":
        choices["model.pretrained"] = None  # another backbone replaced the ResNet and its weights
    return choices


def is_about_blocks(key: str) -> bool:
    return bool(re.search(r"\bmodel\.nl", key))


def _data(plan: Plan) -> dict[str, Any]:
    """The videos, and the clip that is read from each."""
    options, clip = plan.experiment(), plan.clip()
    data = {k: v for k, v in options.items() if k.startswith("data.") and k != "data.score_on"}
    return data | {key: clip.get(key) for key in ("frames", "stride", "fps")}
