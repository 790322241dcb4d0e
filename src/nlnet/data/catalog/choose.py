"""From the data options to the videos that a run trains on and scores.

Every video's split is chosen in `list_videos`.
"""

import logging
import weakref
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from threading import Event, Thread
from typing import Any

from nlnet.data.catalog import load, validation
from nlnet.data.catalog.duplicates import drop_repeats, find_repeats
from nlnet.data.catalog.groups import assign_groups
from nlnet.data.catalog.trained import (
    Known,
    Record,
    recognise,
    record_of,
    recorded_videos,
    records_in,
    with_hashes,
)
from nlnet.data.samples import Catalog, Purpose, names_of, no_garbage_collection
from nlnet.errors import InputError
from nlnet.options.schema import DataOptions

log = logging.getLogger(__name__)


@no_garbage_collection()
def list_videos(
    data: DataOptions, purpose: Purpose, origin: dict[str, Any] | None = None
) -> Catalog:
    """`origin` is that of the checkpoint in use, whose training videos must not be scored.

    Training, evaluation and check-data choose by the same rules, but for the first below. "train"
    needs a train split and one to score, and "evaluate" only the latter. "check" lets missing
    videos, absent splits and leaks through, so that they can all be listed.
    """
    origin = origin or {}
    _check_fold(data, purpose)
    catalog = load.read_source(data, purpose)
    catalog.trained_before = records_in(origin)
    if origin.get("shared"):
        log.warning(
            "A shared file does not say which videos it was trained on, so there is no leak check. "
            "If any of them are scored here, the score is too high. Its run's folder has the check."
        )

    if purpose == "evaluate" and catalog.undivided and not _is_another_fold(data, origin):
        _score_all_unseen(catalog, data)
    elif data.folds and "train" in catalog.splits:
        _take_fold_as_val(catalog, data, purpose, origin)
    elif data.holdout and "train" in catalog.splits:
        _hold_out_val_unless_given(catalog, data, purpose)
    else:
        copies = _check_and_clean(catalog, data, purpose)
        _keep_given_splits(catalog, data, copies)

    if purpose != "check":
        catalog.scored = load.scored_split(catalog, data, purpose)
    return catalog


def _score_all_unseen(catalog: Catalog, data: DataOptions) -> None:
    """Videos that come without splits are all val, but for the groups that were trained on.

    That also gives the checkpoint's hold-out or fold again, in any folder.
    """
    for splits in (catalog.splits, catalog.missing):
        if splits:
            splits["val"] = splits.pop("train")
    copies = _check_and_clean(catalog, data, "evaluate")
    assign_groups(catalog, data, copies, will_divide_train=False)
    if "val" in catalog.splits:
        validation.keep_unseen(catalog, data, _recognise(catalog, "val"))


def _take_fold_as_val(
    catalog: Catalog, data: DataOptions, purpose: Purpose, origin: dict[str, Any]
) -> None:
    """The folds take val's place, so its videos join the training videos. Test stays unseen."""
    copies = _check_and_clean(catalog, data, purpose, trains_on_val=True)
    for splits in (catalog.splits, catalog.missing):
        if "val" in splits:
            splits["train"] = splits.get("train", []) + splits.pop("val")
    assign_groups(catalog, data, copies, will_divide_train=True)
    known = _recognise(catalog, "train", "test")
    if purpose != "evaluate" or _is_another_fold(data, origin):
        known = Known(known.trained, set(), [])  # What an earlier run held out has no say.
    validation.take_fold(catalog, data, purpose, known)
    _leave_out_trained(catalog, "test", known, data)


def _hold_out_val_unless_given(catalog: Catalog, data: DataOptions, purpose: Purpose) -> None:
    copies = _check_and_clean(catalog, data, purpose)
    if catalog.listed("val"):
        _keep_given_splits(catalog, data, copies)
        return
    assign_groups(catalog, data, copies, will_divide_train=True)
    known = _recognise(catalog, "train", "test")
    validation.take_share(catalog, data, purpose, known)
    _leave_out_trained(catalog, "test", known, data)


def _keep_given_splits(catalog: Catalog, data: DataOptions, copies: dict[str, str]) -> None:
    assign_groups(catalog, data, copies, will_divide_train=False)
    known = _recognise(catalog, "val", "test")
    _leave_out_trained(catalog, "val", known, data)
    _leave_out_trained(catalog, "test", known, data)


def _check_and_clean(
    catalog: Catalog, data: DataOptions, purpose: Purpose, *, trains_on_val: bool = False
) -> dict[str, str]:
    """Deal with missing and repeated videos. Returns one name for each set of identical files."""
    load.check_missing(catalog, data, purpose)
    copies = find_repeats(catalog)
    is_benchmark = load.SOURCES[data.name].is_benchmark
    drop_repeats(catalog, purpose, is_benchmark=is_benchmark, trains_on_val=trains_on_val)
    if data.allow_missing and catalog.missing:
        load.keep_present_classes(catalog, purpose)
    if purpose != "evaluate":
        load.check_classes(catalog, purpose)
    return copies


def _recognise(catalog: Catalog, *splits: str) -> Known:
    videos = [video for split in splits for video in catalog.splits.get(split, [])]
    return recognise(catalog, videos)


def _leave_out_trained(catalog: Catalog, split: str, known: Known, data: DataOptions) -> None:
    """Remove the checkpoint's training videos from a split that the user gave."""
    if not known.trained:
        return
    videos = catalog.splits.get(split, [])
    leaks = [video for video in videos if video in known.trained]
    if not leaks:
        return
    problem = (
        f"The checkpoint was trained on {len(leaks):,} of the {len(videos):,} {split} videos, "
        f"such as {leaks[0].id}."
    )
    if len(leaks) < len(videos):
        catalog.splits[split] = [video for video in videos if video not in known.trained]
    elif load.split_to_score(catalog, data) == split:
        remedy = "Give videos that it has not seen, or score them as train: data.score_on=train."
        raise InputError(f"{problem} {remedy}")
    else:
        del catalog.splits[split]
        if data.score_on == "train":
            catalog.splits.setdefault("train", videos)
    log.warning("%s They are left out of %s.", problem, split)


def _is_another_fold(data: DataOptions, origin: dict[str, Any]) -> bool:
    """Whether the options ask for a fold, and not for the one that the checkpoint's run had."""
    then = origin.get("options", {}).get("data", {})
    return bool(data.folds) and (data.folds, data.fold) != (then.get("folds"), then.get("fold"))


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


def check_kind_of_labels(catalog: Catalog, data: DataOptions, multi_label: bool) -> None:
    """`multi_label` is that of the checkpoint which is to be scored."""
    if catalog.multi_label != multi_label:
        raise InputError(
            f"One of the checkpoint and data={data.name} has several labels a video and "
            "the other has one. Evaluate on the kind of data that the model was trained on. "
            "For a list that is meant to have several, set data.label_separator='|'."
        )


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
