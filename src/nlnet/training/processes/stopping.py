"""Requests to stop: SIGTERM from a scheduler, and SIGINT from Ctrl-C."""

import ctypes
import gc
import logging
import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from nlnet.training.processes.children import die_with_parent
from nlnet.weights.checkpoint import LAST_CHECKPOINT

log = logging.getLogger(__name__)


class Stopped(SystemExit):
    def __init__(self) -> None:
        super().__init__(stop_request.exit_code)


@dataclass
class StopRequest:
    received: int = 0  # the first signal
    deferred: bool = False  # while there is training to save, the checkpoint callback stops the run

    @property
    def exit_code(self) -> int:
        """A process that had no signal stops because another of its run had SIGTERM."""
        return 128 + (self.received or signal.SIGTERM)

    @contextmanager
    def handled(self) -> Iterator[None]:
        self.received, self.deferred = 0, False
        with ExitStack() as undo:
            if threading.current_thread() is threading.main_thread():  # no other gets signals
                self._handle(signal.SIGTERM, undo)
                if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:
                    self._handle(signal.SIGINT, undo)
                    self._defer_at_the_console(undo)
            yield

    def _handle(self, number: int, undo: ExitStack) -> None:
        previous = signal.signal(number, self._receive)
        undo.callback(signal.signal, number, previous)

    def _defer_at_the_console(self, undo: ExitStack) -> None:
        """On Windows, a Ctrl-C that reaches Python makes a wait for the loader's workers fail."""
        if sys.platform == "win32":

            @ctypes.WINFUNCTYPE(ctypes.c_int, ctypes.c_ulong)
            def intercept(event: int) -> bool:
                if event == signal.CTRL_C_EVENT and self.deferred and not self.received:
                    self.received = signal.SIGINT
                    return True
                return False  # which passes it on to Python

            set_handler = ctypes.windll.kernel32.SetConsoleCtrlHandler
            set_handler(intercept, True)
            undo.callback(set_handler, intercept, False)

    def _receive(self, number: int, _: object) -> None:
        earlier, self.received = self.received, self.received or number
        insists = earlier and number == signal.SIGINT  # a second Ctrl-C does not wait for a save
        if insists or not (earlier or self.deferred):
            raise Stopped


stop_request = StopRequest()


@contextmanager
def saying_how_to_resume(folder: Path, sweep: Path | None) -> Iterator[None]:
    try:
        yield
    except Stopped:
        if (folder / LAST_CHECKPOINT).exists():
            advice = "To go on from the checkpoint, run the same command with"
            log.info("\nStopped. %s run_dir=%s", advice, sweep or folder)
        raise


def outlive_sigterm(worker: int) -> None:
    """Keep a loader's worker alive until its own parent ends it.

    Slurm, torchrun and a terminal signal every process. A worker that died of that would make the
    training process fail before it had saved.
    """
    gc.freeze()  # the parent's garbage may hold CUDA tensors, which a forked process must not free
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if hasattr(signal, "sigwaitinfo"):  # macOS and Windows cannot tell who sent a signal
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
        threading.Thread(target=_exit_when_the_parent_asks, daemon=True).start()
    die_with_parent()  # torch's own watch misses a parent that died while the worker started


def _exit_when_the_parent_asks() -> None:
    while signal.sigwaitinfo({signal.SIGTERM}).si_pid != os.getppid():
        pass
    os._exit(0)
