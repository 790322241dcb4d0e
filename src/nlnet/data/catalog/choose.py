"""From the data options to the videos that a run trains on and scores."""

import logging
import weakref
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from threading import Event, Thread
from typing import Any

from nlnet.data.catalog import load
from nlnet.data.catalog.duplicates import drop_repeats, find_repeats
from nlnet.data.catalog.groups import BY_NAME, BY_RECORDING, assign_groups
from nlnet.data.catalog.holdout import draw_folds, hold_out
from nlnet.data.catalog.trained import (
    Known,
    Record,
    recognise,
    record_of,
    recorded_videos,
    records_in,
    with_hashes,
)
from nlnet.data.samples import Catalog, Purpose, Sample, labels_of, names_of, no_garbage_collection
from nlnet.errors import InputError
from nlnet.options.schema import DataOptions

log = logging.getLogger(__name__)

OTHER_GROUPS = "choose other groups with data.group or data.group_pattern"


@no_garbage_collection()
def list_videos(
    data: DataOptions, purpose: Purpose, origin: dict[str, Any] | None = None
) -> Catalog:
    """`origin` is that of the checkpoint in use, whose training videos must not be scored.

    "train" needs a train split and one to score, and "evaluate" only the latter. "check" lets
    missing videos, absent splits and leaks through, so that they can all be listed.
    """
    _check_fold(data, purpose)
    catalog = load.read_source(data, purpose)
    catalog.trained_before = records_in(origin or {})
    if origin and origin.get("shared"):
        log.warning(
            "A shared file does not say which videos it was trained on, so there is no leak check. "
            "If any of them are scored here, the score is too high. Its run's folder has the check."
        )
    then = (origin or {}).get("options", {}).get("data", {})
    # The checkpoint's own fold is what is left without its training videos, in any folder.
    new_fold = data.folds and (data.folds, data.fold) != (then.get("folds"), then.get("fold"))
    # Videos that come without splits are all scored, but for those that were trained on.
    whole = purpose == "evaluate" and catalog.undivided and not new_fold
    if whole:
        for part in filter(None, (catalog.splits, catalog.missing)):
            part["val"] = part.pop("train")

    own = load.SOURCES[data.name].own
    load.check_missing(catalog, data, purpose)
    twins = find_repeats(catalog)
    # The folds take val's place, so its videos join the training videos. Test stays unseen.
    trains_on_val = bool(data.folds) and "train" in catalog.splits
    drop_repeats(catalog, purpose, own=own, trains_on_val=trains_on_val)
    if data.allow_missing and catalog.missing:
        load.keep_present_classes(catalog, purpose)
    if purpose != "evaluate":
        load.check_classes(catalog, purpose)
    for part in (catalog.splits, catalog.missing):
        if trains_on_val and "val" in part:
            part["train"] = part.get("train", []) + part.pop("val")
    draws = "train" in catalog.splits and not catalog.listed("val") and (data.folds or data.holdout)
    assign_groups(catalog, data, twins, own=own, draws=bool(draws))

    splits = [split for split in catalog.splits if draws or split != "train"]
    known = recognise(catalog, [video for split in splits for video in catalog.splits[split]])
    if draws or (whole and "val" in catalog.splits):
        if new_fold or (data.folds and purpose != "evaluate"):  # A fold ignores an earlier val.
            known = Known(known.trained, set(), [])
        _draw_val(catalog, data, purpose, known, whole=whole)
    for split in ["test"] if draws or whole else ["val", "test"]:
        _leave_out_trained(catalog, split, known.trained, data)
    if purpose != "check":
        catalog.scored = load.scored_split(catalog, data, purpose)
    return catalog


