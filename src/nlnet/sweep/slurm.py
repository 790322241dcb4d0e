"""Jobs on a Slurm cluster, as job arrays made by submitit."""

import logging
import math
import os
import shutil
import signal
import subprocess
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import submitit
from submitit.core.utils import FailedJobError

from nlnet.errors import InputError
from nlnet.runs.folder import ERROR_FILE, record_error
from nlnet.runs.identity import digest
from nlnet.sweep.jobs import Job
from nlnet.sweep.run import run_job
from nlnet.training.processes.stopping import Stopped, stop_request

log = logging.getLogger(__name__)

POLL_SECONDS = 10
MOST_REQUEUES = 100
# A job is warned `signal_delay_s` before its `time` in minutes is up, and is then queued again.
DEFAULTS = {"time": 240, "signal_delay_s": 90, "cpus_per_task": 8}
LEAST_SECONDS = 90  # before the warning, which Slurm may send a minute early
# Variables that say how to reach the cluster, and so describe no allocation.
CLUSTER_VARIABLES = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_CLUSTERS", "SLURM_JWT")


class Slurm:
    def __init__(self, folder: Path, settings: dict[str, Any]) -> None:
        if shutil.which("sbatch") is None:
            raise InputError("sbatch is not here. Run this on a login node, or leave out --slurm.")
        self.logs = folder / "slurm"
        self.name = f"nlnet-{digest(str(folder))}"
        self.settings = DEFAULTS | settings
        _check_times(self.settings)
        self._executor({})  # so that a misspelt setting shows before anything is written

    def __call__(self, jobs: list[Job], on_end: Callable[[Job], None]) -> None:
        log.info("Slurm's jobs go on without this command. To end them: scancel -n %s", self.name)
        log.info("Each job's output goes to the log.txt in its folder.")
        self._wait()  # for the jobs of an earlier command, which must not be submitted twice
        arrays: dict[tuple, list[Job]] = defaultdict(list)  # an array's jobs get equal resources
        for job in jobs:
            if not job.is_finished:
                arrays[tuple(_resources(job).items())].append(job)
        for resources, array in arrays.items():
            try:
                with _environment_of_jobs():
                    self._executor(dict(resources)).map_array(_SlurmTask(), array)
            except FailedJobError as error:
                raise InputError(
                    f"Slurm refuses the jobs. Set slurm.* to suit it.\n{error}"
                ) from None
        self._wait()
        for job in jobs:
            if not job.is_finished and not (job.folder / ERROR_FILE).exists():
                record_error(job.folder, f"Slurm ended the job. Its logs are in {self.logs}.")
            on_end(job)

    def _executor(self, resources: dict[str, int]) -> submitit.SlurmExecutor:
        executor = submitit.SlurmExecutor(self.logs, max_num_timeout=MOST_REQUEUES)
        if "gres" in self.settings:  # the older way to ask for GPUs, in place of ours
            resources.pop("gpus_per_node", None)
        # srun does not inherit the cores, and would let other tasks wait for one that has failed.
        srun = [f"--cpus-per-task={self.settings['cpus_per_task']}", "--kill-on-bad-exit=1"]
        srun += str(self.settings.get("srun_args", "")).split()
        parameters = resources | self.settings
        parameters.update(job_name=self.name, srun_args=srun)
        try:
            executor.update_parameters(**parameters)
        except ValueError as error:
            raise InputError(f"A slurm.* option is not valid. {error}") from None
        return executor

    def _wait(self) -> None:
        # submitit's own wait asks sacct, and never ends on a cluster without accounting.
        command = ["squeue", "--noheader", "--all", f"--name={self.name}"]
        # The user's default filters would hide jobs, which would then count as ended.
        unfiltered = {k: v for k, v in os.environ.items() if not k.startswith("SQUEUE_")}
        while True:
            queue = subprocess.run(command, capture_output=True, env=unfiltered)
            if queue.returncode != 0:
                log.warning("squeue failed, and will be asked again: %s", queue.stderr.decode())
            elif not queue.stdout:
                return
            time.sleep(POLL_SECONDS)


def _check_times(settings: dict[str, Any]) -> None:
    for key, unit in (("time", "minutes"), ("signal_delay_s", "seconds")):
        if type(settings[key]) is not int:
            raise InputError(f"slurm.{key}={settings[key]} is not valid. Give it in {unit}.")
    least = math.ceil((settings["signal_delay_s"] + LEAST_SECONDS) / 60)
    if 0 < settings["time"] < least:  # 0 is no limit
        raise InputError(
            f"With slurm.time={settings['time']}, a job would be told to stop as it starts. "
            f"Give it {least} minutes or more."
        )


@contextmanager
def _environment_of_jobs() -> Iterator[None]:
    """sbatch passes on every variable, and srun would obey those of an allocation that we are in.

    Its binding to cores, for one, fails every job that gets other cores.
    """
    names = ["SBATCH_JOB_NAME"]  # it would replace the name by which we find the jobs
    if "SLURM_JOB_ID" in os.environ:
        names += [name for name in os.environ if name.startswith(("SLURM_", "SLURMD_", "SRUN_"))]
    hidden = {
        name: os.environ.pop(name)
        for name in names
        if name in os.environ and name not in CLUSTER_VARIABLES
    }
    try:
        yield
    finally:
        os.environ.update(hidden)


def _resources(job: Job) -> dict[str, int]:
    """One task for each device."""
    trainer = job.options.trainer
    resources = {"nodes": trainer.get("num_nodes", 1), "ntasks_per_node": trainer["devices"]}
    if trainer["accelerator"] != "cpu":
        resources["gpus_per_node"] = trainer["devices"]
    return resources


class _SlurmTask(submitit.helpers.Checkpointable):
    """Slurm warns of the time limit with SIGUSR2. Save as on SIGTERM, then let submitit requeue."""

    def __call__(self, job: Job) -> None:
        is_out_of_time = False

        def save_and_stop(*_: Any) -> None:
            nonlocal is_out_of_time
            is_out_of_time = True
            signal.raise_signal(signal.SIGTERM)

        requeue: Any = signal.signal(signal.SIGUSR2, save_and_stop)  # submitit's handler
        try:
            with stop_request.handled():
                run_job(job, is_first_process=submitit.JobEnvironment().global_rank == 0)
        except Stopped:
            if not is_out_of_time:
                raise
            requeue(signal.SIGUSR2, None)
