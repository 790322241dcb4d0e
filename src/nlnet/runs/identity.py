"""Which options make a run the experiment that it is."""

import hashlib
import json
from typing import Any

PAPER_DROPS = [0.375, 0.75]  # what `recipe.lr_drops=null` means: every 150k of 400k steps
# These change where a run is kept, how it is watched or how fast it goes, but not what it computes.
_INCIDENTAL = (
    "run_dir",
    "checkpoint_minutes",
    "logger",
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
# Stating one of Lightning's defaults is the same as leaving it out.
_DEFAULTS = {"trainer.num_nodes": 1, "trainer.sync_batchnorm": False}


def experiment(options: dict[str, Any]) -> dict[str, Any]:
    """The options that decide a result, by dotted key. The seed is one of them."""
    flat: dict[str, Any] = {}
    for name, value in options.items():
        if name not in _INCIDENTAL:
            is_section = isinstance(value, dict)
            flat |= {f"{name}.{k}": v for k, v in value.items()} if is_section else {name: value}
    if isinstance(flat.get("trainer.devices"), list):  # how many GPUs matters, and not which
        flat["trainer.devices"] = len(flat["trainer.devices"])
    if flat.get("trainer.precision") in (32, "32"):
        flat["trainer.precision"] = "32-true"
    is_training = "recipe.flip" in flat  # an evaluation's recipe has only the views
    if is_training:
        flat.setdefault("recipe.colour_jitter", 0)  # the files of 0.1.0 lack this option
    return _DEFAULTS | {key: value for key, value in flat.items() if key not in _INCIDENTAL}


def digest(values: object) -> str:
    """A short, stable name for plain values."""
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:12]
