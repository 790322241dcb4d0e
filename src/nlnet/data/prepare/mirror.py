"""Keeping a folder of prepared copies in step with the originals.

A copy has its original's name, whatever the suffix, so lists, groups and hold-outs stay the same.
Each is written under `UNFINISHED` and then moved to its place, so one that is there is complete.
Nothing outside `UNFINISHED` is ever deleted: what is in the way is moved to `SET_ASIDE`.
"""

import filecmp
import os
import shutil
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from filelock import FileLock, Timeout

from nlnet.data.hashes import VideoHashes
from nlnet.data.prepare.copying import (
    CopyJob,
    CopyOutcome,
    flush_to_disk,
    new_partial,
    stamp_of,
    writing_to,
)
from nlnet.data.prepare.manifest import MANIFEST, Entry, append_entry, read_manifest
from nlnet.data.prepare.record import UNFINISHED, Prepared, check_finished, read_record
from nlnet.data.sources.disk import NOT_VIDEO_SUFFIXES, is_hidden, suffix_of, walk_videos
from nlnet.data.video import open_video
from nlnet.data.video.folder import IMAGE_SUFFIXES
from nlnet.errors import InputError, VideoError

LOCK = ".nlnet-lock"
SET_ASIDE = ".nlnet-set-aside"


@dataclass
class Changes:
    videos: list[str]  # all that need a copy
    links: dict[str, str]  # further names for some of those
    lists: list[str]  # text files, which may be lists or annotations
    todo: list[CopyJob] = field(default_factory=list)  # largest first, so that cores end together
    gone: list[str] = field(default_factory=list)  # copies that have no original now


