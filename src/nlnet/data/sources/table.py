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
from nlnet.data.video import VIDEO_SUFFIXES
from nlnet.errors import InputError

log = logging.getLogger(__name__)

DELIMITERS = ",;\t|"
MAX_LINES_TO_HEADER = 30
MAX_LINES_TO_FIRST_VIDEO = 1000

# In lower case without spaces or punctuation. The first name wins over the others.
PATH_HEADERS = (
    *("path", "video", "videopath", "videofile", "videoname", "videoid", "file", "filepath"),
    *("filename", "clip", "clippath", "clipname", "name", "id"),
)
LABEL_HEADERS = (
    *("label", "labels", "labelname", "labelid", "class", "classname", "classid", "category"),
    *("action", "activity", "tag", "target"),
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
    start, layout = _find_header(file, lines, exists) or _find_first_video(file, lines, exists)
    above = (line.strip(f"{DELIMITERS} ") for line in lines[:start])
    if titles := [line for line in above if line and not line.startswith("#")]:
        log.warning(
            "Taking %d lines at the top of %s for a title, starting with %r.",
            len(titles),
            file,
            titles[0][:80],
        )

    if layout.delimiter is None:
        for number, line in enumerate(islice(lines, start, None), start + 1):
            if (line := line.strip()) and not _is_comment(line, exists):
                yield _spaced_row(file, number, line, exists)
        return

    for number, cells in csv_rows(file, islice(lines, start, None), layout.delimiter, start + 1):
        if cells == layout.header:  # also where two lists were joined
            continue
        cells += [""] * (layout.width - len(cells))
        path, label = cells[layout.path_column], cells[layout.label_column]
        if _is_comment(cells[0], exists) and (layout.path_column == 0 or not path):
            continue
        if any(cells[layout.width :]):
            raise line_error(
                file,
                number,
                f"expected {layout.width} columns, but found {cells}. "
                f"Put quotation marks around a value that holds {layout.delimiter!r}.",
            )
        if "\n" in path or "\n" in label:
            problem = "a value runs over several lines. Is a quotation mark left open?"
            raise line_error(file, number, problem)
        yield Row(number, path, label)


def _is_comment(text: str, exists: Callable[[str], bool]) -> bool:
    """A file's name can start with # too."""
    return text.startswith("#") and not exists(text) and not exists(text.rsplit(maxsplit=1)[0])


def _find_header(
    file: Path, lines: list[str], exists: Callable[[str], bool]
) -> tuple[int, Layout] | None:
    """The index of the table's first line and its layout, if it has a header."""
    for index, line in enumerate(lines[:MAX_LINES_TO_HEADER]):
        for delimiter in DELIMITERS:
            if layout := _header_layout(file, index + 1, _cells(line, delimiter), delimiter):
                # Sorting a sheet can move rows above the header.
                for start, above in enumerate(lines[:index]):
                    cells = _cells(above, delimiter)
                    if len(cells) == layout.width and exists(cells[layout.path_column]):
                        return start, layout
                return index, layout
    return None


def _find_first_video(
    file: Path, lines: list[str], exists: Callable[[str], bool]
) -> tuple[int, Layout]:
    """The index of the first line that names a video, and its layout."""
    for index, line in enumerate(lines[:MAX_LINES_TO_FIRST_VIDEO]):
        if not line.strip() or _is_comment(line, exists):
            continue
        if layout := _headerless_layout(file, index + 1, line, exists):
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


def _header_layout(file: Path, line: int, cells: list[str], delimiter: str) -> Layout | None:
    names = [_plain(cell) for cell in cells]
    if not (set(names) & set(PATH_HEADERS) and set(names) & set(LABEL_HEADERS)):
        return None

    def column(headers: tuple[str, ...]) -> int:
        matches = [index for index, name in enumerate(names) if name == headers[0]]
        matches = matches or [index for index, name in enumerate(names) if name in headers]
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
    if FILE_AND_LABEL.fullmatch(line) or any(exists(line.rsplit(maxsplit=n)[0]) for n in (1, 2)):
        return Layout(None)
    if has_video_suffix(line.strip(f'{DELIMITERS}" ')):
        raise line_error(file, number, f"there is no label after {line!r}. Write 'path,label'.")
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
