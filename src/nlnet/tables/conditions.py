"""What runs must share to stand in one table (a setting), and in one row (a variant).

An option that this file does not know belongs to the variant, so it can split a row but never
be averaged over.
"""

import re
from dataclasses import dataclass, field
from typing import Any

from nlnet.runs.identity import WEIGHTS_FILE, digest
from nlnet.runs.records import Plan, Trained
from nlnet.tables.runs import Run

_FOLD = ("data.root", "data.list", "data.folds", "data.fold")
_BY_PART = ("steps", "training videos", "steps of the start")


@dataclass
class Conditions:
    asked: dict[str, Any]  # options, by dotted key
    measured: dict[str, Any]  # counts and digests, which an unfinished or older run may lack
    code: dict[str, str] = field(default_factory=dict)  # a digest of each part

    def agrees_with(self, other: "Conditions") -> bool:
        shared = self.measured.keys() & other.measured.keys()
        same_facts = all(self.measured[key] == other.measured[key] for key in shared)
        return same_facts and self.asked == other.asked and self.code == other.code

    @property
    def values(self) -> dict[str, Any]:
        return self.asked | self.measured


def setting(run: Run) -> Conditions:
    """The data and the test protocol."""
    asked = {key: value for key, value in _data(run.plan).items() if key.startswith("data.")}
    if run.part:
        asked.pop(f"data.{run.part.kind}", None)
    measured = {key: value for key, value in run.plan.clip().items() if key not in ("mean", "std")}
    measured.setdefault("sampling", "dense")  # 0.2.0 had no other
    measured.pop("whole_frame", None)  # a choice of the recipe, which 0.2.0 did not record
    if run.scored_split:
        measured["split"] = run.scored_split
    if (result := run.result) is None:
        return Conditions(asked, measured)

    measured["classes"] = len(result.class_names)
    measured["digest of class names"] = digest(sorted(result.class_names))
    videos = result.model_dump(include={"videos_listed", "videos_expected", "videos_scored"})
    videos |= {f"digest of {name}": value for name, value in result.data_digests.items()}
    if run.videos is not None:  # two runs may have lost as many videos, but not the same ones
        videos["digest of scored videos"] = digest(sorted(run.videos))
    if result.training:
        videos["training videos"] = result.training.videos
    if run.part and result.folds_digest:
        measured["digest of all folds"] = result.folds_digest
    return Conditions(asked, measured | _of_part(run, videos))


def variant(run: Run) -> Conditions:
    """The network and how it was trained: everything else but the seed and the fold or split."""
    trained, clip = run.trained, run.plan.clip()
    asked = training(trained) if trained else run.plan.choices()
    measured: dict[str, Any] = {key: clip[key] for key in ("mean", "std") if key in clip}
    first = trained
    while first and first.start:
        first = first.start
    if weights := (first or run.plan).code.get(WEIGHTS_FILE):
        measured["starting weights"] = weights
    if trained:
        facts = {"steps", "devices", "clips_per_pass"}
        if not run.is_evaluation and any(key.startswith("callbacks.") for key in asked):
            facts.remove("steps")  # a callback may stop each seed at a step of its own
        counts = trained.model_dump(include=facts, exclude_none=True)
        measured |= {key.replace("_", " "): value for key, value in counts.items()}
    if trained and (start := trained.start):
        made = training(start) | _data(start) | {"seed": start.options.get("seed")}
        own = asked | {k: v for k, v in _data(trained).items() if "." in k}
        # Where each seed or fold fine-tunes a run of its own, how that was made stands for it.
        same_fold = "data.folds" in own and all(made.get(key) == own.get(key) for key in _FOLD)
        if run.start or same_fold:
            if run.start:
                own["seed"] = run.seed
            else:
                measured["steps of the start"] = start.steps
            asked |= {f"start.{k}": value for k, value in made.items() if own.get(k, own) != value}
            asked["model.pretrained"] = "an earlier job"
        else:  # the same path may have held another checkpoint
            measured["starting checkpoint"] = digest([made, start.steps])
    if run.is_evaluation:
        asked = {k: v for k, v in asked.items() if trained or not k.startswith("trainer.")}
        asked |= {key: value for key, value in run.plan.choices().items() if "code of" in key}
        asked["evaluated"] = run.options.get("trainer.precision", "32-true")
    if run.is_evaluation and trained:
        now = _data(run.plan)
        asked |= {
            f"trained.{k}": value for k, value in _data(trained).items() if now.get(k) != value
        }
        measured["training videos"] = trained.data_digests.get("train")
    by_part = {key: measured.pop(key) for key in _BY_PART if key in measured}
    code_keys = [key for key in asked if key.startswith("code of ")]
    code = {key.removeprefix("code of "): asked.pop(key) for key in code_keys}
    return Conditions(asked, measured | _of_part(run, by_part), code)


def training(trained: Trained) -> dict[str, Any]:
    """The network and recipe, with a network's standard weights under one name for all sizes."""
    choices, depth = trained.choices(), trained.model.depth
    if choices.get("model.pretrained") == f"timm/resnet{depth}.tv_in1k":
        choices["model.pretrained"] = "ImageNet"  # the same choice at every depth
    if choices.get("model.pretrained") == f"timm/{trained.model.arch_options.get('network')}":
        choices["model.pretrained"] = "timm"  # the network's name says which
    if choices.get("model.pretrained") == f"torchvision/{trained.model.arch}":
        choices["model.pretrained"] = "Kinetics-400"
    return choices


def is_about_blocks(key: str) -> bool:
    return bool(re.search(r"\bmodel\.nl", key))


def _of_part(run: Run, values: dict[str, Any]) -> dict[str, Any]:
    """These need only agree with those of other runs of the same fold or split."""
    return {f"{key} in {run.part}" if run.part else key: value for key, value in values.items()}


def _data(plan: Plan) -> dict[str, Any]:
    """The videos, and the clip that is read from each."""
    options, clip = plan.experiment(), plan.clip()
    data = {k: v for k, v in options.items() if k.startswith("data.") and k != "data.score_on"}
    return data | {key: clip.get(key) for key in ("frames", "stride", "fps")}
