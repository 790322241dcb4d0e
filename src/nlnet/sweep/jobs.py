"""A sweep's jobs: checked before any starts, and listed in sweep.json for the table."""

import logging
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

from nlnet.data.catalog.choose import list_videos
from nlnet.errors import InputError
from nlnet.models.base import BLOCK_OPTIONS
from nlnet.options.resolve import RunPlan, plan_batch, resolve
from nlnet.options.schema import DataOptions, Options
from nlnet.options.settle import as_first_released, jobs_of, settle
from nlnet.plugins import commits
from nlnet.runs import records
from nlnet.runs.folder import check_same_experiment, finished_result
from nlnet.runs.identity import WEIGHTS_FILE, digest
from nlnet.training.trainer import build_trainer, user_callbacks
from nlnet.weights.libraries import fetch

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Job:
    name: str  # its folder within the sweep's
    row: str | None
    plan: RunPlan
    start: str | None = None  # the job whose network this one fine-tunes

    @property
    def options(self) -> Options:
        return self.plan.options

    @property
    def folder(self) -> Path:
        return Path(str(self.options.run_dir))

    @property
    def is_finished(self) -> bool:
        return (self.folder / "result.json").exists()

    def identity(self) -> str:
        """Equal for identical jobs, such as the baselines of all placements of a block.

        A sweep's folder is named after these, so they must never change.
        """
        spec, values = self.plan.model, self.plan.record().experiment()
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

    def changed(self, name: str, **options: Any) -> "Job":
        plan = replace(self.plan, options=self.options.changed(**options))
        return replace(self, name=name, plan=plan)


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
        f"{stem}-{digest(sorted({job.identity() for job in these}))[:6]}"
        for these in (jobs, released)
    )
    return then if Path(then, "sweep.json").exists() and not Path(now).exists() else now


def in_sweep(options: Options, sweep: Path, name: str) -> dict[str, Any]:
    """The changes that put a run in the sweep's folder, and in the sweep's wandb group."""
    names = {"group": sweep.name, "run_name": name} if options.logger.get("name") == "wandb" else {}
    unset = {key: value for key, value in names.items() if not options.logger.get(key)}
    return {"run_dir": str(sweep / name), "logger": unset}


def plan_job(
    name: str, row: str | None, options: Options, folders: tuple[str, ...], *, elsewhere: bool
) -> Job:
    """Check the options. A job that runs `elsewhere` may ask for devices that are not here."""
    trainer = options.trainer
    if elsewhere and {type(trainer["devices"]), type(trainer.get("num_nodes", 1))} != {int}:
        raise InputError("For Slurm, trainer.devices and trainer.num_nodes must be numbers.")
    plan = resolve(options, folders)
    here = {"accelerator": "cpu", "devices": plan.batch.devices, "num_nodes": 1, "precision": 32}
    build_trainer(trainer | here if elsewhere else trainer)
    user_callbacks(options.callbacks, Path(), scored="none")
    return Job(name, row, plan)


def with_longer_clips(job: Job, times: int) -> list[Job]:
    """The job, and one that fine-tunes it as the paper goes from 32 frames to 128."""
    recipe, clip = job.options.recipe, job.plan.preprocessing
    clip = replace(clip, frames=clip.frames * times, stride=max(clip.stride // 2, 1))
    longer = {
        **{key: getattr(clip, key) for key in ("frames", "stride", "fps")},
        "batch_size": max(recipe.batch_size // times, 1),
        "clips_per_device": max(recipe.clips_per_device // times, 1),
        "lr": recipe.lr / times,
        "frozen_bn": True,
        "precise_bn_batches": 0,
    }
    options = job.options.changed(recipe=longer)
    try:
        batch = plan_batch(options.recipe, job.plan.batch.devices)
    except InputError as error:
        raise InputError(f"Longer clips take 1/{times} of the batch, and {error}") from None
    model = replace(job.plan.model, frozen_bn=True)
    plan = replace(job.plan, options=options, model=model, preprocessing=clip, batch=batch)
    # It starts from the short job's checkpoint, and no longer from a file of weights.
    plan = replace(plan, code={k: v for k, v in plan.code.items() if k != WEIGHTS_FILE})
    short = replace(job, name=f"short/{job.name}")
    return [short, Job(f"long/{job.name}", job.row, plan, short.name)]


def shared_run_dir(jobs: list[Job]) -> str | None:
    if len({job.options.run_dir for job in jobs}) > 1:
        raise InputError("A sweep has one run_dir. Each job gets a folder in it.")
    return jobs[0].options.run_dir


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
