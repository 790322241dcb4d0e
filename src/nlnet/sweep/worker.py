"""One job of a sweep, in a process of its own."""

import logging
import os
import sys
import traceback
from pathlib import Path

from nlnet.console import configure_console
from nlnet.errors import InputError
from nlnet.options.resolve import resolve
from nlnet.options.schema import Options
from nlnet.runs.folder import ERROR_FILE, record_error
from nlnet.runs.records import Sweep
from nlnet.sweep.jobs import Job
from nlnet.training.train import train

LOG_FILE = "log.txt"


def run_job(job: Job, *, is_first_process: bool = True) -> None:
    """Train, with all output in the job's log. A failure leaves its reason, and exits with 1."""
    job.folder.mkdir(parents=True, exist_ok=True)
    with (job.folder / LOG_FILE).open("ab") as log_file:
        for descriptor in (1, 2):
            os.dup2(log_file.fileno(), descriptor)
    configure_console(logging.INFO if is_first_process else logging.WARNING)
    try:
        train_unchanged(
            job.options, job.plan.plugin_folders, job.folder.parents[job.name.count("/")]
        )
    except Exception as error:
        is_ours = isinstance(error, InputError)
        print(f"Error: {error}" if is_ours else traceback.format_exc(), file=sys.stderr)
        # The process that fails first knows why. The others only lose their connection to it.
        if is_ours or not (job.folder / ERROR_FILE).exists():
            last_line = traceback.format_exception_only(error)[-1].strip().splitlines()[-1]
            record_error(job.folder, str(error) if is_ours else last_line)
        sys.exit(1)


def train_unchanged(options: Options, plugin_folders: tuple[str, ...], sweep: Path) -> None:
    """A job may start hours after its sweep, and must run the code that the other jobs ran."""
    plan = resolve(options, plugin_folders)
    for job in listed.jobs if (listed := Sweep.read(sweep)) else []:
        if job.options["run_dir"] == options.run_dir and job.code != plan.code:
            raise InputError(
                "Your code has been edited since the sweep began. Run the sweep again."
            )
    train(plan, sweep)
