"""The content hashes of a data set's videos. Each is computed once, and only if it is needed."""

import math
import os
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from nlnet.data import old_formats
from nlnet.data.content import Content, Extent, content_hash, extent_of, probe_of
from nlnet.data.prepare.manifest import Entry, manifests_above, read_manifest
from nlnet.data.video.memo import size_and_time
from nlnet.errors import VideoError
from nlnet.runs.identity import digest

# What a split's digest reads at most. A run waits for it, so larger splits are sampled.
DIGEST_VIDEOS = 10_000
DIGEST_BYTES = 512 * 2**20
SLOW_SECONDS = 5e-4  # for one file. A network's disk is slower, and the system's cache far faster.

T = TypeVar("T")


class VideoHashes:
    """Every method takes videos by their names under `root`."""

    def __init__(self, root: Path) -> None:
        # Each hash, with its video's size and time before it was read.
        self.by_path: dict[str, tuple[object, str]] = {}
        self._root = os.path.join(root.absolute(), "")
        self._extents: dict[str, Extent] = {}
        self._probes: dict[str, int] = {}
        self._hashes: dict[str, str] = {}
        self._originals: dict[str, Content | None] = {}
        self._searched: set[str] = set()  # folders, for a manifest
        self._entries: dict[int, list[Entry]] = {}  # of the manifests found, by the copy's probe

    def names(self) -> list[str]:
        """Every video that has been asked about."""
        return list(self._extents)

    def hash(self, name: str) -> str:
        """The video's `content_hash`, or "" if it cannot be read. Decoding then says why."""
        if name not in self._hashes:
            path = Path(self._path(name))
            status = size_and_time(path)
            try:
                self._hashes[name] = content_hash(path)
                self.by_path[str(path)] = status, self._hashes[name]
            except VideoError:
                self._hashes[name] = ""
        return self._hashes[name]

    def hashes_so_far(self, names: Sequence[str]) -> list[str]:
        """With "" for each video that has not been hashed yet."""
        return [self._hashes.get(name, "") for name in names]

    def extents(self, names: Sequence[str]) -> list[Extent]:
        return _read_each(lambda name: extent_of(self._path(name)), names, self._extents)

    def probes(self, names: Sequence[str]) -> list[int]:
        self.extents(names)
        return _read_each(lambda name: probe_of(self._extents[name]), names, self._probes)

    def content(self, name: str) -> Content:
        (probe,) = self.probes([name])
        return Content(self._extents[name].size, probe, self.hash(name))

    def originals(self, names: Sequence[str]) -> dict[str, Content]:
        """For each of these videos that `nlnet prepare` wrote, the video that it is a copy of."""
        new = [name for name in names if name not in self._originals]
        places = {}  # one video of each folder, and each that links to somewhere else
        for name, extent in zip(new, self.extents(new), strict=True):
            places[name if extent.is_link else name.rpartition("/")[0]] = name
        for manifest in manifests_above(map(self._path, places.values()), self._searched):
            for entry in read_manifest(manifest):
                self._entries.setdefault(entry.copy.probe, []).append(entry)
        if self._entries:
            self.probes(new)
        originals = _read_each(self._find_original, names, self._originals)
        return {name: found for name, found in zip(names, originals, strict=True) if found}

    def has_hash(self, name: str, stored: str) -> bool:
        """Whether the video has a hash that a checkpoint or a prepared folder stored."""
        if old_formats.is_old_hash(stored):
            return old_formats.old_hash(self._path(name)) == stored
        return self.hash(name) == stored

    def digest(self, names: Sequence[str]) -> str:
        """A short name for these videos' bytes, wherever they lie.

        It covers every video's size and number of frames. Where hashing all would hold a run up,
        it has the hashes and probes of evenly spaced ones.
        """
        extents = self.extents(names)
        sizes = [(extent.size, extent.files) for extent in extents]
        total_bytes = sum(size * files for size, files in sizes)
        probe_step = max(math.ceil(len(names) / DIGEST_VIDEOS), 1)
        hash_step = max(math.ceil(total_bytes / DIGEST_BYTES), probe_step)
        hashes = _read_each(self.hash, names[::hash_step], self._hashes)
        return digest([sizes, self.probes(names[::probe_step]), hashes])

    def find_copies(self, names: Sequence[str]) -> dict[str, str]:
        """For each of these different names whose video is there twice, one name for the set.

        A prepared copy counts as its original. Only videos that share a size are probed, and only
        those that share a probe are hashed.
        """
        originals = self.originals(names)
        sizes = {name: self._extents[name].size for name in names}
        for name, original in originals.items():
            sizes[name] = original.size

        suspects = [name for same in _sharing(sizes) if sizes[same[0]] for name in same]
        probes = dict(zip(suspects, self.probes(suspects), strict=True))
        for name in probes.keys() & originals.keys():
            probes[name] = originals[name].probe

        # What is empty or unreadable is the same video only as its links are.
        keys = {name: os.path.realpath(self._path(name)) for name in names if not sizes[name]}
        for alike in _sharing(probes):
            stored = [originals[name].hash for name in alike if name in originals]
            old_hashes = set(filter(old_formats.is_old_hash, stored))
            _read_each(self.hash, [name for name in alike if name not in originals], self._hashes)
            for name in alike:
                if name in originals:
                    keys[name] = originals[name].hash
                elif old_hashes:
                    keys[name] = old_formats.old_hash(self._path(name))
                else:
                    keys[name] = self.hash(name) or os.path.realpath(self._path(name))

        first_names = {}
        for same in _sharing(keys):
            shortest = min(same, key=len)  # clip.mp4, and not clip (1).mp4
            first_names.update(dict.fromkeys(same, shortest))
        return first_names

    def _path(self, name: str) -> str:
        return os.path.join(self._root, name)

    def _find_original(self, name: str) -> Content | None:
        entries = self._entries.get(self._probes.get(name, 0), [])[::-1]  # the newest first
        for entry in entries:  # A copy that has kept its name need not be hashed.
            if self._path(name).replace(os.sep, "/").endswith(f"/{entry.name}"):
                return entry.original
        for entry in entries:
            if entry.copy.size and entry.copy.hash == self.hash(name):
                return entry.original
        return old_formats.read_trailer(self._extents[name])


def _sharing(keys: Mapping[str, Hashable]) -> list[list[str]]:
    """The sets of two or more names with one key."""
    count = Counter(keys.values())
    sets = defaultdict(list)
    for name, key in keys.items():
        if count[key] > 1:
            sets[key].append(name)
    return list(sets.values())


def _read_each(read: Callable[[str], T], names: Sequence[str], known: dict[str, T]) -> list[T]:
    """`read` of each name, kept in `known`.

    Threads hide a slow disk's waits, but slow a fast one. So a few files are timed, and the many
    after them are read on threads if those were slow.
    """
    new = [name for name in names if name not in known]
    done = 0
    while done < len(new):
        few = new[done : done + 256]
        began = time.perf_counter()
        for name in few:
            known[name] = read(name)
        done += len(few)
        if done < len(new) and time.perf_counter() - began > len(few) * SLOW_SECONDS:
            many = new[done : done + 4096]
            with ThreadPoolExecutor(32) as pool:
                known.update(zip(many, pool.map(read, many), strict=True))
            done += len(many)
    return [known[name] for name in names]
