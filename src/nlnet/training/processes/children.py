"""Child processes, for the devices of a run and for the jobs of a sweep."""

import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing import forkserver, resource_tracker
from multiprocessing.context import ForkServerContext
from types import ModuleType

import torch

CORES_VARIABLE = "NLNET_JOB_CORES"  # by which a sweep tells a job its share of the machine


def fork_server() -> ForkServerContext:
    """Its children share one import of torch and Lightning, which takes seconds, and no state.

    A terminal sends Ctrl-C to every process. These ignore it, and their parent stops them in order.

    Schedulers and `timeout` send SIGTERM to every process. The server blocks it: were it to die,
    the parent would take the children for dead, and exit before they had saved.
    """
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["nlnet.training.train"])
    resource_tracker.ensure_running()  # starting it below would unblock SIGTERM
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGTERM})
    try:
        forkserver.ensure_running()
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    return context


@contextmanager
def without_main() -> Iterator[None]:
    """A new child would first run its parent's script, which may be one that starts training."""
    main, sys.modules["__main__"] = sys.modules["__main__"], ModuleType("__main__")
    try:
        yield
    finally:
        sys.modules["__main__"] = main


def enter_child(environment: dict[str, str], threads: int) -> None:
    """The first call of a new process. It computes on `threads`, unless the user chose a number."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGINT, signal.SIGTERM})  # see `fork_server`
    os.environ.clear()
    os.environ.update(environment)
    torch.set_num_threads(int(os.environ.get("OMP_NUM_THREADS", threads)))
    # A child inherits the way it was started. It would start another server for its loader.
    multiprocessing.set_start_method(None, force=True)
    die_with_parent()


def usable_cores() -> int:
    if CORES_VARIABLE in os.environ:
        return int(os.environ[CORES_VARIABLE])
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def die_with_parent() -> None:
    """An orphan would keep its memory, or write to a folder that the restarted run has taken."""
    threading.Thread(target=_exit_after_the_parent, daemon=True).start()


def _exit_after_the_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)
