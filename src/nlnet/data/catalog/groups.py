"""What must stay on one side of a split: a person, a recording, or a scene.

Groups that the user names come first, then those that published data sets write into their names.
Otherwise `discovery.py` finds them from what the videos show.
"""

import re
from collections import defaultdict
from collections.abc import Hashable, Sequence

from nlnet.data.catalog import load
from nlnet.data.catalog.discovery import Files, find_sources
from nlnet.data.catalog.fields import Field, numbered, spelt_alike, value_of
from nlnet.data.catalog.findings import (
    MAY_LEAK,
    caveats_of,
    describe_groups,
    describe_readings,
    name_groups,
)
from nlnet.data.catalog.leaks import leaks_by_group, leaks_by_looks, refuse, report_leaks
from nlnet.data.catalog.looks import Looks, joined
from nlnet.data.samples import Catalog, Purpose, Sample
from nlnet.data.sources.disk import stem_of
from nlnet.data.sources.folder import SPLIT_OF_FOLDER
from nlnet.data.thumbnails import read_thumbnails
from nlnet.errors import InputError
from nlnet.options.schema import DataOptions

# What the clips of one source share, in names such as v_PushUps_g08_c01,
# 50_FIRST_DATES_punch_f_nm_np1_ri_med_15 and S001C002P003R002A013.
PUBLISHED_NAMES = {
    "the recording in UCF101's names": re.compile(r"v_[a-z]+_g\d+(?=_c\d+)"),
    "the recording in HMDB51's names": re.compile(
        r"^.+(?=_[a-z]_[cn]m_np\d+_[a-z]{2}_[a-z]{3}_\d+$)"
    ),
    "the person in NTU RGB+D's names": re.compile(r"(?<=s\d{3}c\d{3})p\d{3}"),
}
NEARLY_ALL = 0.9


def assign_groups(
    catalog: Catalog,
    data: DataOptions,
    twins: dict[str, str],
    *,
    will_divide_train: bool,
    purpose: Purpose = "train",
) -> None:
    """Give every sample its group, and check that a split that the user gave keeps them apart.

    `twins` has one name for each set of identical files.
    """
    _check_options(data)
    videos = _all_samples(catalog)
    if catalog.merged:  # Their groups are in these files too.
        names = {video.name for video in videos}
        videos += [video for video in catalog.merged if video.name in names]
    is_benchmark = load.SOURCES[data.name].is_benchmark
    scored = load.split_to_score(catalog, data)
    is_given = scored != "train" and {"train", scored} <= catalog.splits.keys() and not is_benchmark

    known, catalog.grouped_by = _known_groups(catalog, data, videos)
    groups = []
    by_stem = is_benchmark and data.group != "none"
    for video, group in zip(videos, known, strict=True):
        groups.append(group or (stem_of(video.name).lower() if by_stem else video.name))
    if twins or any(video.segment for video in videos):
        groups = _with_files_undivided(groups, [twins.get(v.name, v.name) for v in videos])
    _set_groups(catalog, groups)
    leaks = leaks_by_group(catalog.splits[scored], catalog.splits["train"]) if is_given else {}
    unchecked: set[str] = set()

    if None in known and not is_benchmark and data.group != "none":
        files = Files(catalog.splits, twins, scored if is_given else None, will_divide_train)
        looks = Looks(read_thumbnails(catalog, files.names, data.workers), len(files.names))
        columns = [_column_field(files, *column) for column in catalog.possible_groups.items()]
        named = {video.name for video, group in zip(videos, known, strict=True) if group}
        sources = find_sources(files, looks, _known_field(catalog, files, named), columns)
        group_of = name_groups(files, sources)
        _set_groups(catalog, [group_of[files.number_of[video.name]] for video in videos])
        catalog.grouped_by = catalog.grouped_by or describe_groups(files, sources)
        if will_divide_train and sources.doubtful:
            refuse(catalog, describe_readings(files, sources.doubtful), purpose)
        if is_given:
            found, unchecked = leaks_by_looks(files, looks, sources)
            leaks = found | leaks
        catalog.caveats += caveats_of(files, sources, columns, will_divide_train)
    elif data.group == "none":
        if will_divide_train:
            catalog.caveats.append(f"Val was drawn at random (data.group=none), {MAY_LEAK}.")
        if is_given:
            accepted = f"The {scored} split was accepted unchecked (data.group=none)"
            catalog.caveats.append(f"{accepted}, {MAY_LEAK}.")
    elif will_divide_train and not catalog.grouped_by:
        catalog.caveats.append(f"Val was drawn at random, {MAY_LEAK}.")

    if not catalog.grouped_by and any(video.segment for video in videos):
        catalog.grouped_by = "their file"
    if is_given and data.group != "none":
        # A check lists the videos that are in both splits as duplicates.
        listed = {repeat.first for repeat in catalog.repeated if repeat.split != repeat.first_split}
        unchecked |= {video.name for video in listed if purpose == "check"}
        checked = [video for video in catalog.splits[scored] if video.name not in unchecked]
        report_leaks(catalog, scored, checked, leaks, purpose)


