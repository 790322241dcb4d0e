"""A user's own lists of videos and labels: data.train, data.val and data.test."""

import os
import re
from functools import cached_property
from pathlib import Path
from unicodedata import normalize

from nlnet.data.samples import Catalog, Sample, sorted_labels
from nlnet.data.sources.annotations import line_error
from nlnet.data.sources.disk import (
    SYSTEM_FOLDERS,
    has_video_suffix,
    is_frame_folder,
    is_hidden,
    stem_of,
)
from nlnet.data.sources.table import Row, read_rows
from nlnet.errors import InputError
from nlnet.options.schema import DataOptions

# Spreadsheets, pandas and NumPy write 3 as 3.0, 3,00 or 3.000000e+00.
DECORATED_NUMBER = re.compile(r"-?\d+[.,]0{1,2}|-?\d(\.\d+)?[eE]\+0\d")
NO_VALUE = re.compile(r"|nan|#?n/a|#[a-z/0]+[!?]", re.IGNORECASE)


def list_file(root: Path, given: str) -> Path | None:
    return next((path for path in (Path(given), root / given) if os.path.isfile(path)), None)


def read_lists(data: DataOptions, root: Path) -> Catalog:
    catalog = Catalog(root, [], {})
    labels = Labels()
    for split, given in {"train": data.train, "val": data.val, "test": data.test}.items():
        if given is None:
            continue
        if (file := list_file(root, given)) is None:
            raise InputError(
                f"data.{split}={given} is not a file, here or under data.root={root}. "
                "Set it to a list with the columns path,label."
            )
        _read_list(catalog, split, file, labels)
    if not (catalog.splits or catalog.missing):
        raise InputError("data=list needs data.train, data.val or data.test: lists of path,label.")
    catalog.class_names = sorted_labels(labels.by_spelling.values())
    return catalog


def _read_list(catalog: Catalog, split: str, file: Path, labels: "Labels") -> None:
    locator = Locator(catalog.root, other_bases=[Path.cwd(), file.absolute().parent])
    lists_files, splits = False, set()
    for row in read_rows(file, exists=lambda path: locator.find(path) is not None):
        splits.add(row.split.lower())
        if len(splits) > 1:
            problem = f"the list mixes the splits {' and '.join(map(repr, sorted(splits)))}."
            raise line_error(file, row.line, f"{problem} Give each split its own file.")
        if not row.path:
            raise line_error(file, row.line, "the path is empty. Fill it in, or remove the line.")
        if "://" in row.path:
            problem = f"{row.path} is a URL. Download the video, and list its local path."
            raise line_error(file, row.line, problem)
        path = row.path.replace("\\", "/")
        parts = path.split("/")  # folders on the way may be hidden, as ~/.cache is
        if is_hidden(parts[-1]) or not SYSTEM_FOLDERS.isdisjoint(parts):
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


class Labels:
    """The labels of all the lists, each in one spelling."""

    def __init__(self) -> None:
        self.by_spelling: dict[str, str] = {}
        self._first_alike: dict[str, tuple[str, str]] = {}

    def read(self, file: Path, row: Row) -> str:
        if row.label not in self.by_spelling:
            self.by_spelling[row.label] = self._read_new(file, row)
        return self.by_spelling[row.label]

    def _read_new(self, file: Path, row: Row) -> str:
        if NO_VALUE.fullmatch(row.label):
            problem = f"{row.path} has no label. Give it one, or remove the line."
            raise line_error(file, row.line, problem)
        label = " ".join(normalize("NFC", row.label).split())
        if DECORATED_NUMBER.fullmatch(label):
            label = f"{float(label.replace(',', '.')):.15g}"
        alike = normalize("NFKC", label).casefold().rstrip(".")
        if alike.isdecimal():
            alike = alike.lstrip("0")
        first, place = self._first_alike.setdefault(alike, (label, f"{file}, line {row.line}"))
        if first != label:
            problem = f"the label {label!r} may or may not be {first!r} ({place})"
            remedy = "Spell them alike, or give them clearly different names."
            raise line_error(file, row.line, f"{problem}. {remedy}")
        return label


class Locator:
    """Looks for a path under the root, then under the other bases, listing each folder once."""

    def __init__(self, root: Path, other_bases: list[Path]) -> None:
        self._root = root
        self._bases = [root, *other_bases]
        self._folders: dict[str, list[Folder]] = {}

    def find(self, path: str) -> str | None:
        """The name that the catalog gives this file or frame folder, if it is on disk."""
        path = path.replace("\\", "/").rstrip("/")
        cut = path.rfind("/") + 1
        parent, last = path[:cut], path[cut:]
        if parent not in self._folders:
            # macOS and Linux spell accented names differently.
            spellings = [os.path.expanduser(parent)]
            spellings += [normalize("NFC", spellings[0]), normalize("NFD", spellings[0])]
            places = dict.fromkeys(base / name for base in self._bases for name in spellings)
            self._folders[parent] = [Folder(p, self._root) for p in places if os.path.isdir(p)]
        for folder in self._folders[parent]:
            if name := folder.find(last):
                return folder.prefix + name
        return None


class Folder:
    def __init__(self, path: Path, root: Path) -> None:
        self._path = path
        shown = path.relative_to(root) if path.is_relative_to(root) else path
        self.prefix = f"{shown.as_posix().rstrip('/')}/" if shown.parts else ""

    def find(self, name: str) -> str | None:
        if name in self._files:
            return name
        if name in ("", ".", ".."):
            return None
        path = os.path.join(self._path, name)
        # A file that the listing lacks may still open, where letter case is ignored.
        if is_frame_folder(path) or os.path.isfile(path):
            return name
        return self._by_other_spelling.get(normalize("NFC", name))

    @cached_property
    def _files(self) -> set[str]:
        try:
            with os.scandir(self._path) as entries:
                return {
                    e.name
                    for e in entries
                    if (os.path.isfile(e) if e.is_symlink() else e.is_file())
                }
        except OSError:
            return set()

    @cached_property
    def _by_other_spelling(self) -> dict[str, str | None]:
        """Videos by name with composed accents, and without the suffix. None if several match."""
        matches: dict[str, str | None] = {}
        for name in filter(has_video_suffix, self._files):
            composed = normalize("NFC", name)
            for spelling in (composed, stem_of(composed)):
                matches[spelling] = None if spelling in matches else name
        return matches
