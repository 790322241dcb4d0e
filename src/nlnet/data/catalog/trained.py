"""What a checkpoint was trained on, and recognising those videos again.

A checkpoint has a record for each run that led to it. A video is known by its content hash
anywhere, and a prepared copy also by its original's. One that was encoded again is known by its
name: in the same folder, or in another folder whose thumbnails show it to be a copy.
"""

import math
import os
import zlib
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import torch

from nlnet.data import old_formats
from nlnet.data.content import Content, thumbnail
from nlnet.data.old_formats import TrainedOn
from nlnet.data.samples import Catalog, Sample, names_of
from nlnet.data.sources.disk import without_suffix
from nlnet.errors import VideoError

Matches = Iterator[tuple[str, list[int]]]  # names of videos, each with rows of a record
Span = tuple[float, float]  # the start and end of a segment, in seconds

WHOLE_FILE = (0, math.inf)
THUMBNAIL_PAIRS = 4
SAME_PICTURE = 8  # the mean difference of 255 that scaling and encoding stay under
SHARE_ALIKE = 0.7  # of the thumbnails, for a folder to be a copy


class Known(NamedTuple):
    """What a checkpoint's records say about some videos."""

    trained: set[Sample]
    held_out: set[Sample]  # by a run that was trained on some of these videos
    gone: list[Sample]  # the last run held them out, and they are not there now


def records_in(origin: dict[str, Any]) -> list[TrainedOn]:
    return old_formats.records_of_0_2(origin) or list(origin.get("trained_on", []))


def lacks_record(origin: dict[str, Any]) -> bool:
    """Whether a checkpoint was trained on videos that it does not list.

    It is then imported, shared, or of 0.2.0 with no hold-out, or it descends from the last two.
    """
    return bool(origin) and (bool(origin.get("shared")) or not records_in(origin))


def lacks_users_videos(origin: dict[str, Any]) -> bool:
    """As `lacks_record`, but imported weights pass for pretraining on other videos."""
    return lacks_record(origin) and ("options" in origin or "shared" in origin)


def recorded_videos(catalog: Catalog) -> list[Sample]:
    """A record has a row for each training video, and then for each that was held out."""
    if catalog.held_out:
        return catalog.splits["train"] + catalog.splits["val"]
    return catalog.splits["train"]


def record_of(catalog: Catalog) -> TrainedOn:
    """All of the record but its hashes, which `with_hashes` adds."""
    videos = recorded_videos(catalog)
    names = [video.name for video in videos]
    files = names_of(videos)
    probes = dict(zip(files, catalog.hashes.probes(files), strict=True))
    trained = len(catalog.splits["train"])
    record = {
        "root": str(catalog.root),
        "names": _pack(names),
        "trained": trained,
        "probes": torch.tensor([probes[name] for name in names]),
        "caveats": list(catalog.caveats),
        "thumbnails": _some_thumbnails(catalog, names[:trained]),
    }
    originals = catalog.hashes.originals(files)
    if originals:
        contents = [originals.get(name, Content(0, 0, "")) for name in names]
        record["original_probes"] = torch.tensor([content.probe for content in contents])
        record["original_hashes"] = _pack([content.hash for content in contents])
    if any(video.segment for video in videos):
        record["segments"] = torch.tensor([video.span for video in videos], dtype=torch.float64)
    scorable = catalog.splits.get("val", []) + catalog.splits.get("test", [])
    grouped = [video for video in scorable if video.group is not None]
    if grouped:
        record["grouped"] = _pack([video.id for video in grouped])
        record["groups"] = _pack([str(video.group) for video in grouped])
    return record


def held_out_in(record: TrainedOn) -> frozenset[str]:
    """The ids of the videos that the record's run took from train as val."""
    names = _unpack(record["names"])
    spans = _spans_in(record, len(names))
    rows = range(record["trained"], len(names))
    return frozenset(_as_sample(names[row], spans[row]).id for row in rows)


def trained_names(record: TrainedOn) -> list[str]:
    """The name of each video or segment that the record's run trained on."""
    return _unpack(record["names"])[: record["trained"]]


def stored_groups(record: TrainedOn) -> dict[str, str]:
    """The group of each val and test video, by id. Records before 0.4.0 have none."""
    if "groups" not in record:
        return {}
    return dict(zip(_unpack(record["grouped"]), _unpack(record["groups"]), strict=True))


def _spans_in(record: TrainedOn, rows: int) -> list[Span]:
    if "segments" not in record:
        return [WHOLE_FILE] * rows
    return [(start, end) for start, end in record["segments"].tolist()]


def _as_sample(name: str, span: Span) -> Sample:
    return Sample(name, None, segment=None if span == WHOLE_FILE else span)


