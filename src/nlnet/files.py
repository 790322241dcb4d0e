"""Writing files whole or not at all, and checking an output's path before the work."""

import csv
import io
import os
import re
import tempfile
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from nlnet.errors import InputError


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
        partial.replace(path)
    finally:
        with suppress(OSError):
            partial.unlink()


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
        tempfile.TemporaryFile(dir=next(filter(os.path.lexists, path.absolute().parents))).close()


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
