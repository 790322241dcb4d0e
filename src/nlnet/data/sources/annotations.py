"""What the readers share: their options, and finding and reading annotation files."""

import csv
import io
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from nlnet.errors import InputError


@dataclass(frozen=True)
class Request:
    """The `data.*` options that a reader needs."""

    root: Path
    annotations: Path | None
    lists: Mapping[str, Path]  # data.train, data.val and data.test: those that are set
    split: int
    evaluating: bool


def find_annotations(request: Request, patterns: Sequence[str], usual: Sequence[str]) -> Path:
    """The folder with a file that matches a pattern: data.annotations, or in or beside the root.

    `usual` names the folders that the official archives unpack to.
    """
    given = request.annotations
    if given is None:
        bases = [request.root, Path(os.path.abspath(request.root)).parent]
    elif given.is_dir():
        bases = [given]
    else:
        raise InputError(
            f"data.annotations={given} is not a folder. "
            f"Set it to the folder that holds {patterns[0]}."
        )
    for base in bases:
        for parent in (base, base / "annotations"):
            for folder in (parent, *(parent / name for name in usual)):
                if any(any(folder.glob(pattern)) for pattern in patterns):
                    return folder
    place = f"in data.annotations={given}" if given else f"in or beside data.root={request.root}"
    raise InputError(
        f"There is no {' or '.join(patterns)} {place}. "
        "Set data.annotations to the folder that holds the official annotation files."
    )


def existing_files(files: Mapping[str, Path]) -> dict[str, Path]:
    """Those of the splits' files that exist. At least one must."""
    present = {split: path for split, path in files.items() if path.is_file()}
    if not present:
        raise InputError(
            f"There is no {' or '.join(map(str, files.values()))}. "
            "Set data.annotations to the folder that holds the official annotation files."
        )
    return present


def read_text(path: Path) -> str:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise line_error(path, line, "this is not UTF-8 text. Save the file as UTF-8.") from None
    if "\0" in text:
        raise InputError(f"{path} is not UTF-8 text. Save the file as UTF-8.")
    return text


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
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    number = first_line
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            if any(cells):
                yield number, cells
            number = first_line + reader.line_num
    except csv.Error as error:
        raise line_error(path, number, f"{error}. Is a quotation mark left open?") from None


def csv_columns(path: Path, names: Sequence[str]) -> Iterator[tuple[int, list[str]]]:
    """The named columns of an official CSV file, with each row's line number."""
    rows = csv_rows(path, io.StringIO(read_text(path)))
    number, header = next(rows, (1, []))
    if absent := [name for name in names if name not in header]:
        raise line_error(
            path, number, f"the header has no column {absent[0]!r}. Use the official file."
        )
    columns = [header.index(name) for name in names]
    for number, cells in rows:
        if len(cells) != len(header):
            raise line_error(
                path,
                number,
                f"{len(cells)} columns, but the header has {len(header)}. Use the official file.",
            )
        yield number, [cells[column] for column in columns]
