"""Writing files whole or not at all, and checking an output's path before the work."""

import csv
import io
import logging
import os
import re
import sys
import time
import uuid
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

from nlnet.errors import InputError

log = logging.getLogger(__name__)

T = TypeVar("T")
BUSY_SECONDS = 3600  # how long a write waits for another program to close the file
QUIET_SECONDS = 2  # the part of that in which it says nothing, as for a virus scanner


def cache_folder() -> Path:
    """The same on every system, as those of torch and Hugging Face are."""
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "nlnet")


def write_whole(path: Path, contents: bytes | memoryview | str) -> None:
    """A reader finds the old file or the new one, whole, also after a crash or on a full disk."""
    if isinstance(contents, str):
        contents = contents.encode(errors="backslashreplace")
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name[:60]}.partial")
    try:
        with partial.open("wb") as file:
            file.write(contents)
            file.flush()
            os.fsync(file.fileno())
        when_closed(path, lambda: partial.replace(path))
    finally:
        with suppress(OSError):
            partial.unlink()


def when_closed(path: Path, write: Callable[[], T]) -> T:
    """Windows refuses to replace a file that another program has open, such as a spreadsheet."""
    began, has_warned = time.monotonic(), False
    while True:
        try:
            return write()
        except PermissionError:
            waited = time.monotonic() - began
            is_read_only = not os.access(path if path.exists() else path.parent, os.W_OK)
            if sys.platform != "win32" or is_read_only or path.is_dir() or waited > BUSY_SECONDS:
                raise
            if waited > QUIET_SECONDS and not has_warned:
                log.warning("Waiting to write %s. Close any program that has it open.", path)
                has_warned = True
        time.sleep(0.1)


def check_output(
    path: Path,
    option: str,
    suffixes: Collection[str],
    *,
    inputs: Iterable[str | Path] = (),
    overwrite: bool | None = None,
) -> None:
    """Refuse a path given as `option`. `overwrite` is None if the command has no such flag."""
    with writing(path):
        with suppress(FileNotFoundError):
            path.stat()  # which, unlike is_dir, raises for a name that is too long
        if path.is_dir():
            example = path / f"result{next(iter(suffixes), '')}"
            raise InputError(f"{option} {path} is a folder. Name a file, such as {example}.")
        if suffixes and path.suffix.lower() not in suffixes:
            raise InputError(f"{option} {path} must end in {' or '.join(suffixes)}.")
        if path.exists() and any(os.path.exists(name) and path.samefile(name) for name in inputs):
            raise InputError(f"{option} {path} is one of the inputs. Choose another name.")
        if os.path.lexists(path) and not overwrite:
            remedy = "move that file away" if overwrite is None else "add --overwrite"
            raise InputError(f"{path} already exists. Choose another {option}, or {remedy}.")
        _try_writing(path.name, next(filter(os.path.lexists, path.absolute().parents)))


def _try_writing(name: str, folder: Path) -> None:
    """On Windows, `tempfile` would try for ever in a folder that is closed to the user."""
    trial = folder / f".{uuid.uuid4().hex[:8]}"
    trial.mkdir()
    try:
        (trial / name).touch()  # which fails for a name that the system forbids
        (trial / name).unlink()
    finally:
        trial.rmdir()


def save_output(path: Path, contents: bytes | memoryview | str) -> None:
    with writing(path):
        write_whole(path, contents)


@contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"{path} cannot be written ({error.strerror}). Choose another.") from None


def as_csv(rows: Iterable[Sequence[object]]) -> str:
    """A name such as =cmd() gets a ' before it, so that a spreadsheet does not run it."""

    def as_text(cell: object) -> object:
        is_formula = isinstance(cell, str) and re.match(r"[=+\-@\t\r](?!\d+(\.\d+)?$)", cell)
        return f"'{cell}" if is_formula else cell

    text = io.StringIO()
    csv.writer(text).writerows(map(as_text, row) for row in rows)
    return text.getvalue()


def unguarded(cell: str) -> str:
    """Without the ' that `as_csv` puts before a formula."""
    return re.sub(r"^'(?=[=+\-@\t\r\n])", "", cell) if cell.startswith("'") else cell
