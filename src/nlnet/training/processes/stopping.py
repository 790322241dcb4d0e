"""Requests to stop: SIGTERM from a scheduler, and SIGINT from Ctrl-C."""

import gc
import logging
import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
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
        previous = {}
        if threading.current_thread() is threading.main_thread():  # no other gets signals
            previous[signal.SIGTERM] = signal.signal(signal.SIGTERM, self._receive)
            if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:
                previous[signal.SIGINT] = signal.signal(signal.SIGINT, self._receive)
        try:
            yield
        finally:
            for number, handler in previous.items():
                signal.signal(number, handler)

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
    if hasattr(signal, "sigwaitinfo"):  # macOS cannot tell who sent a signal
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
        threading.Thread(target=_exit_when_the_parent_asks, daemon=True).start()
    die_with_parent()  # torch's own watch misses a parent that died while the worker started


def _exit_when_the_parent_asks() -> None:
    while signal.sigwaitinfo({signal.SIGTERM}).si_pid != os.getppid():
        pass
    os._exit(0)
