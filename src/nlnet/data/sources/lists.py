"""A user's own lists of videos and labels: data.train, data.val and data.test."""

import logging
import os
import re
import unicodedata
from pathlib import Path

from nlnet.data.samples import Catalog, Sample, sorted_labels
from nlnet.data.sources.annotations import Request, line_error
from nlnet.data.sources.disk import SYSTEM_FOLDERS, has_video_suffix, is_hidden
from nlnet.data.sources.locator import Locator
from nlnet.data.sources.table import Row, read_rows
from nlnet.errors import InputError

log = logging.getLogger(__name__)

# Spreadsheets, pandas and NumPy write 3 as 3.0, 3,00 or 3.000000e+00.
DECORATED_NUMBER = re.compile(r"-?\d+[.,]0{1,2}|-?\d(\.\d+)?[eE]\+0\d")
NO_VALUE = re.compile(r"|nan|#?n/a|#[a-z/0]+[!?]", re.IGNORECASE)


def read_lists(request: Request) -> Catalog:
    if not request.lists:
        raise InputError(
            "data=list needs data.train, data.val or data.test: files with the columns path,label."
        )
    catalog = Catalog(request.root, [], {})
    labels = Labels()
    for split, given in request.lists.items():
        file = next((path for path in (given, request.root / given) if path.is_file()), None)
        if file is not None:
            _read_list(catalog, split, file, labels)
        elif split == "train" and request.evaluating:
            log.info("Going on without data.train=%s, which is not a file.", given)
        else:
            raise InputError(
                f"data.{split}={given} is not a file, here or under data.root={request.root}. "
                "Set it to a list with the columns path,label."
            )
    catalog.class_names = labels.class_names()
    return catalog


def _read_list(catalog: Catalog, split: str, file: Path, labels: "Labels") -> None:
    locator = Locator(catalog.root, other_bases=[Path.cwd(), file.absolute().parent])
    lists_files = False
    for row in read_rows(file, exists=lambda path: locator.find(path) is not None):
        if not row.path:
            raise line_error(file, row.line, "the path is empty. Fill it in, or remove the line.")
        if "://" in row.path:
            problem = f"{row.path} is a URL. Download the video, and list its local path."
            raise line_error(file, row.line, problem)
        path = row.path.replace("\\", "/")
        if _is_hidden_path(path):
            continue
        name = locator.find(path)
        if name is None and lists_files and not os.path.splitext(path)[1]:
            # Such as a total under the table, which would otherwise add a class.
            problem = f"{row.path!r} is not a video. Correct it, or remove the line."
            raise line_error(file, row.line, problem)
        if split not in catalog.splits and split not in catalog.missing:
            lists_files = has_video_suffix(path)
        catalog.add(split, Sample(name or path, labels.read(file, row)), on_disk=name is not None)
    if split not in catalog.splits and split not in catalog.missing:
        raise InputError(f"data.{split}={file} lists no videos. Write one 'path,label' a line.")


def _is_hidden_path(path: str) -> bool:
    """Folders on the way may be hidden, as ~/.cache is."""
    parts = path.split("/")
    return is_hidden(parts[-1]) or not SYSTEM_FOLDERS.isdisjoint(parts)


class Labels:
    """The labels of all the lists, each in one spelling."""

    def __init__(self) -> None:
        self._by_spelling: dict[str, str] = {}
        self._first_alike: dict[str, tuple[str, Path, int]] = {}

    def read(self, file: Path, row: Row) -> str:
        if row.label not in self._by_spelling:
            self._by_spelling[row.label] = self._read_new(file, row)
        return self._by_spelling[row.label]

    def class_names(self) -> list[str]:
        names = sorted_labels(self._by_spelling.values())
        words = [name for name in names if not name.removeprefix("-").isdecimal()]
        if 0 < len(words) < len(names) / 2:
            log.warning("Most labels are numbers, but %r is also taken for a class.", words[0])
        return names

    def _read_new(self, file: Path, row: Row) -> str:
        if NO_VALUE.fullmatch(row.label):
            problem = f"{row.path} has no label. Give it one, or remove the line."
            raise line_error(file, row.line, problem)
        label = " ".join(unicodedata.normalize("NFC", row.label).split())
        if DECORATED_NUMBER.fullmatch(label):
            label = f"{float(label.replace(',', '.')):.15g}"
        alike = unicodedata.normalize("NFKC", label).casefold().rstrip(".")
        if alike.isdecimal():
            alike = alike.lstrip("0")
        first, first_file, first_line = self._first_alike.setdefault(alike, (label, file, row.line))
        if first != label:
            raise line_error(
                file,
                row.line,
                f"the label {label!r} may or may not be {first!r} ({first_file}, line "
                f"{first_line}). Spell them alike, or give them clearly different names.",
            )
        return label
