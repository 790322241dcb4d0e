"""Running the unfinished jobs of a sweep."""

import logging
import os
import sys
import traceback
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import torch

from nlnet.console import configure_console
from nlnet.errors import Diverged, InputError, explained
from nlnet.inference.costs import measure_costs
from nlnet.options.resolve import accelerator, cards_asked_for, resolve
from nlnet.runs.costs import Costs, network_key
from nlnet.runs.folder import ERROR_FILE, locked, record_error
from nlnet.runs.records import Result, SweepFile
from nlnet.sweep.folder import write_sweep_file
from nlnet.sweep.jobs import Job
from nlnet.sweep.plan import SweepPlan
from nlnet.tables.runs import find_runs
from nlnet.training.pitfalls import check_run
from nlnet.training.resuming import follow_edit, stored_run
from nlnet.training.train import train
from nlnet.weights.libraries import fetch

log = logging.getLogger(__name__)

DIVERGED = "Training diverged."  # how the error.txt of such a job begins
# Runs jobs, and calls back as each one ends, however it ends.
Engine = Callable[[list[Job], Callable[[Job], None]], None]


def check_sweep(plan: SweepPlan) -> None:
    """So that a mistake shows before anything is written."""
    for job in plan.jobs:
        catalog = plan.videos.of(job)
        if not job.is_finished and not plan.videos.has_begun_row(job):
            check_run(job.plan, catalog, refuse=True)


def fetch_weights(jobs: list[Job]) -> None:
    """Beforehand, since a cluster's nodes may have no network."""
    for weights, arch in {(job.plan.pretrained, job.plan.model.arch) for job in jobs}:
        if weights:
            fetch(weights, arch)


def run_sweep(plan: SweepPlan, engine: Engine) -> None:
    folder, jobs = plan.folder, plan.jobs
    fetch_weights(plan.jobs_left)
    with locked(folder):
        listing = SweepFile(name=plan.name, title=plan.title, tuning=plan.tuning, jobs=[])
        write_sweep_file(folder, listing, jobs, plan.videos)
        for job in jobs:
            stored = stored_run(job.folder) if job.name in plan.edited else None
            if stored:
                follow_edit(job.folder, stored, job.plan)
        left = [
            replace(job, split=plan.videos.split_of(job)) for job in jobs if not job.is_finished
        ]
        log.info("%s", plan.summary())
        ended = len(jobs) - len(left)

        def on_end(job: Job) -> None:
            nonlocal ended
            ended += 1
            log.info("[%d/%d] %s: %s", ended, len(jobs), job.name, _outcome(job))

        for job in left:
            (job.folder / ERROR_FILE).unlink(missing_ok=True)
        independent = [job for job in left if job.start is None]
        if independent:
            engine(independent, on_end)

        finished = {job.name for job in jobs if job.is_finished}
        fine_tuning = []
        for job in left:
            if job.start in finished:
                fine_tuning.append(job)
            elif job.start is not None:
                record_error(job.folder, f"It starts from {job.start}, which did not finish.")
                on_end(job)
        if fine_tuning:
            engine(fine_tuning, on_end)


def store_costs(plan: SweepPlan) -> None:
    """Time all the sweep's networks together, unless they have been already."""
    results = [run.result for run in find_runs([plan.folder]) if run.result]
    stored = Costs.read(plan.folder)
    if {network_key(result) for result in results} <= set(stored.networks if stored else ()):
        return
    log.info("Timing each row's inference.")
    trainer = plan.jobs[0].options.trainer
    device = torch.device("cpu")
    if accelerator(trainer) in ("cuda", "gpu"):
        device = torch.device("cuda", cards_asked_for(trainer)[0])
    try:
        measure_costs(results, device).write(plan.folder)
    except InputError as error:  # The table is worth having without them.
        log.warning("%s", error)


def _outcome(job: Job) -> str:
    result = Result.read(job.folder)
    if result is not None:
        return str(result)
    error = job.folder / ERROR_FILE
    if error.exists():
        return f"FAILED. {error.read_text('utf-8').strip()}"
    return f"FAILED. See {job.log_file}."


def run_job(job: Job, *, is_first_process: bool = True) -> None:
    """The body of a job's process. All output goes to the job's log, and a failure exits with 1."""
    job.folder.mkdir(parents=True, exist_ok=True)
    with job.log_file.open("ab") as log_file:
        for descriptor in (1, 2):
            os.dup2(log_file.fileno(), descriptor)
    configure_console(logging.INFO if is_first_process else logging.WARNING)
    try:
        _train_as_planned(job)
    except Exception as error:
        _record_failure(job.folder, error)
        sys.exit(1)


def _record_failure(folder: Path, error: Exception) -> None:
    if message := explained(error):
        log.error("This job failed: %s", message)
        record_error(folder, f"{DIVERGED} {message}" if isinstance(error, Diverged) else message)
        return
    trace = traceback.format_exc().strip()
    log.error("This job failed: %s", trace)
    # The process that fails first knows why. The others only lose their connection to it.
    if not (folder / ERROR_FILE).exists():
        record_error(folder, trace.splitlines()[-1])


def _train_as_planned(job: Job) -> None:
    """A job may start hours after its sweep, and must run the code that the other jobs ran."""
    plan = resolve(job.options, job.plan.plugin_folders)
    if plan.code != job.plan.code or plan.weights_digest != job.plan.weights_digest:
        raise InputError(
            "The code or the starting weights have been edited since the sweep began. "
            "Run the sweep again."
        )
    sweep = job.folder.parents[job.name.count("/")]
    train(replace(plan, start_job=job.start), sweep, job.split)
