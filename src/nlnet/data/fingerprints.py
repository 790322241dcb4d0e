"""Telling videos apart by their bytes, while reading few of them. Nothing is decoded.

A prepared copy ends with its original's fingerprints, and goes by those wherever leaks are sought.
"""

import hashlib
import os
import re
import stat
import struct
import time
import zlib
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import filterfalse
from pathlib import Path
from typing import NamedTuple, TypeVar

BLOCK = 4096  # the bytes that a quick look reads, from the middle of the file
THOROUGH_BLOCKS, THOROUGH_BLOCK = 64, 2**16
SIZES = 2**31  # what is left of 63 bits beside the checksum
SLOW_SECONDS = 5e-4  # for one file. A network's disk is slower, and the system's cache far faster.
MARK, MARK_NAME = struct.Struct(">Qqq8s"), b"nlnet\0\0\1"  # an `Origin`, at a file's very end
MARKED_SIZES = 251  # A marked file is padded to a multiple of this, so few others need a look.

T = TypeVar("T")


class Origin(NamedTuple):
    size: int
    quick: int
    thorough: int


class Fingerprints:
    """A fingerprint holds a file's size and a checksum. A frame folder goes by its middle frame."""

    def __init__(self, root: Path) -> None:
        self._root = os.path.join(root.absolute(), "")
        self._sizes: dict[str, int] = {}
        self._quick: dict[str, int] = {}
        self._middles: dict[str, str] = {}  # of frame folders
        self._alike: dict[str, int] = {}  # thorough ones, where a quick look could not tell
        self._origins: dict[str, Origin | None] = {}

    def sizes(self, names: Sequence[str]) -> list[int]:
        """In bytes, with 0 for what is empty or cannot be read."""
        return _each(self._size, names, self._sizes)

    def quick(self, names: Sequence[str]) -> list[int]:
        self.sizes(names)
        return _each(self._read_middle, names, self._quick)

    def thorough(self, name: str) -> int:
        """From up to 4 MiB of a file, or 64 frames of a folder. Unlike a quick one, it is < 0."""
        path, digest = self._path(name), hashlib.blake2b(digest_size=4)
        if name in self._middles:
            frames = _frames(path)
            digest.update(b"%d" % len(frames))
            spots = [(frame, 0) for frame in frames[:: len(frames) // THOROUGH_BLOCKS + 1]]
        else:
            step = max(self._sizes[name] // THOROUGH_BLOCKS, THOROUGH_BLOCK)
            spots = [(path, start) for start in range(0, self._sizes[name], step)]
        for file, start in spots:
            digest.update(_read(file, start, THOROUGH_BLOCK))
        return ~_pack(self._sizes[name], int.from_bytes(digest.digest()))

    def origins(self, names: Sequence[str]) -> dict[str, Origin]:
        """The original's fingerprints, for each name that is a prepared copy."""
        sizes = zip(names, self.sizes(names), strict=True)
        suspects = [name for name, size in sizes if size and not size % MARKED_SIZES]
        found = zip(suspects, _each(self._read_mark, suspects, self._origins), strict=True)
        return {name: origin for name, origin in found if origin}

    def origin(self, name: str) -> Origin:
        """What a copy of this video is marked with."""
        own = Origin(self.sizes([name])[0], self.quick([name])[0], self.thorough(name))
        return self.origins([name]).get(name, own)

    def mark(self, name: str, origin: Origin) -> None:
        """Append an MP4 box that players skip. Readers of images ignore it too."""
        length = 8 + MARK.size
        length += -(self._size(name) + length) % MARKED_SIZES
        with open(self._middles.get(name) or self._path(name), "ab") as file:
            file.write(length.to_bytes(4) + b"free".ljust(length - 4 - MARK.size, b"\0"))
            file.write(MARK.pack(*origin, MARK_NAME))

    def among(self, names: Sequence[str], known: Collection[int]) -> dict[str, int]:
        """The fingerprint of each name that has a known one. Only a known size is worth a read."""
        quick, thorough = {k >> 32 for k in known if k > 0}, {~k >> 32 for k in known if k < 0}
        sizes = dict(zip(names, (size % SIZES for size in self.sizes(names)), strict=True))
        suspects = [name for name, size in sizes.items() if size in quick]
        found = list(zip(suspects, self.quick(suspects), strict=True))
        found += [(name, self.thorough(name)) for name, size in sizes.items() if size in thorough]
        for name, origin in self.origins(names).items():
            found += [(name, origin.quick), (name, origin.thorough)]
        return {name: fingerprint for name, fingerprint in found if fingerprint in known}

    def best(self, names: Sequence[str]) -> list[int]:
        """Quick ones, but thorough for the videos that `copies` could not tell apart otherwise."""
        return list(map(self._alike.get, names, self.quick(names)))

    def lasting(self, names: Sequence[str]) -> list[int]:
        """As `best`, but a prepared copy has its original's fingerprint."""
        origins = self.origins(names)
        own = iter(self.best([name for name in names if name not in origins]))
        return [self._alike.get(n, origins[n].quick) if n in origins else next(own) for n in names]

    def copies(self, names: Sequence[str]) -> dict[str, str]:
        """For each of these different names that has a twin, one name for them all.

        Only files that share their size are read.
        """
        twins: dict[str, str] = {}
        origins, sizes = self.origins(names), self.sizes(names)
        if origins:
            sizes = [origins[n].size if n in origins else self._sizes[n] for n in names]
        count = Counter(sizes)
        suspects = [n for n, size in zip(names, sizes, strict=True) if size and count[size] > 1]
        empty = [name for name, size in zip(names, sizes, strict=True) if not size]
        sets = _sharing(empty, [_inode(self._path(name)) for name in empty])  # links, not copies
        for alike in _sharing(suspects, self.lasting(suspects)):
            marks = [origins[n].thorough if n in origins else self.thorough(n) for n in alike]
            if len(set(marks)) > 1:
                self._alike.update(zip(alike, marks, strict=True))
            sets += _sharing(alike, marks)
        for same in sets:
            twins |= dict.fromkeys(same, min(same, key=len))  # clip.mp4, and not clip (1).mp4
        return twins

    def _path(self, name: str) -> str:
        return name if name[0] == "/" else self._root + name

    def _size(self, name: str) -> int:
        try:
            status = os.stat(path := self._path(name))
        except OSError:
            return 0
        if stat.S_ISREG(status.st_mode):
            return status.st_size
        if stat.S_ISDIR(status.st_mode) and (frames := _frames(path)):
            self._middles[name] = frames[len(frames) // 2]
            return self._size(self._middles[name])
        return 0

    def _read_middle(self, name: str) -> int:
        size, path = self._sizes[name], self._middles.get(name) or self._path(name)
        return size and _pack(size, zlib.crc32(_read(path, max(size - BLOCK, 0) // 2, BLOCK)))

    def _read_mark(self, name: str) -> Origin | None:
        path = self._middles.get(name) or self._path(name)
        end = _read(path, self._sizes[name] - MARK.size, MARK.size)
        return Origin(*MARK.unpack(end)[:3]) if end.endswith(MARK_NAME) else None


def _pack(size: int, checksum: int) -> int:
    return size % SIZES << 32 | checksum


def _read(path: str, start: int, length: int) -> bytes:
    try:
        file = os.open(path, os.O_RDONLY | os.O_NONBLOCK)  # a pipe must not make us wait
        try:
            return os.pread(file, length, start)
        finally:
            os.close(file)
    except OSError:  # It is then like no other file, and decoding says what is wrong with it.
        return os.fsencode(path)


def _frames(folder: str) -> list[str]:
    try:
        names = filter(re.compile(r"(?!\.).*\d").match, sorted(os.listdir(folder)))
    except OSError:
        return []
    return [f"{folder}/{name}" for name in names]


def _inode(path: str) -> Hashable:
    try:
        return os.stat(path)[stat.ST_INO : stat.ST_DEV + 1]
    except OSError:
        return path


def _sharing(names: Sequence[str], keys: Sequence[Hashable]) -> list[list[str]]:
    """The sets of two or more names with one key."""
    count, sets = Counter(keys), defaultdict(list)
    for name, key in zip(names, keys, strict=True):
        if count[key] > 1:
            sets[key].append(name)
    return list(sets.values())


def _each(look: Callable[[str], T], names: Sequence[str], known: dict[str, T]) -> list[T]:
    """Look at the files not yet known. Threads hide a slow disk's waits, but slow a fast one."""
    new = list(filterfalse(known.__contains__, names))
    done, is_slow = 0, False
    with ThreadPoolExecutor(32) as pool:
        while batch := new[done : done + (4096 if is_slow else 256)]:
            began, done = time.perf_counter(), done + len(batch)
            known.update(zip(batch, (pool.map if is_slow else map)(look, batch), strict=True))
            is_slow = not is_slow and time.perf_counter() - began > len(batch) * SLOW_SECONDS
    return list(map(known.__getitem__, names))
