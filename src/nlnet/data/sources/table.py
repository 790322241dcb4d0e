"""The rows of a user's list: CSV with or without a header, JSON records, or `path label` lines."""

import json
import logging
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import islice
from operator import itemgetter
from pathlib import Path
from typing import NamedTuple

from nlnet.data.sources.annotations import csv_rows, numbered_lines, parse_json, read_text
from nlnet.data.sources.disk import has_video_suffix
from nlnet.data.sources.folder import SPLIT_OF_FOLDER
from nlnet.data.video import VIDEO_SUFFIXES
from nlnet.errors import InputError

log = logging.getLogger(__name__)

DELIMITERS = ",;\t|"
MAX_LINES_TO_FIRST_VIDEO = 1000
_TIME = "(time|clip|segment|t)?({})(time|timestamp)?(seconds|secs?|s)?"
PEOPLE = "person|subject|speaker|participant|patient|actor|signer|performer|user"
# In lower case without spaces or punctuation. Of each kind, the first rank that fits counts.
HEADERS = {
    "path": ("path", "(video|file|clip)(path|name|file)?|name", "(video|youtube)?id"),
    "label": (
        "label",
        "labels|(label|class)(name)?|category|action|activity|tag|target",
        "(label|class)id",
        "tags|classes|actions",
    ),
    "split": ("split", "subset", "set", "partition"),
    "group": tuple(
        f"{name}(id|name|no|number)?"
        for name in ("group", *PEOPLE.split("|"), "session", "recording", "source")
    ),
    "start": (_TIME.format("start|begin|onset"),),
    "end": (_TIME.format("end|stop|offset"),),
}
OTHER_TIMES = re.compile(r"(time|frame|clip|segment|t)?(start|begin|end|stop)(time)?(frames?|ms)?")
STARTS, ENDS = "start|begin|onset|^from|from$|^tmin$", "end|stop|finish|offset|^to|to$|^tmax$"
OPTION_OF = {"path": "data.path_column", "label": "data.label_column", "group": "data.group"}
# The last suffix ends the path, so both the path and the label can hold spaces.
FILE_AND_LABEL = re.compile(
    rf"""(.*(?:{"|".join(map(re.escape, VIDEO_SUFFIXES))})"?)\s+(.*)""", re.IGNORECASE
)
NUMBER = re.compile(r"-?\d+(\.\d+)?")

Lines = Iterable[tuple[int, list[str]]]  # each with its number


class Row(NamedTuple):
    line: int
    path: str
    label: str
    split: str = ""
    group: str = ""
    start: str = ""
    end: str = ""


