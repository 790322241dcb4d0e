"""The split that a run had, so that it stays the same if grouping would now give another.

Resuming, a sweep's further jobs and `nlnet evaluate` all take it from here. It is used only while
the options and the videos are those of its run. Otherwise the videos are split anew.
"""

import csv
import io
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from nlnet.data.catalog.trained import held_out_in, records_in, stored_groups
from nlnet.data.samples import Catalog, Sample
from nlnet.options.schema import DataOptions
from nlnet.runs.records import Record, Result, read_text
from nlnet.runs.scores import Scores

SPLITS = ("train", "val", "test")
SPLIT_OPTIONS = ("holdout", "holdout_seed", "folds", "fold", "group", "group_pattern", "tuning")


@dataclass(frozen=True)
class StoredSplit:
    options: dict[str, Any]  # its run's data options
    digests: dict[str, str] | None  # its run's `data_digests`; None if they need no check
    held_out: frozenset[str]  # the ids of the videos that were taken from train as val
    groups: dict[str, str]  # of val and test videos by id, as far as the run stored them
    caveats: list[str]
    is_of_earlier_release: bool

    def has_options(self, data: DataOptions) -> bool:
        """Whether `data` asks for the split that the run asked for."""
        asked = {key: getattr(data, key) for key in SPLIT_OPTIONS}
        if self.is_of_earlier_release:  # whose default held out val also beside a test split
            asked["holdout"] = data.holdout_share
        return all(self.options[key] == value for key, value in asked.items())

    def has_videos(self, catalog: Catalog, splits: dict[str, list[Sample]]) -> bool:
        """Whether these splits have the names, labels and contents that the run had."""
        if self.digests is None:
            return True
        if splits.keys() != self.digests.keys() & SPLITS:
            return False
        trial = replace(catalog, splits=splits)
        trial.hashes = catalog.hashes
        digests = trial.digests()
        if any(name.endswith(" contents") for name in self.digests):
            digests |= trial.released_digests()
        return all(digests[name] == self.digests[name] for name in digests.keys() & self.digests)

    def divide(self, splits: dict[str, list[Sample]]) -> dict[str, list[Sample]]:
        """The listed splits, with the run's val taken out of the training videos."""
        if not self.held_out:
            return dict(splits)
        videos = splits.get("train", []) + splits.get("val", [])
        divided = {name: part for name, part in splits.items() if name != "val"}
        divided["train"] = [video for video in videos if video.id not in self.held_out]
        divided["val"] = [video for video in videos if video.id in self.held_out]
        return {name: divided[name] for name in SPLITS if divided.get(name)}


def split_of(catalog: Catalog, data: DataOptions) -> StoredSplit:
    """What gives this catalog's splits again, in another process or at a later time."""
    val = catalog.splits.get("val", [])
    scorable = val + catalog.splits.get("test", [])
    return StoredSplit(
        options=data.model_dump(),
        digests=catalog.digests(),
        held_out=frozenset(video.id for video in val if catalog.held_out),
        groups={video.id: video.group for video in scorable if video.group is not None},
        caveats=list(catalog.caveats),
        is_of_earlier_release=False,
    )


def splits_of_checkpoint(origin: dict[str, Any], path: str | None = None) -> list[StoredSplit]:
    """That of its run, if it has one. Before 0.4.0, only the run's folder had the groups."""
    if path is not None:
        for folder in (Path(path), *Path(path).parents[:2]):
            result = Result.read(folder) if folder.is_dir() else None
            if result and result.data_digests == origin.get("data_digests"):
                return [split_in_folder(folder, result, origin)]
    split = _split_in_checkpoint(origin)
    return [split] if split else []


def _split_in_checkpoint(origin: dict[str, Any]) -> StoredSplit | None:
    """None for an imported or a shared checkpoint, which no run of ours wrote."""
    if "options" not in origin:
        return None
    records = records_in(origin)
    return StoredSplit(
        options=origin["options"]["data"],
        digests=origin.get("data_digests", {}),
        held_out=held_out_in(records[-1]) if records else frozenset(),
        groups=stored_groups(records[-1]) if records else {},
        caveats=records[-1].get("caveats", []) if records else [],
        is_of_earlier_release=bool(origin.get("upgraded_from")),
    )


def split_in_record(record: Record) -> StoredSplit:
    """A record has the options and the digests, but does not name the videos."""
    return StoredSplit(
        options=record.options["data"],
        digests=record.data_digests,
        held_out=frozenset(),
        groups={},
        caveats=record.caveats,
        is_of_earlier_release=bool(record.upgraded_from),
    )


def split_in_folder(folder: Path, record: Record, origin: dict[str, Any] | None) -> StoredSplit:
    """`origin` is that of the run's checkpoint, unless it has none yet or that was deleted."""
    split = _split_in_checkpoint(origin or {}) or split_in_record(record)
    scores = Scores.read(folder) if isinstance(record, Result) and not split.groups else None
    if scores is None:
        return split
    if scores.groups:
        groups = dict(zip(scores.videos, map(str, scores.groups), strict=True))
        split = replace(split, groups=groups)
    if origin is None and record.protocol["split"] == "val":
        split = replace(split, held_out=frozenset(scores.videos + _skipped_in_val(folder)))
    return split


def _skipped_in_val(folder: Path) -> list[str]:
    path = folder / "skipped.csv"
    if not path.exists():
        return []
    rows = csv.DictReader(io.StringIO(read_text(path)))
    return [row["video"] for row in rows if row["split"] == "val"]
