"""Tensors that took long to compute, kept in a folder that all of a user's runs share.

An entry is one file, named by a digest of everything that it was computed from (`cache_keys.py`).
So no entry is ever stale, and any may be deleted at any time. A file gets its name only once it is
complete, so processes need no locks. Nothing waits for the disk: an entry that a crash or the disk
has damaged fails its checksums, and counts as absent. A run never evicts what it uses, and each
process that writes at the same time can exceed the limit by a 64th.

A file holds the length and CRC-32 of its header, that header as JSON, the CRC-32 of each row, and
the rows. A row is one item of the tensor's first axis, so a clip reads only the frames it needs.
"""

import json
import logging
import math
import multiprocessing
import os
import re
import shutil
import struct
import time
import uuid
import zlib
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from io import FileIO
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from nlnet.errors import InputError
from nlnet.files import cache_folder

log = logging.getLogger(__name__)

LIMIT_VARIABLE = "NLNET_CACHE_GB"
DEFAULT_GB = 10
# A process measures the folder again each time it has written this share of the limit. So each
# other process that writes at the same time can take the folder over its limit by that much.
SHARE_BETWEEN_SCANS = 1 / 64
MARK_USED_SECONDS = 60  # Marking an entry at every read would be slow on a network's disk.
CLOCK_SECONDS = 2  # how coarse a file's time can be

_PREFIX = struct.Struct("<II")
_CHECKSUM = struct.Struct("<I")
_OUR_FILES = re.compile(r"[0-9a-f]{64}(\.\w+\.partial)?")  # No other file is ever deleted.


class CacheEntry(NamedTuple):
    tensor: Tensor
    metadata: dict[str, Any]  # as JSON holds it; not to be changed


class DiskCache:
    """At most `limit` bytes in `folder`. It never raises: what it cannot do, it leaves undone.

    Args:
        advice: logged once, with the reason, when an entry cannot be stored. None says nothing.
        old_folder: its entries are never read, but count towards the limit until they are evicted.
    """

    def __init__(
        self, folder: Path, limit: int, advice: str | None = None, old_folder: Path | None = None
    ) -> None:
        self.folder = folder
        self.limit = limit
        self.is_full = False
        self.advice = advice
        self._folders = [folder] if old_folder is None else [folder, old_folder]
        self._opened_at = time.time()
        self._allowance = 0  # bytes that this process may write before it measures again
        self._has_warned = multiprocessing.RawValue("b", False)  # shared with loader workers

    def get(self, key: str, rows: Sequence[int] | None = None) -> CacheEntry | None:
        """The tensor, or these rows of it. None if the entry is absent or damaged."""
        if self.limit == 0:
            return None
        path = os.path.join(self.folder, key)
        try:
            with FileIO(path) as file:
                status = os.fstat(file.fileno())
                entry = _read_entry(file, key, status.st_size, rows)
        except OSError:
            return None
        if entry is None:
            _delete(path)
        elif status.st_mtime < max(self._opened_at, time.time() - MARK_USED_SECONDS):
            _mark_used(path)
        return entry

    def keep(self, key: str) -> bool:
        """Whether the entry is there. If so, this run will not evict it."""
        path = os.path.join(self.folder, key)
        if self.limit == 0 or not os.path.isfile(path):
            return False
        _mark_used(path)
        return True

    def put(self, key: str, tensor: Tensor, metadata: dict[str, Any]) -> bool:
        """Store a CPU tensor of two or more axes. Returns whether there was room."""
        parts = _encode_entry(key, tensor, metadata)
        size = sum(part.nbytes for part in parts)
        if not self.make_room(size):
            return False
        self._allowance -= size
        try:
            self._write(key, parts)
        except OSError as error:
            self._stop_writing(f"cannot be written ({error.strerror})")
            return False
        return True

    def make_room(self, size: int) -> bool:
        """Whether `size` more bytes can be stored, if need be after evicting other entries."""
        if self.is_full:
            return False
        if self.limit == 0:
            self._stop_writing("is switched off")
            return False
        if size > self._allowance:
            try:
                self._allowance = self._evict(size)
            except OSError as error:
                self._stop_writing(f"cannot be written ({error.strerror})")
                return False
        if size > self._allowance:
            self._stop_writing("is full")
            return False
        return True

    def clear(self) -> None:
        """Delete every entry, and the folder if it holds nothing else."""
        for _, _, path in _list_entries(self.folder):
            _delete(path)
        with suppress(OSError):
            self.folder.rmdir()

    def _write(self, key: str, parts: list[memoryview]) -> None:
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        # Another process may be writing the same entry. On Windows, `tempfile` would try for ever
        # in a folder that is closed to the user.
        partial = os.path.join(self.folder, f"{key}.{uuid.uuid4().hex[:12]}.partial")
        try:
            with open(partial, "xb", opener=_open_for_the_user_alone) as file:
                file.writelines(parts)
            with suppress(PermissionError):  # On Windows: the entry is there, and being read.
                os.replace(partial, self.folder / key)
        finally:
            _delete(partial)

    def _evict(self, needed: int) -> int:
        """Delete the least recently used entries. Returns how many bytes may now be written.

        What has been used since this run began stays. An epoch reads everything once, so evicting
        that would replace each entry just before it is needed again.
        """
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        entries = [entry for folder in self._folders for entry in _list_entries(folder)]
        used = sum(size for _, size, _ in entries)
        half_the_disk = (used + shutil.disk_usage(self.folder).free) // 2  # Checkpoints need some.
        capacity = min(self.limit, half_the_disk)
        wanted = max(needed, int(capacity * SHARE_BETWEEN_SCANS))
        free = capacity - used
        for last_used, size, path in sorted(entries):
            if free >= wanted or last_used >= self._opened_at - CLOCK_SECONDS:
                break
            if _delete(path):
                free += size
        return min(free, wanted)

    def _stop_writing(self, reason: str) -> None:
        self.is_full = True
        if self.advice and not self._has_warned.value:
            self._has_warned.value = True
            log.warning("The cache in %s %s. %s", self.folder, reason, self.advice)