class Mirror:
    def __init__(self, source: Path, out: Path, size: int) -> None:
        self.source, self.out = Path(os.path.realpath(source)), Path(os.path.realpath(out))
        self.size = size
        self.aside = self.out / SET_ASIDE / time.strftime("%Y-%m-%d-%H%M%S")

    @contextmanager
    def updating(self) -> Iterator[Changes]:
        """The caller passes `make_copy` of each job to `put_in_place`. The rest is done here."""
        changes = self._list()
        self._check_apart([*changes.videos, *changes.links, *changes.lists])
        with writing_to(self.out), ExitStack() as held:
            self._check_out()
            self.out.mkdir(parents=True, exist_ok=True)
            try:
                held.enter_context(FileLock(self.out / LOCK, timeout=2))
            except Timeout:
                raise InputError(f"Another command is preparing {self.out}. Wait for it.") from None
            self._check_out()  # Another command may have taken it meanwhile.
            copies = VideoHashes(self.out)
            changes.todo = self._find_jobs(changes.videos, copies)
            changes.gone = self._find_gone(changes, copies)
            (self.out / UNFINISHED).mkdir(exist_ok=True)
            self._clear_partials()  # of a command that was killed
            Prepared(str(self.source), self.size).write(self.out)
            try:
                for name in changes.gone:
                    self._set_aside(name)
                yield changes
                for name, first in changes.links.items():
                    target = os.path.relpath(self.out / first, (self.out / name).parent)
                    if not self._link(name, target):
                        self._copy_unchanged(self.out / first, name)
                for name in changes.lists:
                    self._copy_unchanged(self.source / name, name)
            finally:
                self._clear_partials()
            (self.out / UNFINISHED).rmdir()

    def put_in_place(self, outcome: CopyOutcome) -> None:
        name = outcome.name
        # The old copy goes first, so that a stop cannot leave it under the new copy's entry.
        if outcome.partial and os.path.lexists(self.out / name):
            self._set_aside(name)
        if outcome.entry:
            append_entry(self.out, outcome.entry)
        if outcome.partial:
            self._place(outcome.partial, name)
        # Were a broken video left out, the hold-out would change, and no score would mention it.
        if outcome.problem and not self._link(name, str(self.source / name)):
            content = VideoHashes(self.source).content(name)
            append_entry(self.out, Entry(name, content, content, source_hash="", source_stamp=""))
            self._copy_unchanged(self.source / name, name)

    def _list(self) -> Changes:
        if not os.path.isdir(self.source):
            raise InputError(f"{self.source} is not a folder. Give the one that holds the videos.")
        self._check_apart([])
        check_finished(self.source)
        others: list[str] = []
        names = [name for name, _ in walk_videos(self.source, others)]
        videos = set(names)
        lists = []
        for name in others:
            if os.path.dirname(name) in videos:
                continue  # among a video's frames
            if _is_text(self.source / name):
                lists.append(name)
            elif suffix_of(name) not in NOT_VIDEO_SUFFIXES and _is_video(self.source / name):
                names.append(name)  # A list may name a video with any suffix.
        if not names:
            raise InputError(f"There are no videos under {self.source}. Give another folder.")
        # A video counts once under all its links, and must do so in the copy.
        real = {name: os.path.realpath(self.source / name) for name in names}
        firsts: dict[str, str] = {}
        linked = {name for name in names if real[name] != str(self.source / name)}
        for name in sorted(names, key=lambda name: (name in linked, name)):
            firsts.setdefault(real[name], name)
        links = {name: firsts[path] for name, path in real.items() if firsts[path] != name}
        return Changes(list(firsts.values()), links, lists)

    def _check_apart(self, names: list[str]) -> None:
        """Links on either side could lead a write into the originals."""
        folders = {Path()}
        for folder in set(map(os.path.dirname, names)):
            folders.update([Path(folder), *Path(folder).parents])
        read = {os.path.realpath(self.source / name) for name in names}
        read.update(os.path.realpath(self.source / inside) for inside in folders)
        around_written: set[str] = set()
        for inside in folders:
            written = Path(os.path.realpath(self.out / inside))
            around_written.update(map(str, [written, *written.parents]))
        shared = read & around_written
        if not shared:
            out = os.path.join(self.out, "")
            shared = {path for path in read if path.startswith(out)}
        if shared:
            raise InputError(
                f"The copy in {self.out} and the originals in {self.source} would share "
                f"{min(shared)}. Choose an OUT that neither lies inside VIDEOS nor holds it."
            )

    def _check_out(self) -> None:
        record = read_record(self.out)
        if record:
            if record.size != self.size:
                raise InputError(
                    f"{self.out} was prepared with --size {record.size}, not {self.size}. Give "
                    "that size to go on with it, or choose another OUT."
                )
            if os.path.isdir(record.source) and not self.source.samefile(record.source):
                raise InputError(f"{self.out} is a copy of {record.source}. Choose another OUT.")
        elif self.out.exists():
            found = [name for name in os.listdir(self.out) if not is_hidden(name)]
            if found:
                raise InputError(
                    f"{self.out} already holds other files, such as {min(found)}. "
                    "Choose a new or empty folder."
                )

    def _find_jobs(self, names: list[str], copies: VideoHashes) -> list[CopyJob]:
        """A job for each video whose copy is missing or altered, or which may have changed."""
        entries = {(e.name, e.copy.probe): e for e in read_manifest(self.out / MANIFEST)}
        sources = VideoHashes(self.source)
        originals = sources.originals(names)
        sizes = {}
        for name, extent in zip(names, sources.extents(names), strict=True):
            sizes[name] = extent.size * extent.files
        jobs = []
        for name, probe in zip(names, copies.probes(names), strict=True):
            entry = entries.get((name, probe))
            if not entry or entry.source_stamp != stamp_of(self.source / name):
                job = CopyJob(name, self.source, self.out, self.size, entry, originals.get(name))
                jobs.append(job)
        return sorted(jobs, key=lambda job: sizes[job.name], reverse=True)

    def _find_gone(self, changes: Changes, copies: VideoHashes) -> list[str]:
        wanted = {*changes.videos, *changes.links, *changes.lists}
        gone = []
        folders = [""]
        while folders:
            prefix = folders.pop()
            with suppress(PermissionError), os.scandir(self.out / prefix) as entries:
                for entry in entries:
                    name = prefix + entry.name
                    if name in wanted or is_hidden(entry.name):
                        continue
                    if self._is_copy(name, copies):
                        gone.append(name)
                    elif entry.is_dir(follow_symlinks=False):
                        folders.append(f"{name}/")
        return gone

    def _is_copy(self, name: str, copies: VideoHashes) -> bool:
        """Whether this command wrote it, and not the user."""
        path = self.out / name
        if path.is_symlink():
            target = Path(os.path.normpath(path.parent / os.readlink(path)))
            if target.is_relative_to(self.out):
                return not target.exists() or name in copies.originals([name])
            return target == self.source / name
        with suppress(OSError), os.scandir(path) as entries:
            if not all(suffix_of(e.name) in IMAGE_SUFFIXES or is_hidden(e.name) for e in entries):
                return False  # a folder, but not of frames
        return name in copies.originals([name])

    def _link(self, name: str, target: str) -> bool:
        """False where there are no links, as on exFAT and some mounts."""
        if sys.platform == "win32":  # where few users may make them
            return False
        path = self.out / name
        if path.is_symlink() and os.readlink(path) == target:
            return True
        partial = new_partial(self.out)
        try:
            partial.symlink_to(target)
        except OSError:
            return False
        self._place(partial, name)
        return True

    def _copy_unchanged(self, source: Path, name: str) -> None:
        """An empty file stands in for what cannot be read at all."""
        partial = new_partial(self.out)
        if source.is_dir():
            partial.mkdir()
            files = [file.name for file in source.iterdir() if not file.is_dir()]
            for file in files:
                _copy_file(source / file, partial / file)
            same, _, _ = filecmp.cmpfiles(partial, self.out / name, files, shallow=False)
            is_there = same == files
        elif source.exists():
            _copy_file(source, partial)
            path = self.out / name
            is_there = path.is_file() and filecmp.cmp(partial, path, shallow=False)
        else:
            return  # A link to nothing is a missing video, and is missing from the copy too.
        if not is_there:
            flush_to_disk(partial)
            self._place(partial, name)

    def _clear_partials(self) -> None:
        for partial in (self.out / UNFINISHED).iterdir():
            if partial.is_dir() and not partial.is_symlink():
                shutil.rmtree(partial)
            else:
                partial.unlink(missing_ok=True)

    def _place(self, partial: Path, name: str) -> None:
        path = self.out / name
        if os.path.lexists(path):
            self._set_aside(name)
        path.parent.mkdir(parents=True, exist_ok=True)
        partial.rename(path)

    def _set_aside(self, name: str) -> None:
        """The original may have been deleted, or the user may have added to the copy."""
        place = self.aside / name
        place.parent.mkdir(parents=True, exist_ok=True)
        while os.path.lexists(place):  # from another command in the same second
            place = place.with_name(f"{place.name}~")
        (self.out / name).rename(place)


def _copy_file(source: Path, target: Path) -> None:
    if source.is_file() and os.access(source, os.R_OK):
        shutil.copyfile(source, target)
    else:
        target.touch()


def _is_text(path: Path) -> bool:
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                head = file.read(4096)
            return b"\0" not in head and not head.startswith(b"YUV4MPEG")
    return False


def _is_video(path: Path) -> bool:
    with suppress(VideoError), open_video(path):
        return True
    return False
