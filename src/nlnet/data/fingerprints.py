"""Telling videos apart by their bytes, while reading few of them. Nothing is decoded."""

import hashlib
import os
import re
import stat
import time
import zlib
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import filterfalse
from pathlib import Path

BLOCK = 4096  # the bytes that a quick look reads, from the middle of the file
THOROUGH_BLOCKS, THOROUGH_BLOCK = 64, 2**16
SIZES = 2**31  # what is left of 63 bits beside the checksum
SLOW_SECONDS = 5e-4  # for one file. A network's disk is slower, and the system's cache far faster.


class Fingerprints:
    """A fingerprint holds a file's size and a checksum. A frame folder goes by its middle frame."""

    def __init__(self, root: Path) -> None:
        self._root = os.path.join(root.absolute(), "")
        self._sizes: dict[str, int] = {}
        self._quick: dict[str, int] = {}
        self._middles: dict[str, str] = {}  # of frame folders
        self._alike: dict[str, int] = {}  # thorough ones, where a quick look could not tell

    def sizes(self, names: Sequence[str]) -> list[int]:
        """0 for what is empty or cannot be read."""
        return _each(self._size, names, self._sizes)

    def quick(self, names: Sequence[str]) -> list[int]:
        self.sizes(names)
        return _each(self._read_middle, names, self._quick)

    def thorough(self, name: str) -> int:
        """Of a whole file up to 4 MiB, and of that much of a longer one. It is negative."""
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

    def among(self, names: Sequence[str], known: Collection[int]) -> dict[str, int]:
        """The fingerprint of each name that has a known one. Only a known size is worth a read."""
        quick, thorough = {k >> 32 for k in known if k > 0}, {~k >> 32 for k in known if k < 0}
        sizes = dict(zip(names, (size % SIZES for size in self.sizes(names)), strict=True))
        suspects = [name for name, size in sizes.items() if size in quick]
        found = list(zip(suspects, self.quick(suspects), strict=True))
        found += [(name, self.thorough(name)) for name, size in sizes.items() if size in thorough]
        return {name: fingerprint for name, fingerprint in found if fingerprint in known}

    def best(self, names: Sequence[str]) -> list[int]:
        """Quick ones, but thorough for the videos that `copies` could not tell apart otherwise."""
        return list(map(self._alike.get, names, self.quick(names)))

    def copies(self, names: Sequence[str]) -> dict[str, str]:
        """For each of these different names that has a twin, one name for them all.

        Only files that share their size are read.
        """
        twins: dict[str, str] = {}
        sizes = self.sizes(names)
        count = Counter(sizes)
        suspects = [n for n, size in zip(names, sizes, strict=True) if size and count[size] > 1]
        empty = [name for name, size in zip(names, sizes, strict=True) if not size]
        sets = _sharing(empty, [_inode(self._path(name)) for name in empty])  # links, not copies
        for alike in _sharing(suspects, self.quick(suspects)):
            marks = list(map(self.thorough, alike))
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


def _each(look: Callable[[str], int], names: Sequence[str], known: dict[str, int]) -> list[int]:
    """Look at the files not yet known. Threads hide a slow disk's waits, but slow a fast one."""
    new = list(filterfalse(known.__contains__, names))
    done, is_slow = 0, False
    with ThreadPoolExecutor(32) as pool:
        while batch := new[done : done + (4096 if is_slow else 256)]:
            began, done = time.perf_counter(), done + len(batch)
            known.update(zip(batch, (pool.map if is_slow else map)(look, batch), strict=True))
            is_slow = not is_slow and time.perf_counter() - began > len(batch) * SLOW_SECONDS
    return list(map(known.__getitem__, names))
