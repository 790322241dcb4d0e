"""Running what is left of a sweep."""

import logging
from collections.abc import Callable
from pathlib import Path

from nlnet.runs.folder import ERROR_FILE, locked, record_error
from nlnet.runs.records import Result
from nlnet.sweep.jobs import Job, check_folders, check_inputs, write_sweep_file

log = logging.getLogger(__name__)

# Runs jobs, and calls back as each one ends, however it ends.
Engine = Callable[[list[Job], Callable[[Job], None]], None]


def run_sweep(folder: Path, name: str, title: str, jobs: list[Job], engine: Engine) -> None:
    check_folders(folder, name, jobs, check_inputs(jobs))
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
