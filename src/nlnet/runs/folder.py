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

from nlnet.console import warn_once
from nlnet.errors import InputError
from nlnet.files import write_whole
from nlnet.runs.identity import DATA_PATHS, LATER_OPTIONS, OUR_SOURCE, WEIGHTS_FILE, our_source
from nlnet.runs.records import Plan, Result

ERROR_FILE = "error.txt"
LOCK_SECONDS = 6  # a killed run's loader workers share its lock until they have ended too
_LOCK = ".lock"
_RUN_FILES = (
    "config.yaml",
    "plan.json",
    "metrics.csv",
    "curves.png",
    "checkpoints",
    "predictions.csv",
    "scores.npz",
    "classes.csv",
    "confusion.png",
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


def stored_options(folder: Path) -> dict[str, Any] | None:
    """Those of the training run in the folder, if it holds one."""
    try:
        options = yaml.safe_load((folder / "config.yaml").read_bytes())
    except (OSError, yaml.YAMLError):
        return None
    return options if isinstance(options, dict) and "seed" in options else None


def check_same_experiment(folder: Path, plan: Plan) -> None:
    """The folder must hold no run, or the one that is planned."""
    taken = _files_in(folder)
    if "config.yaml" not in taken:
        return None if taken == ["plan.json"] else check_unused(folder)  # killed as it began
    if (earlier := stored_options(folder)) is None:
        raise _taken(folder, "config.yaml")
    code = stored.code if (stored := Plan.read(folder)) else {}  # 0.2.0 wrote no plan
    then = plan.model_copy(update={"options": earlier, "code": code}).experiment()
    now = plan.experiment()
    # The videos may have moved. Their digests tell whether they are the same.
    then |= {key: now[key] for key in DATA_PATHS if then.get(key) and now.get(key)}
    if changed := [key for key in now | then if then.get(key) != now.get(key)]:
        changed = [key for key in changed if not key.startswith("code of")] or changed[:1]
        theirs = " ".join(
            f"other {key}"
            if key.startswith("code of")
            else f"{key}={json.dumps(then.get(key, LATER_OPTIONS.get(key)))}"
            for key in changed[:4]
        )
        raise _taken(folder, f"a different experiment, with {theirs}")
    if len({code.get(WEIGHTS_FILE), plan.code.get(WEIGHTS_FILE)} - {None}) > 1:
        raise _taken(folder, "a run that started from other weights than model.pretrained has now")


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
def claim(run_dir: str | None, label: str, plan: Plan, owner: bool) -> Iterator[Path]:
    """The run's folder, with the plan in it. Of a run's processes, one is the `owner`.

    A run that fails with nothing to keep gives the folder back, so that any run can start in it.
    """
    if not owner:
        yield Path(run_dir or "")
        return
    folder = Path(run_dir) if run_dir else new_folder(label)
    with locked(folder):
        check_same_experiment(folder, plan)  # another run may have come since the first look
        try:
            plan.write(folder)
            text = yaml.safe_dump(plan.options, sort_keys=False, allow_unicode=True)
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
    if set(_files_in(folder)) <= {"config.yaml", "plan.json", "metrics.csv"}:
        for name in _files_in(folder):
            (folder / name).unlink()


def finished_result(folder: Path, digests: dict[str, str]) -> Result | None:
    """None if the run has not finished."""
    if result := Result.read(folder):
        check_same_videos(folder, result.data_digests or digests, digests)  # 0.1.0 has none
        if result.versions.get(OUR_SOURCE) not in (None, our_source()):
            warn_once(
                "nlnet's source has changed since a run here finished, and its result is kept. If "
                "the change affects training or scoring, choose another run_dir."
            )
    return result


def check_same_videos(folder: Path, then: dict[str, str], now: dict[str, str]) -> None:
    """Keys are a split's name, or that and "contents", which runs of 0.2.0 lack."""
    keys = [key for key in then | now if key in then or not key.endswith(" contents")]
    if changed := dict.fromkeys(key.split()[0] for key in keys if then.get(key) != now.get(key)):
        raise InputError(
            f"The {' and '.join(changed)} videos or labels have changed since the run in {folder} "
            "began. Restore them, or choose another run_dir."
        )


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