def open_user_cache(*, quiet: bool = False) -> DiskCache:
    """The cache that holds small decoded videos and the features of frozen layers."""
    given = os.environ.get(LIMIT_VARIABLE) or DEFAULT_GB
    try:
        gigabytes = float(given)
    except ValueError:
        gigabytes = math.nan
    if not 0 <= gigabytes < math.inf:
        raise InputError(f"{LIMIT_VARIABLE}={given} is not valid. Give a number, or 0.")
    advice = (
        f"That changes no result. For faster runs, raise {LIMIT_VARIABLE} from {gigabytes:g}, "
        "or set XDG_CACHE_HOME to a folder with room."
    )
    root = cache_folder()
    return DiskCache(
        root / "tensors",
        limit=int(gigabytes * 2**30),
        advice=None if quiet else advice,
        old_folder=root / "features",  # 0.3.0's
    )


def _encode_entry(key: str, tensor: Tensor, metadata: dict[str, Any]) -> list[memoryview]:
    dtype = str(tensor.dtype).removeprefix("torch.")
    header = json.dumps({"dtype": dtype, "shape": tensor.shape, "metadata": metadata}).encode()
    prefix = _PREFIX.pack(len(header), _header_checksum(key, header))
    rows = tensor.contiguous().flatten().view(torch.uint8).view(len(tensor), -1).numpy()
    checksums = b"".join(_CHECKSUM.pack(zlib.crc32(row)) for row in rows)
    return [memoryview(prefix + header + checksums), rows.data]


def _read_entry(
    file: FileIO, key: str, file_size: int, rows: Sequence[int] | None
) -> CacheEntry | None:
    """None if any byte that is read is not the one that was written."""
    if file_size < _PREFIX.size:
        return None
    header_size, checksum = _PREFIX.unpack(file.read(_PREFIX.size))
    text = file.read(min(header_size, file_size))
    if _header_checksum(key, text) != checksum:
        return None

    dtype, row_count, row_shape, metadata = _parse_header(text)
    row_size = math.prod(row_shape) * dtype.itemsize
    first_row = _PREFIX.size + header_size + row_count * _CHECKSUM.size
    if file_size != first_row + row_count * row_size:
        return None
    checksums = file.read(row_count * _CHECKSUM.size)

    if rows is None:
        rows = range(row_count)
    # Torch aligns this as it does a tensor that was just computed, so kernels round both alike.
    tensor = torch.empty(len(rows), *row_shape, dtype=dtype)
    buffer = tensor.view(torch.uint8).numpy().reshape(-1).data
    previous_row, part = -1, buffer[:0]
    for place, row in enumerate(rows):
        previous_part, part = part, buffer[place * row_size : (place + 1) * row_size]
        if row == previous_row:  # A short clip repeats its frames.
            part[:] = previous_part
            continue
        if row != previous_row + 1:
            file.seek(first_row + row * row_size)
        file.readinto(part)
        (checksum,) = _CHECKSUM.unpack_from(checksums, row * _CHECKSUM.size)
        if zlib.crc32(part) != checksum:
            return None
        previous_row = row
    return CacheEntry(tensor, metadata)


@lru_cache(maxsize=64)  # Videos of one size and length have the same header.
def _parse_header(text: bytes) -> tuple[torch.dtype, int, list[int], dict[str, Any]]:
    header = json.loads(text)
    row_count, *row_shape = header["shape"]
    return getattr(torch, header["dtype"]), row_count, row_shape, header["metadata"]


def _header_checksum(key: str, header: bytes) -> int:
    """It covers the key too, so that one entry's file cannot pass for another's."""
    return zlib.crc32(key.encode() + header)


def _list_entries(folder: Path) -> list[tuple[float, int, str]]:
    """The time of last use, size and path of each entry, and of what killed writers have left."""
    entries = []
    with suppress(OSError), os.scandir(folder) as files:
        for file in files:
            if _OUR_FILES.fullmatch(file.name):
                with suppress(FileNotFoundError):  # Another process has evicted it.
                    status = file.stat()
                    entries.append((status.st_mtime, status.st_size, file.path))
    return entries


def _open_for_the_user_alone(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def _mark_used(path: str) -> None:
    with suppress(OSError):  # A read-only cache can still be read.
        os.utime(path)


def _delete(path: str) -> bool:
    """Whether the file is gone. Windows refuses while another process has it open."""
    try:
        Path(path).unlink(missing_ok=True)
    except OSError:
        return False
    return True
