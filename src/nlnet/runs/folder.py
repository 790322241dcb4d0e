"""A run's folder: who may write to it, and how its run ended."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import Any

import yaml
from filelock import FileLock, Timeout

from nlnet.errors import InputError
from nlnet.files import write_whole
from nlnet.runs.identity import experiment
from nlnet.runs.text_files import read_json, write_json

ERROR_FILE = "error.txt"
LOCK_SECONDS = 6  # a killed run's loader workers share its lock until they have ended too
_LOCK = ".lock"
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
        raise _taken(folder, taken[0])


def check_same_experiment(folder: Path, config: dict[str, Any]) -> None:
    """The folder must hold no run, or one that these options describe."""
    taken = _files_in(folder)
    if "config.yaml" not in taken:
        return check_unused(folder)
    try:
        earlier = yaml.safe_load((folder / "config.yaml").read_bytes())
    except yaml.YAMLError:
        earlier = None
    if not isinstance(earlier, dict) or "seed" not in earlier:
        raise _taken(folder, "config.yaml")
    then, now = experiment(earlier), experiment(config)
    if changed := [key for key in now | then if then.get(key) != now.get(key)]:
        theirs = " ".join(f"{key}={json.dumps(then.get(key))}" for key in changed[:4])
        raise _taken(folder, f"a different experiment, with {theirs}")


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
        (folder / _LOCK).unlink(missing_ok=True)
        lock.release()
        with suppress(OSError):  # only if nothing at all is in it
            folder.rmdir()


@contextmanager
def claim(run_dir: str | None, label: str, config: dict[str, Any], owner: bool) -> Iterator[Path]:
    """The run's folder, with config.yaml in it. Of a run's processes, one is the `owner`.

    A run that fails with nothing to keep gives the folder back, so that any run can start in it.
    """
    if not owner:
        yield Path(run_dir or "")
        return
    folder = Path(run_dir) if run_dir else new_folder(label)
    with locked(folder):
        check_same_experiment(folder, config)  # another run may have come since the first look
        try:
            text = yaml.safe_dump(config, sort_keys=False, allow_unicode=True)
            write_whole(folder / "config.yaml", text)
            (folder / ERROR_FILE).unlink(missing_ok=True)
        except OSError as error:
            raise _unwritable(folder, error) from None
        try:
            yield folder
        except BaseException:
            _give_back_if_empty(folder)
            raise


def _give_back_if_empty(folder: Path) -> None:
    with suppress(OSError):
        (folder / "checkpoints").rmdir()
    if set(_files_in(folder)) <= {"config.yaml", "metrics.csv"}:
        for name in _files_in(folder):
            (folder / name).unlink()


def write_result(folder: Path, result: dict[str, Any]) -> None:
    """Written last and in one step, so that its presence means a finished run."""
    write_json(folder / "result.json", result)


def read_result(folder: Path) -> dict[str, Any] | None:
    """None if the run has not finished."""
    path = folder / "result.json"
    return read_json(path) if path.exists() else None


def record_error(folder: Path, reason: str) -> None:
    """Leave the reason why a sweep's job failed, for the table."""
    with suppress(OSError):  # the reason may be a full disk
        folder.mkdir(parents=True, exist_ok=True)
        (folder / ERROR_FILE).write_text(f"{reason}\n", "utf-8", errors="backslashreplace")


def _files_in(folder: Path) -> list[str]:
    return [name for name in _RUN_FILES if os.path.exists(folder / name)]


def _taken(folder: Path, contents: str) -> InputError:
    return InputError(
        f"{folder} already holds {contents}, and a run never overwrites another. "
        "Choose another run_dir, or delete that folder."
    )


def _unwritable(folder: Path, error: OSError) -> InputError:
    return InputError(f"Cannot write a run to {folder}: {error.strerror}. Choose another run_dir.")
