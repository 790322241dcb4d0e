"""Finding and reading annotation files."""

import csv
import json
import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from nlnet.data.prepare.record import original_of
from nlnet.errors import InputError
from nlnet.files import unguarded

log = logging.getLogger(__name__)

SET_ANNOTATIONS = "Set data.annotations to the folder that holds the official annotation files."


def find_annotations(given: str | None, root: Path, patterns: list[str], usual: list[str]) -> Path:
    """The folder with a file that matches a pattern: data.annotations, or in or beside the root.

    `usual` names the folders that the official archives unpack to. For a prepared copy, the
    folder may also lie beside the originals.
    """
    if given and not Path(given).is_dir():
        raise InputError(f"data.annotations={given} is not a folder. {SET_ANNOTATIONS}")
    beside = [folder.parent for folder in (root, original_of(root)) if folder]
    for base in [Path(given)] if given else [root, *beside]:
        # Users keep their own train.csv in the root, so annotations/ comes first there.
        for parent in (base, base / "annotations") if given else (base / "annotations", base):
            for folder in (parent, *(parent / name for name in usual)):
                if any(any(folder.glob(pattern)) for pattern in patterns):
                    if not given:
                        log.info("Reading the annotations in %s.", folder)
                    return folder
    place = f"in data.annotations={given}" if given else f"in or beside data.root={root}"
    raise InputError(f"There is no {patterns[0]} {place}. {SET_ANNOTATIONS}")


def existing_files(folder: Path, names: Mapping[str, Sequence[str]]) -> dict[str, Path]:
    """The file of each split that has one, under any of its names. At least one split must."""
    files = {}
    for split, options in names.items():
        found = [folder / name for name in options if (folder / name).is_file()]
        if len(found) > 1:
            raise InputError(
                f"Both {found[0]} and {found[1].name} could be the {split} file. Move one away."
            )
        if found:
            files[split] = found[0]
    if not files:
        wanted = " or ".join(options[0] for options in names.values())
        raise InputError(f"There is no {wanted} in {folder}. {SET_ANNOTATIONS}")
    return files


def read_text(path: Path) -> str:
    remedy = "Save the file as UTF-8, which Excel calls CSV UTF-8."
    try:
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise line_error(path, line, f"this is not UTF-8 text. {remedy}") from None
    if "\0" in text:
        raise InputError(f"{path} is not UTF-8 text. {remedy}")
    return text


def parse_json(path: Path, text: str, first_line: int = 1) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        problem = f"this is not JSON ({error.msg}). Correct it, or download the file again."
        raise line_error(path, first_line + error.lineno - 1, problem) from None
    except RecursionError:
        raise InputError(f"{path} is JSON that is nested too deeply to be a list.") from None


def line_error(path: Path, line: int, problem: str) -> InputError:
    return InputError(f"{path}, line {line}: {problem}")


def numbered_lines(text: str) -> Iterator[tuple[int, str]]:
    """The lines that are not blank, stripped, with their numbers."""
    for number, line in enumerate(text.split("\n"), 1):
        if line := line.strip():
            yield number, line


def csv_rows(
    path: Path, lines: Iterable[str], delimiter: str = ",", first_line: int = 1
) -> Iterator[tuple[int, list[str]]]:
    """The rows that are not empty, as stripped cells, with the line on which each starts."""
    reader = csv.reader((f"{line}\n" for line in lines), delimiter=delimiter, skipinitialspace=True)
    number = first_line
    try:
        for row in reader:
            cells = [unguarded(cell.strip()) for cell in row]
            if any(cells):
                yield number, cells
            number = first_line + reader.line_num
    except csv.Error as error:
        raise line_error(path, number, f"{error}. Is a quotation mark left open?") from None


def csv_columns(path: Path, names: Sequence[str]) -> Iterator[tuple[int, list[str]]]:
    """The named columns of an official CSV file, with each row's line number."""
    rows = csv_rows(path, read_text(path).split("\n"))
    number, header = next(rows, (1, []))
    if absent := [name for name in names if name not in header]:
        problem = f"the header has no column {absent[0]!r}."
        raise line_error(path, number, f"{problem} Use the official file, or data=list.")
    columns = [header.index(name) for name in names]
    for number, cells in rows:
        if len(cells) != len(header):
            problem = f"{len(cells)} columns, but the header has {len(header)}."
            raise line_error(path, number, f"{problem} Use the official file.")
        yield number, [cells[column] for column in columns]
