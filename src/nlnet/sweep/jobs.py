"""A sweep's jobs, each checked before any starts."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from nlnet.console import warn_once
from nlnet.data.catalog.stored import StoredSplit
from nlnet.errors import InputError
from nlnet.options.resolve import RunPlan, plan_batch, resolve
from nlnet.options.schema import Options
from nlnet.sweep.grid import GridPoint
from nlnet.training.processes.launch import launcher
from nlnet.training.trainer import build_trainer, user_callbacks


@dataclass(frozen=True)
class Job:
    name: str  # its folder within the sweep's
    row: str | None  # its row's name in the sweep's file
    plan: RunPlan
    row_path: str  # the folder of its row, which also a row without a name has
    choice: dict[str, str]  # its values of the tuned options
    split: StoredSplit | None = None  # given to it as it starts, so that all jobs have the same

    @property
    def start(self) -> str | None:
        """The job whose network this one fine-tunes."""
        return self.plan.start_job

    @property
    def options(self) -> Options:
        return self.plan.options

    @property
    def folder(self) -> Path:
        return Path(str(self.options.run_dir))

    @property
    def is_finished(self) -> bool:
        return (self.folder / "result.json").exists()

    @property
    def log_file(self) -> Path:
        return self.folder / "log.txt"

    def changed(self, name: str, **options: Any) -> "Job":
        plan = replace(self.plan, options=self.options.changed(**options))
        return replace(self, name=name, plan=plan)


def plan_jobs(
    points: list[GridPoint], plugin_folders: tuple[str, ...], *, elsewhere: bool
) -> list[Job]:
    """Check the options. Jobs that run `elsewhere` may ask for devices that are not here."""
    # A check builds the network, so it is done once for all the seeds and folds of a row.
    checked: dict[str, RunPlan] = {}
    jobs = []
    for point in points:
        options = point.options
        key = repr(options.changed(seed=0, data={"fold": None}))
        if key not in checked:
            checked[key] = _check(options, plugin_folders, elsewhere)
        job = Job(point.name, point.row.label, checked[key], "/".join(point.row.path), point.choice)
        jobs.append(job.changed(job.name, seed=options.seed, data={"fold": options.data.fold}))
    # A job's own output goes to its log, where a warning would not be seen in time.
    for plan in checked.values():
        for findings in plan.block_findings:
            warn_once(str(findings))
    return jobs


def _check(options: Options, plugin_folders: tuple[str, ...], elsewhere: bool) -> RunPlan:
    if launcher():
        raise InputError(
            f"A sweep starts its own processes, so run it without {launcher()}. Set "
            "trainer.devices for each job's GPUs, and add --slurm for a cluster's nodes."
        )
    trainer = dict(options.trainer)
    counts = [trainer["devices"], trainer.get("num_nodes", 1)]
    if elsewhere and any(type(count) is not int for count in counts):
        raise InputError("For Slurm, trainer.devices and trainer.num_nodes must be numbers.")

    plan = resolve(options, plugin_folders)
    if elsewhere:
        trainer.update(accelerator="cpu", devices=plan.batch.devices, num_nodes=1, precision=32)
    build_trainer(trainer)
    user_callbacks(options.callbacks, Path())
    return plan


def with_longer_clips(job: Job, times: int) -> list[Job]:
    """The job, and one that fine-tunes it as the paper goes from 32 frames to 128."""
    recipe, clip = job.options.recipe, job.plan.preprocessing
    clip = replace(clip, frames=clip.frames * times, stride=max(clip.stride // 2, 1))
    longer = {
        "frames": clip.frames,
        "stride": clip.stride,
        "fps": clip.fps,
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
    short = replace(job, name=f"short/{job.name}")
    plan = replace(plan, start_job=short.name, weights_digest=None)
    return [short, replace(job, name=f"long/{job.name}", plan=plan)]