def start_training_record(catalog: Catalog) -> Callable[[], dict[str, Any]]:
    """A function that gives what a checkpoint's `origin` must hold about its videos.

    That includes the records of the checkpoint which the run began as. A thread hashes the videos
    that the digests did not, and a checkpoint takes the hashes so far, so that neither waits.
    """
    digests = catalog.digests()
    names = names_of(recorded_videos(catalog))
    probed, unwanted = Event(), Event()

    def read_videos() -> None:
        try:
            with suppress(RuntimeError):  # Python starts no more threads once the run has failed.
                catalog.hashes.probes(names)
        finally:
            probed.set()
        for name in names:
            if unwanted.is_set():
                return
            catalog.hashes.hash(name)

    @cache
    @no_garbage_collection()
    def record_without_hashes() -> Record:
        probed.wait()
        return record_of(catalog)

    def training_record() -> dict[str, Any]:
        record = with_hashes(record_without_hashes(), catalog)
        return {"data_digests": digests, "trained_on": [*catalog.trained_before, record]}

    if all(catalog.hashes.hashes_so_far(names)):
        probed.set()
    else:
        Thread(target=read_videos, daemon=True).start()
        weakref.finalize(training_record, unwanted.set)  # A script may go on after its run.
    return training_record


def check_kind_of_labels(catalog: Catalog, data: DataOptions, multi_label: bool) -> None:
    """`multi_label` is that of the checkpoint which is to be scored."""
    if catalog.multi_label != multi_label:
        raise InputError(
            f"One of the checkpoint and data={data.name} has several labels a video and "
            "the other has one. Evaluate on the kind of data that the model was trained on. "
            "For a list that is meant to have several, set data.label_separator='|'."
        )


def _check_fold(data: DataOptions, purpose: Purpose) -> None:
    if data.fold is not None and data.fold >= (data.folds or 0):
        raise InputError(f"data.fold={data.fold} counts from 0, so it needs a larger data.folds.")
    if data.folds and data.fold is None and purpose != "check":
        sweep = "Add -m or use `nlnet sweep` to run them all, or choose"
        raise InputError(
            f"data.folds={data.folds} makes {data.folds} runs. "
            f"{sweep if purpose == 'train' else 'Choose'} one with data.fold, "
            f"from 0 to {data.folds - 1}."
        )


def _draw_val(
    catalog: Catalog, data: DataOptions, purpose: Purpose, known: Known, *, whole: bool
) -> None:
    """Divide the training videos. With `whole`, val is all that the checkpoint has not seen."""
    videos = catalog.splits["val" if whole else "train"]
    groups = {str(video.group) for video in videos}
    barred = {str(video.group) for video in videos if video in known.trained}
    grouping = _describe_groups(groups, catalog.grouped_by)
    if catalog.grouped_by:
        log.info("The %d videos form %s.", len(videos), grouping)
    elif not whole:
        found = "data.group=none" if data.group == "none" else "Nothing was found to group by"
        log.info("%s, so videos are drawn at random (see data.group).", found)

    if whole and data.score_on == "train":
        catalog.splits = {"train": [v for v in videos if v in known.trained] or videos}
        return
    if whole:
        chosen, how = groups, "all that the checkpoint has not seen"
    elif data.folds:
        if data.folds > len(groups):
            problem = f"data.folds={data.folds} is too many for {grouping}."
            raise InputError(f"{problem} Lower it, or {OTHER_GROUPS}.")
        if data.fold is None:
            return
        chosen = draw_folds(videos, data.folds, data.holdout_seed)[data.fold]
        how = f"data.fold={data.fold} of {data.folds}"
        how += f": {', '.join(sorted(chosen))}" if len(chosen) <= 5 else ""
    else:
        even = catalog.grouped_by in (None, BY_NAME, BY_RECORDING)
        chosen = hold_out(videos, data.holdout, data.holdout_seed, barred, even=even)
        how = f"data.holdout={data.holdout}, data.holdout_seed={data.holdout_seed}"

    # What the checkpoint's run held out stays val, though the folder has grown since.
    held_before = (known.held_out - known.trained).intersection(videos)
    chosen = (chosen | {str(video.group) for video in held_before}) - barred
    if purpose != "evaluate":  # Only an evaluation may divide a group to repeat that val.
        held_before = set()
    kept: list[Sample] = []
    held: list[Sample] = []
    for video in videos:
        is_held = video.group in chosen or (held_before and video in held_before)
        (held if is_held else kept).append(video)

    if not held:
        if barred:
            trained = sum(video in known.trained for video in videos)
            problem = (
                f"The checkpoint was trained on {trained:,} of the {len(videos):,} videos in "
                f"{catalog.root}, and they and their groups leave none for val ({how}). Give "
                "videos that it has not seen, or set data.score_on=train to score these"
            )
        else:
            problem = (
                f"data.holdout={data.holdout} holds out nothing, since each class keeps a training "
                f"video and the videos form {grouping}. Add videos, give a val split, or "
                f"{OTHER_GROUPS}"
            )
        if purpose != "check" and load.split_to_score(catalog, data) == "val":
            raise InputError(f"{problem}.")
        log.warning("%s.", problem)
        return

    catalog.splits |= {"train": kept, "val": held} if kept else {"val": held}
    catalog.held_out = not whole
    if purpose == "evaluate" and known.gone:
        catalog.missing["val"] = known.gone
    if barred:
        _announce_barred(kept, held, barred)
    if not whole:
        log.info(
            "Holding out %d of the %d training videos as val (%s).", len(held), len(videos), how
        )
        if purpose == "evaluate" and "train" in catalog.missing and not barred:
            log.warning("The hold-out equals training's only if the same videos were missing then.")
        _warn_of_absent_classes(kept, held, data)