def groups_in_paths(names: list[str], data: DataOptions) -> Sequence[str | None]:
    """What an option or a published style of names makes of these paths. None if nothing."""
    if data.group_pattern:
        pattern = re.compile(data.group_pattern)
        return spelt_alike([value_of(pattern, name) for name in names])
    return _published_groups(names)[0]


def _check_options(data: DataOptions) -> None:
    if data.group and data.group_pattern:
        raise InputError("Set either data.group or data.group_pattern, and not both.")
    if data.group not in (None, "none", "folder") and data.name != "list":
        raise InputError(
            f"data.group={data.group} would be a column, which only data=list has. Choose folder "
            "or none, or take the group from each path with data.group_pattern."
        )


def _known_groups(
    catalog: Catalog, data: DataOptions, videos: list[Sample]
) -> tuple[Sequence[str | None], str | None]:
    """Each video's group as far as it is known without looking, and what those groups are."""
    if data.group_pattern:
        groups = _by_pattern(videos, data.group_pattern)
        return spelt_alike(groups), f"the pattern {data.group_pattern}"
    if data.group == "folder":
        return spelt_alike(_folders(videos)), "their folder"
    if data.group == "none":
        return [None] * len(videos), None

    column = spelt_alike([video.group for video in videos])
    if catalog.grouped_by and (data.group or len(set(column) - {None}) > 1):
        return column, catalog.grouped_by
    return _published_groups([video.name for video in videos])


def _published_groups(names: list[str]) -> tuple[Sequence[str | None], str | None]:
    stems = [stem_of(name).lower() for name in names]
    some = stems[:: len(stems) // 100 + 1]
    for description, pattern in PUBLISHED_NAMES.items():
        if 2 * sum(bool(pattern.search(stem)) for stem in some) > len(some):
            return [value_of(pattern, stem) for stem in stems], description
    return [None] * len(names), None


def _by_pattern(videos: list[Sample], pattern: str) -> list[str]:
    try:
        compiled = re.compile(pattern)
    except re.error as error:
        raise InputError(
            f"data.group_pattern={pattern} is no regular expression: {error}."
        ) from None
    groups = []
    for video in videos:
        group = value_of(compiled, video.name)
        if not group:
            problem = f"data.group_pattern={pattern} finds nothing in {video.name}."
            raise InputError(f"{problem} It must match a part of every path.")
        groups.append(group)
    return groups


def _folders(videos: list[Sample]) -> list[str]:
    """Without the class and split, so that walk/ann/ and run/ann/ are one group."""
    paths = [video.name.split("/")[:-1] for video in videos]
    fits = defaultdict(list)
    for video, path in zip(videos, paths, strict=True):
        for depth, folder in enumerate(path):
            fits[depth, folder].append(folder in video.labels)
    # Person 3's folder is not that of class 3, though some of its videos have that label.
    skipped = {key for key, fit in fits.items() if sum(fit) >= NEARLY_ALL * len(fit)}
    skipped |= {key for key in fits if key[1].lower() in SPLIT_OF_FOLDER}
    groups = []
    for path in paths:
        kept = [folder for depth, folder in enumerate(path) if (depth, folder) not in skipped]
        groups.append("/".join(kept) or "/".join([*path, ""]) or "./")
    return groups


def _all_samples(catalog: Catalog) -> list[Sample]:
    return [video for videos in catalog.splits.values() for video in videos]


def _set_groups(catalog: Catalog, groups: list[str]) -> None:
    """`groups` are in the order of `_all_samples`, and may go on beyond those."""
    remaining = iter(groups)
    for split, videos in catalog.splits.items():
        catalog.splits[split] = [video._replace(group=next(remaining)) for video in videos]


def _with_files_undivided(groups: list[str], files: Sequence[Hashable]) -> list[str]:
    """Groups that share a file become one, under the first of their names."""
    sets = joined(numbered(groups), numbered(files)).tolist()
    name_of: dict[int, str] = {}
    for group, number in sorted(zip(groups, sets, strict=True)):
        name_of.setdefault(number, group)
    return [name_of[number] for number in sets]


def _known_field(catalog: Catalog, files: Files, named: set[str]) -> Field | None:
    """The groups that the `named` files have already."""
    values: list[str | None] = [None] * len(files.names)
    for video in _all_samples(catalog):
        if video.name in named:
            values[files.number_of[video.name]] = video.group
    return Field("", values, numbered(values)) if any(values) else None


def _column_field(files: Files, column: str, pairs: set[tuple[str, str]]) -> Field:
    """`pairs` have a video's name and its value. A file's segments may have several values."""
    present = sorted((files.number_of[n], value) for n, value in pairs if n in files.number_of)
    values: list[str | None] = [None] * len(files.names)
    if present:
        numbers, cells = map(list, zip(*present, strict=True))
        for number, value in zip(numbers, _with_files_undivided(cells, numbers), strict=True):
            values[number] = value
    values = spelt_alike(values)
    return Field("", values, numbered(values), column=column)
