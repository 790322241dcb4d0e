"""Jobs on this machine, each with its share of the GPUs and cores."""

import logging
import os
import signal
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, as_completed
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess
from queue import SimpleQueue
from typing import Any

import torch

from nlnet.runs.folder import record_error
from nlnet.sweep.jobs import Job
from nlnet.sweep.run import run_job
from nlnet.training.processes.children import CORES_VARIABLE, enter_child, fork_server, usable_cores
from nlnet.training.processes.stopping import stop_request

log = logging.getLogger(__name__)


def share_gpus(
    gpus: list[str], trainers: list[dict[str, Any]], jobs: int | None
) -> list[str | None]:
    """CUDA_VISIBLE_DEVICES for each job that runs at once. None leaves it as it is.

    By default there are as many jobs as have GPUs of their own. More `jobs` than that share them.
    """
    wanted = [trainer["devices"] for trainer in trainers]
    on_gpus = gpus and any(trainer["accelerator"] != "cpu" for trainer in trainers)
    if not on_gpus or any(type(count) is not int or count < 1 for count in wanted):
        return [None] * (jobs or 1)  # a list of GPUs, or all of them, is the user's own choice
    each = max(wanted)
    sets = [",".join(gpus[k : k + each]) for k in range(0, len(gpus) - each + 1, each)]
    return [sets[slot % len(sets)] for slot in range(jobs or len(sets))]


class LocalPool:
    def __init__(self, at_once: int | None) -> None:
        self.at_once = at_once
        self._running: set[BaseProcess] = set()
        self._stopping = False
        # Starting a process polls the others, and only one thread may read an exit status.
        self._lock = threading.Lock()

    def __call__(self, jobs: list[Job], on_end: Callable[[Job], None]) -> None:
        self._server = fork_server()
        trainers = [job.options.trainer for job in jobs]
        shares = share_gpus(_visible_gpus(), trainers, self.at_once)[: len(jobs)]
        cores = max(usable_cores() // len(shares), 1)
        # Sums round by the number of threads, so one job at a time gets those of `nlnet train`.
        threads = max(torch.get_num_threads() // len(shares), 1)
        given = cores, threads
        free: SimpleQueue[str | None] = SimpleQueue()
        for share in shares:
            free.put(share)

        with stop_request.handled(), ThreadPoolExecutor(len(shares)) as pool:
            try:
                for done in as_completed(pool.submit(self._run, job, free, given) for job in jobs):
                    on_end(done.result())
            except BaseException:  # Ctrl-C or SIGTERM: the running jobs save and stop
                with self._lock:
                    self._stopping = True
                    for process in self._running:
                        process.terminate()
                log.warning("\nThe running jobs save and stop. To go on, run the same command.")
                raise

    def _run(self, job: Job, free: "SimpleQueue[str | None]", given: tuple) -> Job:
        gpus = free.get()
        try:
            environment = os.environ | ({} if gpus is None else {"CUDA_VISIBLE_DEVICES": gpus})
            process = self._server.Process(target=_enter, args=(job, environment, *given))
            with self._lock:
                if self._stopping:
                    return job
                process.start()
                self._running.add(process)
            wait([process.sentinel])
            with self._lock:
                process.join()
                self._running.remove(process)
        finally:
            free.put(gpus)
        if (code := process.exitcode) not in (0, 1) and not self._stopping:
            killed = "was killed, as happens when memory runs out"
            how = killed if code == -signal.SIGKILL else f"ended with status {code}"
            record_error(job.folder, f"The job {how}.")
        return job


def _enter(job: Job, environment: dict[str, str], cores: int, threads: int) -> None:
    enter_child(environment | {CORES_VARIABLE: str(cores)}, threads)
    run_job(job)


def _visible_gpus() -> list[str]:
    count = torch.cuda.device_count()
    named = os.environ.get("CUDA_VISIBLE_DEVICES")
    return named.split(",")[:count] if named else [str(number) for number in range(count)]
