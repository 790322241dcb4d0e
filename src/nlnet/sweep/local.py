"""Jobs on this machine, each with its share of the GPUs and cores."""

import logging
import os
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess
from typing import Any

import torch

from nlnet.options.resolve import accelerator, measure
from nlnet.runs.folder import record_error
from nlnet.sweep.jobs import Job
from nlnet.sweep.run import run_job
from nlnet.training.processes.children import (
    CORES_VARIABLE,
    enter_child,
    job_context,
    stop_when_closed,
    usable_cores,
)
from nlnet.training.processes.stopping import stop_request

log = logging.getLogger(__name__)

PROGRESS_SECONDS = 30  # between the lines that say how far each running job is
SMALL_PASS = 10**9  # multiply-adds of a micro-batch, below which more threads hardly help
MOST_SMALL_JOBS = 8  # at once, unless the user asks for more, since each takes memory
_KILLED = -9  # the status after SIGKILL, which Windows has no name for
_TAIL_BYTES = 4096  # of a log, which hold its last line


def share_gpus(
    gpus: list[str], trainers: list[dict[str, Any]], jobs: int | None
) -> list[str | None]:
    """CUDA_VISIBLE_DEVICES for each job that runs at once. None leaves it as it is.

    By default there are as many jobs as have GPUs to themselves. More `jobs` than that share them.
    """
    wanted = [trainer["devices"] for trainer in trainers]
    on_gpus = gpus and any(trainer["accelerator"] != "cpu" for trainer in trainers)
    if not on_gpus or any(type(count) is not int or count < 1 for count in wanted):
        return [None] * (jobs or 1)  # a list of GPUs, or all of them, is the user's choice
    each = max(wanted)
    sets = [",".join(gpus[k : k + each]) for k in range(0, len(gpus) - each + 1, each)]
    return [sets[slot % len(sets)] for slot in range(jobs or len(sets))]


@dataclass
class RunningJob:
    job: Job
    process: BaseProcess
    lifeline: Any  # a pipe, whose closing tells the job to save and stop
    gpus: str | None
    last_line: str  # of its log, when we last looked


class LocalPool:
    def __init__(self, at_once: int | None) -> None:
        self.at_once = at_once
        self._multiply_adds: dict[str, int] = {}  # of a clip, for each network

    def slots(self, jobs: list[Job]) -> list[str | None]:
        """The GPUs of each job that runs at once. Small jobs on a CPU get a core each."""
        wanted = self.at_once
        if all(map(self._has_one_thread, jobs)):
            threads = int(os.environ.get("OMP_NUM_THREADS", 1))
            wanted = min(max(usable_cores() // threads, 1), MOST_SMALL_JOBS)
        trainers = [job.options.trainer for job in jobs]
        return share_gpus(_visible_gpus(), trainers, wanted)[: len(jobs)]

    def _has_one_thread(self, job: Job) -> bool:
        """It does not depend on the other jobs, since sums round by the number of threads."""
        plan = job.plan
        if self.at_once or accelerator(job.options.trainer) != "cpu" or plan.batch.devices > 1:
            return False
        network = plan.model, plan.preprocessing.frames, job.options.recipe.crop
        key = repr(network)
        if key not in self._multiply_adds:
            self._multiply_adds[key] = sum(layer.multiply_adds for layer in measure(*network))
        return self._multiply_adds[key] * plan.batch.clips_per_pass < SMALL_PASS

    def __call__(self, jobs: list[Job], on_end: Callable[[Job], None]) -> None:
        free_gpus = self.slots(jobs)
        at_once = len(free_gpus)
        # Any other job that runs alone gets the threads of `nlnet train`.
        shared_threads = max(torch.get_num_threads() // max(at_once, 1), 1)
        waiting = deque(jobs)
        running: dict[int, RunningJob] = {}  # by the handle that is ready once its process ends
        next_report = time.monotonic() + PROGRESS_SECONDS

        with stop_request.handled():
            try:
                while waiting or running:
                    while waiting and free_gpus:
                        job = waiting.popleft()
                        threads = 1 if self._has_one_thread(job) else shared_threads
                        started = _start(job, free_gpus.pop(0), at_once, threads)
                        running[started.process.sentinel] = started

                    ready = wait(list(running), timeout=max(next_report - time.monotonic(), 0))
                    for handle in list(running):
                        if handle in ready:
                            ended = running.pop(handle)
                            free_gpus.append(ended.gpus)
                            _record_exit(ended)
                            on_end(ended.job)

                    if time.monotonic() >= next_report:
                        _report_progress(list(running.values()))
                        next_report = time.monotonic() + PROGRESS_SECONDS
            except BaseException:  # such as Ctrl-C or SIGTERM
                for each in running.values():
                    each.lifeline.close()
                log.warning("\nThe running jobs save and stop. To go on, run the same command.")
                for each in running.values():
                    each.process.join()
                raise


def _start(job: Job, gpus: str | None, at_once: int, threads: int) -> RunningJob:
    environment = dict(os.environ)
    environment[CORES_VARIABLE] = str(max(usable_cores() // at_once, 1))
    if gpus is not None:
        environment["CUDA_VISIBLE_DEVICES"] = gpus

    log.info("Starting %s. Its output goes to %s", job.name, job.log_file)
    earlier_line = _last_line(job)  # from an attempt that was stopped
    context = job_context()
    its_end, lifeline = context.Pipe(duplex=False)
    with its_end:
        process = context.Process(target=_run_in_child, args=(job, environment, threads, its_end))
        process.start()
    return RunningJob(job, process, lifeline, gpus, earlier_line)


def _run_in_child(job: Job, environment: dict[str, str], threads: int, lifeline: Any) -> None:
    enter_child(environment, threads)
    stop_when_closed(lifeline)
    run_job(job)


def _record_exit(ended: RunningJob) -> None:
    """A job that fails with status 1 has recorded its reason itself."""
    ended.process.join()
    ended.lifeline.close()
    status = ended.process.exitcode
    if status == _KILLED:
        record_error(ended.job.folder, "The job was killed, as happens when memory runs out.")
    elif status not in (0, 1):
        record_error(ended.job.folder, f"The job ended with status {status}.")


def _report_progress(running: list[RunningJob]) -> None:
    for each in running:
        line = _last_line(each.job)
        if line != each.last_line:
            log.info("  %s: %s", each.job.name, line)
            each.last_line = line


def _last_line(job: Job) -> str:
    try:
        with job.log_file.open("rb") as file:
            size = file.seek(0, os.SEEK_END)
            file.seek(max(size - _TAIL_BYTES, 0))
            tail = file.read().decode("utf-8", errors="replace")
    except OSError:  # the job has not written yet
        return ""
    lines = tail.strip().splitlines()
    return lines[-1] if lines else ""


def _visible_gpus() -> list[str]:
    count = torch.cuda.device_count()
    named = os.environ.get("CUDA_VISIBLE_DEVICES")
    return named.split(",")[:count] if named else [str(number) for number in range(count)]
