"""The sources that were found, in words: the groups' names, the reason, and the doubts."""

import shlex
from collections import Counter

import numpy as np

from nlnet.data.catalog.discovery import Files, Sources
from nlnet.data.catalog.fields import Field, lies_within
from nlnet.data.catalog.leaks import MIN_SHARE_OF_SURE
from nlnet.data.sources.disk import stem_of
from nlnet.data.sources.headers import as_typed

MAY_LEAK = "so it may share sources with training"
MIN_LINKED_SHARE = 0.25  # of the files. With fewer links, a hold-out is as good as random.


def name_groups(files: Files, sources: Sources) -> list[str]:
    """Each file's group: the field's value, or else the path of the group's first file."""
    sets = sources.sets.tolist()
    name_of: dict[int, str] = {}
    field = sources.field or next(iter(sources.columns), None)
    if field:
        pairs = zip(field.values, sets, strict=True)
        sizes = Counter((value, number) for value, number in pairs if value)
        taken = set()  # A value is in several sets where a class's only source was divided.
        for value, number in sorted(sizes, key=lambda pair: (-sizes[pair], pair)):
            if number not in name_of and value not in taken:
                name_of[number] = value
                taken.add(value)
    else:
        # A file with no look-alike goes by its stem, so that real/7 stays with fake/7.
        stems = [stem_of(name).lower() for name in files.names]
        if len(set(zip(stems, files.classes.tolist(), strict=True))) == len(stems):
            for file in np.flatnonzero(~_is_linked(sources)).tolist():
                name_of[sets[file]] = stems[file]
    for name, number in zip(files.names, sets, strict=True):
        name_of.setdefault(number, name)
    return [name_of[number] for number in sets]


def describe_groups(files: Files, sources: Sources) -> str | None:
    """What follows "grouped by". None if every file is alone."""
    parts = [_describe_field(files, sources.field)] if sources.field else []
    parts += [column.describe(files.names) for column in sources.columns]
    if parts:
        return ", and by ".join(parts)
    linked = _is_linked(sources).sum()
    if not linked:
        return None
    return f"their looks, since the paths name no source and {linked:,} files have a look-alike"


def describe_readings(files: Files, fields: list[Field]) -> str:
    """Why the run cannot choose a split, with the option for each reading."""
    lines = []
    for field in fields:
        values = sorted({value for value in field.values if value})
        examples = ", ".join(values[:3]) + (", …" if len(values) > 3 else "")
        reading = f"{len(values):,} groups ({examples}) by {_describe_field(files, field)}"
        if not field.shows_alone:
            reading += ", but only within the groups above, as a take's or a day's number would"
        lines.append(f"\n  {reading}:\n    {shlex.quote(_option_for(field))}")
    if len(fields) > 1:
        problem = "The videos can be grouped in ways that give different splits."
    else:
        problem = "The videos have so few sources that holding one out takes a large part of them."
    return (
        f"{problem} Choose what must not be both trained on and scored:{''.join(lines)}\n"
        "  or nothing, to draw at random:\n    data.group=none"
    )


def caveats_of(
    files: Files, sources: Sources, columns: list[Field], divides_train: bool
) -> list[str]:
    """What the measurement could not make sure of. `columns` are a list's possible groups."""
    caveats = []
    doubt = _doubt_about(files, sources)
    if doubt and divides_train:
        is_random = not sources.field and _is_linked(sources).mean() < MIN_LINKED_SHARE
        drawn = "was drawn at random, but for look-alikes, so it " if is_random else ""
        caveats.append(f"Val {drawn}may share sources with training: {doubt}.")
    if doubt and files.is_scored.any():
        caveats.append(f"The given split may share sources with training: {doubt}.")
    # Once looks have confirmed a field, a column that cuts across it is a take or a condition.
    for column in sources.columns if sources.field else columns:
        if len(set(column.values) - {None}) < 2:
            continue
        if np.isin(column.sets[files.is_scored], column.sets[files.is_trained]).any():
            caveats.append(f"The given split shares values of {column.column!r} with training.")
        if divides_train and not lies_within(column.sets, sources.sets):
            caveats.append(f"Val may share values of {column.column!r} with training.")
    if sources.divided_classes and divides_train:
        examples = ", ".join(map(repr, sources.divided_classes[:3]))
        caveats.append(
            f"{len(sources.divided_classes)} class(es), such as {examples}, have only one source, "
            "which is therefore both trained on and scored."
        )
    return caveats


def _doubt_about(files: Files, sources: Sources) -> str | None:
    """Why videos of one source may be in different groups."""
    field = sources.field
    if field is None:
        if files.has_segments:  # Whole recordings are held out, and each is a source in itself.
            return None
        if sources.columns:
            return f"looks do not confirm the column {sources.columns[0].column!r} (see data.group)"
        if sources.is_one_setting:
            return "the paths name no source, and the videos look too alike to tell people apart"
        return "the paths name no source, and looks can miss a person or an edited copy"
    if sources.lacks_field.mean() >= MIN_SHARE_OF_SURE:
        return f"{sources.lacks_field.sum():,} videos name no group, and were placed by looks"
    is_measured = field.agreement.videos > 0
    if is_measured and files.classes.any() and not field.agreement.holds_across_classes:
        return "looks confirm the groups only within each class, and a person may be in several"
    return None


def _option_for(field: Field) -> str:
    if field.column:
        return f"data.group={as_typed(field.column)}"
    if None in field.values:  # A path that lacks the field is then a group of its own.
        return f"data.group_pattern=^(?:.*?{field.pattern}|(.+))"
    return f"data.group_pattern={field.pattern}"


def _describe_field(files: Files, field: Field) -> str:
    return f"{field.describe(files.names)}, which {field.agreement.describe()}"


def _is_linked(sources: Sources) -> np.ndarray:
    return np.bincount(sources.sets)[sources.sets] > 1
