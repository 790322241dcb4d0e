"""What each column of a list is used for."""

import re
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from nlnet.data.sources.folder import SPLIT_OF_FOLDER, WORD
from nlnet.data.sources.headers import OPTION_OF, ListOptions, as_typed, plain
from nlnet.data.sources.labels import clean
from nlnet.data.sources.table import Table
from nlnet.errors import InputError

YES = frozenset({"1", "true", "yes", "y", "x"})
NO = frozenset({"0", "false", "no", "n", ""})
MAX_NAMES_SHOWN = 8


@dataclass
class Columns:
    """Indices into a table's header."""

    of: dict[str, int]  # by kind: path, label, split, group, start or end
    classes: list[int] = field(default_factory=list)  # each with a 0 or 1 for one class
    possible_groups: list[int] = field(default_factory=list)

    def unused(self, table: Table) -> list[int]:
        """Without those that have neither a name nor a value."""
        used = {*self.of.values(), *self.classes, *self.possible_groups}
        others = [column for column in range(len(table.header)) if column not in used]
        return [column for column in others if table.header[column] or any(table.values(column))]


class Doubt(NamedTuple):
    """About columns that are not used."""

    columns: list[int]
    problem: str  # what they look like, and how to use them


def choose_columns(table: Table, options: ListOptions, *, may_lack_split: bool) -> Columns:
    """Also tidies the table's rows. `may_lack_split` holds for a file that is one split."""
    kinds = ["path", "split", "start", "end"]
    if options.needs_labels:
        kinds.append("label")
    if options.needs_groups:
        kinds.append("group")

    columns = Columns({})
    for kind in kinds:
        found = options.find(table.header, kind)
        if len(found) > 1 and kind != "group":  # person_id and person_name say the same
            choices = " or ".join(repr(table.name(column)) for column in found)
            problem = f"the {kind} column could be {choices}."
            raise table.error(table.header_line, f"{problem} Choose with {OPTION_OF[kind]}=NAME.")
        if found:
            columns.of[kind] = found[0]
        elif kind == "split" and may_lack_split:
            continue
        elif kind == "path" or options.named.get(kind):
            raise _no_such_column(table, options, kind)
    table.tidy_rows(columns.of["path"])
    _check_times(table, options, columns)

    if options.needs_labels and not options.named.get("label"):
        columns.classes = _class_columns(table, options, columns)
        if columns.classes:
            columns.of.pop("label", None)
            _check_group_is_no_class(table, options, columns)
        elif "label" not in columns.of:
            raise _no_such_column(table, options, "label")
    if options.needs_groups and not options.named.get("group"):
        found = options.find(table.header, "possible group")
        columns.possible_groups = [column for column in found if column not in columns.classes]
    return columns


def describe(table: Table, columns: Columns) -> str:
    """One line on what was used, and what was not."""
    uses = []
    for kind in OPTION_OF:
        if kind in columns.of:
            uses.append(f"{table.name(columns.of[kind])!r} as the {kind}")
    if columns.classes:
        uses.append(f"a 0 or 1 for each of the classes {names_of(table, columns.classes)}")
    if columns.possible_groups:
        uses.append(f"{names_of(table, columns.possible_groups)} as a possible group")
    unused = names_of(table, columns.unused(table)) or "none"
    return f"Columns of {table.file.name}: {', '.join(uses)}. Not used: {unused}."


def names_of(table: Table, columns: list[int]) -> str:
    shown = ", ".join(repr(table.name(column)) for column in columns[:MAX_NAMES_SHOWN])
    more = len(columns) - MAX_NAMES_SHOWN
    return f"{shown} and {more} more" if more > 0 else shown


def flag_of(cell: str) -> bool | None:
    """Whether a cell says yes or no. None if it says something else."""
    word = clean(cell).lower()
    return word in YES if word in YES or word in NO else None


def flags_in(cells: list[str]) -> list[bool] | None:
    """Each cell as yes or no, if the column holds nothing else and is not empty."""
    flags = {}
    for cell in set(cells):
        flag = flag_of(cell)
        if flag is None:
            return None
        flags[cell] = flag
    return [flags[cell] for cell in cells] if any(cells) else None


def follows_from(keys: Sequence[str], values: Sequence[Hashable]) -> bool:
    """Whether rows with the same key always have the same value."""
    return len(set(zip(keys, values, strict=True))) == len(set(keys))


