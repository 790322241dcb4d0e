"""Something-Something v2: labels.json, train.json and validation.json."""

import json
from pathlib import Path
from typing import Any

from nlnet.data.samples import Catalog, Sample
from nlnet.data.sources.annotations import (
    Request,
    existing_files,
    find_annotations,
    line_error,
    read_text,
)
from nlnet.data.sources.disk import index_videos
from nlnet.errors import InputError


def read_ssv2(request: Request) -> Catalog:
    usual = ["labels", "20bn-something-something-download-package-labels/labels", "ssv2"]
    folder = find_annotations(request, _file_names("labels"), usual)
    files = existing_files(
        folder, {"train": _file_names("train"), "val": _file_names("validation")}
    )
    classes = _read_classes(existing_files(folder, {"labels": _file_names("labels")})["labels"])
    known = set(classes)
    index = index_videos(request.root, ".webm")

    catalog = Catalog(request.root, classes, {})
    for split, path in files.items():
        entries = _read_json(path)
        if not isinstance(entries, list):
            raise InputError(f"{path} does not hold a list of videos. Use the official file.")
        for number, entry in enumerate(entries, 1):
            if not isinstance(entry, dict) or not {"id", "template"} <= entry.keys():
                raise InputError(
                    f"{path}, entry {number}: there is no id or no template. Use the official file."
                )
            # An entry's own "label" names the objects. Its class is the template.
            label = str(entry["template"]).replace("[", "").replace("]", "")
            if label not in known:
                raise InputError(
                    f"{path}, entry {number}: the template {entry['template']!r} is not in "
                    "labels.json. Take both files from one release."
                )
            name = index.get(str(entry["id"]))
            video = Sample(name or f"{entry['id']}.webm", label)
            catalog.add(split, video, on_disk=name is not None)
    return catalog


def _file_names(part: str) -> list[str]:
    return [f"{part}.json", f"something-something-v2-{part}.json"]


def _read_classes(path: Path) -> list[str]:
    numbers = _read_json(path)
    if not isinstance(numbers, dict) or not all(str(n).isdecimal() for n in numbers.values()):
        raise InputError(f"{path} does not map class names to numbers. Use the official file.")
    return sorted(numbers, key=lambda name: int(numbers[name]))


def _read_json(path: Path) -> Any:
    try:
        return json.loads(read_text(path))
    except json.JSONDecodeError as error:
        problem = f"this is not JSON ({error.msg}). Download the file again."
        raise line_error(path, error.lineno, problem) from None
