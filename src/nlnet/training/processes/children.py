"""Child processes, for the devices of a run and for the jobs of a sweep."""

import multiprocessing
import os
import signal
import threading
from multiprocessing import forkserver, resource_tracker
from multiprocessing.connection import wait
from typing import Any

from nlnet.container import allowed_cores
from nlnet.spawning import FORKS, Spawning

CORES_VARIABLE = "NLNET_JOB_CORES"  # by which a sweep tells a job its share of the machine


def job_context() -> Any:
    """The multiprocessing context for a process that trains."""
    return fork_server() if FORKS else Spawning()


def fork_server() -> Any:
    """Its children share one import of torch and Lightning, which takes seconds, and no state.

    A terminal sends Ctrl-C to every process. These ignore it, and their parent stops them in order.

    Schedulers and `timeout` send SIGTERM to every process. The server blocks it: were it to die,
    the parent would take the children for dead, and exit before they had saved.
    """
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["nlnet.training.processes.preload"])
    resource_tracker.ensure_running()  # starting it below would unblock SIGTERM
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGTERM})
    try:
        forkserver.ensure_running()
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    return context


def enter_child(environment: dict[str, str], threads: int) -> None:
    """The first call of a new process. It computes on `threads`, unless the user chose a number."""
    import torch  # late, so that the server can start while its parent loads torch

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if FORKS:  # see `fork_server`
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGINT, signal.SIGTERM})
    os.environ.clear()
    os.environ.update(environment)
    torch.set_num_threads(int(os.environ.get("OMP_NUM_THREADS", threads)))
    # A child inherits the way it was started. It would start another server for its loader.
    multiprocessing.set_start_method(None, force=True)
    die_with_parent()


def usable_cores() -> int:
    if CORES_VARIABLE in os.environ:
        return int(os.environ[CORES_VARIABLE])
    return allowed_cores()


def stop_when_closed(pipe: Any) -> None:
    """Get SIGTERM when the parent closes its end. On Windows, `terminate` kills at once."""

    def watch() -> None:
        wait([pipe])
        signal.raise_signal(signal.SIGTERM)

    threading.Thread(target=watch, daemon=True).start()


def die_with_parent() -> None:
    """An orphan would keep its memory, or write to a folder that the restarted run has taken."""
    threading.Thread(target=_exit_after_the_parent, daemon=True).start()


def _exit_after_the_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)
