"""The rows of a user's list: a CSV file with or without a header, or `path label` lines."""

import csv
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
MAX_LINES_TO_HEADER = 30
MAX_LINES_TO_FIRST_VIDEO = 1000

# In lower case without spaces or punctuation. The first name wins over the others.
PATH_HEADERS = (
    *("path", "video", "videopath", "videofile", "videoname", "videoid", "file", "filepath"),
    *("filename", "clip", "clippath", "clipname", "name", "id", "youtubeid"),
)
LABEL_HEADERS = (
    *("label", "labels", "labelname", "labelid", "class", "classname", "classid", "category"),
    *("action", "activity", "tag", "target"),
)
# These count only where no other column fits.
ID_HEADERS = ("id", "videoid", "youtubeid", "labelid", "classid")
SPLIT_HEADERS = ("split", "subset", "set", "partition")
TIME_HEADER = re.compile(
    r"(time|frame|clip|segment|t)?(start|begin|end|stop)(time|timestamp|frame|seconds|secs?|m?s)?"
)

# The last suffix ends the path, so both the path and the label can hold spaces.
FILE_AND_LABEL = re.compile(
    rf"""(.*(?:{"|".join(map(re.escape, VIDEO_SUFFIXES))})"?)\s+(.*)""", re.IGNORECASE
)


class Row(NamedTuple):
    line: int
    path: str
    label: str


class Layout(NamedTuple):
    delimiter: str | None  # None for `path label` lines
    path_column: int = 0
    label_column: int = 1
    width: int = 2
    header: list[str] | None = None


def read_rows(file: Path, exists: Callable[[str], bool]) -> Iterator[Row]:
    """Each listed path and its label. `exists` says whether a path is on disk."""
    lines = read_text(file).split("\n")
    start, layout = _find_table(file, lines, exists)
    above = (line.strip(f"{DELIMITERS} ") for line in lines[:start])
    if titles := [line for line in above if line and not line.startswith("#")]:
        log.warning("Taking %d lines of %s for a title: %.80r.", len(titles), file, titles[0])

    splits: set[str] = set()
    if layout.delimiter is None:
        for number, line in enumerate(islice(lines, start, None), start + 1):
            if (line := line.strip()) and not _is_comment(line, exists):
                row = _spaced_row(file, number, line, exists)
                words = row.label.lower().split()
                if len(words) > 1 and words[-1] in SPLIT_OF_FOLDER:
                    remedy = "Take the split off each line, or write 'path,label' if it is a label."
                    _check_one_split(file, number, words[-1], splits, remedy)
                yield row
        return

    names = [_plain(cell) for cell in layout.header or []]
    split_column = next((names.index(name) for name in SPLIT_HEADERS if name in names), None)
    for number, cells in csv_rows(file, islice(lines, start, None), layout.delimiter, start + 1):
        if cells == layout.header:  # also where two lists were joined
            continue
        cells += [""] * (layout.width - len(cells))
        path, label = cells[layout.path_column], cells[layout.label_column]
        if _is_comment(cells[0], exists) and (layout.path_column == 0 or not path):
            continue
        if any(cells[layout.width :]):
            problem = f"expected {layout.width} columns, but found {cells}."
            raise line_error(file, number, f"{problem} Quote values with {layout.delimiter!r}.")
        if "\n" in path or "\n" in label:
            problem = "a value runs over several lines. Is a quotation mark left open?"
            raise line_error(file, number, problem)
        if split_column is not None:
            remedy = f"To use every row here, remove the column {names[split_column]!r}."
            _check_one_split(file, number, cells[split_column].lower(), splits, remedy)
        yield Row(number, path, label)


def _check_one_split(file: Path, line: int, split: str, seen: set[str], remedy: str) -> None:
    seen.add(split)
    if len(seen) > 1:
        problem = f"the list mixes the splits {' and '.join(map(repr, sorted(seen)))}."
        raise line_error(file, line, f"{problem} Give each split its own file. {remedy}")


def _is_comment(text: str, exists: Callable[[str], bool]) -> bool:
    """A file's name can start with # too."""
    return text.startswith("#") and not exists(text) and not exists(text.rsplit(maxsplit=1)[0])


