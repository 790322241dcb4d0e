"""Stopping at a column that is not used, if its values look as if they change the list's meaning.

A split that is passed over puts test videos in training. Times that are passed over label a
recording by a few of its seconds. Further labels become negatives.
"""

import re

from nlnet.data.sources.columns import (
    Columns,
    Doubt,
    flag_of,
    flags_in,
    follows_from,
    names_of,
    split_cells,
    split_in_name,
)
from nlnet.data.sources.folder import FOLD, FOREIGN_SPLITS, SPLIT_OF_FOLDER
from nlnet.data.sources.headers import ListOptions, as_typed, plain
from nlnet.data.sources.labels import NO_VALUE, clean
from nlnet.data.sources.table import Table
from nlnet.data.sources.times import VideoProbe
from nlnet.data.sources.unused_times import like_times
from nlnet.errors import InputError

VALUES_TO_SAMPLE = 2000
SPLIT_SPELLINGS = {
    **SPLIT_OF_FOLDER,
    **FOREIGN_SPLITS,
    **dict.fromkeys(["tr", "trn", "trainval"], "train"),
    **dict.fromkeys(["te", "tst", "holdout", "heldout", "evaluation"], "test"),
}


def check_unused(
    table: Table,
    columns: Columns,
    options: ListOptions,
    names: dict[int, str],
    probe: VideoProbe,
    *,
    has_other_splits: bool,
) -> None:
    """`names` has each line's video. `has_other_splits` says that val or test has its own file."""
    if options.ignores_all or not table.has_header:
        return
    understood = options.find(table.header, "label") + options.find(table.header, "group")
    unused = {}
    for column in sorted(columns.unused(table) + columns.possible_groups):
        if column not in understood and not options.ignores(table.name(column)):
            unused[column] = table.values(column)
    if not unused:
        return

    doubts = []
    is_divided = len(set(split_cells(table, columns))) > 1
    if options.needs_labels and not is_divided:
        doubts += _like_a_split(table, unused)
        if not has_other_splits:
            doubts += _like_folds(table, columns, _without(unused, doubts))
    for column in options.find(table.header, "possible group"):
        unused.pop(column, None)  # It may hold a split, but no labels or times.
    if options.needs_labels:
        is_split_known = "split" in columns.of or has_other_splits
        doubts += _like_flags(table, columns, options, _without(unused, doubts), is_split_known)
        doubts += _like_labels(table, columns, _without(unused, doubts))
    if "start" not in columns.of:
        videos = [names.get(line, "") for line in table.rows]
        doubts += like_times(table, _without(unused, doubts), videos, probe)

    if doubts:
        doubted = [table.name(column) for doubt in doubts for column in doubt.columns]
        problems = " ".join(doubt.problem for doubt in doubts)
        remedy = f"To go on without {'them' if len(doubted) > 1 else 'it'}, set"
        raise InputError(f"{table.file}: {problems} {remedy} {options.option_to_ignore(doubted)}.")


def _without(unused: dict[int, list[str]], doubts: list[Doubt]) -> dict[int, list[str]]:
    doubted = {column for doubt in doubts for column in doubt.columns}
    return {column: cells for column, cells in unused.items() if column not in doubted}


def _like_a_split(table: Table, unused: dict[int, list[str]]) -> list[Doubt]:
    doubts = []
    for column, cells in unused.items():
        name, values = table.name(column), set(cells)
        if len(values) < 2 or len(values) > 20:
            continue
        splits = [_split_spelt(value) for value in values if value]
        found = [split for split in splits if split]
        is_marker = split_in_name(name) and flags_in(cells)
        if is_marker or len(set(found)) > 1 or (found and 2 * len(found) >= len(splits)):
            shown = ", ".join(repr(value) for value in sorted(values)[:4])
            remedy = f"To use it, set data.split_column={as_typed(name)}."
            doubts.append(
                Doubt([column], f"The column {name!r} looks like a split ({shown}). {remedy}")
            )
    return doubts


