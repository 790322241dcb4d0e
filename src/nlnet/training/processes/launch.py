"""One process for each device.

Lightning's own launcher runs the command line again in each child, which under `-m` would start
the whole sweep again. Here a job is prepared once and handed to its processes.
"""

import errno
import logging
import os
import pickle
from collections.abc import Callable
from multiprocessing.queues import SimpleQueue

import torch
from lightning_fabric.utilities.exceptions import MisconfigurationException
from pytorch_lightning import Trainer
from pytorch_lightning.plugins.environments import LightningEnvironment
from torch.multiprocessing.spawn import ProcessException, ProcessExitedException, start_processes

from nlnet.console import configure_console
from nlnet.errors import InputError
from nlnet.training.processes.children import enter_child, fork_server
from nlnet.training.processes.stopping import Stopped, stop_request

GRACE_SECONDS = 15  # for the other processes to end by themselves once one has
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def launched_processes() -> int:
    """How many processes torchrun or srun has started for this run. 0 if starting them is ours."""
    if torch.distributed.is_available() and torch.distributed.is_torchelastic_launched():
        return int(os.environ["WORLD_SIZE"])
    tasks = int(os.environ.get("SLURM_STEP_NUM_TASKS", 1))  # set by srun, not by sbatch
    return tasks if tasks > 1 else 0


def launch(work: Callable[[], None], trainer: Trainer) -> None:
    """Run `work` once for each of the trainer's devices."""
    with stop_request.handled():
        if trainer.world_size == 1 or launched_processes():
            _run(work)
        else:
            _run_in_children(work, trainer.world_size)


def _run(work: Callable[[], None]) -> None:
    try:
        work()
    except OSError as error:
        if error.errno not in _NO_ROOM:
            raise
        raise InputError(
            f"Cannot write to the run's folder: {error.strerror}. Any earlier checkpoint is whole. "
            "Free some space, and run the command again with that folder as run_dir."
        ) from None
    except torch.OutOfMemoryError:
        raise InputError(
            "The GPU is out of memory. Set model.checkpoint_activations=true or "
            "trainer.precision=bf16-mixed, or lower recipe.clips_per_device."
        ) from None
    except MisconfigurationException as error:  # some show only once the videos are counted
        raise InputError(f"Lightning refuses a trainer.* option: {error}") from None
    except RuntimeError:
        if stop_request.received:  # another process stopped first, and broke the connection
            raise Stopped from None
        raise


def _run_in_children(work: Callable[[], None], processes: int) -> None:
    errors = fork_server().SimpleQueue()
    environment = os.environ | {
        "WORLD_SIZE": str(processes),
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(LightningEnvironment().main_port),
    }
    threads = max(torch.get_num_threads() // processes, 1)
    # Plain pickle copies the weights. Torch's would leave all processes training the same memory.
    arguments = (pickle.dumps(work), environment, threads, errors)
    stop_request.deferred = True  # from here, so that no child is left with half its arguments
    children = start_processes(_run_child, arguments, processes, False, start_method="forkserver")
    try:
        while not children.join(timeout=0.2, grace_period=GRACE_SECONDS):
            if stop_request.received:
                for child in children.processes:
                    child.terminate()
    except ProcessException as error:
        if not errors.empty():
            raise InputError(errors.get()) from None
        if not isinstance(error, ProcessExitedException):
            raise
        if stop_request.received or error.exit_code == stop_request.exit_code:
            raise Stopped from None
        raise InputError(f"Training {error}. Check that the machine has enough memory.") from None
    finally:
        for child in children.processes:
            child.kill()


def _run_child(
    rank: int, work: bytes, environment: dict[str, str], threads: int, errors: SimpleQueue
) -> None:
    enter_child(environment | {"LOCAL_RANK": str(rank)}, threads)
    configure_console(logging.INFO if rank == 0 else logging.WARNING)
    try:
        with stop_request.handled():
            _run(pickle.loads(work))
    except InputError as error:
        errors.put(str(error))
        raise
    torch.distributed.destroy_process_group()
