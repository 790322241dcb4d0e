"""One process for each device.

Lightning's own launcher runs the command line again in each child, which in a sweep would start
every job again. Here a job is prepared once and handed to its processes.
"""

import atexit
import errno
import logging
import os
import sys
from collections.abc import Callable
from contextlib import redirect_stdout, suppress
from typing import Any, TypeVar

import cloudpickle
import torch
from lightning_fabric.plugins.environments.lightning import find_free_network_port
from lightning_fabric.utilities.distributed import _destroy_dist_connection
from lightning_fabric.utilities.exceptions import MisconfigurationException
from pytorch_lightning import Trainer
from pytorch_lightning.plugins import environments
from torch import distributed
from torch.multiprocessing.spawn import ProcessException, ProcessExitedException, start_processes

from nlnet.console import PipeSafeOutput, configure_console, is_broken_pipe
from nlnet.errors import Diverged, InputError, explained, is_gpu_full
from nlnet.models.build import BACKBONES
from nlnet.nn.registry import BLOCKS
from nlnet.plugins import load_plugins
from nlnet.spawning import without_main
from nlnet.training.processes.children import enter_child, job_context, usable_cores
from nlnet.training.processes.stopping import Stopped, stop_request

K = TypeVar("K", int, str)
V = TypeVar("V")
Work = Callable[[int], None]  # given its process's rank

GRACE_SECONDS = 15  # for the other processes to end by themselves once one has
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def launcher() -> str | None:
    """The program that started this run's processes. None if we are to start them."""
    if distributed.is_available() and distributed.is_torchelastic_launched():
        return "torchrun"
    if "SLURM_PTY_PORT" in os.environ:
        with suppress(OSError), open("/dev/tty"):
            return None  # the shell of `srun --pty`, which is alone whatever its variables say
    return "srun" if int(os.environ.get("SLURM_STEP_NUM_TASKS", 1)) > 1 else None  # not sbatch


def cluster_environment() -> environments.ClusterEnvironment:
    """Left to itself, Lightning takes a lone Slurm task for many, and misses srun in salloc."""
    if launcher() == "torchrun":
        return environments.TorchElasticEnvironment()
    return _Srun(auto_requeue=False) if launcher() else environments.LightningEnvironment()


class _Srun(environments.SLURMEnvironment):
    @staticmethod
    def _validate_srun_variables() -> None:
        """`srun -n` is as good as --ntasks-per-node, since we count the tasks ourselves."""


def cores_per_device(devices: int) -> int:
    if launcher() == "srun":  # which may have bound each task to its own cores already
        on_node = int(os.environ.get("SLURM_CPUS_ON_NODE", os.cpu_count() or 1))
        return max(min(usable_cores(), on_node // devices), 1)
    return max(usable_cores() // devices, 1)


def check_shared_folder(run_dir: str | None) -> None:
    if run_dir is None and launcher():
        raise InputError("Under torchrun or srun, set run_dir, so that all processes share it.")


def merge_processes(part: dict[K, V]) -> dict[K, V]:
    """The union of every process's dict, sorted by key. All processes must call this."""
    parts = [part]
    if distributed.is_available() and distributed.is_initialized():
        parts *= distributed.get_world_size()
        distributed.all_gather_object(parts, part)
    return dict(sorted((item for part in parts for item in part.items()), key=lambda item: item[0]))


def launch(work: Work, trainer: Trainer, plugins: list[str]) -> None:
    """Run `work` once for each of the trainer's devices."""
    if trainer.world_size > 1 and sys.platform == "win32":
        raise InputError(
            "On Windows a run has one device. Set trainer.devices=1, or use Linux or WSL. "
            "A sweep can still give each of its jobs a GPU."
        )
    with stop_request.handled():
        if trainer.world_size == 1 or launcher():
            _run(work, trainer.global_rank)
        else:
            _run_in_children(work, trainer.world_size, plugins)


def _run(work: Work, rank: int) -> None:
    configure_console(logging.WARNING if rank else None)
    try:
        with redirect_stdout(PipeSafeOutput(sys.stdout)):  # for the progress bars
            try:
                work(rank)
                # A process that exits straight after a collective can abort in gloo's thread, and
                # its launcher would then kill the first process as that writes the result.
                if distributed.is_available() and distributed.is_initialized():
                    distributed.barrier()
            except BaseException:
                # NCCL's orderly end can wait for the other processes, which wait for this one.
                atexit.unregister(_destroy_dist_connection)
                raise
    except OSError as error:
        if error.errno not in _NO_ROOM:
            if stop_request.received and is_broken_pipe(error):  # to a worker that was starting
                raise Stopped from None
            raise
        raise InputError(
            f"Cannot write to the run's folder: {error.strerror}. Any earlier checkpoint is whole. "
            "Free some space, and run the command again with that folder as run_dir."
        ) from None
    except MisconfigurationException as error:  # some show only once the videos are counted
        raise InputError(f"Lightning refuses a trainer.* option or a callback: {error}") from None
    except RuntimeError as error:
        if is_gpu_full(error):
            raise InputError(
                "The GPU is out of memory. To train, set model.checkpoint_activations=true or "
                "lower recipe.clips_per_device. To evaluate, close other programs that use it, or "
                "set trainer.accelerator=cpu."
            ) from None
        if str(error).startswith("Early stopping conditioned on"):  # a metric that there is not
            raise InputError(str(error)) from None
        if stop_request.received:  # another process stopped first, and broke the connection
            raise Stopped from None
        raise


def _run_in_children(work: Work, processes: int, plugins: list[str]) -> None:
    context = job_context()
    errors, method = context.SimpleQueue(), context.get_start_method()
    environment = os.environ | {
        "WORLD_SIZE": str(processes),
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(find_free_network_port()),  # an inherited one may be another job's
    }
    threads = max(torch.get_num_threads() // processes, 1)
    # Unlike torch's, this pickle copies tensors, and takes along a block defined in a notebook.
    packed = cloudpickle.dumps((work, dict(BLOCKS), dict(BACKBONES), plugins))
    arguments = (packed, environment, threads, errors)
    stop_request.deferred = True  # from here, so that no child is left with half its arguments
    with without_main():
        children = start_processes(_run_child, arguments, processes, False, False, method)
    try:
        while not children.join(timeout=0.2, grace_period=GRACE_SECONDS):
            if stop_request.received:
                for child in children.processes:
                    child.terminate()
    except ProcessException as error:
        if not errors.empty():
            raise errors.get() from None
        if not isinstance(error, ProcessExitedException):
            raise
        if stop_request.received or error.exit_code == stop_request.exit_code:
            raise Stopped from None
        raise InputError(f"Training {error}. Check that the machine has enough memory.") from None
    finally:
        for child in children.processes:
            child.kill()


def _run_child(rank: int, packed: bytes, environment: dict, threads: int, errors: Any) -> None:
    enter_child(environment | {"LOCAL_RANK": str(rank)}, threads)
    try:
        with stop_request.handled():
            work, blocks, backbones, plugins = cloudpickle.loads(packed)
            load_plugins(plugins)
            BLOCKS.update(blocks)
            BACKBONES.update(backbones)
            _run(work, rank)
    except Exception as error:
        if message := explained(error):
            errors.put(error if isinstance(error, Diverged) else InputError(message))
        raise
    distributed.destroy_process_group()
