"""One process for each device.

Lightning's own launcher runs the command line again in each child, which under `-m` would start
the whole sweep again. Here a job is prepared once and handed to its processes.
"""

import logging
import os
import pickle
import signal
import sys
from collections.abc import Callable
from multiprocessing.queues import SimpleQueue

import torch
from pytorch_lightning import Trainer
from pytorch_lightning.plugins.environments import LightningEnvironment
from pytorch_lightning.utilities.exceptions import SIGTERMException
from torch.multiprocessing.spawn import ProcessException, ProcessExitedException

from nlnet.console import configure_console
from nlnet.errors import InputError


def launched_processes() -> int:
    """How many processes torchrun or srun has started for this run. 0 if starting them is ours."""
    if torch.distributed.is_available() and torch.distributed.is_torchelastic_launched():
        return int(os.environ["WORLD_SIZE"])
    tasks = int(os.environ.get("SLURM_STEP_NUM_TASKS", 1))  # set by srun, not by sbatch
    return tasks if tasks > 1 else 0


def launch(work: Callable[[], None], trainer: Trainer) -> None:
    """Run `work` once for each of the trainer's devices."""
    if trainer.world_size == 1 or launched_processes():
        return _run(work)

    errors = torch.multiprocessing.get_context("spawn").SimpleQueue()
    # Plain pickle copies the weights. Torch's would leave all processes training the same memory.
    arguments = (pickle.dumps(work), trainer.world_size, LightningEnvironment().main_port, errors)
    try:
        torch.multiprocessing.spawn(_run_process, arguments, nprocs=trainer.world_size)
    except ProcessException as error:
        if not errors.empty():
            raise InputError(errors.get()) from None
        if isinstance(error, ProcessExitedException):
            sys.exit(f"Error: {error}.")
        raise


def _run(work: Callable[[], None]) -> None:
    try:
        work()
    except SIGTERMException:  # Lightning would exit with 0, which reads as a finished run
        print("Stopped by SIGTERM before the end.", file=sys.stderr)
        sys.exit(128 + signal.SIGTERM)


def _run_process(rank: int, work: bytes, processes: int, port: int, errors: SimpleQueue) -> None:
    os.environ.update(
        LOCAL_RANK=str(rank),
        WORLD_SIZE=str(processes),
        MASTER_ADDR="127.0.0.1",
        MASTER_PORT=str(port),
    )
    # A spawned process would spawn its loader's workers too, and each would import torch anew.
    torch.multiprocessing.set_start_method(None, force=True)
    configure_console(logging.INFO if rank == 0 else logging.WARNING)
    try:
        _run(pickle.loads(work))
    except InputError as error:
        errors.put(str(error))
        raise