class Table:
    """`exists` says whether a path is on disk. `chosen` has the columns that the user named, by
    kind, with "" for one not to read. `separator` is data.label_separator."""

    def __init__(
        self,
        file: Path,
        exists: Callable[[str], bool],
        chosen: Mapping[str, str | None],
        separator: str | None = None,
    ) -> None:
        self.file, self._exists, self._chosen = file, exists, chosen
        self._separator, self._needs_labels = separator, chosen.get("label") != ""
        self._unit = "line"
        self.has_header, self.delimiter = True, ""
        self.columns: dict[str, str] = {}  # the name of each kind of column that is there
        text = read_text(file)
        is_json = file.suffix.lower() in (".json", ".jsonl") or re.match(r'\s*(\[\s*)?{\s*"', text)
        self.rows = self._read_records(text) if is_json else self._read_lines(text.split("\n"))

    def place(self, line: int) -> str:
        return f"{self.file}, {self._unit} {line}"

    def error(self, line: int, problem: str) -> InputError:
        return InputError(f"{self.place(line)}: {problem}")

    def _read_records(self, text: str) -> Iterator[Row]:
        if re.match(r"\s*{.*}\s*(\n|$)", text):  # JSON Lines
            records = [(n, parse_json(self.file, line, n)) for n, line in numbered_lines(text)]
        else:
            self._unit, whole = "record", parse_json(self.file, text)
            records = list(enumerate(whole, 1)) if isinstance(whole, list) else [(1, None)]
        if not records or not all(isinstance(record, dict) for _, record in records):
            raise InputError(
                f"{self.file} is JSON, but not a list of records. Write it as "
                '[{"path": "a.mp4", "label": "cat"}, …], or with one such record a line.'
            )
        header = list(dict.fromkeys(key for _, record in records for key in record))
        if isinstance(records[0][1].get("segment"), list) and not self._find(header, "start"):
            raise self.error(records[0][0], 'write "segment" as "start" and "end", in seconds.')
        lines = ((n, [_as_text(record.get(key)) for key in header]) for n, record in records)
        return self._pick(1, header, lines)

    def _read_lines(self, lines: list[str]) -> Iterator[Row]:
        start, delimiter, header = self._find_table(lines)
        self.delimiter = delimiter
        above = (line.strip(f"{DELIMITERS} ") for line in lines[:start])
        if titles := [line for line in above if line and not line.startswith("#")]:
            problem = f"Taking {len(titles)} lines of {self.file} for a title"
            log.warning("%s: %.80r.", problem, titles[0])
        rest = islice(lines, start, None)
        if delimiter:
            return self._pick(start + 1, header, csv_rows(self.file, rest, delimiter, start + 1))
        return self._pick(start + 1, ["path", "label"], self._spaced(enumerate(rest, start + 1)))

    def _find_table(self, lines: list[str]) -> tuple[int, str, list[str]]:
        """The index of the table's first line, its delimiter (none for spaces), and its header."""
        exists = self._exists
        headed = bare = None
        previous: dict[str, tuple[int, list[str]]] = {}  # by delimiter, the last line of names
        for index, line in enumerate(lines[:MAX_LINES_TO_FIRST_VIDEO]):
            if not (text := line.strip()):
                continue
            shorter = (text.rsplit(maxsplit=n)[0] for n in range(len(text.split())))
            on_disk = any(map(exists, islice(shorter, 100)))
            for delimiter in DELIMITERS:
                _, cells = next(csv_rows(self.file, [line], delimiter, index + 1), (0, []))
                filled = [cell for cell in cells if cell]
                paths = [c for c in filled if has_video_suffix(c)] or list(filter(exists, filled))
                if len(filled) < 2 and (self._needs_labels or delimiter != ","):
                    continue
                if not paths and self._find(cells, "path"):
                    headed = index, delimiter, cells  # a title can look like one: the last counts
                elif not paths and not any(re.search(r"/|^[\d.]+$", cell) for cell in cells):
                    previous[delimiter] = index, cells
                elif paths and len(filled) > 1 and (exists(paths[0]) or text[0] != "#"):
                    on_disk |= exists(paths[0])
                    place, names = previous.get(delimiter, (0, []))
                    if not (headed or bare) and len(names) == len(cells) > 1:
                        headed = place, delimiter, names
                    names = ["path" if cell in paths else cell and "label" for cell in cells]
                    bare = bare or (index, delimiter, names)
            names_file = has_video_suffix(text) or FILE_AND_LABEL.fullmatch(text)
            if on_disk or (names_file and text[0] != "#"):
                bare = bare or (index, "", [])
            if on_disk:
                break
        if not (found := headed or bare):
            raise InputError(
                f"{self.file} has no header with the columns path and label, and no line that "
                "names a video file or a frame folder on disk. Write one 'path,label' a line, and "
                "check data.root."
            )
        self.has_header = headed is not None
        if not headed and sum(map(bool, found[2])) > 2:
            problem = "it is not clear which values are the path and the label. Add a header."
            raise self.error(found[0] + 1, problem)
        return found

    def _find(self, header: list[str], kind: str) -> list[int]:
        """The columns that could be of this kind."""
        if (name := self._chosen.get(kind)) is not None:
            named = [i for i, cell in enumerate(header) if _plain(cell) == _plain(name)]
            return [header.index(name)] if name and name in header else named if name else []
        taken = {_plain(name) for name in self._chosen.values() if name}
        free = [(i, name) for i, cell in enumerate(header) if (name := _plain(cell)) not in taken]
        ranks = ([i for i, name in free if re.fullmatch(rank, name)] for rank in HEADERS[kind])
        return next(filter(None, ranks), [])

    def _pick(self, line: int, header: list[str], lines: Lines) -> Iterator[Row]:
        """Settle the columns now, and read the rows when they are asked for."""
        places, names = [], ", ".join(repr(cell) for cell in header if cell)
        for kind in HEADERS:
            found, remedy = self._find(header, kind), f"Name just one of them {kind}."
            if kind in OPTION_OF and kind in self._chosen:  # `nlnet predict` has no such options
                remedy = f"Choose one with {OPTION_OF[kind]}=NAME."
            if len(found) > 1 and kind != "group":  # person_id and person_name say the same
                options = " or ".join(repr(header[i]) for i in found)
                raise self.error(line, f"the {kind} column could be {options}. {remedy}")
            is_needed = kind == "path" or (kind == "label" and self._needs_labels)
            if not found and (is_needed or self._chosen.get(kind)):
                wanted = repr(self._chosen[kind]) if self._chosen.get(kind) else kind
                raise self.error(line, f"there is no {wanted} column, only {names}. {remedy}")
            if found:
                self.columns[kind] = header[found[0]]
            places.append(found[0] if found else len(header))
        times = _has_times([_plain(cell) for cell in header])
        if times and _plain(self.columns["path"]) == "youtubeid":
            problem = "this is an official Kinetics file, whose videos are cut already."
            raise self.error(line, f"{problem} Use data=kinetics400, kinetics600 or kinetics700.")
        if not {"start", "end"} <= self.columns.keys() and (times or "start" in self.columns):
            problem = f"a segment needs the columns start and end, in seconds, but has {names}."
            remedy = "Give the times so, or remove them to use whole videos."
            raise self.error(line, f"{problem} {remedy}")
        if "start" not in self.columns:  # a lone `offset` is something else
            places[-1] = len(header)
        return self._rows(header, itemgetter(*places), lines)

    def _rows(
        self, header: list[str], pick: Callable[[list[str]], tuple[str, ...]], lines: Lines
    ) -> Iterator[Row]:
        width = len(header)
        for number, cells in lines:
            if cells == header:  # also where two lists were joined
                continue
            cells += [""] * (width + 1 - len(cells))  # one more, for the kinds that have no column
            row = Row(number, *pick(cells))
            if self._is_comment(cells[0]) and row.path in ("", cells[0]):
                continue
            if any(cells[width:]):
                problem = f"expected {width} columns, but found {list(filter(None, cells))}."
                raise self.error(number, f"{problem} Quote values that hold the delimiter.")
            if "\n" in row.path or "\n" in row.label:
                problem = "a value runs over several lines. Is a quotation mark left open?"
                raise self.error(number, problem)
            yield row

    def _is_comment(self, text: str) -> bool:
        """A file's name can start with # too."""
        paths = (text.rsplit(maxsplit=n)[0] for n in range(3))
        return text.startswith("#") and not any(map(self._exists, paths))

    def _spaced(self, lines: Iterable[tuple[int, str]]) -> Lines:
        """`path label` lines. More words may be one name, several labels, or other columns."""
        texts = [(number, line.strip()) for number, line in lines]
        rows = [(n, self._cut(n, text)) for n, text in texts if text and not self._is_comment(text)]
        if self._needs_labels and self._separator is None:
            words = [[label] if label[:1] == '"' else label.split() for _, (_, label) in rows]
            are_columns = len(set(map(len, words))) == 1 or all(
                line and line[-1].lower() in SPLIT_OF_FOLDER for line in words
            )
            for (number, (path, label)), line in zip(rows, words, strict=True):
                if len(line) < 2 or (not are_columns and all(map(str.isdecimal, line))):
                    continue
                if are_columns or any(map(NUMBER.fullmatch, line)):
                    raise self.error(
                        number,
                        f"{path} is followed by several values, {label!r}. If they are one name, "
                        "set data.label_separator=none; if several labels, "
                        "data.label_separator=space. Other columns, such as a split or times, "
                        "need a CSV file with a header. A first frame cannot be given.",
                    )
        return [(number, [path, label.strip('"')]) for number, (path, label) in rows]

    def _cut(self, number: int, line: str) -> tuple[str, str]:
        fields = line.rsplit(maxsplit=1)
        if len(fields) == 2 and has_video_suffix(fields[0]):
            return fields[0], fields[1]
        if len(fields) == 1 or has_video_suffix(line.strip('"')):
            return line.strip('"'), ""
        if match := FILE_AND_LABEL.fullmatch(line):
            return match[1].strip('"'), match[2]
        if not self._needs_labels and self._exists(line):
            return line, ""

        # MMAction2 lists a frame folder as `path frame_count label…`, and a name can end in digits.
        cuts = [fields]
        while len(more := cuts[-1][0].rsplit(maxsplit=1)) == 2 and more[1].isdecimal():
            cuts.append(more + cuts[-1][1:])
        found = [cut for cut in cuts if self._exists(cut[0])]
        if len(found) > 1:
            problem = f"the video could be {found[0][0]!r} or {found[1][0]!r}: both are on disk."
            raise self.error(number, f"{problem} Write the list as 'path,label'.")
        path, *values = found[0] if found else cuts[:2][-1]
        return path, " ".join(values[1:] or values)


def _has_times(names: list[str]) -> bool:
    """Whether any columns may bound a segment, also as a pair such as `action_start,action_end`."""
    starts = {re.sub(STARTS, "*", name) for name in names if "date" not in name} - set(names)
    return any(OTHER_TIMES.fullmatch(name) or re.sub(ENDS, "*", name) in starts for name in names)


def _plain(header: str) -> str:
    return re.sub(r"[\W_]", "", header.lower())


def _as_text(value: object) -> str:
    """A JSON value, as a CSV file would hold it."""
    if isinstance(value, str):
        return value.strip()
    return "" if value is None else json.dumps(value, ensure_ascii=False)