def _describe_groups(groups: set[str], grouped_by: str | None) -> str:
    if not grouped_by:
        return f"{len(groups):,} groups by file name"
    examples = ", ".join(sorted(groups)[:3]) + (", …" if len(groups) > 3 else "")
    return f"{len(groups):,} groups by {grouped_by} ({examples})"


def _announce_barred(kept: list[Sample], held: list[Sample], barred: set[str]) -> None:
    """`barred` are the groups that the checkpoint was trained on."""
    left_out = sum(video.group in barred for video in kept)
    problem = f"{left_out:,} videos that the checkpoint was trained on, or that share a group"
    log.info("Keeping %s with those, out of val.", problem)
    if shared := sum(video.group in barred for video in held):
        problem = f"{shared:,} of the videos that the checkpoint's run held out share a group"
        log.warning("%s with its training videos, which can inflate the score.", problem)


def _warn_of_absent_classes(train: list[Sample], val: list[Sample], data: DataOptions) -> None:
    in_train, in_val = labels_of(train), labels_of(val)
    if untrained := in_val - in_train:
        problem = f"{len(untrained)} classes, such as {min(untrained)!r}, have all their videos"
        log.warning("%s in this fold, so the model cannot learn them.", problem)
    if not data.folds and (unscored := in_train - in_val):
        problem = f"{len(unscored)} classes, such as {min(unscored)!r}, have too few groups"
        log.warning("%s to hold one out, so val lacks them.", problem)


def _leave_out_trained(
    catalog: Catalog, split: str, trained: set[Sample], data: DataOptions
) -> None:
    """Remove the checkpoint's training videos from a split that the user gave."""
    videos = catalog.splits.get(split, [])
    if not trained or not (leaks := [video for video in videos if video in trained]):
        return
    problem = (
        f"The checkpoint was trained on {len(leaks):,} of the {len(videos):,} {split} videos, "
        f"such as {leaks[0].id}."
    )
    if len(leaks) < len(videos):
        catalog.splits[split] = [video for video in videos if video not in trained]
    elif load.split_to_score(catalog, data) == split:
        remedy = "Give videos that it has not seen, or score them as train: data.score_on=train."
        raise InputError(f"{problem} {remedy}")
    else:
        del catalog.splits[split]
        if data.score_on == "train":
            catalog.splits.setdefault("train", videos)
    log.warning("%s They are left out of %s.", problem, split)
