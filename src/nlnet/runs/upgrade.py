"""Reading the records of earlier releases. Every stored record passes through `upgrade`."""

from copy import deepcopy
from typing import Any

FORMAT_VERSION = 2
# The share that data.holdout=auto holds out. Before 0.4.0, it was the default with any splits.
AUTO_HOLDOUT = 0.2

# Each option that some release lacked, with the value that does what that release did.
ADDED_OPTIONS: dict[str, Any] = {
    "data.background": None,
    "data.end_column": None,
    "data.fold": None,
    "data.folds": None,
    "data.group": None,
    "data.group_pattern": None,
    "data.label_column": None,
    "data.label_separator": None,
    "data.list": None,
    "data.path_column": None,
    "data.split_column": None,
    "data.start_column": None,
    "data.time_unit": None,
    "data.tuning": False,
    "recipe.balance_classes": False,
    "recipe.batch_transforms": [],
    "recipe.block_lr_factor": 1.0,
    "recipe.clips_per_video": None,
    "recipe.colour_jitter": 0.0,
    "recipe.enough_steps": 500,
    "recipe.frozen_eval": False,
    "recipe.label_smoothing": 0.0,
    "recipe.loss": None,
    "recipe.transforms": [],
    "recipe.window": None,
}
_CLIP = ("frames", "stride", "fps", "test_size", "test_clips", "test_crops")
_TRAINING = ("steps", "videos", "devices", "clips_per_pass", "passes")


def upgrade(stored: dict[str, Any], version: int) -> dict[str, Any]:
    """A run's record as this release would have written it, as far as `stored` tells."""
    record = dict(stored)
    record["options"] = _with_added_options(stored["options"])
    if version == 1:
        _from_format_1(record)
    for key in ("start", "trained"):
        if record.get(key):
            record[key] = upgrade(record[key], version)
    return record


def _with_added_options(stored: dict[str, Any]) -> dict[str, Any]:
    options = deepcopy(stored)
    is_evaluation = "checkpoint" in options  # whose recipe has only the test views
    for key, value in ADDED_OPTIONS.items():
        section, name = key.split(".")
        if not (is_evaluation and section == "recipe"):
            options[section].setdefault(name, value)
    return options


def _from_format_1(record: dict[str, Any]) -> None:
    """Releases 0.1.0 to 0.3.0 wrote this format."""
    options = record["options"]
    record["upgraded_from"] = 1
    record.setdefault("seed", options.get("seed"))

    if isinstance(record.get("start"), str):  # a job in sweep.json
        record["start_job"] = record.pop("start")

    protocol = dict(record.get("protocol") or {})
    if not protocol:  # a job of 0.2.0, which has only what its options state
        protocol = {key: options["recipe"][key] for key in _CLIP if options["recipe"].get(key)}
    record["protocol"] = {"sampling": "dense", "whole_frame": False} | protocol

    counts = {key: record.pop(key) for key in _TRAINING if key in record}
    if counts:  # a checkpoint's account of its training
        record["training"] = counts

    code = dict(record.get("code", {}))
    record["weights_digest"] = code.pop("weights file", None)
    code.pop("plugins", None)  # which covered blocks that the run never used
    record["code"] = code
    if "shared weights" in code:  # it descends from a shared file, which has no leak check
        record["shared"] = True

    # Its videos were hashed in another way, so its digests must not go by today's names.
    digests = dict(record.get("data_digests", {}))
    folds = record.pop("folds_digest", None)
    if folds:
        digests["folds contents"] = folds
    record["data_digests"] = digests
