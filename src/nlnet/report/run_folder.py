"""A run's folder and the files in it."""

import csv
import json
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import Any

import yaml

from nlnet.errors import InputError

RESULT_FORMAT_VERSION = 1
_RUN_FILES = (
    "config.yaml",
    "metrics.csv",
    "curves.png",
    "checkpoints",
    "predictions.csv",
    "skipped.csv",
    "result.json",
)


def new_folder(label: str) -> Path:
    """Make runs/<time>-<label>, with a number after it if that exists."""
    stem = f"{datetime.now():%Y-%m-%d_%H-%M-%S}-{label}"
    for number in count(1):
        folder = Path("runs", stem if number == 1 else f"{stem}-{number}").absolute()
        try:
            folder.mkdir(parents=True)
        except OSError as error:
            if os.path.lexists(folder):
                continue
            raise _unwritable(folder, error) from None
        break
    return folder


def check_unused(folder: Path) -> None:
    if taken := _files_in(folder):
        raise InputError(
            f"{folder} already holds {taken[0]}, and a run never overwrites another. "
            "Choose another run_dir, or delete that folder."
        )


@contextmanager
def claim(run_dir: str | None, label: str, config: dict[str, Any], owner: bool) -> Iterator[Path]:
    """The run's folder, with config.yaml in it. Of a run's processes, one is the `owner`.

    A run that fails with nothing to keep gives the folder back, so that it can be started again.
    """
    if not owner:
        yield Path(run_dir or "")
        return
    folder = Path(run_dir) if run_dir else new_folder(label)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        # Of two runs that reach the folder together, one fails here.
        with (folder / "config.yaml").open("x", encoding="utf-8") as file:
            yaml.safe_dump(config, file, sort_keys=False, allow_unicode=True)
    except OSError as error:
        raise _unwritable(folder, error) from None
    try:
        yield folder
    except BaseException:
        if set(_files_in(folder)) <= {"config.yaml", "metrics.csv"}:
            for name in _files_in(folder):
                (folder / name).unlink()
            with suppress(OSError):  # it may hold the user's own files
                folder.rmdir()
        raise


def write_table(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    with path.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(header)
        writer.writerows([_as_text(cell) for cell in row] for row in rows)


def write_result(folder: Path, result: dict[str, Any]) -> None:
    """Written last and in one step, so that its presence means a finished run."""
    partial = folder / ".result.json.partial"
    contents = {"format_version": RESULT_FORMAT_VERSION, **result}
    partial.write_text(json.dumps(contents, indent=2) + "\n", encoding="utf-8")
    partial.replace(folder / "result.json")


def _files_in(folder: Path) -> list[str]:
    return [name for name in _RUN_FILES if os.path.exists(folder / name)]


def _as_text(cell: object) -> object:
    """Keep a spreadsheet from running a name such as =cmd() as a formula."""
    is_formula = isinstance(cell, str) and re.match(r"[=+\-@\t\r](?!\d+(\.\d+)?$)", cell)
    return f"'{cell}" if is_formula else cell


def _unwritable(folder: Path, error: OSError) -> InputError:
    return InputError(f"Cannot write a run to {folder}: {error.strerror}. Choose another run_dir.")
