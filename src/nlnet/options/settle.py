"""Fills in the two options that may be left open: `trainer.precision` and `recipe.frozen_eval`.

A run or a sweep that has begun keeps the value that it has, on any machine and in any release.
Only a new one gets today's choice. Files store the settled value.
"""

import os
from pathlib import Path
from typing import Any

import torch

from nlnet.options.resolve import accelerator
from nlnet.options.schema import PRECISIONS, Options
from nlnet.runs.folder import stored_options
from nlnet.runs.identity import experiment, freezes_layers
from nlnet.runs.records import Sweep

Experiment = dict[str, Any]  # by dotted key
_NEW = {"recipe.frozen_eval": True}


def settle(options: Options, jobs: dict[str, Experiment], *, elsewhere: bool = False) -> Options:
    """`jobs` are those of the run's sweep. The hardware is unknown if it is to run `elsewhere`."""
    folder = options.run_dir or ""
    # The job itself comes first, and then the other seeds of its row.
    nearest = sorted(jobs, key=lambda job: -len(os.path.commonpath([job, folder])))
    own = stored_options(Path(folder)) if folder else None
    earlier = [*([experiment(own)] if own else []), *map(jobs.__getitem__, nearest)]

    trainer: dict[str, Any] = {}
    if options.trainer.get("precision") == "auto":
        had = [p for run in earlier if (p := run.get("trainer.precision")) in PRECISIONS[1:]]
        is_fast = not had and not elsewhere and has_bfloat16(options.trainer)
        trainer["precision"] = had[0] if had else "bf16-mixed" if is_fast else "32-true"

    frozen_eval = options.recipe.frozen_eval
    if not freezes_layers(experiment(options.model_dump())):
        frozen_eval = False  # it has no effect, and so must not set two runs apart
    elif frozen_eval is None:
        frozen_eval = next(filter(freezes_layers, earlier), _NEW).get("recipe.frozen_eval", False)
    return options.changed(trainer=trainer, recipe={"frozen_eval": frozen_eval})


def jobs_of(sweep: Path | None) -> dict[str, Experiment]:
    """The jobs that a sweep has listed so far, by their folders."""
    if sweep is None or (listed := Sweep.read(sweep)) is None:
        return {}
    return {os.path.abspath(sweep / job.folder): job.experiment() for job in listed.jobs}


def as_first_released(options: Options) -> dict[str, Any]:
    """The changes that give the same command's options in 0.2.0, which left none open."""
    precision = {"precision": "32-true"} if options.trainer.get("precision") == "auto" else {}
    return {"trainer": precision, "recipe": {"frozen_eval": bool(options.recipe.frozen_eval)}}


def has_bfloat16(trainer: dict[str, Any]) -> bool:
    """Natively. Torch and oneDNN also claim it where they emulate it, which gains nothing."""
    if accelerator(trainer) == "cpu":
        # Every processor with AMX has these instructions too. oneDNN can be absent, or held back.
        usable = torch.backends.mkldnn.is_available() and torch.cpu._is_avx512_bf16_supported()
        return bool(usable and torch.ops.mkldnn._is_mkldnn_bf16_supported())
    cards = map(torch.cuda.get_device_properties, range(torch.cuda.device_count()))
    return min((card.major for card in cards), default=0) >= 8  # Ampere
