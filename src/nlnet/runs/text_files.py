"""Writing and reading the text files of runs and sweeps."""

import json
from pathlib import Path
from typing import Any

from nlnet.errors import InputError
from nlnet.files import write_whole

FORMAT_VERSIONS = {"result.json": 1, "sweep.json": 1}


def write_json(path: Path, contents: dict[str, Any]) -> None:
    versioned = {"format_version": FORMAT_VERSIONS[path.name], **contents}
    write_whole(path, json.dumps(versioned, indent=2) + "\n")


def read_json(path: Path) -> dict[str, Any]:
    try:
        contents = json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise damaged(path, f"it is not JSON (line {error.lineno})") from None
    version = contents.get("format_version") if isinstance(contents, dict) else None
    if type(version) is not int:
        raise damaged(path, "it has no format_version")
    if version > (newest := FORMAT_VERSIONS[path.name]):
        raise InputError(
            f"{path} has format {version}, and this nlnet reads up to {newest}. Upgrade nlnet."
        )
    return contents


def read_text(path: Path) -> str:
    try:
        return path.read_text("utf-8", errors="replace")
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None


def damaged(path: Path, why: str) -> InputError:
    return InputError(
        f"{path} is damaged or was not written by nlnet: {why}. Restore it, or move it away."
    )
