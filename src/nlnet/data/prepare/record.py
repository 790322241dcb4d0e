"""What a prepared folder says about itself."""

import json
import os
from pathlib import Path
from typing import NamedTuple

from nlnet.errors import InputError
from nlnet.files import save_output

RECORD = ".nlnet-prepared.json"
UNFINISHED = ".nlnet-unfinished"  # a folder for the files in progress, there until all are done


class Prepared(NamedTuple):
    source: str  # the folder of originals
    size: int

    def write(self, folder: Path) -> None:
        save_output(folder / RECORD, json.dumps({"format": 2, **self._asdict()}) + "\n")


def read_record(folder: Path) -> Prepared | None:
    if not os.path.isfile(folder / RECORD):
        return None
    try:
        stored = json.loads((folder / RECORD).read_bytes())
        return Prepared(str(stored["source"]), int(stored["size"]))
    except (OSError, ValueError, KeyError, TypeError):
        raise InputError(
            f"{folder / RECORD} cannot be read. Check its permissions, or prepare a new folder."
        ) from None


def _copy_around(root: Path) -> tuple[Prepared, Path] | None:
    """The record of the prepared folder that holds `root`, and the way from there to `root`."""
    real = Path(os.path.realpath(root))
    for folder in (real, *real.parents):
        record = read_record(folder)
        if record:
            return record, real.relative_to(folder)
    return None


def original_of(root: Path) -> Path | None:
    """The folder that `root` is a prepared copy of. `root` may be a part of a copy, as train/."""
    found = _copy_around(root)
    if not found:
        return None
    record, inside = found
    return Path(record.source, inside)


def prepared_size(root: Path) -> int | None:
    """The short side that larger videos were scaled down to, if `root` is a prepared copy."""
    found = _copy_around(root)
    return found[0].size if found else None


def check_finished(root: str | Path) -> None:
    """Half a copy would pass for a smaller data set."""
    real = Path(os.path.realpath(root))
    for folder in (real, *real.parents):
        if os.path.isdir(folder / UNFINISHED):
            raise InputError(
                f"`nlnet prepare` has not finished {folder}, so videos are missing. Wait for it, "
                "or run it again."
            )
