"""A prepared folder's manifest: a line of JSON for each copy that was written, with its original.

Lines are only ever added, each before its copy is put in place. So wherever the command is
stopped, the manifest knows every copy in the folder.
"""

import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from nlnet.data.content import Content
from nlnet.errors import InputError

MANIFEST = ".nlnet-manifest.jsonl"


class Entry(NamedTuple):
    name: str
    copy: Content
    original: Content  # if the source was a prepared copy itself, then that one's original
    source_hash: str
    source_stamp: str  # of its sizes and dates. While that stays, it is not hashed again.


def append_entry(folder: Path, entry: Entry) -> None:
    values = entry._asdict()
    values["copy"] = entry.copy._asdict()
    values["original"] = entry.original._asdict()
    with open(folder / MANIFEST, "ab+") as file:
        if file.tell():
            file.seek(-1, os.SEEK_END)
            if file.read(1) != b"\n":  # A full disk cut the last line short.
                file.write(b"\n")
        file.write(json.dumps(values).encode() + b"\n")
        file.flush()
        os.fsync(file.fileno())


def read_manifest(path: Path) -> list[Entry]:
    """The oldest entry first."""
    try:
        lines = path.read_bytes().splitlines()
    except FileNotFoundError:
        return []
    except OSError as error:
        raise InputError(f"{path} cannot be read ({error.strerror}). Check its access.") from None
    entries = []
    for line in lines:
        try:
            values = json.loads(line)
            values["copy"] = Content(**values["copy"])
            values["original"] = Content(**values["original"])
            entries.append(Entry(**values))
        except (ValueError, KeyError, TypeError):
            continue  # It was cut short, so its copy was never put in place.
    return entries


def manifests_above(videos: Iterable[str], searched: set[str]) -> list[Path]:
    """The manifests in the folders that hold these absolute paths, or what they link to.

    Folders that are in `searched` are skipped, and the others are added to it.
    """
    manifests = []
    paths = list(videos)
    while paths:
        path = paths.pop()
        if os.path.islink(path):
            real = os.path.realpath(path)
            if not os.path.islink(real):  # A loop of links leads nowhere.
                paths.append(real)
        folder = os.path.dirname(path)
        if folder not in searched:
            searched.add(folder)
            paths.append(folder)
            if os.path.isfile(os.path.join(folder, MANIFEST)):
                manifests.append(Path(folder, MANIFEST))
    return manifests
