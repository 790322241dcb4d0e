"""A user's lists of videos and labels: data.list, or data.train, data.val and data.test."""

import logging
import math
import os
import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from nlnet.data.samples import Catalog, Interval, Sample, sorted_labels
from nlnet.data.sources.columns import Columns, choose_columns, describe, label_cells, split_cells
from nlnet.data.sources.disk import SYSTEM_FOLDERS, has_video_suffix, is_hidden, is_hidden_video
from nlnet.data.sources.headers import ListOptions
from nlnet.data.sources.labels import NO_VALUE, clean, read_labels
from nlnet.data.sources.locate import Locator
from nlnet.data.sources.table import NUMBER, Table
from nlnet.data.sources.times import Segment, VideoProbe, read_segments
from nlnet.data.sources.unused import check_unused
from nlnet.errors import InputError
from nlnet.options.schema import DataOptions

log = logging.getLogger(__name__)

SPLITS = ("train", "val", "test")
NO_GROUP = re.compile(rf"{NO_VALUE.pattern}|unknown|none|null|na|-1|\W+")


class ListedVideo(NamedTuple):
    line: int
    name: str  # as in Sample
    on_disk: bool
    split: str
    label: str  # the cell as it is written, which may hold several
    group: str


class VideoList(NamedTuple):
    table: Table
    columns: Columns
    videos: list[ListedVideo]
    segments: dict[int, Segment]  # by line


def list_file(root: Path, given: str) -> Path | None:
    for path in (Path(given), root / given):
        if os.path.isfile(path):
            return path
    return None


def read_samples(file: Path, root: Path, options: ListOptions, folder_fps: float) -> list[Sample]:
    """A list's videos and segments, without labels. One that is not on disk is kept."""
    listed = _read_list(file, root, "", options, VideoProbe(root, folder_fps))
    if not listed.videos:
        raise InputError(f"{file} lists no videos. Write one path a line.")
    return [
        Sample(str(root / video.name), None, segment=listed.segments.get(video.line))
        for video in listed.videos
    ]


def read_lists(data: DataOptions, root: Path) -> Catalog:
    given = {key: getattr(data, key) for key in ("list", *SPLITS) if getattr(data, key)}
    if not given:
        raise InputError("data=list needs data.train or data.list: a file of path,label.")
    options, probe = ListOptions.of(data), VideoProbe(root, data.folder_fps)
    may_be_empty = data.label_separator not in (None, "none")

    catalog = Catalog(root, [], {})
    lists = {}
    places: dict[str, str] = {}  # where each different label cell first stands
    for key, name in given.items():
        file = list_file(root, name)
        if file is None:
            raise InputError(
                f"data.{key}={name} is not a file, here or under data.root={root}. "
                "Set it to a list with the columns path,label."
            )
        listed = _read_list(file, root, key, options, probe, has_other_splits=len(given) > 1)
        if not listed.videos:
            raise InputError(f"data.{key}={file} lists no videos. Write one 'path,label' a line.")
        if key == "list":  # A split's file replaces that split's rows.
            listed = listed._replace(videos=[v for v in listed.videos if v.split not in given])
            catalog.undivided = len(given) == 1 and "split" not in listed.columns.of
        for video in listed.videos:
            if video.label not in places:
                _check_label(listed.table, video, may_be_empty)
                places[video.label] = listed.table.place(video.line)
        if key in ("list", "train") and not listed.table.has_header:
            _check_not_measurements(listed)
        lists[key] = listed

    labels = read_labels(places, data.label_separator)
    catalog.class_names = sorted_labels(label for found in labels.values() for label in found)
    catalog.multi_label = may_be_empty or any(len(found) != 1 for found in labels.values())
    for key, listed in lists.items():
        _add_samples(catalog, key, listed, labels)
    return catalog


def _read_list(
    file: Path,
    root: Path,
    key: str,
    options: ListOptions,
    probe: VideoProbe,
    *,
    has_other_splits: bool = False,
) -> VideoList:
    """`key` is the option that named the file: list, train, val or test. It is empty in predict."""
    locators = {name: Locator(root, file, name) for name in ("", *SPLITS)}
    table = Table(file, locators.get(key, locators[""]).has, options)
    columns = choose_columns(table, options, may_lack_split=key in SPLITS)
    videos = _find_videos(table, columns, key, locators)
    _check_splits(table, videos, key)

    names = {video.line: video.name for video in videos}
    check_unused(table, columns, options, names, probe, has_other_splits=has_other_splits)
    segments = {}
    if "start" in columns.of:
        start, end = columns.of["start"], columns.of["end"]
        segments = read_segments(table, start, end, names, options, probe)
    if table.has_header:
        log.info("%s", describe(table, columns))
    return VideoList(table, columns, videos, segments)


