"""A sweep's jobs, each checked before any starts."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from nlnet.errors import InputError
from nlnet.options.resolve import RunPlan, plan_batch, resolve
from nlnet.options.schema import Options
from nlnet.runs.identity import WEIGHTS_FILE
from nlnet.training.trainer import build_trainer, user_callbacks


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

    def changed(self, name: str, **options: Any) -> "Job":
        plan = replace(self.plan, options=self.options.changed(**options))
        return replace(self, name=name, plan=plan)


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
