"""Which options make a run the experiment that it is."""

import hashlib
import json
import os
from functools import cache
from pathlib import Path
from typing import Any

# These change where a run is kept, how it is watched or how fast it goes, but not what it computes.
INCIDENTAL = (
    "run_dir",
    "after_edit",
    "checkpoint_minutes",
    "logger",
    "plugins",  # their source counts, and not their names
    "data.workers",
    "model.compile",
    "model.checkpoint_activations",
    "trainer.accelerator",
    "trainer.benchmark",
    "trainer.detect_anomaly",
    "trainer.enable_model_summary",
    "trainer.enable_progress_bar",
    "trainer.log_every_n_steps",
    "trainer.num_sanity_val_steps",
    "trainer.profiler",
)
DATA_PATHS = [f"data.{key}" for key in ("root", "annotations", "list", "train", "val", "test")]
# Every other option that 0.2.0 lacked, with the value that does what 0.2.0 did. At that value it
# is no part of the identity, so older runs stay the same experiment and sweeps keep their folders.
LATER_OPTIONS: dict[str, Any] = {
    "callbacks": {},
    "data.fold": None,
    "data.folds": None,
    "data.group": None,
    "data.group_pattern": None,
    "data.label_column": None,
    "data.label_separator": None,
    "data.list": None,
    "data.path_column": None,
    "model.arch_options": {},
    "model.head": None,
    "model.nl_options": {},
    "model.nl_position": None,
    "recipe.balance_classes": False,
    "recipe.batch_transforms": [],
    "recipe.clips_per_video": None,
    "recipe.frozen_eval": False,
    "recipe.label_smoothing": 0,
    "recipe.loss": None,
    "recipe.sampling": "dense",
    "recipe.transforms": [],
    "recipe.whole_frame": None,
}
# What the paper's four blocks compute, by `response_digest`. An edited one is another experiment.
RELEASED_BLOCKS = {"421968ec5c2e", "d01771c04fca", "c41f17ae179c", "f3b6c61285b0"}
# A key among the digests of code. It is no part of the identity, since older runs lack it.
WEIGHTS_FILE = "weights file"
# A key among a result's versions. An edit of nlnet may change nothing, so it only gets a warning.
OUR_SOURCE = "nlnet source"
# Stating one of Lightning's defaults is the same as leaving it out.
_DEFAULTS = {"trainer.num_nodes": 1, "trainer.sync_batchnorm": False}


def experiment(options: dict[str, Any]) -> dict[str, Any]:
    """The options that decide a result, by dotted key. The seed is one of them."""
    flat: dict[str, Any] = dict(_DEFAULTS)
    for name, value in options.items():
        if name not in INCIDENTAL:
            is_section = isinstance(value, dict)
            flat |= {f"{name}.{k}": v for k, v in value.items()} if is_section else {name: value}
    if isinstance(flat.get("trainer.devices"), list):  # how many GPUs matters, and not which
        flat["trainer.devices"] = len(flat["trainer.devices"])
    if flat.get("trainer.precision") in (32, "32"):
        flat["trainer.precision"] = "32-true"
    if flat.get("recipe.sampling", "") is None:  # the checkpoint's, which in 0.2.0 was always dense
        del flat["recipe.sampling"]
    if "recipe.flip" in flat:  # an evaluation's recipe has only the views
        flat.setdefault("recipe.colour_jitter", 0)  # the files of 0.1.0 lack this option
    return {
        key: value
        for key, value in flat.items()
        if key not in INCIDENTAL and (key, value) not in LATER_OPTIONS.items()
    }


def freezes_layers(run: dict[str, Any]) -> bool:
    """`run` is by dotted key. Only loaded layers are ever frozen."""
    return bool(run.get("model.pretrained")) and run.get("recipe.train_from", "conv1") != "conv1"


def weights_digest(source: str | None) -> dict[str, str]:
    """For a file that does not say how it was trained, and might be replaced at the same path."""
    if not os.path.isfile(path := os.path.expanduser(source or "")):
        return {}
    with open(path, "rb") as file:
        return {WEIGHTS_FILE: hashlib.file_digest(file, "sha256").hexdigest()[:12]}


@cache
def our_source() -> str:
    """A digest of nlnet's own files, which researchers edit between runs."""
    files = sorted(Path(__file__).parents[1].rglob("[!.]*.py"))  # editors leave hidden ones
    return hashlib.sha256(b"".join(map(Path.read_bytes, files))).hexdigest()[:12]


def digest(values: object) -> str:
    """A short, stable name for plain values."""
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:12]