def with_hashes(record: TrainedOn, catalog: Catalog) -> TrainedOn:
    """The record with the hashes that are known by now. A video without one goes by its probe."""
    hashes = catalog.hashes.hashes_so_far(_unpack(record["names"]))
    return record | {"hashes": _pack(hashes)}


def recognise(catalog: Catalog, videos: list[Sample]) -> Known:
    """Which of these videos the records in `catalog.trained_before` know."""
    known = Known(set(), set(), [])
    for record in catalog.trained_before:
        latest = _recognise_in(record, catalog, videos)
        known = Known(known.trained | latest.trained, known.held_out | latest.held_out, latest.gone)
    return known


def _recognise_in(record: TrainedOn, catalog: Catalog, videos: list[Sample]) -> Known:
    recorded_names = _unpack(record["names"])
    rows_of = _find_rows(record, recorded_names, catalog, names_of(videos))
    spans = _spans_in(record, len(recorded_names))
    videos_of: dict[str, list[Sample]] = defaultdict(list)
    for video in videos:
        videos_of[video.name].append(video)

    trained, held_out = set(), set()
    absent_rows = set(range(record["trained"], len(recorded_names)))
    for name, rows in rows_of.items():
        trained_spans = _joined([spans[row] for row in rows if row < record["trained"]])
        held_rows = defaultdict(list)
        for row in rows:
            if row >= record["trained"]:
                held_rows[spans[row]].append(row)
        for video in videos_of[name]:
            if _overlaps_any(video, trained_spans):
                trained.add(video)
            # A record with no segments held out all of the file.
            same_rows = held_rows.get(video.span if "segments" in record else WHOLE_FILE)
            if same_rows:
                held_out.add(video)
                absent_rows.difference_update(same_rows)
    if not trained:  # This is other data altogether.
        return Known(set(), set(), [])

    gone = [_as_sample(recorded_names[row], spans[row]) for row in sorted(absent_rows)]
    return Known(trained, held_out, gone)


def _joined(spans: list[Span]) -> list[Span]:
    """The same times, as sorted spans that do not overlap."""
    joined: list[Span] = []
    for start, end in sorted(spans):
        if joined and start <= joined[-1][1]:
            joined[-1] = joined[-1][0], max(joined[-1][1], end)
        else:
            joined.append((start, end))
    return joined


def _overlaps_any(video: Sample, joined: list[Span]) -> bool:
    """Only the first span that ends after the video's start need be tried."""
    first = bisect_right(joined, video.span[0], key=lambda span: span[1])
    return first < len(joined) and video.overlaps(*joined[first])


def _find_rows(
    record: TrainedOn, recorded_names: list[str], catalog: Catalog, names: list[str]
) -> dict[str, set[int]]:
    """The record's rows for each of these names that it knows."""
    rows_of: dict[str, set[int]] = defaultdict(set)
    for name, rows in _match_in_same_folder(record, recorded_names, catalog.root, names):
        rows_of[name].update(rows)
    for name, rows in _match_in_copied_folder(record, recorded_names, catalog.root, names):
        rows_of[name].update(rows)

    if old_formats.is_old_record(record):
        extents = dict(zip(names, catalog.hashes.extents(names), strict=True))
        originals = catalog.hashes.originals(names)
        matches = old_formats.match_record(record, recorded_names, catalog.root, extents, originals)
    else:
        matches = _match_contents(record, catalog, names, rows_of)
    for name, rows in matches:
        rows_of[name].update(rows)
    return rows_of


def _match_contents(
    record: TrainedOn, catalog: Catalog, names: list[str], rows_by_name: dict[str, set[int]]
) -> Matches:
    """Only a video with a recorded probe is hashed, and only if that could add a row."""
    rows_with: dict[int, dict[str, list[int]]] = {}  # by probe, and then by hash
    for probes, hashes in [("probes", "hashes"), ("original_probes", "original_hashes")]:
        if probes in record:
            pairs = zip(record[probes].tolist(), _unpack(record[hashes]), strict=True)
            for row, (probe, stored) in enumerate(pairs):
                if probe:
                    rows_with.setdefault(probe, {}).setdefault(stored, []).append(row)

    for name, probe in zip(names, catalog.hashes.probes(names), strict=True):
        for stored, rows in rows_with.get(probe, {}).items():
            if rows_by_name[name].issuperset(rows):
                continue
            if not stored or catalog.hashes.has_hash(name, stored):
                yield name, rows

    for name, original in catalog.hashes.originals(names).items():
        for stored, rows in rows_with.get(original.probe, {}).items():
            is_same_kind = old_formats.is_old_hash(stored) == old_formats.is_old_hash(original.hash)
            if stored == original.hash or not stored or not is_same_kind:
                yield name, rows


