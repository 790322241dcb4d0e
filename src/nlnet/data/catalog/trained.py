"""Keeping the videos that a checkpoint was trained on out of any later score.

A hold-out is drawn from the videos present, so it would change when a folder grows, and plain
class folders have no split at all. A run with a hold-out therefore records both of its sides.
"""

import logging
import os
from pathlib import Path
from typing import Any

from nlnet.data.samples import Catalog, Sample
from nlnet.data.sources.disk import has_video_suffix
from nlnet.errors import InputError

log = logging.getLogger(__name__)

Record = dict[str, Any]


def record_hold_out(catalog: Catalog) -> Record | None:
    if not catalog.held_out:
        return None
    return {
        "root": str(catalog.root),
        "trained": {_key(v.name): _size(catalog.root / v.name) for v in catalog.splits["train"]},
        "held_out": [video.name for video in catalog.splits["val"]],
    }


def exclude_trained(
    catalog: Catalog, record: Record | None, *, plain_folders: bool = False
) -> None:
    """Move the videos that the record's run trained on from a drawn val split to train.

    In a split that the user gave, they are an error. `plain_folders` says that val is merely
    everything in some class folders, and so is ours to choose from as well.
    """
    if record is None:
        return
    same_root = record["root"] == str(catalog.root)

    def was_trained(video: Sample) -> bool:
        size = record["trained"].get(_key(video.name))
        # In the same folder the name is enough, since the file may have been encoded again.
        return size is not None and (same_root or size == _size(catalog.root / video.name))

    drawn = catalog.held_out or plain_folders
    for split in ["test"] if drawn else ["val", "test"]:
        if leaks := list(filter(was_trained, catalog.splits.get(split, []))):
            raise InputError(
                f"The checkpoint was trained on {len(leaks)} of the {split} videos, such as "
                f"{leaks[0].name}. Remove them from that split."
            )
    if not drawn or "val" not in catalog.splits:
        return

    trained = set(filter(was_trained, catalog.splits["val"]))
    held_out = {_key(name): name for name in record["held_out"]}
    if not trained and not any(map(was_trained, catalog.splits.get("train", []))):
        return  # other data altogether
    pool = sorted([*catalog.splits.get("train", []), *catalog.splits["val"]])
    val = set(catalog.splits["val"]) - trained | {v for v in pool if _key(v.name) in held_out}
    if not val:
        raise InputError(
            f"The checkpoint was trained on all the val videos in {catalog.root}. "
            "Give videos that it has not seen, or raise data.holdout."
        )
    if val != set(catalog.splits["val"]):
        log.info("Val is %d videos that the checkpoint was not trained on.", len(val))
        catalog.splits["val"] = [video for video in pool if video in val]
        catalog.splits["train"] = [video for video in pool if video not in val]
    if gone := held_out.keys() - {_key(video.name) for video in pool}:
        catalog.missing["val"] = [Sample(held_out[key], None) for key in sorted(gone)]


def _key(name: str) -> str:
    return os.path.splitext(name)[0] if has_video_suffix(name) else name


def _size(path: Path) -> int:
    """A file's bytes, or those of a frame folder's last frame."""
    return (max(path.iterdir()) if path.is_dir() else path).stat().st_size