def _like_folds(table: Table, columns: Columns, unused: dict[int, list[str]]) -> list[Doubt]:
    doubts = []
    for column, cells in unused.items():
        name, values = table.name(column), set(cells)
        if len(values) > 1 and FOLD.fullmatch(name):
            remedy = f"To use them, set data.group={as_typed(name)} data.folds={len(values)}."
            group = columns.of.get("group")
            if group is not None and not follows_from(table.values(group), cells):
                remedy = f"They divide a {table.name(group)!r}, so let data.folds draw others."
            doubts.append(Doubt([column], f"The column {name!r} looks like folds. {remedy}"))
    return doubts


def _split_spelt(value: str) -> str | None:
    """The split in a value such as Train, test_set or val2."""
    return SPLIT_SPELLINGS.get(re.sub(r"(set|split|data)?\d*$", "", plain(value), count=1))


def _like_flags(
    table: Table,
    columns: Columns,
    options: ListOptions,
    unused: dict[int, list[str]],
    is_split_known: bool,
) -> list[Doubt]:
    """Columns of yes and no, each of which may mark a class or a split."""
    if columns.classes:
        return _like_broken_classes(table, unused)
    labels = table.values(columns.of["label"])
    label_is_flag = flags_in(labels) is not None
    if label_is_flag and options.named.get("label"):  # The user chose one of the classes.
        return []
    found = []
    for column, cells in unused.items():
        flags = flags_in(cells)
        if flags and not follows_from(labels, flags):
            found.append(column)

    shown = names_of(table, found)
    if len(found) > 1 or (found and label_is_flag):
        problem = (
            f"Beside the label {table.name(columns.of['label'])!r}, the yes or no in {shown} may "
            "mark further labels or a split. For labels, list all of a video's classes in one "
            "cell, as dog|ball, or name each column of 0 and 1 after its class. For a split, "
            "write train, val or test in a column called split."
        )
        return [Doubt(found, problem)]
    if found and not is_split_known:
        problem = (
            f"The yes or no in the column {shown} may mark a split. If so, write train, val or "
            "test there, and set data.split_column to it."
        )
        return [Doubt(found, problem)]
    return []


def _like_broken_classes(table: Table, unused: dict[int, list[str]]) -> list[Doubt]:
    """Among a column for each class, one with a stray value would be lost as a class."""
    doubts = []
    for column, cells in unused.items():
        values = set(cells)
        strays = {value for value in values if flag_of(value) is None}
        if not strays or len(strays) > 2 or not any(clean(value) == "0" for value in values):
            continue
        line, cell = next(pair for pair in zip(table.rows, cells, strict=True) if pair[1] in strays)
        problem = (
            f"The column {table.name(column)!r} looks like a class, but line {line} has {cell!r}. "
            "If it is one, write only 0 or 1 in it."
        )
        doubts.append(Doubt([column], problem))
    return doubts


def _like_labels(table: Table, columns: Columns, unused: dict[int, list[str]]) -> list[Doubt]:
    """Columns that hold the label column's classes, and not just a second copy of it."""
    if columns.classes:
        return []
    label_name, labels = table.name(columns.of["label"]), table.values(columns.of["label"])
    # Any counter shares its numbers with numbered classes, so there only the header can tell.
    class_names = {word for word in _words_in(labels) if not word.isdecimal()}
    found = []
    for column, cells in unused.items():
        is_numbered_like_label = _stem(table.name(column)) == _stem(label_name)
        words = _words_in(list(dict.fromkeys(cells))[:VALUES_TO_SAMPLE])
        shares_classes = words and 2 * len(words & class_names) >= len(words)
        if is_numbered_like_label or shares_classes:
            pairs = set(zip(labels, cells, strict=True))
            if any(_words_in([cell]) - _words_in([label]) for label, cell in pairs):
                found.append(column)
    if not found:
        return []
    problem = (
        f"Beside {label_name!r}, further labels seem to be in {names_of(table, found)}. To use "
        "them, list all of a video's classes in one cell, as dog|ball."
    )
    return [Doubt(found, problem)]


def _stem(name: str) -> str:
    return plain(name).rstrip("0123456789")


def _words_in(cells: list[str]) -> set[str]:
    """The labels that these cells may hold, however they are separated."""
    words = set()
    for cell in set(cells):
        for part in re.split(r"[|;,]", cell):
            word = clean(part.strip("[]()'\" ")).casefold()
            if not NO_VALUE.fullmatch(word):
                words.add(word)
    return words
