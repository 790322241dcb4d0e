"""The loader that every command uses. It needs no room in /dev/shm, and says why a worker died.

Torch hands tensors over in /dev/shm, of which Docker gives 64 MB. It does so on a thread that drops
a batch that it cannot send, and the loader then waits for ever. Here a worker packs each batch
itself, so that a failure is raised. On Linux the tensors go into an anonymous file in memory, which
counts only against the limit on all memory. Other systems have no limit like that of /dev/shm.
"""

import copy
import ctypes
import io
import mmap
import multiprocessing
import os
import pickle
import re
import signal
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from multiprocessing import reduction
from multiprocessing.process import BaseProcess
from typing import Any, BinaryIO

import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, get_worker_info

from nlnet.errors import InputError

ALIGNMENT = 64  # bytes, as torch aligns a new tensor, so that kernels round both alike
DYING_SECONDS = 0.5  # a worker's connections break just before its end can be seen
# The status of a worker that torch has ended because it was no longer needed.
_DISMISSED = -signal.SIGTERM if sys.platform == "win32" else 0
_LESS_MEMORY = "Lower data.workers, or give the run more memory."

_workers: set[BaseProcess] = set()  # this process's, unless they are known to have ended well


class WorkerFailure(InputError):
    """A worker has died, has run out of memory, or has met bad input."""


class Loader(DataLoader):
    """Iterate over it within `explaining_worker_failures`."""

    def __init__(self, dataset: Dataset, collate_fn: Callable[[list], Any], **options: Any) -> None:
        super().__init__(dataset, collate_fn=partial(_collate_and_pack, collate_fn), **options)
        if self.num_workers:
            context: Any = copy.copy(self.multiprocessing_context or multiprocessing.get_context())
            context.Process = partial(_new_worker, context.Process)
            self.multiprocessing_context = context

    def check_worker_number_rationality(self) -> None:
        """Torch would warn, for each loader, of more workers than cores. The user chose them."""


def _new_worker(make: Callable[..., BaseProcess], **arguments: Any) -> BaseProcess:
    """It is noted before it starts, since it may die before the others have started."""
    _workers.difference_update([worker for worker in _workers if worker.exitcode == 0])
    _workers.add(worker := make(**arguments))
    return worker


@contextmanager
def explaining_worker_failures() -> Iterator[None]:
    """Torch raises a worker's death from a signal handler, so in whichever line is running."""
    try:
        yield
    except Exception as error:
        if message := _raised_in_worker(error) or _cause_of_death(error):
            raise WorkerFailure(message) from None
        raise
    finally:
        _workers.clear()


def _raised_in_worker(error: Exception) -> str | None:
    """Torch raises a worker's error again with its traceback as the text. A bug keeps that."""
    text = str(error)
    if "in DataLoader worker process" not in text:
        return None
    if isinstance(error, InputError):
        return text.rpartition(f"{type(error).__name__}: ")[2].strip()
    last_line = text.strip().splitlines()[-1]
    if re.search(r"MemoryError|allocate memory|not enough memory", last_line):
        return f"A loader worker ran out of memory ({last_line}). {_LESS_MEMORY}"
    return None


def _cause_of_death(error: Exception) -> str | None:
    if isinstance(error, InputError):
        return None
    deadline = time.monotonic() + DYING_SECONDS
    with suppress(RuntimeError):  # which torch's signal handler raises as one ends
        for worker in _workers:
            if worker.is_alive():
                worker.join(max(deadline - time.monotonic(), 0))
    for worker in _workers:
        status = worker.exitcode
        if status is None or status in (0, _DISMISSED):
            continue
        cause = signal.strsignal(-status) if status < 0 else f"exit status {status}"
        return (
            f"A loader worker died ({cause}). Most often, memory has run out. {_LESS_MEMORY} "
            "If a video crashes the decoder, `nlnet check-data` finds it."
        )
    return None


class _Packed:
    """What a worker sends in place of a batch. Unpickling it gives `unpack(*contents)`."""

    def __init__(self, unpack: Callable[..., Any], *contents: Any) -> None:
        self.unpack, self.contents = unpack, contents

    def __reduce__(self) -> tuple:
        return self.unpack, self.contents


def _collate_and_pack(collate: Callable[[list], Any], items: list) -> Any:
    batch = collate(items)
    if get_worker_info() is None:
        return batch
    try:
        return _pack(batch)
    except Exception as error:
        raise InputError(
            f"A loader worker cannot hand over its batch ({type(error).__name__}: {error}). "
            "Lower data.workers. With 0, nothing is handed over."
        ) from None


def _pack(batch: Any) -> _Packed:
    if sys.platform != "linux":
        return _Packed(pickle.loads, bytes(reduction.ForkingPickler.dumps(batch)))
    with _file_in_memory() as file:
        _TensorsToFile(pickled := io.BytesIO(), file).dump(batch)
        file.flush()
        if file.tell() == 0:
            return _Packed(pickle.loads, pickled.getvalue())
        return _Packed(_unpack, pickled.getvalue(), reduction.DupFd(file.fileno()))


def _unpack(pickled: bytes, handle: Any) -> Any:
    with open(handle.detach(), "r+b") as file:
        memory = mmap.mmap(file.fileno(), 0)  # which lasts as long as any of its tensors
    return _TensorsFromMemory(io.BytesIO(pickled), memory).load()


def _file_in_memory() -> BinaryIO:
    # Conda's Pythons are built without os.memfd_create.
    descriptor = ctypes.CDLL(None, use_errno=True).memfd_create(b"nlnet batch", 0)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return open(descriptor, "wb")


class _TensorsToFile(pickle.Pickler):
    """Writes each tensor's storage to a file, and pickles only its place and its layout."""

    def __init__(self, pickled: BinaryIO, file: BinaryIO) -> None:
        super().__init__(pickled)
        self.file = file

    def persistent_id(self, value: Any) -> tuple | None:
        if not isinstance(value, Tensor) or value.numel() == 0:
            return None
        storage = torch.empty(0, dtype=torch.uint8).set_(value.untyped_storage())
        self.file.write(bytes(-self.file.tell() % ALIGNMENT))
        start = self.file.tell()
        self.file.write(storage.numpy().data)
        layout = value.shape, value.stride(), value.storage_offset()
        return start, len(storage) // value.itemsize, value.dtype, layout


class _TensorsFromMemory(pickle.Unpickler):
    def __init__(self, pickled: BinaryIO, memory: mmap.mmap) -> None:
        super().__init__(pickled)
        self.memory = memory

    def persistent_load(self, place: tuple) -> Tensor:
        start, count, dtype, layout = place
        storage = torch.frombuffer(self.memory, dtype=dtype, count=count, offset=start)
        return storage.as_strided(*layout)