def _find_table(file: Path, lines: list[str], exists: Callable[[str], bool]) -> tuple[int, Layout]:
    """The index of the header, or else of the first line that names a video, and its layout."""
    header = None
    for index, line in enumerate(lines[:MAX_LINES_TO_HEADER]):
        rows = {delimiter: _cells(line, delimiter) for delimiter in DELIMITERS}
        if any(exists(cell) for row in rows.values() for cell in row if cell):
            break
        # A title can read like a header, so the last one above the videos counts.
        header = next(((index, d) for d in DELIMITERS if _is_header(rows[d])), header)
    if header:
        index, delimiter = header
        return index, _header_layout(file, index + 1, _cells(lines[index], delimiter), delimiter)

    for index, line in enumerate(lines[:MAX_LINES_TO_FIRST_VIDEO]):
        is_blank = not line.strip() or _is_comment(line, exists)
        if not is_blank and (layout := _headerless_layout(file, index + 1, line, exists)):
            for number, above in enumerate(lines[:index], 1):
                _check_not_a_header(file, number, above, layout)
            return index, layout
    raise InputError(
        f"{file} has no header with the columns path and label, and no line that names a video "
        "file or a frame folder on disk. Write one 'path,label' a line, and check data.root."
    )


def _cells(line: str, delimiter: str) -> list[str]:
    try:
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    except csv.Error:  # a line too long to be part of a table
        return []
    return [cell.strip() for cell in cells]


def _plain(header: str) -> str:
    return re.sub(r"[\W_]", "", header.lower())


def _is_header(cells: list[str]) -> bool:
    names = {_plain(cell) for cell in cells}
    return not names.isdisjoint(PATH_HEADERS) and not names.isdisjoint(LABEL_HEADERS)


def _header_layout(file: Path, line: int, cells: list[str], delimiter: str) -> Layout:
    names = [_plain(cell) for cell in cells]
    if times := [cell for cell in cells if TIME_HEADER.fullmatch(_plain(cell))]:
        raise line_error(
            file,
            line,
            f"a list labels whole videos, but this one has times ({', '.join(times)}). Cut each "
            "clip into its own file, and remove those columns. For an official Kinetics file, "
            "use data=kinetics400, kinetics600 or kinetics700.",
        )

    def column(headers: tuple[str, ...]) -> int:
        matches = [index for index, name in enumerate(names) if name == headers[0]]
        matches = matches or [index for index, name in enumerate(names) if name in headers]
        matches = [index for index in matches if names[index] not in ID_HEADERS] or matches
        if len(matches) > 1:
            options = " or ".join(repr(cells[index]) for index in matches)
            problem = f"the {headers[0]} column could be {options}."
            raise line_error(file, line, f"{problem} Name exactly one column {headers[0]!r}.")
        return matches[0]

    return Layout(delimiter, column(PATH_HEADERS), column(LABEL_HEADERS), len(cells), cells)


def _headerless_layout(
    file: Path, number: int, line: str, exists: Callable[[str], bool]
) -> Layout | None:
    """The layout of this line, if it names a video."""
    for delimiter in DELIMITERS:
        cells = _cells(line, delimiter)
        filled = [index for index, cell in enumerate(cells) if cell]
        paths = [index for index in filled if has_video_suffix(cells[index])]
        paths = paths or [index for index in filled if exists(cells[index])]
        if not paths or len(filled) < 2:
            continue
        if len(filled) > 2 or len(paths) > 1:
            problem = f"it is not clear which of {cells} are the path and the label."
            raise line_error(file, number, f"{problem} Add a header that names those columns.")
        filled.remove(paths[0])
        return Layout(delimiter, paths[0], filled[0], len(cells))

    line = line.strip()
    if has_video_suffix(line.strip(f'{DELIMITERS}" ')) and not FILE_AND_LABEL.fullmatch(line):
        raise line_error(file, number, f"{line} has no label. Write 'path,label'.")
    if FILE_AND_LABEL.fullmatch(line) or any(exists(line.rsplit(maxsplit=n)[0]) for n in (1, 2)):
        return Layout(None)
    return None


def _check_not_a_header(file: Path, number: int, line: str, layout: Layout) -> None:
    """Under the header `path,duration`, the second column is not a label."""
    cells = _cells(line, layout.delimiter) if layout.delimiter else line.split()
    if len(cells) == layout.width and _plain(cells[layout.path_column]) in PATH_HEADERS:
        name = cells[layout.label_column]
        if name and _plain(name) not in LABEL_HEADERS:
            problem = f"there is no label column. If {name!r} holds the labels, rename it 'label'."
            raise line_error(file, number, problem)


def _spaced_row(file: Path, number: int, line: str, exists: Callable[[str], bool]) -> Row:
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
        return Row(number, path, label)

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
