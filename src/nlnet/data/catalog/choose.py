"""From the data options to the videos that a run trains on and scores."""

import logging
from typing import Any

from nlnet.data.catalog import load
from nlnet.data.catalog.duplicates import drop_repeats, overlap
from nlnet.data.catalog.holdout import hold_out, ucf101_groups
from nlnet.data.catalog.trained import exclude_trained, record_hold_out
from nlnet.data.samples import Catalog, Purpose
from nlnet.errors import InputError
from nlnet.options.schema import DataOptions

log = logging.getLogger(__name__)


def list_videos(
    data: DataOptions, purpose: Purpose, origin: dict[str, Any] | None = None
) -> Catalog:
    """`origin` is that of the checkpoint in use, whose training videos must not be scored.

    "train" needs a train split and one to score, and "evaluate" only the latter. "check" lets
    missing videos, absent splits and leaks through, so that they can all be listed.
    """
    catalog = load.read_source(data, purpose)
    if whole := purpose == "evaluate" and catalog.undivided:
        for part in filter(None, (catalog.splits, catalog.missing)):
            part["val"] = part.pop("train")
    load.check_missing(catalog, purpose, data.allow_missing)
    drop_repeats(catalog)
    _check_leaks(catalog, purpose)
    if data.allow_missing and catalog.missing:
        load.keep_present_classes(catalog, purpose)
    if purpose != "evaluate":
        load.check_classes(catalog, purpose)
    if data.holdout and "train" in catalog.splits and not catalog.listed("val"):
        _hold_out_val(catalog, data, purpose)
    if purpose != "check":
        exclude_trained(catalog, (origin or {}).get("hold_out"), plain_folders=whole)
        catalog.scored = load.scored_split(catalog, data, purpose)
    return catalog


def training_record(catalog: Catalog) -> dict[str, Any]:
    """What a checkpoint's `origin` must hold about its videos."""
    return {"data_digests": catalog.digests(), "hold_out": record_hold_out(catalog)}


def _check_leaks(catalog: Catalog, purpose: Purpose) -> None:
    if purpose != "check" and (leaks := overlap(catalog, "train", "val", "test")):
        trained, split, scored = leaks[0]
        raise InputError(
            f"{len(leaks):,} videos are in both training and evaluation: {trained.name} is in "
            f"train, and in {split} as {scored.name}. Remove each from one side; "
            "`nlnet check-data` lists them all."
        )
    if twice := overlap(catalog, "val", "test"):
        problem = f"{len(twice)} videos, such as {twice[0][0].name}, are in both val and test"
        log.warning("%s, so tuning on val sees test videos.", problem)
    groups = ucf101_groups(catalog.splits.get("val", []) + catalog.splits.get("test", []))
    if groups and (shared := groups & ucf101_groups(catalog.splits.get("train", []))):
        problem = f"{len(shared)} UCF101 groups, such as {min(shared)}, have clips in both"
        log.warning("%s training and evaluation, which inflates the score.", problem)


def _hold_out_val(catalog: Catalog, data: DataOptions, purpose: Purpose) -> None:
    videos = catalog.splits["train"]
    kept, held = hold_out(videos, data.holdout, data.holdout_seed)
    if not held:
        problem = (
            f"data.holdout={data.holdout} holds out nothing, since each class keeps a training "
            "video, and videos with one file stem or from one recording stay together"
        )
        if purpose != "check" and "test" not in catalog.splits:
            raise InputError(f"{problem}. Add videos, or give a val split.")
        log.warning("%s.", problem)
        return
    if purpose == "evaluate" and "train" in catalog.missing:
        log.warning("The hold-out equals training's only if the same videos were missing then.")
    catalog.splits.update(train=kept, val=held)
    catalog.held_out = True
    keys = f"data.holdout={data.holdout}, data.holdout_seed={data.holdout_seed}"
    log.info("Holding out %d of the %d training videos as val (%s).", len(held), len(videos), keys)
