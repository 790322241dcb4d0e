"""The cells of a user's list: CSV with or without a header, JSON records, or `path label` lines."""

import json
import logging
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

from nlnet.data.sources import foreign
from nlnet.data.sources.annotations import csv_rows, numbered_lines, parse_json, read_text
from nlnet.data.sources.disk import has_video_suffix
from nlnet.data.sources.folder import SPLIT_OF_FOLDER
from nlnet.data.sources.headers import ListOptions
from nlnet.data.video import VIDEO_SUFFIXES
from nlnet.errors import InputError

log = logging.getLogger(__name__)

DELIMITERS = ",;\t|"
MAX_LINES_TO_FIRST_VIDEO = 1000
MAX_WORDS_AFTER_PATH = 100
# The last suffix ends the path, so both the path and the label can hold spaces.
FILE_AND_LABEL = re.compile(
    rf"""(.*(?:{"|".join(map(re.escape, VIDEO_SUFFIXES))})"?)\s+(.*)""", re.IGNORECASE
)
NUMBER = re.compile(r"-?\d+(\.\d+)?")


class TableStart(NamedTuple):
    skipped_lines: int
    delimiter: str  # empty for spaces
    header: list[str]


class Table:
    """`rows` has each row's cells by its line number. `exists` says whether a path is on disk."""

    def __init__(self, file: Path, exists: Callable[[str], bool], options: ListOptions) -> None:
        self.file, self._exists, self._options = file, exists, options
        self.header: list[str] = []
        self.header_line = 1
        self.has_header = True  # if not, `header` is made up
        self.delimiter = ""
        self.rows: dict[int, list[str]] = {}
        self._unit = "line"

        text = read_text(file)
        foreign.refuse_foreign_text(file, text)
        if file.suffix.lower() in (".json", ".jsonl") or re.match(r'\s*(\[\s*)?{\s*"', text):
            self._read_json(text)
        else:
            self._read_lines(text.split("\n"))

    def place(self, line: int) -> str:
        return f"{self.file}, {self._unit} {line}"

    def error(self, line: int, problem: str) -> InputError:
        return InputError(f"{self.place(line)}: {problem}")

    def name(self, column: int) -> str:
        return self.header[column] or f"column {column + 1}"

    def values(self, column: int | None) -> list[str]:
        """A column's cells, which are empty if there is no such column."""
        if column is None:
            return [""] * len(self.rows)
        return [cells[column] for cells in self.rows.values()]

    def tidy_rows(self, path_column: int) -> None:
        """Drop the comments and repeated headers, and make every row as wide as the header."""
        width = len(self.header)
        rows = {}
        for line, cells in self.rows.items():
            if cells == self.header:  # also where two lists were joined
                continue
            if len(cells) < width:
                cells = cells + [""] * (width - len(cells))
            if self._is_comment(cells[0]) and cells[path_column] in ("", cells[0]):
                continue
            if any(cells[width:]):
                problem = f"expected {width} columns, but found {list(filter(None, cells))}."
                raise self.error(line, f"{problem} Quote values that hold the delimiter.")
            rows[line] = cells
        self.rows = rows

    def _read_json(self, text: str) -> None:
        if re.match(r"\s*{.*}\s*(\n|$)", text):  # JSON Lines, or one object on one line
            records = {n: parse_json(self.file, line, n) for n, line in numbered_lines(text)}
            first = next(iter(records.values()))
            plain_keys = [key for key, value in first.items() if not isinstance(value, dict | list)]
            if len(records) == 1 and not self._options.find(plain_keys, "path"):
                raise foreign.not_records(self.file, first)
        else:
            contents = parse_json(self.file, text)
            if not isinstance(contents, list):
                raise foreign.not_records(self.file, contents)
            self._unit = "record"
            records = dict(enumerate(contents, 1))
        if not records or not all(isinstance(record, dict) for record in records.values()):
            raise foreign.not_records(self.file, list(records.values()))
        foreign.refuse_foreign_record(self.file, next(iter(records.values())))

        self.header = list(dict.fromkeys(key for record in records.values() for key in record))
        for number, record in records.items():
            self.rows[number] = [_as_text(record.get(key)) for key in self.header]

    def _read_lines(self, lines: list[str]) -> None:
        skipped, self.delimiter, self.header = self._find_start(lines)
        self.header_line = skipped + 1
        above = [line.strip(f"{DELIMITERS} ") for line in lines[:skipped]]
        titles = [line for line in above if line and not line.startswith("#")]
        if titles:
            problem = f"Taking {len(titles)} lines of {self.file} for a title"
            log.warning("%s: %.80r.", problem, titles[0])
        if self.delimiter:
            self.rows = dict(csv_rows(self.file, lines[skipped:], self.delimiter, skipped + 1))
        else:
            self._read_spaced(enumerate(lines[skipped:], skipped + 1))

    def _find_start(self, lines: list[str]) -> TableStart:
        """Look at the lines up to the first that names a video on disk."""
        header: TableStart | None = None
        first_row: TableStart | None = None
        last_names: dict[str, TableStart] = {}  # by delimiter, the last line that could be a header
        for index, line in enumerate(lines[:MAX_LINES_TO_FIRST_VIDEO]):
            text = line.strip()
            if not text:
                continue
            is_comment = text.startswith("#")
            on_disk = self._starts_with_video(text, MAX_WORDS_AFTER_PATH)
            for delimiter in DELIMITERS:
                _, cells = next(csv_rows(self.file, [line], delimiter, index + 1), (0, []))
                filled = [cell for cell in cells if cell]
                if len(filled) < 2 and (self._options.needs_labels or delimiter != ","):
                    continue
                paths = [cell for cell in filled if has_video_suffix(cell)]
                paths = paths or [cell for cell in filled if self._exists(cell)]
                if not paths:
                    if self._options.find(cells, "path"):
                        header = TableStart(index, delimiter, cells)  # a title can look like one
                    elif not any(re.search(r"/|^[\d.]+$", cell) for cell in cells):
                        last_names[delimiter] = TableStart(index, delimiter, cells)
                elif len(filled) > 1 and (self._exists(paths[0]) or not is_comment):
                    on_disk = on_disk or self._exists(paths[0])
                    if first_row is None:
                        first_row = TableStart(index, delimiter, _made_up_header(cells, paths))
                        names = last_names.get(delimiter)
                        if header is None and names and len(names.header) == len(cells):
                            header = names
            if header is None and first_row is None and not (on_disk or is_comment):
                foreign.refuse_label_first(self.file, text, self._exists)
            names_file = has_video_suffix(text) or FILE_AND_LABEL.fullmatch(text)
            if first_row is None and (on_disk or (names_file and not is_comment)):
                first_row = TableStart(index, "", ["path", "label"])
            if on_disk:
                break

        if header:
            return header
        if first_row is None:
            raise InputError(
                f"{self.file} has no header with the columns path and label, and no line that "
                "names a video file or a frame folder on disk. Write one 'path,label' a line, and "
                "check data.root."
            )
        if len([name for name in first_row.header if name]) > 2:
            problem = "it is not clear which values are the path and the label. Add a header."
            raise self.error(first_row.skipped_lines + 1, problem)
        self.has_header = False
        return first_row

    def _starts_with_video(self, text: str, max_words_after: int) -> bool:
        for words_after in range(min(len(text.split()), max_words_after + 1)):
            if self._exists(text.rsplit(maxsplit=words_after)[0]):
                return True
        return False

    def _is_comment(self, text: str) -> bool:
        """A file's name can start with # too."""
        return text.startswith("#") and not self._starts_with_video(text, 2)

    def _read_spaced(self, lines: Iterable[tuple[int, str]]) -> None:
        """`path label` lines."""
        for number, line in lines:
            text = line.strip()
            if text and not self._is_comment(text):
                self.rows[number] = list(self._cut(number, text))
        if self._options.needs_labels and self._options.label_separator is None:
            self._check_words_after_paths()
        for cells in self.rows.values():
            cells[1] = cells[1].strip('"')

    def _check_words_after_paths(self) -> None:
        """Several words may be one name, several labels, or other columns."""
        words_of = {}
        for number, (_, label) in self.rows.items():
            words_of[number] = [label] if label.startswith('"') else label.split()
        equally_many = len({len(words) for words in words_of.values()}) == 1
        end_in_split = all(
            words and words[-1].lower() in SPLIT_OF_FOLDER for words in words_of.values()
        )
        are_columns = equally_many or end_in_split
        for number, words in words_of.items():
            if len(words) < 2:
                continue
            are_class_numbers = all(word.isdecimal() for word in words)
            has_number = any(NUMBER.fullmatch(word) for word in words)
            if are_columns or (has_number and not are_class_numbers):
                path, label = self.rows[number]
                raise self.error(
                    number,
                    f"{path} is followed by several values, {label!r}. If they are one name, "
                    "set data.label_separator=none; if several labels, "
                    "data.label_separator=space. Other columns, such as a split or times, "
                    "need a CSV file with a header. A first frame cannot be given.",
                )

    def _cut(self, number: int, line: str) -> tuple[str, str]:
        """A line's path, and what follows it."""
        fields = line.rsplit(maxsplit=1)
        if len(fields) == 2 and has_video_suffix(fields[0]):
            return fields[0], fields[1]
        if len(fields) == 1 or has_video_suffix(line.strip('"')):
            return line.strip('"'), ""
        if match := FILE_AND_LABEL.fullmatch(line):
            return match[1].strip('"'), match[2]
        if not self._options.needs_labels and self._exists(line):
            return line, ""

        # MMAction2 lists a frame folder as `path frame_count label…`, and a name can end in digits.
        cuts = [fields]
        for words_after in range(2, len(line.split())):
            cut = line.rsplit(maxsplit=words_after)
            if not cut[1].isdecimal():
                break
            cuts.append(cut)
        on_disk = [cut for cut in cuts if self._exists(cut[0])]
        if len(on_disk) > 1:
            first, second = on_disk[0][0], on_disk[1][0]
            problem = f"the video could be {first!r} or {second!r}: both are on disk."
            raise self.error(number, f"{problem} Write the list as 'path,label'.")
        if on_disk:
            path, *values = on_disk[0]
        else:
            path, *values = cuts[1] if len(cuts) > 1 else cuts[0]
        labels = values[1:] if len(values) > 1 else values
        return path, " ".join(labels)


def _made_up_header(cells: list[str], paths: list[str]) -> list[str]:
    header = []
    for cell in cells:
        if cell in paths:
            header.append("path")
        else:
            header.append("label" if cell else "")
    return header


def _as_text(value: object) -> str:
    """A JSON value, as a CSV file would hold it."""
    if isinstance(value, str):
        return value.strip()
    return "" if value is None else json.dumps(value, ensure_ascii=False)
