"""A sweep's plan: its folder and its jobs, each checked before any starts."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nlnet.console import warn_once
from nlnet.errors import InputError
from nlnet.options.compose import key_of, plugin_folders
from nlnet.sweep.grid import GridPoint, SweepConfig, compose_grid, folder_name, read_sweep_config

if TYPE_CHECKING:
    from nlnet.runs.records import Tuning
    from nlnet.sweep.jobs import Job
    from nlnet.sweep.videos import Videos


@dataclass
class SweepPlan:
    name: str | None  # of the sweep's file; None for `nlnet train -m`, which has no title either
    title: str | None
    folder: Path
    jobs: list[Job]
    job_of: dict[str, Job]  # by the name of each grid point; identical points share a job
    videos: Videos
    edited: set[str]  # the jobs whose folders hold a run from before an edit of its code
    tuning: Tuning | None = None

    def is_finished(self, job: Job) -> bool:
        is_to_retrain = job.name in self.edited and job.options.after_edit == "retrain"
        return job.is_finished and not is_to_retrain

    @property
    def jobs_left(self) -> list[Job]:
        return [job for job in self.jobs if not self.is_finished(job)]

    def summary(self) -> str:
        left = len(self.jobs_left)
        jobs = "1 job" if len(self.jobs) == 1 else f"{len(self.jobs)} jobs"
        return f"{self.title or 'Sweep'}: {jobs}, {left} left to do, in {self.folder}"


@dataclass
class Sweep:
    """What the command line asks for. Reading it loads no torch, so a mistake shows at once."""

    name: str | None
    config: SweepConfig | None
    overrides: list[str]
    config_dir: Path | None
    points: list[GridPoint]
    slurm: dict[str, Any] | None  # the settings of submitit's executor; None for this machine

    @classmethod
    def read(
        cls, name: str | None, arguments: list[str], config_dir: Path | None, *, slurm: bool
    ) -> Sweep:
        """`name` is a file of configs/sweep/. Without one, the arguments alone give the jobs."""
        overrides, settings = _split_off_slurm(arguments)
        if settings and not slurm:
            raise InputError("The slurm.* options need --slurm.")
        config = None if name is None else read_sweep_config(name, config_dir)
        points = compose_grid(config, overrides, config_dir)
        if len({point.options.run_dir for point in points}) > 1:
            raise InputError("A sweep has one run_dir. Each job gets a folder in it.")
        return cls(name, config, overrides, config_dir, points, settings if slurm else None)

    def plan(
        self, points: list[GridPoint], *, within: str = "", videos: Videos | None = None
    ) -> SweepPlan:
        """The jobs go `within` the sweep's folder. Given `videos`, that is the folder of those."""
        from nlnet.runs.identity import one_run
        from nlnet.sweep.folder import check_folders, check_sweep_folder, default_folder, place
        from nlnet.sweep.jobs import plan_jobs, with_longer_clips
        from nlnet.sweep.videos import Videos

        elsewhere = self.slurm is not None
        distinct: dict[object, Job] = {}
        first_of = {}
        for job in plan_jobs(points, plugin_folders(self.config_dir), elsewhere=elsewhere):
            first = first_of[job.name] = distinct.setdefault(one_run(job.plan.record()), job)
            if first.row != job.row:
                warn_once(f"Here the row {job.row} is the row {first.row}, so it runs once.")
        jobs = list(distinct.values())

        options = jobs[0].options
        if videos:
            folder = videos.folder
        elif options.run_dir:
            folder = Path(options.run_dir)
        else:
            stem = Path("runs", f"{folder_name(self.name or 'sweep')}-{options.data.name}")
            folder = default_folder(stem.absolute(), jobs, within)
        check_sweep_folder(folder, self.name, is_tuned=bool(within or videos))
        folder /= within

        if self.config is not None and self.config.longer_clips:
            times = self.config.longer_clips
            jobs = [part for job in jobs for part in with_longer_clips(job, times)]
        placed = place(jobs, folder, elsewhere=elsewhere)
        job_of = {name: placed[job.name] for name, job in first_of.items() if job.name in placed}
        jobs = list(placed.values())
        videos = videos or Videos(folder)
        edited = check_folders(folder, jobs, videos)
        title = None if self.config is None else self.config.title
        return SweepPlan(self.name, title, folder, jobs, job_of, videos, edited)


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