def _check_splits(table: Table, videos: list[ListedVideo], key: str) -> None:
    """data.list may have all three splits, and the file of one split must not have two."""
    for video in videos:
        if key == "list" and video.split not in SPLITS:
            problem = f"the split {video.split!r} is not train, val or test."
            remedy = "Correct it, or name the column in data.ignore_columns if it is no split."
            raise table.error(video.line, f"{problem} {remedy}")
        if key in SPLITS and video.split != videos[0].split:
            problem = f"the list mixes the splits {videos[0].split!r} and {video.split!r}."
            raise table.error(video.line, f"{problem} Give it as data.list, not as data.{key}.")


def _find_videos(
    table: Table, columns: Columns, key: str, locators: dict[str, Locator]
) -> list[ListedVideo]:
    """The rows that name a video, whether it is on disk or not. `locators` are by split."""
    paths, labels = table.values(columns.of["path"]), label_cells(table, columns)
    groups = table.values(columns.of.get("group"))
    if "split" in columns.of:
        splits = split_cells(table, columns)
    else:
        splits = ["train" if key == "list" else key] * len(paths)
    videos: list[ListedVideo] = []
    hidden = []
    lists_files = False
    for line, path, split, label, group in zip(
        table.rows, paths, splits, labels, groups, strict=True
    ):
        if not path:
            raise table.error(line, "the path is empty. Fill it in, or remove the line.")
        if "\n" in path or "\n" in label:
            problem = "a value runs over several lines. Is a quotation mark left open?"
            raise table.error(line, problem)
        if "://" in path:
            raise table.error(
                line, f"{path} is a URL. Download the video, and list its local path."
            )
        path = path.replace("\\", "/")
        parts = path.split("/")  # Folders on the way may be hidden, as ~/.cache is.
        if is_hidden(parts[-1]) or not SYSTEM_FOLDERS.isdisjoint(parts):
            if is_hidden_video(parts[-1]):
                hidden.append(f"{path} ({table.place(line)})")
            continue
        locator = locators.get(key if key in SPLITS else split, locators[""])
        name = locator.find(path)
        if not videos:
            lists_files = has_video_suffix(path)
        if name is None and lists_files and not os.path.splitext(path)[1]:
            # Such as a total under the table, which would otherwise add a class.
            raise table.error(line, f"{path!r} is not a video. Correct it, or remove the line.")
        videos.append(ListedVideo(line, name or path, name is not None, split, label, group))
    if hidden:
        problem = f"Leaving out {len(hidden)} videos whose names start with a dot"
        log.warning("%s, such as %s.", problem, hidden[0])
    return videos


def _check_label(table: Table, video: ListedVideo, may_be_empty: bool) -> None:
    if NO_VALUE.fullmatch(video.label) and (video.label or not may_be_empty):
        problem = f"{video.name} has no label. Give it one, or remove the line."
        raise table.error(video.line, problem)


def _check_not_measurements(listed: VideoList) -> None:
    """Frame counts and durations are many numbers, far from 0, of which many occur just once."""
    videos_of = Counter(video.label for video in listed.videos)
    classes, once = len(videos_of), sum(count == 1 for count in videos_of.values())
    are_numbers = all(NUMBER.fullmatch(label) for label in videos_of)
    starts_low = "0" in videos_of or "1" in videos_of
    if are_numbers and classes >= 10 and once > classes / 10 and not starts_low:
        raise InputError(
            f"{listed.table.file} gives {videos_of.total():,} videos {classes:,} different "
            "numbers, which look like frame counts or durations and not classes. List each video's "
            "label. If they are classes, write the list as CSV under the header path,label."
        )


def _groups_in(cells: Iterable[str]) -> dict[str, str]:
    """The group that each cell names. A cell that says that it is not known has none."""
    groups = {cell: clean(cell).casefold() for cell in set(cells)}
    return {cell: group for cell, group in groups.items() if not NO_GROUP.fullmatch(group)}


def _add_samples(
    catalog: Catalog, key: str, listed: VideoList, labels: dict[str, list[str]]
) -> None:
    table, groups = listed.table, {}
    if "group" in listed.columns.of:
        catalog.grouped_by = f"the column {table.name(listed.columns.of['group'])!r}"
        groups = _groups_in(video.group for video in listed.videos)
    for column in listed.columns.possible_groups:
        cell_of = dict(zip(table.rows, table.values(column), strict=True))
        values = _groups_in(cell_of.values())
        pairs = catalog.possible_groups.setdefault(table.name(column), set())
        for video in listed.videos:
            if cell_of[video.line] in values:
                pairs.add((video.name, values[cell_of[video.line]]))
    intervals = {}
    if catalog.multi_label:
        for cell, found in labels.items():
            intervals[cell] = tuple(Interval(label, 0, math.inf) for label in found)

    for video in listed.videos:
        label = None if catalog.multi_label else labels[video.label][0]
        group, segment = groups.get(video.group), listed.segments.get(video.line)
        sample = Sample(video.name, label, intervals.get(video.label, ()), group, segment)
        catalog.add(key if key in SPLITS else video.split, sample, on_disk=video.on_disk)
