"""Keeping a folder of prepared copies in step with the originals.

A copy has its original's name, whatever the suffix, so lists, groups and hold-outs stay the same.
Each is written under `UNFINISHED` and then moved to its place, so one that is there is whole.
"""

import filecmp
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from filelock import FileLock, Timeout

from nlnet.data.fingerprints import Fingerprints
from nlnet.data.prepare.encode import encode_video, scale_frames
from nlnet.data.prepare.record import UNFINISHED, Prepared, check_finished, read_record
from nlnet.data.sources.disk import NOT_VIDEO_SUFFIXES, is_hidden, suffix_of, walk_videos
from nlnet.data.video import open_video
from nlnet.data.video.folder import IMAGE_SUFFIXES
from nlnet.errors import InputError, VideoError

LOCK = ".nlnet-lock"
SET_ASIDE = ".nlnet-set-aside"


@dataclass
class Changes:
    videos: list[str]  # all that need a copy of their own
    links: dict[str, str]  # further names for some of those
    lists: list[str]  # text files, which may be lists or annotations
    todo: list[str] = field(default_factory=list)  # the largest first, so that cores end together
    gone: list[str] = field(default_factory=list)  # copies that have no original now


class Mirror:
    def __init__(self, source: Path, out: Path, size: int) -> None:
        self.source, self.out = Path(os.path.realpath(source)), Path(os.path.realpath(out))
        self.size = size
        self.aside = self.out / SET_ASIDE / time.strftime("%Y-%m-%d-%H%M%S")

    @contextmanager
    def updating(self) -> Iterator[Changes]:
        """The caller passes each name in `todo` to `prepare`. The rest is done here."""
        changes = self._list()
        self._check_apart([*changes.videos, *changes.links, *changes.lists])
        with self._writing(), ExitStack() as held:
            self._check_out()
            self.out.mkdir(parents=True, exist_ok=True)
            try:
                held.enter_context(FileLock(self.out / LOCK, timeout=2))
            except Timeout:
                raise InputError(f"Another command is preparing {self.out}. Wait for it.") from None
            self._check_out()  # Another command may have taken it meanwhile.
            self._compare(changes)
            (self.out / UNFINISHED).mkdir(exist_ok=True)
            self._clear_partials()  # of a command that was killed
            Prepared(str(self.source), self.size).write(self.out)
            try:
                for name in changes.gone:
                    self._set_aside(name)
                yield changes
                for name, first in changes.links.items():
                    self._link(name, os.path.relpath(self.out / first, (self.out / name).parent))
                for name in changes.lists:
                    self._copy_list(name)
            finally:
                self._clear_partials()
            (self.out / UNFINISHED).rmdir()

    def prepare(self, name: str) -> str | None:
        """Write one copy, or return what is wrong with the original."""
        source, partial = self.source / name, self._partial()
        with self._writing():
            origin = Fingerprints(self.source).origin(name)
            try:
                write = scale_frames if os.path.isdir(source) else encode_video
                write(str(source), partial, self.size)
            except VideoError as error:
                # Were it left out, the hold-out would change, and no score would mention it.
                with suppress(PermissionError):  # as on exFAT, which has no links
                    self._link(name, str(source))
                return error.reason
            Fingerprints(partial.parent).mark(partial.name, origin)
            # A copy of another video under this name may be all that is left of that one.
            if self._is_copy(name) and Fingerprints(self.out).origin(name) == origin:
                _remove(self.out / name)
            self._place(partial, name)
        return None

    def _list(self) -> Changes:
        if not os.path.isdir(self.source):
            raise InputError(f"{self.source} is not a folder. Give the one that holds the videos.")
        self._check_apart([])
        check_finished(self.source)
        others: list[str] = []
        names = [name for name, _ in walk_videos(self.source, others)]
        videos, lists = set(names), []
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
        for name in sorted(names, key=lambda name: (real[name] != f"{self.source}/{name}", name)):
            firsts.setdefault(real[name], name)
        links = {name: firsts[path] for name, path in real.items() if firsts[path] != name}
        return Changes(list(firsts.values()), links, lists)

    def _check_apart(self, names: list[str]) -> None:
        """Links on either side could lead a write into the originals."""
        folders = {"", *(str(up) for n in set(map(os.path.dirname, names)) for up in _up(n))}
        read = {os.path.realpath(self.source / name) for name in (*folders, *names)}
        written = {os.path.realpath(self.out / folder) for folder in folders}
        inside = read & {str(up) for path in written for up in _up(path)}
        if shared := inside or {path for path in read if f"{path}/".startswith(f"{self.out}/")}:
            raise InputError(
                f"The copy in {self.out} and the originals in {self.source} would share "
                f"{min(shared)}. Choose an OUT that neither lies inside VIDEOS nor holds it."
            )

    def _check_out(self) -> None:
        if record := read_record(self.out):
            if record.size != self.size:
                raise InputError(
                    f"{self.out} was prepared with --size {record.size}, not {self.size}. Give "
                    "that size to go on with it, or choose another OUT."
                )
            if os.path.isdir(record.source) and not self.source.samefile(record.source):
                raise InputError(f"{self.out} is a copy of {record.source}. Choose another OUT.")
        elif self.out.exists() and (
            found := [n for n in os.listdir(self.out) if not is_hidden(n) and n != "lost+found"]
        ):
            raise InputError(
                f"{self.out} already holds other files, such as {min(found)}. "
                "Choose a new or empty folder."
            )

    def _compare(self, changes: Changes) -> None:
        originals, copies = Fingerprints(self.source), Fingerprints(self.out)
        made_from = copies.origins(changes.videos)
        now = dict(zip(made_from, originals.lasting(list(made_from)), strict=True))
        sizes = dict(zip(changes.videos, originals.sizes(changes.videos), strict=True))
        for name in sorted(changes.videos, key=sizes.__getitem__, reverse=True):
            is_same = name in made_from and made_from[name].quick == now[name]
            if not (is_same and self._is_newer(name)):
                changes.todo.append(name)

        wanted = {*changes.videos, *changes.links, *changes.lists}
        for folder, subfolders, files in os.walk(self.out):
            prefix = folder[len(str(self.out)) + 1 :] + "/" * (folder != str(self.out))
            new = [n for n in subfolders + files if prefix + n not in wanted and not is_hidden(n)]
            gone = [n for n in new if self._is_copy(prefix + n)]
            changes.gone += [prefix + name for name in gone]
            subfolders[:] = set(subfolders) & set(new) - set(gone)

    def _is_copy(self, name: str) -> bool:
        """Whether this command wrote it, and not the user."""
        if (path := self.out / name).is_symlink():
            first = Path(os.path.normpath(path.parent / os.readlink(path)))
            leads_to_copy = first.is_relative_to(self.out) and (
                not first.exists() or bool(Fingerprints(self.out).origins([name]))
            )
            return leads_to_copy or first == self.source / name
        with suppress(OSError), os.scandir(path) as entries:
            if not all(suffix_of(e.name) in IMAGE_SUFFIXES or is_hidden(e.name) for e in entries):
                return False  # a folder, but not of frames
        return bool(Fingerprints(self.out).origins([name]))

    def _is_newer(self, name: str) -> bool:
        """Than the original's last change. Unlike its mtime, no program can set its ctime back."""
        source, copy = self.source / name, self.out / name
        try:
            parts = [source, *source.iterdir()] if source.is_dir() else [source]
            changed = max(part.stat().st_ctime_ns for part in parts)
            return not copy.is_symlink() and copy.stat().st_mtime_ns >= changed
        except OSError:
            return False

    def _copy_list(self, name: str) -> None:
        source, copy = self.source / name, self.out / name
        if not (copy.is_file() and filecmp.cmp(source, copy, shallow=False)):
            self._place(shutil.copyfile(source, self._partial()), name)

    def _link(self, name: str, target: str) -> None:
        path = self.out / name
        if not (path.is_symlink() and os.readlink(path) == target):
            (partial := self._partial()).symlink_to(target)
            self._place(partial, name)

    def _partial(self) -> Path:
        _remove(partial := self.out / UNFINISHED / str(os.getpid()))
        return partial

    def _clear_partials(self) -> None:
        for partial in (self.out / UNFINISHED).iterdir():
            _remove(partial)

    def _place(self, partial: Path, name: str) -> None:
        if not partial.is_symlink():  # After a power cut, a file in its place must be whole too.
            for path in partial.iterdir() if partial.is_dir() else [partial]:
                with path.open("rb+") as file:
                    os.fsync(file.fileno())
        if os.path.lexists(path := self.out / name):
            self._set_aside(name)
        path.parent.mkdir(parents=True, exist_ok=True)
        partial.rename(path)

    def _set_aside(self, name: str) -> None:
        """The original may have been deleted, or a list edited in the copy, so nothing is lost."""
        (self.aside / name).parent.mkdir(parents=True, exist_ok=True)
        (self.out / name).rename(self.aside / name)

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise InputError(
                f"{self.out} cannot be written ({error.strerror}). Fix that and run the command "
                "again, which keeps the finished videos, or choose another OUT."
            ) from None


def _up(folder: str) -> list[Path]:
    return [Path(folder), *Path(folder).parents]


def _is_text(path: Path) -> bool:
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return b"\0" not in (head := file.read(4096)) and not head.startswith(b"YUV4MPEG")
    return False


def _is_video(path: Path) -> bool:
    with suppress(VideoError), open_video(path):
        return True
    return False


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
