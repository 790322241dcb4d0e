"""A user's own lists of videos and labels: data.list, or data.train, data.val and data.test."""

import logging
import math
import os
import re
from collections import Counter
from collections.abc import Callable, Iterator
from functools import cache, cached_property, partial
from pathlib import Path
from unicodedata import normalize

from nlnet.data.prepare.record import original_of
from nlnet.data.samples import Catalog, Interval, Sample, sorted_labels
from nlnet.data.sources.disk import (
    SYSTEM_FOLDERS,
    has_video_suffix,
    is_frame_folder,
    is_hidden,
    is_hidden_video,
    stem_of,
)
from nlnet.data.sources.folder import SPLIT_OF_FOLDER
from nlnet.data.sources.labels import NO_VALUE, clean, read_labels
from nlnet.data.sources.table import NUMBER, Row, Table
from nlnet.errors import InputError
from nlnet.options.schema import DataOptions

log = logging.getLogger(__name__)

SPLITS = ("train", "val", "test")
TIME = re.compile(r"(?:(?:(\d+):)?(\d+):)?(\d+(?:[.,]\d*)?(?:e[-+]?\d+)?|[.,]\d+)", re.IGNORECASE)


def list_file(root: Path, given: str) -> Path | None:
    return next((path for path in (Path(given), root / given) if os.path.isfile(path)), None)


def read_samples(path: Path, root: Path) -> list[Sample]:
    """A list's videos and segments, without labels. One that is not on disk is kept."""
    locator = cache(partial(Locator, root, path))
    table = Table(path, locator("").has, {"label": "", "group": ""})
    rows = list(_located(table, locator, lambda row: SPLIT_OF_FOLDER.get(row.split.lower(), "")))
    if not rows:
        raise InputError(f"{path} lists no videos. Write one path a line.")
    return [
        Sample(str(root / name), None, segment=_segment(table, row)) for row, _, name, _ in rows
    ]


def read_lists(data: DataOptions, root: Path) -> Catalog:
    given = {key: name for key in ("list", *SPLITS) if (name := getattr(data, key))}
    if not given:
        raise InputError("data=list needs data.train or data.list: a file of path,label.")
    group = "" if data.group in ("folder", "none") or data.group_pattern else data.group
    chosen = {"path": data.path_column, "label": data.label_column, "group": group}
    may_be_empty = data.label_separator not in (None, "none")

    catalog = Catalog(root, [], {})
    lists, places = [], dict[str, str]()
    for key, name in given.items():
        if (file := list_file(root, name)) is None:
            raise InputError(
                f"data.{key}={name} is not a file, here or under data.root={root}. "
                "Set it to a list with the columns path,label."
            )
        locator = cache(partial(Locator, root, file))
        table = Table(file, locator(key).has, chosen, data.label_separator)
        rows = list(_located(table, locator, partial(_split_of, table, key, set())))
        if not rows:
            raise InputError(f"data.{key}={file} lists no videos. Write one 'path,label' a line.")
        if key == "list":  # A split's own file replaces its rows.
            rows = [row for row in rows if row[1] not in given]
            catalog.undivided = len(given) == 1 and "split" not in table.columns
        for row, *_ in rows:
            if row.label not in places:
                if NO_VALUE.fullmatch(row.label) and (row.label or not may_be_empty):
                    problem = f"{row.path} has no label. Give it one, or remove the line."
                    raise table.error(row.line, problem)
                places[row.label] = table.place(row.line)
        if key in ("list", "train") and not table.has_header:
            _check_not_measurements(table, Counter(row.label for row, *_ in rows))
        lists.append((table, rows))

    labels = read_labels(places, data.label_separator)
    catalog.class_names = sorted_labels(label for found in labels.values() for label in found)
    catalog.multi_label = may_be_empty or any(len(found) != 1 for found in labels.values())
    fields = {cell: _labelled(found, catalog.multi_label) for cell, found in labels.items()}
    group_of = cache(lambda cell: clean(cell).casefold() or "(blank)")
    for table, rows in lists:
        if column := table.columns.get("group"):
            catalog.grouped_by = f"the column {column!r}"
        for row, split, name, on_disk in rows:
            group = group_of(row.group) if column else None
            sample = Sample(name, *fields[row.label], group, _segment(table, row))
            catalog.add(split, sample, on_disk=on_disk)
    return catalog


def _located(
    table: Table, locator: Callable[[str], "Locator"], split_of: Callable[[Row], str]
) -> Iterator[tuple[Row, str, str, bool]]:
    """Each row that names a video, with its split, its name, and whether it is on disk."""
    lists_files, hidden = None, list[Row]()
    for row in table.rows:
        if not row.path:
            raise table.error(row.line, "the path is empty. Fill it in, or remove the line.")
        if "://" in row.path:
            problem = f"{row.path} is a URL. Download the video, and list its local path."
            raise table.error(row.line, problem)
        path = row.path.replace("\\", "/")
        parts = path.split("/")  # folders on the way may be hidden, as ~/.cache is
        if is_hidden(parts[-1]) or not SYSTEM_FOLDERS.isdisjoint(parts):
            hidden += [row] if is_hidden_video(parts[-1]) else []
            continue
        name = locator(split := split_of(row)).find(path)
        if name is None and lists_files and not os.path.splitext(path)[1]:
            # Such as a total under the table, which would otherwise add a class.
            problem = f"{row.path!r} is not a video. Correct it, or remove the line."
            raise table.error(row.line, problem)
        lists_files = has_video_suffix(path) if lists_files is None else lists_files
        yield row, split, name or path, name is not None
    if hidden:
        problem = f"Leaving out {len(hidden)} videos whose names start with a dot"
        log.warning("%s, such as %s (%s).", problem, hidden[0].path, table.place(hidden[0].line))


