"""The rows of a user's list: a CSV file with or without a header, or `path label` lines."""

import logging
import re
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from nlnet.data.sources.annotations import csv_rows, line_error, read_text
from nlnet.data.sources.disk import has_video_suffix
from nlnet.data.sources.folder import SPLIT_OF_FOLDER
from nlnet.data.video import VIDEO_SUFFIXES
from nlnet.errors import InputError

log = logging.getLogger(__name__)

DELIMITERS = ",;\t|"
MAX_LINES_TO_FIRST_VIDEO = 1000
# In lower case without spaces or punctuation. Of each kind, the first rank that fits counts.
HEADERS = {
    "path": ("path", "(video|file|clip)(path|name|file)?|name", "(video|youtube)?id"),
    "label": (
        "label",
        "labels|(label|class)(name)?|category|action|activity|tag|target",
        "(label|class)id",
    ),
    "split": ("split", "subset", "set", "partition"),
}
TIME_HEADER = re.compile(
    r"(time|frame|clip|segment|t)?(start|begin|end|stop)(time|timestamp|frame|seconds|secs?|m?s)?"
)
# The last suffix ends the path, so both the path and the label can hold spaces.
FILE_AND_LABEL = re.compile(
    rf"""(.*(?:{"|".join(map(re.escape, VIDEO_SUFFIXES))})"?)\s+(.*)""", re.IGNORECASE
)

Exists = Callable[[str], bool]  # whether a listed path is on disk


class Row(NamedTuple):
    line: int
    path: str
    label: str
    split: str = ""


def read_rows(file: Path, exists: Exists) -> Iterator[Row]:
    lines = read_text(file).split("\n")
    start, delimiter, header = _find_table(file, lines, exists)
    above = (line.strip(f"{DELIMITERS} ") for line in lines[:start])
    if titles := [line for line in above if line and not line.startswith("#")]:
        log.warning("Taking %d lines of %s for a title: %.80r.", len(titles), file, titles[0])

    if not delimiter:
        for number, line in enumerate(islice(lines, start, None), start + 1):
            if (line := line.strip()) and not _is_comment(line, exists):
                yield _spaced_row(file, number, line, exists)
        return

    if times := [cell for cell in header if TIME_HEADER.fullmatch(_plain(cell))]:
        problem = f"a list labels whole videos, but this one has times ({', '.join(times)})."
        raise line_error(file, start + 1, f"{problem} Cut the clips, or use data=kinetics400.")
    columns = [_column(file, start + 1, header, kind) for kind in HEADERS]
    for number, cells in csv_rows(file, islice(lines, start, None), delimiter, start + 1):
        cells += [""] * (len(header) - len(cells))
        row = Row(number, *("" if column is None else cells[column] for column in columns))
        is_comment = _is_comment(cells[0], exists) and row.path in ("", cells[0])
        if is_comment or cells == header:  # the header recurs where two lists were joined
            continue
        if any(cells[len(header) :]):
            problem = f"expected {len(header)} columns, but found {cells}."
            raise line_error(file, number, f"{problem} Quote values with {delimiter!r}.")
        if "\n" in row.path or "\n" in row.label:
            problem = "a value runs over several lines. Is a quotation mark left open?"
            raise line_error(file, number, problem)
        yield row


def _is_comment(text: str, exists: Exists) -> bool:
    """A file's name can start with # too."""
    return text.startswith("#") and not exists(text) and not exists(text.rsplit(maxsplit=1)[0])


def _find_table(file: Path, lines: list[str], exists: Exists) -> tuple[int, str, list[str]]:
    """The index of the table's first line, its delimiter (none for spaces), and its header."""
    headed = bare = None
    for index, line in enumerate(lines[:MAX_LINES_TO_FIRST_VIDEO]):
        if not line.strip():
            continue
        on_disk = any(exists(line.strip().rsplit(maxsplit=n)[0]) for n in range(3))
        for delimiter in DELIMITERS:
            _, cells = next(csv_rows(file, [line], delimiter, index + 1), (0, []))
            filled = [cell for cell in cells if cell]
            paths = [c for c in filled if has_video_suffix(c)] or list(filter(exists, filled))
            if paths and len(filled) > 1 and (exists(paths[0]) or line[0] != "#"):
                on_disk |= exists(paths[0])
                names = ["path" if cell in paths else cell and "label" for cell in cells]
                bare = bare or (index, delimiter, names)
            elif len(filled) > 1 and _matches(cells, "path"):
                headed = index, delimiter, cells  # a title can look like one, so the last counts
        names_file = has_video_suffix(line) or FILE_AND_LABEL.fullmatch(line)
        if on_disk or (names_file and not line.startswith("#")):
            bare = bare or (index, "", [])
        if on_disk:
            break
    if not (found := headed or bare):
        raise InputError(
            f"{file} has no header with the columns path and label, and no line that names a video "
            "file or a frame folder on disk. Write one 'path,label' a line, and check data.root."
        )
    if not headed and sum(map(bool, found[2])) > 2:
        problem = "it is not clear which values are the path and the label. Add a header."
        raise line_error(file, found[0] + 1, problem)
    return found


def _plain(header: str) -> str:
    return re.sub(r"[\W_]", "", header.lower())


def _matches(header: list[str], kind: str) -> list[int]:
    ranks = ([i for i, c in enumerate(header) if re.fullmatch(r, _plain(c))] for r in HEADERS[kind])
    return next(filter(None, ranks), [])


def _column(file: Path, line: int, header: list[str], kind: str) -> int | None:
    matches = _matches(header, kind)
    if len(matches) > 1:
        problem = f"the {kind} column could be {' or '.join(repr(header[i]) for i in matches)}."
        raise line_error(file, line, f"{problem} Name exactly one column {kind!r}.")
    if not matches and kind == "label":
        raise line_error(file, line, f"there is no label column in {header}. Name one 'label'.")
    return matches[0] if matches else None


def _spaced_row(file: Path, number: int, line: str, exists: Exists) -> Row:
    fields = line.rsplit(maxsplit=1)
    if len(fields) == 2 and has_video_suffix(fields[0]):
        return Row(number, fields[0], fields[1])
    if len(fields) == 1 or has_video_suffix(line):
        return Row(number, line, "")
    if match := FILE_AND_LABEL.fullmatch(line):
        path, label = match[1].strip('"'), match[2].strip('"')
        if all(word.isdecimal() for word in label.split()) and not label.isdecimal():
            problem = f"{path} is followed by several numbers, {label!r}."
            raise line_error(file, number, f"{problem} A list gives each video one label.")
        return Row(number, path, label, fields[1] if fields[1].lower() in SPLIT_OF_FOLDER else "")

    # MMAction2 lists frame folders as `path frame_count label`.
    path, label = fields
    folder, _, frame_count = path.rpartition(" ")
    if folder and frame_count.isdecimal():
        if not exists(path):
            return Row(number, folder, label)
        if exists(folder):
            problem = f"the video could be {path!r} or {folder!r}, which are both on disk."
            raise line_error(file, number, f"{problem} Write the list as 'path,label'.")
    return Row(number, path, label)