def split_in_name(name: str) -> str | None:
    """The split that a header such as `train` or `is_test` speaks of."""
    for word in WORD.findall(name):
        if word.lower() in SPLIT_OF_FOLDER:
            return SPLIT_OF_FOLDER[word.lower()]
    return None


def label_cells(table: Table, columns: Columns) -> list[str]:
    """Each row's label. Columns of 0 and 1 become a list of classes, as a cell could hold it."""
    if not columns.classes:
        return table.values(columns.of.get("label"))
    shown: list[list[str]] = [[] for _ in table.rows]
    for column in sorted(columns.classes, key=table.name):  # in any order, it is the same list
        for classes, flag in zip(shown, flags_in(table.values(column)) or [], strict=True):
            if flag:
                classes.append(table.name(column))
    return [repr(classes) for classes in shown]


def split_cells(table: Table, columns: Columns) -> list[str]:
    """Each row's split as train, val or test, or else as it is written."""
    column = columns.of.get("split")
    cells = table.values(column)
    if column is None:
        return cells
    flags, marked = flags_in(cells), split_in_name(table.name(column))
    if flags and marked:
        unmarked = "test" if marked == "train" else "train"
        return [marked if flag else unmarked for flag in flags]
    return [SPLIT_OF_FOLDER.get(cell.lower(), cell) for cell in cells]


def _no_such_column(table: Table, options: ListOptions, kind: str) -> InputError:
    wanted = repr(options.named[kind]) if options.named.get(kind) else kind
    names = ", ".join(repr(name) for name in table.header if name)
    problem = f"there is no {wanted} column, only {names}."
    return table.error(table.header_line, f"{problem} Choose one with {OPTION_OF[kind]}=NAME.")


def _check_times(table: Table, options: ListOptions, columns: Columns) -> None:
    """A segment needs both of its ends."""
    has_start, has_end = "start" in columns.of, "end" in columns.of
    if has_start and has_end:
        if plain(table.name(columns.of["path"])) == "youtubeid":
            problem = "this is an official Kinetics file, whose videos are cut already."
            remedy = "Use data=kinetics400, kinetics600 or kinetics700."
            raise table.error(table.header_line, f"{problem} {remedy}")
    elif has_start or has_end:
        kind, other = ("start", "end") if has_start else ("end", "start")
        if options.named.get(kind):
            raise _no_such_column(table, options, other)
        del columns.of[kind]  # It is then judged with the other unused columns.


def _check_group_is_no_class(table: Table, options: ListOptions, columns: Columns) -> None:
    """Among a column for each class, `person` may be one of them."""
    group = columns.of.get("group")
    if group is not None and not options.named.get("group") and flags_in(table.values(group)):
        name = table.name(group)
        problem = f"the column {name!r} could be a class like the others, or two groups."
        remedy = f"For groups, set data.group={as_typed(name)}. For a class, rename it."
        raise table.error(table.header_line, f"{problem} {remedy}")


def _class_columns(table: Table, options: ListOptions, columns: Columns) -> list[int]:
    """The columns with a 0 or 1 for each class, if the list gives its labels so."""
    candidates = [
        column
        for column in columns.unused(table)
        if table.header[column] and not options.ignores(table.name(column))
    ]
    label = columns.of.get("label")
    if label is not None:
        # `Action` may be one class beside `Comedy` and `Drama`, but `label` is no class.
        is_no_class = re.search("label|class|target", plain(table.name(label)))
        if is_no_class or options.ignores_all or not flags_in(table.values(label)):
            return []
        candidates = sorted([label, *candidates])

    flags = {}
    for column in candidates:
        if found := flags_in(table.values(column)):
            flags[column] = found
    is_one_hot = all(sum(row) == 1 for row in zip(*flags.values(), strict=True))
    if is_one_hot:
        return list(flags) if len(flags) > 1 else []
    classes = [column for column in flags if not split_in_name(table.name(column))]
    # Two columns, of which one is named as labels are, may be a label and a remark on it.
    least = 2 if label is None else 3
    if len(classes) < least:
        return []
    for column in classes:
        is_constant = all(flags[column]) and len(table.rows) >= 10  # fewer may agree by chance
        if is_constant:
            name = table.name(column)
            raise InputError(
                f"{table.file}: the column {name!r} says yes in every row, so it may be no class. "
                f"To go on without it, set {options.option_to_ignore([name])}. If it is one, list "
                "each video's classes in a column called label, as dog|ball."
            )
    return classes