def _split_of(table: Table, key: str, seen: set[str], row: Row) -> str:
    """`key` is the option that named the list, and `seen` gathers its rows' splits."""
    if "split" not in table.columns:
        return "train" if key == "list" else key
    split = SPLIT_OF_FOLDER.get(row.split.lower(), row.split)
    seen.add(split)
    if key == "list" and split not in SPLITS:
        problem = f"the split {row.split!r} is not train, val or test."
        raise table.error(row.line, f"{problem} Correct it, or rename the column.")
    if key != "list" and len(seen) > 1:
        problem = f"the list mixes the splits {' and '.join(map(repr, sorted(seen)))}."
        raise table.error(row.line, f"{problem} Give it as data.list, not as data.{key}.")
    return split if key == "list" else key


def _labelled(labels: list[str], multi_label: bool) -> tuple[str | None, tuple[Interval, ...]]:
    if multi_label:
        return None, tuple(Interval(label, 0, math.inf) for label in labels)
    return labels[0], ()


def _segment(table: Table, row: Row) -> tuple[float, float] | None:
    if not (row.start or row.end):
        return None
    times = []
    for text in (row.start, row.end):
        if not (match := TIME.fullmatch(text)):
            problem = f"{text!r} is not a time. Write start and end in seconds, or as hh:mm:ss.ff."
            raise table.error(row.line, problem)
        if table.delimiter != ";" and re.fullmatch(r"[1-9]\d{0,2},\d{3}", text):
            problem = f"the comma in {text!r} could mark thousands or decimals."
            raise table.error(row.line, f"{problem} Write the time without it, as 1200 or 1.2.")
        hours, minutes, seconds = (float(part.replace(",", ".")) for part in match.groups("0"))
        times.append(round(3600 * hours + 60 * minutes + seconds, 6))
    start, end = times
    if end <= start:
        problem = f"the segment ends at {row.end}, which is not after its start, {row.start}."
        raise table.error(row.line, f"{problem} Correct it, or remove the line.")
    return start, end


def _check_not_measurements(table: Table, videos_of: Counter[str]) -> None:
    """Frame counts and durations are many numbers, far from 0, of which many occur just once."""
    classes, once = len(videos_of), sum(count == 1 for count in videos_of.values())
    are_numbers = all(map(NUMBER.fullmatch, videos_of))
    if are_numbers and classes >= 10 and once > classes / 10 and not {"0", "1"} & videos_of.keys():
        raise InputError(
            f"{table.file} gives {videos_of.total():,} videos {classes:,} different numbers, which "
            "look like frame counts or durations and not classes. List each video's label. If "
            "they are classes, write the list as CSV under the header path,label."
        )


class Locator:
    """Finds the videos of one list and split, listing each folder once.

    It looks in the root, in the working folder, beside the list, and in the split's folder.
    """

    def __init__(self, root: Path, file: Path, split: str) -> None:
        self._root, self._original = root, original_of(root)
        self._bases = [root, Path.cwd(), file.absolute().parent]
        # Bare names lie in their split's folder. A val list is often cut from the training list.
        folders = {
            SPLIT_OF_FOLDER.get(p.name.lower()): p for p in sorted(root.glob("[TtVvDdEe]*/"))
        }
        wanted = [split, "train"] if split == "val" else [split] if split in SPLITS else []
        self._bases += [folders[name] for name in wanted if name in folders]
        self._folders: dict[str, list[Folder]] = {}

    def has(self, path: str) -> bool:
        return self.find(path) is not None

    def find(self, path: str) -> str | None:
        """The name that the catalog gives this file or frame folder, if it is on disk."""
        path = path.replace("\\", "/").rstrip("/")
        cut = path.rfind("/") + 1
        parent, last = path[:cut], path[cut:]
        if parent not in self._folders:
            # macOS and Linux spell accented names differently.
            spellings = [os.path.expanduser(parent)]
            spellings += [normalize("NFC", spellings[0]), normalize("NFD", spellings[0])]
            spellings += [name.lstrip("/") for name in spellings]  # /clips/ can mean the root's
            paths = (base / name for base in self._bases for name in spellings)
            places = dict.fromkeys(place for path in paths for place in self._copy_first(path))
            self._folders[parent] = [Folder(p, self._root) for p in places if os.path.isdir(p)]
        for folder in self._folders[parent]:
            if name := folder.find(last):
                return folder.prefix + name
        return None

    def _copy_first(self, folder: Path) -> Iterator[Path]:
        """A list may hold whole paths to the originals, while the root is their prepared copy."""
        for path in (os.path.abspath(folder), os.path.realpath(folder)) if self._original else ():
            if self._original and Path(path).is_relative_to(self._original):
                yield self._root / Path(path).relative_to(self._original)
        yield folder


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