def _match_in_same_folder(
    record: TrainedOn, recorded_names: list[str], root: Path, names: list[str]
) -> Matches:
    """In the same place the name is enough, since the file may have been encoded again."""
    rows_of = _rows_by(map(without_suffix, recorded_names))
    folder, recorded_root = str(root), os.path.join(record["root"], "")
    for name in names:
        key = os.path.join(folder, without_suffix(name)).removeprefix(recorded_root)
        key = key.replace(os.sep, "/")
        if key in rows_of:
            yield name, rows_of[key]


def _match_in_copied_folder(
    record: TrainedOn, recorded_names: list[str], root: Path, names: list[str]
) -> Matches:
    """Elsewhere, other videos can have the same names, so the recorded thumbnails must agree.

    A copy may hold only a part of the folder, such as train/, or have no class folders. So the
    names are compared in full, then as class/file, and then as the file alone.
    """
    if old_formats.is_old_record(record):
        thumbnails, make_thumbnail = old_formats.pictures_in(record), old_formats.picture
    else:
        thumbnails, make_thumbnail = record["thumbnails"], thumbnail
    if not thumbnails or root == Path(record["root"]):
        return

    for parts in (None, 2, 1):
        recorded_keys = [_last_parts(name, parts) for name in recorded_names]
        keys = [_last_parts(name, parts) for name in names]
        rows_of = _rows_by(recorded_keys)
        name_of = dict(zip(keys, names, strict=True))
        if parts and (len(name_of) < len(names) or len(rows_of) < len(set(recorded_names))):
            return  # These parts no longer tell the videos apart.
        expected = {}
        for row, recorded in thumbnails.items():
            if recorded_keys[row] in name_of:
                expected[root / name_of[recorded_keys[row]]] = recorded
        if _look_as_expected(expected, make_thumbnail):
            for name, key in zip(names, keys, strict=True):
                if key in rows_of:
                    yield name, rows_of[key]
            return


def _last_parts(name: str, parts: int | None) -> str:
    stem = without_suffix(name)
    return "/".join(stem.split("/")[-parts:]) if parts else stem


def _look_as_expected(
    expected: dict[Path, torch.Tensor], make_thumbnail: Callable[[Path], torch.Tensor]
) -> bool:
    """Whether most of these videos look like their thumbnail, and more so than like the others.

    The second condition keeps apart different videos from one fixed camera.
    """
    now, then = [], []
    for path, recorded in expected.items():
        with suppress(VideoError):
            now.append(make_thumbnail(path))
            then.append(recorded)
    if len(now) < 2:
        return False

    def flatten(thumbnails: list[torch.Tensor]) -> torch.Tensor:
        """[images, videos, values]. A thumbnail is one image [3, H, W], or several."""
        images = [each.reshape(-1, each.shape[-3:].numel()) for each in thumbnails]
        return torch.stack(images, 1).float()

    values = now[0].shape[-3:].numel()
    distances = torch.cdist(flatten(now), flatten(then), p=1) / values  # [images, now, then]
    to_itself = distances.diagonal(0, 1, 2)
    second_nearest = distances.sort().values[..., 1]
    is_alike = ((to_itself < SAME_PICTURE) & (to_itself < second_nearest)).any(0)
    return is_alike.float().mean().item() > SHARE_ALIKE


def _some_thumbnails(catalog: Catalog, names: list[str]) -> dict[int, torch.Tensor]:
    """The thumbnails of a few pairs of neighbours, by row.

    Neighbours are often alike, so telling them apart shows that two thumbnails are of one video.
    """
    copies = {
        repeat.video.name for repeat in catalog.repeated if repeat.video.name != repeat.first.name
    }
    row_of = {name: row for row, name in enumerate(names) if name not in copies}
    rows = list(row_of.values())
    thumbnails = {}
    for first in range(0, len(rows), len(rows) // THUMBNAIL_PAIRS + 1):
        for row in rows[first : first + 2]:
            with suppress(VideoError):
                thumbnails[row] = thumbnail(catalog.root / names[row])
    return thumbnails


def _pack(strings: list[str]) -> torch.Tensor:
    packed = zlib.compress(os.fsencode("\0".join(strings)), level=1)
    return torch.frombuffer(bytearray(packed), dtype=torch.uint8)


def _unpack(packed: torch.Tensor) -> list[str]:
    return os.fsdecode(zlib.decompress(packed.numpy().tobytes())).split("\0")


def _rows_by(keys: Iterable[Hashable]) -> dict[Hashable, list[int]]:
    rows = defaultdict(list)
    for row, key in enumerate(keys):
        rows[key].append(row)
    return dict(rows)
