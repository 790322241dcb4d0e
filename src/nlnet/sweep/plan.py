"""From a sweep's config and the command line to its jobs."""

from __future__ import annotations

import logging
import os
import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import Field

from nlnet.errors import InputError
from nlnet.options import compose
from nlnet.options.compose import combinations, key_of
from nlnet.options.early import check_block
from nlnet.options.schema import Count, Section, parse
from nlnet.runs.identity import digest

if TYPE_CHECKING:
    from nlnet.sweep.jobs import Job

log = logging.getLogger(__name__)


class SweepConfig(Section):
    """A file of configs/sweep/. A row's overrides beat the command line's, which beat `options`."""

    title: str
    rows: Annotated[dict[str, list[str]], Field(min_length=1)]
    options: list[str] = Field(default_factory=list)
    longer_clips: Count | None = None


@dataclass
class SweepPlan:
    title: str
    folder: Path
    jobs: list[Job]
    slurm: dict[str, Any]


def plan_sweep(
    name: str, arguments: list[str], config_dir: Path | None, *, slurm: bool
) -> SweepPlan:
    sweep = parse(SweepConfig, compose.compose_sweep(name, config_dir))
    _refuse_overrides_of_rows(name, sweep, arguments)
    for_slurm = [item for item in arguments if item.startswith("slurm.")]
    if for_slurm and not slurm:
        raise InputError(f"{key_of(for_slurm[0])} needs --slurm.")
    shared = ["seed=0,1,2", *sweep.options, *arguments]
    shared = _last_wins([item for item in shared if item not in for_slurm])
    seeds = combinations([item for item in shared if key_of(item) == "seed"])
    settings = combinations([item for item in shared if key_of(item) != "seed"])
    if not (seeds and settings):
        raise InputError("The sweep has no jobs, since a range of values is empty.")

    composed = []
    for setting in settings:
        varied = [item for item in setting if not all(item in other for other in settings)]
        for row, overrides in sweep.rows.items():
            name_in_sweep = "/".join(_folder_name(part) for part in [*varied, row])
            options = compose.compose_options(
                _last_wins([*setting, *overrides]), config_dir, in_sweep=True
            )
            composed.append((name_in_sweep, row, check_block(options)))

    # Imported late, so that a misspelt option does not wait for torch and Lightning.
    from nlnet.sweep.folder import default_folder, identity, place
    from nlnet.sweep.jobs import plan_job, shared_run_dir, with_longer_clips

    jobs: dict[str, Job] = {}
    for given in composed:
        job = plan_job(*given, compose.plugin_folders(config_dir), elsewhere=slurm)
        first = jobs.setdefault(identity(job), job)
        if first.row != job.row:
            log.info("Here the row %s is the row %s, so it runs once.", job.row, first.row)

    rows = list(jobs.values())
    default = default_folder(f"runs/{_folder_name(name)}-{rows[0].options.data.name}", rows)
    folder = Path(shared_run_dir(rows) or os.path.abspath(default))

    numbers = [compose.compose_values(seed)["seed"] for seed in seeds]
    folds = [fold for job in rows for fold in _folds(job)]
    seeded = (_seeded(job, seed) for seed in numbers for job in folds)  # a whole table comes first
    every = list({job.name: job for job in seeded}.values())
    if times := sweep.longer_clips:
        every = [part for job in every for part in with_longer_clips(job, times)]
    pairs = (item.removeprefix("slurm.").partition("=")[::2] for item in for_slurm)
    slurm_settings = {key: int(value) if value.isdecimal() else value for key, value in pairs}
    return SweepPlan(sweep.title, folder, place(every, folder, elsewhere=slurm), slurm_settings)


def _refuse_overrides_of_rows(name: str, sweep: SweepConfig, arguments: list[str]) -> None:
    values = defaultdict(set)
    for overrides in sweep.rows.values():
        for item in overrides:
            values[key_of(item)].add(item)
    for key in map(key_of, arguments):
        if len(values[key]) > 1:
            raise InputError(
                f"The rows of the sweep {name} differ in {key}, so it cannot be set. "
                "Leave it out, or write a sweep of your own: see docs/sweeps.md."
            )


def _last_wins(overrides: list[str]) -> list[str]:
    return list({key_of(item): item for item in overrides}.values())


def _folds(job: Job) -> list[Job]:
    data = job.options.data
    every = range(data.folds or 0) if data.fold is None else []
    return [job.changed(f"{job.name}/fold{k}", data={"fold": k}) for k in every] or [job]


def _seeded(job: Job, seed: Any) -> Job:
    if isinstance(seed, list):
        raise InputError(f"Give the seeds without brackets: seed={','.join(map(str, seed))}")
    return job.changed(f"{job.name}/seed{seed}", seed=seed)


def _folder_name(text: str) -> str:
    """Readable, safe as one part of a path, and different for different texts."""
    text = text.lstrip("+")
    if re.fullmatch(r"\w[\w.=+-]{0,60}", text):
        return text
    return f"{re.sub(r'[^A-Za-z0-9=]+', '_', text)[-50:].strip('_')}-{digest(text)[:6]}"
