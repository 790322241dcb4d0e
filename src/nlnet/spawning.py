"""Children that begin as a new Python, since Windows cannot fork, and on macOS that is unsafe.

This file loads no torch, so that a child can take all that its parent sends before that long wait.
Otherwise a loader's workers would start one after another.
"""

import io
import multiprocessing
import pickle
import signal
import sys
from collections import ChainMap
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from importlib import import_module
from multiprocessing.context import SpawnContext, SpawnProcess
from multiprocessing.reduction import ForkingPickler
from types import ModuleType
from typing import Any

import cloudpickle

FORKS = sys.platform == "linux"


def worker_context() -> Any:
    """The multiprocessing context for a process that reads videos.

    Python 3.14's default would put a server in between, whose death by SIGTERM ends the workers.
    """
    return multiprocessing.get_context("fork") if FORKS else Spawning()


def worker_pool(
    workers: int, enter: Callable[..., None] | None = None, *arguments: Any
) -> ProcessPoolExecutor:
    """Each process first calls `enter` with the arguments."""
    if sys.platform == "win32":
        workers = min(workers, 61)  # the most that it can wait for
    return ProcessPoolExecutor(workers, worker_context(), enter, arguments)


@contextmanager
def without_main() -> Iterator[None]:
    """A new child would first run its parent's script, which may be one that starts training."""
    main, sys.modules["__main__"] = sys.modules["__main__"], ModuleType("__main__")
    try:
        yield
    finally:
        sys.modules["__main__"] = main


class _Pickler(cloudpickle.Pickler):
    """It takes pipes and locks, and also a transform that was defined in a script or notebook."""

    def __init__(self, file: io.BytesIO) -> None:
        of_multiprocessing: Any = ForkingPickler(file).dispatch_table
        self.dispatch_table = ChainMap(of_multiprocessing, cloudpickle.Pickler.dispatch_table)
        super().__init__(file)


class _Process(SpawnProcess):
    def start(self) -> None:
        with without_main():
            super().start()

    def __reduce__(self) -> tuple[Any, ...]:
        from nlnet.plugins import imported_modules

        _Pickler(state := io.BytesIO()).dump(vars(self))
        return _arrive, (imported_modules(), state.getvalue())


def _arrive(users_modules: list[str], state: bytes) -> SpawnProcess:
    """A child's first steps."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # its parent stops it in order
    # Windows' streams for a console would fail once a job has sent its output to a log.
    for name, descriptor in (("stdout", 1), ("stderr", 2)):
        if getattr(sys, name) is not None:
            plain = io.FileIO(descriptor, "w", closefd=False)
            stream = io.TextIOWrapper(plain, "utf-8", "backslashreplace", line_buffering=True)
            setattr(sys, name, stream)
    for module in users_modules:  # which may change how clips are made, as they do after a fork
        import_module(module)
    process = SpawnProcess.__new__(SpawnProcess)
    vars(process).update(pickle.loads(state))
    return process


class Spawning(SpawnContext):
    Process = _Process
