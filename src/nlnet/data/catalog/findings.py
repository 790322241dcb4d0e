"""The sources that were found, in words: the groups' names, the reason, and the doubts."""

import shlex
from collections import Counter

import numpy as np

from nlnet.data.catalog.discovery import Files, Sources
from nlnet.data.catalog.fields import Field
from nlnet.data.sources.disk import stem_of

MAY_LEAK = "so it may share sources with training"
MIN_LINKED_SHARE = 0.25  # of the files. With fewer links, a hold-out is as good as random.


def name_groups(files: Files, sources: Sources) -> list[str]:
    """Each file's group: the field's value, or else the path of the group's first file."""
    sets = sources.sets.tolist()
    name_of: dict[int, str] = {}
    if sources.field:
        pairs = zip(sources.field.values, sets, strict=True)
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
    if sources.field:
        return _describe_field(files, sources.field)
    linked = _is_linked(sources).sum()
    if not linked:
        return None
    return f"their looks, since the paths name no source and {linked:,} files have a look-alike"


def describe_readings(files: Files, fields: list[Field]) -> str:
    """Why the run cannot choose a split, with the option for each reading."""
    lines = []
    for field in fields:
        option = shlex.quote(f"data.group_pattern={field.pattern}")
        groups = field.sets.max() + 1
        lines.append(f"\n  {groups:,} groups by {_describe_field(files, field)}:\n    {option}")
    if len(fields) > 1:
        problem = "The paths can be read in ways that give different splits."
    else:
        problem = "The videos have so few sources that holding one out takes a large part of them."
    return (
        f"{problem} Choose what must not be both trained on and scored:{''.join(lines)}\n"
        "  or nothing, to draw at random:\n    data.group=none"
    )


def caveats_of(files: Files, sources: Sources, divides_train: bool) -> list[str]:
    """What the measurement could not make sure of."""
    caveats = []
    # Of long recordings, whole files are held out, and each is a source in itself.
    is_unknown = not sources.field and not files.has_segments
    if is_unknown and sources.is_one_setting:
        reason = "the paths name no source, and the videos look too much alike to tell people apart"
        if divides_train:
            caveats.append(f"Val was drawn at random, but for look-alikes, {MAY_LEAK}: {reason}.")
        if files.is_scored.any():
            caveats.append(f"The given split was checked only for close look-alikes: {reason}.")
    elif is_unknown and divides_train and _is_linked(sources).mean() < MIN_LINKED_SHARE:
        caveats.append("Val was drawn at random, since neither paths nor looks showed groups.")
    if sources.divided_classes and divides_train:
        examples = ", ".join(map(repr, sources.divided_classes[:3]))
        caveats.append(
            f"{len(sources.divided_classes)} class(es), such as {examples}, have only one source, "
            "which is therefore both trained on and scored."
        )
    return caveats


def _describe_field(files: Files, field: Field) -> str:
    return f"the field {field.describe(files.names)}, which {field.agreement.describe()}"


def _is_linked(sources: Sources) -> np.ndarray:
    return np.bincount(sources.sets)[sources.sets] > 1
