"""Running the unfinished jobs of a sweep."""

import logging
import os
import sys
import traceback
from collections.abc import Callable
from pathlib import Path

from nlnet.console import configure_console
from nlnet.errors import InputError
from nlnet.options.resolve import resolve
from nlnet.options.schema import Options
from nlnet.runs.folder import ERROR_FILE, locked, record_error
from nlnet.runs.records import Result, Sweep
from nlnet.sweep.folder import check_folders, data_digests, write_sweep_file
from nlnet.sweep.jobs import Job
from nlnet.training.train import train

log = logging.getLogger(__name__)

# Runs jobs, and calls back as each one ends, however it ends.
Engine = Callable[[list[Job], Callable[[Job], None]], None]


def run_sweep(folder: Path, name: str, title: str, jobs: list[Job], engine: Engine) -> None:
    check_folders(folder, name, jobs, data_digests(jobs))
    with locked(folder):
        write_sweep_file(folder, name, title, jobs)
        left = [job for job in jobs if not job.is_finished]
        log.info("%s: %d jobs, %d left to do, in %s", title, len(jobs), len(left), folder)
        ended = len(jobs) - len(left)

        def on_end(job: Job) -> None:
            nonlocal ended
            ended += 1
            log.info("[%d/%d] %s: %s", ended, len(jobs), job.name, _outcome(job))

        for job in left:
            (job.folder / ERROR_FILE).unlink(missing_ok=True)
        if first := [job for job in left if job.start is None]:
            engine(first, on_end)

        finished = {job.name for job in jobs if job.is_finished}
        for job in left:
            if job.start and job.start not in finished:
                record_error(job.folder, f"It starts from {job.start}, which did not finish.")
                on_end(job)
        if second := [job for job in left if job.start in finished]:
            engine(second, on_end)


def _outcome(job: Job) -> str:
    if result := Result.read(job.folder):
        return str(result)
    error = job.folder / ERROR_FILE
    return f"FAILED. {error.read_text('utf-8').strip() if error.exists() else ''}"


def run_job(job: Job, *, is_first_process: bool = True) -> None:
    """Train in a process of its own, with all output in the job's log. A failure exits with 1."""
    job.folder.mkdir(parents=True, exist_ok=True)
    with (job.folder / "log.txt").open("ab") as log_file:
        for descriptor in (1, 2):
            os.dup2(log_file.fileno(), descriptor)
    configure_console(logging.INFO if is_first_process else logging.WARNING)
    try:
        sweep = job.folder.parents[job.name.count("/")]
        train_unchanged(job.options, job.plan.plugin_folders, sweep)
    except Exception as error:
        record_failure(job.folder, error)
        sys.exit(1)


def record_failure(folder: Path, error: Exception) -> str:
    is_ours = isinstance(error, InputError)
    reason = str(error) if is_ours else traceback.format_exc().strip().splitlines()[-1]
    log.error("This job failed: %s", reason if is_ours else traceback.format_exc())
    # The process that fails first knows why. The others only lose their connection to it.
    if is_ours or not (folder / ERROR_FILE).exists():
        record_error(folder, reason)
    return reason


def train_unchanged(options: Options, plugin_folders: tuple[str, ...], sweep: Path) -> None:
    """A job may start hours after its sweep, and must run the code that the other jobs ran."""
    plan = resolve(options, plugin_folders)
    for job in listed.jobs if (listed := Sweep.read(sweep)) else []:
        if job.options["run_dir"] == options.run_dir and job.code != plan.code:
            raise InputError(
                "Your code or starting weights have been edited since the sweep began. "
                "Run the sweep again."
            )
    train(plan, sweep)
