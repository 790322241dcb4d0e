"""A sweep's plan: its folder and its jobs, each checked before any starts."""

from __future__ import annotations

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nlnet.errors import InputError
from nlnet.options.compose import key_of, plugin_folders
from nlnet.sweep.grid import compose_grid, folder_name, read_sweep_config

if TYPE_CHECKING:
    from nlnet.sweep.jobs import Job
    from nlnet.sweep.videos import Videos

log = logging.getLogger(__name__)


@dataclass
class SweepPlan:
    name: str | None  # of the sweep's file; None for `nlnet train -m`, which has no title either
    title: str | None
    folder: Path
    jobs: list[Job]
    slurm: dict[str, Any]  # the settings of submitit's executor
    videos: Videos
    edited: set[str]  # the jobs whose folders hold a run from before an edit of its code

    def is_finished(self, job: Job) -> bool:
        is_to_retrain = job.name in self.edited and job.options.after_edit == "retrain"
        return job.is_finished and not is_to_retrain

    def summary(self) -> str:
        left = sum(not self.is_finished(job) for job in self.jobs)
        jobs = "1 job" if len(self.jobs) == 1 else f"{len(self.jobs)} jobs"
        return f"{self.title or 'Sweep'}: {jobs}, {left} left to do, in {self.folder}"


def plan_sweep(
    name: str | None, arguments: list[str], config_dir: Path | None, *, slurm: bool
) -> SweepPlan:
    """`name` is a file of configs/sweep/. Without one, the arguments alone give the jobs."""
    overrides, slurm_settings = _split_off_slurm(arguments)
    if slurm_settings and not slurm:
        raise InputError("The slurm.* options need --slurm.")
    config = None if name is None else read_sweep_config(name, config_dir)
    points = compose_grid(config, overrides, config_dir)
    if len({point.options.run_dir for point in points}) > 1:
        raise InputError("A sweep has one run_dir. Each job gets a folder in it.")

    # Imported late, so that a misspelt option does not wait for torch and Lightning.
    from nlnet.runs.identity import one_run
    from nlnet.sweep.folder import check_folders, default_folder, place
    from nlnet.sweep.jobs import plan_jobs, with_longer_clips
    from nlnet.sweep.videos import Videos

    distinct: dict[object, Job] = {}
    repeats = set()
    for job in plan_jobs(points, plugin_folders(config_dir), elsewhere=slurm):
        first = distinct.setdefault(one_run(job.plan.record()), job)
        if first.row != job.row and job.row not in repeats:
            repeats.add(job.row)
            log.info("Here the row %s is the row %s, so it runs once.", job.row, first.row)
    jobs = list(distinct.values())

    options = jobs[0].options
    if options.run_dir:
        folder = Path(options.run_dir)
    else:
        stem = Path("runs", f"{folder_name(name or 'sweep')}-{options.data.name}").absolute()
        folder = default_folder(stem, jobs)

    if config is not None and config.longer_clips:
        jobs = [part for job in jobs for part in with_longer_clips(job, config.longer_clips)]
    jobs = place(jobs, folder, elsewhere=slurm)
    videos = Videos(folder)
    edited = check_folders(folder, name, jobs, videos)
    title = None if config is None else config.title
    return SweepPlan(name, title, folder, jobs, slurm_settings, videos, edited)


def _split_off_slurm(arguments: list[str]) -> tuple[list[str], dict[str, Any]]:
    """The overrides for Hydra, and the values of `slurm.*`."""
    overrides = []
    settings: dict[str, Any] = {}
    for item in arguments:
        if item.startswith("slurm."):
            value = item.partition("=")[2]
            key = key_of(item).removeprefix("slurm.")
            settings[key] = int(value) if value.isdecimal() else value
        else:
            overrides.append(item)
    return overrides, settings
