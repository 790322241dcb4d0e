"""A run's folder: who may write to it, and how its run ended."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from itertools import count
from pathlib import Path

import yaml
from filelock import FileLock, Timeout

from nlnet.errors import InputError
from nlnet.files import write_whole
from nlnet.runs.records import Record

ERROR_FILE = "error.txt"
LOCK_SECONDS = 6  # a killed run's loader workers share its lock until they have ended too
_LOCK = ".lock"
_REPLACED = ".replaced"  # hidden, so that tables pass over it
_RUN_FILES = (
    "config.yaml",
    "plan.json",
    "metrics.csv",
    "curves.png",
    "checkpoints",
    "predictions.csv",
    "scores.npz",
    "events.csv",
    "classes.csv",
    "confusion.png",
    "skipped.csv",
    "result.json",
)


def new_folder(label: str) -> Path:
    """Make runs/<time>-<label>, with a number after it if that exists."""
    return _new_folder_in(Path("runs"), label)


def _new_folder_in(parent: Path, label: str) -> Path:
    stem = f"{datetime.now():%Y-%m-%d_%H-%M-%S}-{label}"
    for number in count(1):
        folder = (parent / (stem if number == 1 else f"{stem}-{number}")).absolute()
        try:
            folder.mkdir(parents=True)
        except OSError as error:
            if os.path.lexists(folder):
                continue
            raise _unwritable(folder, error) from None
        break
    return folder


def check_unused(folder: Path) -> None:
    files = _files_in(folder)
    if files:
        raise taken(folder, files[0])


def set_aside(folder: Path) -> Path:
    """Move a run's files into a hidden folder within it, and return that."""
    aside = _new_folder_in(folder / _REPLACED, "run")
    for name in (*_RUN_FILES, ERROR_FILE, "report.html", "wandb"):
        if os.path.lexists(folder / name):
            (folder / name).rename(aside / name)
    return aside


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Make the folder, and keep other commands out of it. The lock ends with the process."""
    lock = FileLock(folder / _LOCK)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire(timeout=LOCK_SECONDS)
    except Timeout:
        raise InputError(
            f"Another command is running in {folder}. Wait for it, or choose another run_dir."
        ) from None
    except OSError as error:
        raise _unwritable(folder, error) from None
    try:
        yield
    finally:
        with suppress(OSError):  # Windows refuses while it is open, and there `release` deletes it
            (folder / _LOCK).unlink()
        lock.release()
        with suppress(OSError):  # only if nothing at all is in it
            folder.rmdir()


@contextmanager
def claim(folder: Path, *, is_new: bool) -> Iterator[None]:
    """Lock the folder for a run.

    A run that fails with nothing to keep gives the folder back, so that any run can start in it.
    """
    with locked(folder):
        if is_new:
            check_unused(folder)  # another run may have come since the first look
        try:
            yield
        except BaseException:
            _give_back_if_empty(folder)
            raise


def write_record(folder: Path, record: Record) -> None:
    try:
        record.write(folder)
        text = yaml.safe_dump(record.options, sort_keys=False, allow_unicode=True)
        write_whole(folder / "config.yaml", text)
        (folder / ERROR_FILE).unlink(missing_ok=True)
    except OSError as error:
        raise _unwritable(folder, error) from None


def _give_back_if_empty(folder: Path) -> None:
    with suppress(OSError):
        (folder / "checkpoints").rmdir()
    if set(_files_in(folder)) <= {"config.yaml", "plan.json", "metrics.csv"}:
        for name in _files_in(folder):
            (folder / name).unlink()


def record_error(folder: Path, reason: str) -> None:
    """Leave the reason why a sweep's job failed, for the table."""
    with suppress(OSError):  # the reason may be a full disk
        folder.mkdir(parents=True, exist_ok=True)
        (folder / ERROR_FILE).write_text(f"{reason}\n", "utf-8", errors="backslashreplace")


def _files_in(folder: Path) -> list[str]:
    return [name for name in _RUN_FILES if os.path.exists(folder / name)]


def taken(folder: Path, contents: str) -> InputError:
    return InputError(
        f"{folder} already holds {contents}, and a run never overwrites another. "
        "Choose another run_dir, or delete that folder."
    )


def _unwritable(folder: Path, error: OSError) -> InputError:
    return InputError(f"Cannot write a run to {folder}: {error.strerror}. Choose another run_dir.")
