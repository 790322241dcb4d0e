"""A sweep's folder: its name, what it may hold, and the sweep.json that lists its jobs."""

import logging
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from nlnet.data.catalog.choose import list_videos
from nlnet.errors import InputError
from nlnet.models.base import BLOCK_OPTIONS
from nlnet.options.schema import DataOptions, Options
from nlnet.options.settle import as_first_released, jobs_of, settle
from nlnet.plugins import commits
from nlnet.runs import records
from nlnet.runs.folder import check_same_experiment, finished_result
from nlnet.runs.identity import digest
from nlnet.sweep.jobs import Job
from nlnet.weights.libraries import fetch

log = logging.getLogger(__name__)


def identity(job: Job) -> str:
    """Equal for identical jobs, such as the baselines of all placements of a block.

    A sweep's folder is named after these, so they must never change.
    """
    spec, values = job.plan.model, job.plan.record().experiment()
    others = {
        key: value
        for key, value in values.items()
        if not key.startswith(("model.nl", "model.default_nl_at"))
    }
    others |= {} if spec.bottleneck else {"model.arch": spec.arch}
    used = {f"nl_{name}": getattr(spec, f"nl_{name}") for name in BLOCK_OPTIONS}
    if spec.nl_position in ("none", None):  # as in sweeps from before the option
        del used["nl_position"]
    used |= {"nl": spec.nl, "nl_at": spec.places}
    used |= {"nl_options": spec.nl_options} if spec.nl_options else {}
    return digest([others, used if spec.places else None])


def place(jobs: list[Job], sweep: Path, *, elsewhere: bool) -> list[Job]:
    """Give each job its folder. Open options are settled here, so that all jobs get the same."""
    listed, placed = jobs_of(sweep), []
    for job in jobs:
        model = {"pretrained": str(sweep / job.start)} if job.start else {}
        options = job.options.changed(model=model, **in_sweep(job.options, sweep, job.name))
        options = settle(options, listed, elsewhere=elsewhere)
        placed.append(replace(job, plan=replace(job.plan, options=options)))
    if elsewhere and not listed and jobs[0].options.trainer.get("precision") == "auto":
        log.warning(
            "The nodes' hardware is not known here, so this sweep trains in float32. If all have "
            "bfloat16, as GPUs do from the A100 on, trainer.precision=bf16-mixed is faster."
        )
    return placed


def default_folder(stem: str, jobs: list[Job]) -> str:
    """Named after the jobs, so that the same command finds its folder again on any machine."""
    released = [job.changed(job.name, **as_first_released(job.options)) for job in jobs]
    now, then = (
        f"{stem}-{digest(sorted({identity(job) for job in these}))[:6]}"
        for these in (jobs, released)
    )
    return then if Path(then, "sweep.json").exists() and not Path(now).exists() else now


def in_sweep(options: Options, sweep: Path, name: str) -> dict[str, Any]:
    """The changes that put a run in the sweep's folder, and in the sweep's wandb group."""
    names = {"group": sweep.name, "run_name": name} if options.logger.get("name") == "wandb" else {}
    unset = {key: value for key, value in names.items() if not options.logger.get(key)}
    return {"run_dir": str(sweep / name), "logger": unset}


def data_digests(jobs: list[Job]) -> list[dict[str, str]]:
    """Lists each collection of videos once, and fetches the weights: nodes may have no network."""
    origins = {job.plan.pretrained: job.plan.origin for job in jobs}

    @cache
    def listed(data: DataOptions, weights: str | None) -> dict[str, str]:
        digests = list_videos(data, "train", origins[weights]).digests()
        if weights:
            fetch(weights)
        return digests

    return [listed(job.options.data, job.plan.pretrained) for job in jobs]


def check_folders(folder: Path, name: str | None, jobs: list[Job], digests: list[dict]) -> None:
    """No folder holds another sweep, another experiment, or a result on other videos."""
    if (folder / "config.yaml").exists():
        raise InputError(f"{folder} holds a single run. Choose another run_dir for the sweep.")
    if (earlier := records.Sweep.read(folder)) and earlier.name != name:
        raise InputError(
            f"{folder} holds the sweep {earlier.name or 'of -m'}. Choose another run_dir."
        )
    for job, videos in zip(jobs, digests, strict=True):
        check_same_experiment(job.folder, job.plan.record())
        finished_result(job.folder, videos)


def write_sweep_file(folder: Path, name: str | None, title: str | None, jobs: list[Job]) -> None:
    """The jobs of earlier commands stay listed, so that a sweep can grow by seeds or rows."""
    earlier = sweep.jobs if (sweep := records.Sweep.read(folder)) else []
    names = {job.name for job in jobs}
    kept = [job for job in earlier if job.folder not in names and (folder / job.folder).exists()]
    found = commits(sorted({module for job in jobs for module in job.plan.plugins}))
    plans = [dict(replace(job.plan, commits=found).record()) for job in jobs]
    ours = [
        records.Job(folder=job.name, row=job.row, start=job.start, **plan)
        for job, plan in zip(jobs, plans, strict=True)
    ]
    records.Sweep(name=name, title=title, jobs=ours + kept).write(folder)
