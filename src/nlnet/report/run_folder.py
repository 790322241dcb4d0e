"""A run's folder and the files in it."""

import csv
import json
import re
from collections.abc import Iterable, Sequence
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import Any

import yaml

from nlnet.errors import InputError

RESULT_FORMAT_VERSION = 1
CHECKPOINT = Path("checkpoints", "last.ckpt")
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
        except FileExistsError:
            continue
        except OSError as error:
            raise _unwritable(folder, error) from None
        break
    return folder


def check_unused(folder: Path) -> None:
    if taken := [name for name in _RUN_FILES if (folder / name).exists()]:
        raise InputError(
            f"{folder} already holds {taken[0]}, and a run never overwrites another. "
            "Choose another run_dir, or delete that folder."
        )


def write_config(folder: Path, config: dict[str, Any]) -> None:
    """Claim the folder: of two runs that reach it together, one fails here."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with (folder / "config.yaml").open("x", encoding="utf-8") as file:
            yaml.safe_dump(config, file, sort_keys=False, allow_unicode=True)
    except OSError as error:
        raise _unwritable(folder, error) from None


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


def _as_text(cell: object) -> object:
    """Keep a spreadsheet from running a name such as =cmd() as a formula."""
    is_formula = isinstance(cell, str) and re.match(r"[=+\-@\t\r](?!\d+(\.\d+)?$)", cell)
    return f"'{cell}" if is_formula else cell


def _unwritable(folder: Path, error: OSError) -> InputError:
    return InputError(f"Cannot write a run to {folder}: {error.strerror}. Choose another run_dir.")
