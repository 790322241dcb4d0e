"""One process for each device.

Lightning's own launcher runs the command line again in each child, which under `-m` would start
the whole sweep again. Here a job is prepared once and handed to its processes.
"""

import logging
import os
import pickle
from collections.abc import Callable
from multiprocessing.queues import SimpleQueue

import torch
from pytorch_lightning import Trainer
from pytorch_lightning.plugins.environments import LightningEnvironment
from torch.multiprocessing.spawn import ProcessException

from nlnet.console import configure_console
from nlnet.errors import InputError


def started_by_launcher(trainer: Trainer) -> bool:
    """Whether torchrun or Slurm has already started one process for each device."""
    environment = getattr(trainer.strategy, "cluster_environment", None)
    return environment is not None and environment.creates_processes_externally


def launch(work: Callable[[], None], trainer: Trainer) -> None:
    """Run `work` once for each of the trainer's devices."""
    if trainer.world_size == 1 or started_by_launcher(trainer):
        return work()
    if trainer.num_nodes > 1:
        raise InputError("trainer.num_nodes above 1 needs a launcher. Use torchrun or srun.")

    errors = torch.multiprocessing.get_context("spawn").SimpleQueue()
    # Plain pickle copies the weights. Torch's would leave all processes training the same memory.
    arguments = (pickle.dumps(work), trainer.world_size, LightningEnvironment().main_port, errors)
    try:
        torch.multiprocessing.spawn(_run_process, arguments, nprocs=trainer.world_size)
    except ProcessException:
        if errors.empty():
            raise
        raise InputError(errors.get()) from None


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
        pickle.loads(work)()
    except InputError as error:
        errors.put(str(error))
        raise
