"""From the data options to the videos that a run trains on and scores.

Every video's split is chosen in `list_videos`.
"""

import logging
import weakref
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from functools import cache
from threading import Event, Thread
from typing import Any

from nlnet.data.catalog import load, unseen, validation
from nlnet.data.catalog.duplicates import drop_repeats, find_repeats
from nlnet.data.catalog.groups import assign_groups
from nlnet.data.catalog.stored import StoredSplit
from nlnet.data.catalog.trained import (
    Known,
    recognise,
    record_of,
    recorded_videos,
    records_in,
    with_hashes,
)
from nlnet.data.old_formats import TrainedOn
from nlnet.data.recordings import add_background, mention_background, mention_overlaps
from nlnet.data.samples import Catalog, Purpose, Sample, names_of, no_garbage_collection
from nlnet.errors import InputError
from nlnet.options.schema import DataOptions

log = logging.getLogger(__name__)


@no_garbage_collection()
def list_videos(
    data: DataOptions,
    purpose: Purpose,
    origin: dict[str, Any] | None = None,
    stored: Iterable[StoredSplit] = (),
) -> Catalog:
    """`origin` is that of the checkpoint in use, whose training videos must not be scored.

    The first of the `stored` splits that has these options and videos is kept as it is.

    Training, evaluation and check-data choose by the same rules. "train" needs a train split, and
    "evaluate" one to score. "check" lets missing videos, absent splits and leaks through, so that
    they can all be listed.
    """
    origin = origin or {}
    if data.tuning and purpose != "check":
        return _list_for_tuning(data, purpose, origin)
    _check_fold(data, purpose)
    catalog = load.read_source(data, purpose)
    catalog.trained_before = records_in(origin)
    if data.background:
        add_background(catalog, data)
    elif purpose != "evaluate":
        mention_background(catalog)
    if catalog.multi_label and not data.background:
        mention_overlaps(catalog)

    # Videos that come without splits are all val, but for the groups that were trained on.
    scores_all = purpose == "evaluate" and catalog.undivided and not _is_another_fold(data, origin)
    if scores_all:
        _move_split(catalog, "train", "val")
    takes_fold = bool(data.folds) and "train" in catalog.splits
    copies = _check_and_clean(catalog, data, purpose, trains_on_val=takes_fold)
    if takes_fold:  # The folds take val's place. Test stays unseen.
        _move_split(catalog, "val", "train")

    _keep_stored_split(catalog, data, purpose, stored, copies)
    if not catalog.is_split_kept:
        if scores_all:
            _score_all_unseen(catalog, data, copies)
        elif takes_fold:
            _take_fold_as_val(catalog, data, purpose, copies, origin)
        elif _needs_hold_out(catalog, data):
            _hold_out_val(catalog, data, purpose, copies)
        else:
            _keep_given_splits(catalog, data, purpose, copies)

    if purpose != "check":
        catalog.scored = load.scored_split(catalog, data, purpose)
        catalog.has_score = purpose != "train" or not load.is_final_network(catalog, data)
        unseen.check_unlisted_training(catalog, data, purpose, origin)
    if purpose == "evaluate":
        unseen.check_absent_training(catalog, data)
    return catalog


def _list_for_tuning(data: DataOptions, purpose: Purpose, origin: dict[str, Any]) -> Catalog:
    """Without the videos that would be scored. If that leaves no val, the rest gives one."""
    usual = data.model_copy(update={"tuning": False})
    # An evaluation repeats the split of its run, which chose before it had trained on anything.
    catalog = list_videos(usual, "train", origin if purpose == "train" else None)
    if catalog.scored == "train":
        raise InputError(
            "Tuning keeps the scored videos out of the choice, and these options score none but "
            "the training videos. Give a test split, or set data.holdout=0.2 or data.folds."
        )
    for name in {catalog.scored, "test"}:
        catalog.splits.pop(name, None)
        catalog.missing.pop(name, None)
    catalog.scored, catalog.trained_before = "val", records_in(origin)
    if "val" not in catalog.splits:
        inner = {"holdout": data.holdout or "auto", "folds": None, "score_on": "val"}
        known = _recognise(catalog, "train")
        validation.take_share(catalog, usual.model_copy(update=inner), purpose, known)
    unseen.leave_out_trained(catalog, "val", _recognise(catalog, "val"), data)
    return catalog


def _needs_hold_out(catalog: Catalog, data: DataOptions) -> bool:
    if "train" not in catalog.splits or catalog.listed("val"):
        return False
    if data.holdout == "auto":
        return data.score_on == "val" or not catalog.listed("test")
    return data.holdout > 0


def _move_split(catalog: Catalog, source: str, target: str) -> None:
    for splits in (catalog.splits, catalog.missing):
        if source in splits:
            splits[target] = splits.get(target, []) + splits.pop(source)


def _keep_stored_split(
    catalog: Catalog,
    data: DataOptions,
    purpose: Purpose,
    stored: Iterable[StoredSplit],
    copies: dict[str, str],
) -> None:
    """Take the first of these that was made from the same videos, if there is one."""
    for split in stored:
        if not split.has_options(data):
            continue
        splits = split.divide(catalog.splits)
        if data.score_on == "val" and "val" not in splits:
            continue
        known = recognise(catalog, splits.get("val", []) + splits.get("test", []))
        trial = _without(splits, known.trained)
        # Before 0.4.0, a video that is also in test stayed in val.
        keeps_val = split.has_videos(catalog, trial)
        if not keeps_val and "val" in trial:
            trial["val"] = unseen.val_without_test(catalog, trial["val"])
        if not keeps_val and not split.has_videos(catalog, trial):
            continue

        is_val_given = "val" in catalog.splits and not catalog.undivided
        catalog.held_out = bool(split.held_out) and not is_val_given
        catalog.splits = splits
        catalog.is_split_kept = True
        if catalog.held_out:
            log.info("Keeping the run's split, with %d videos as val.", len(splits["val"]))
            if "val" in catalog.missing:  # which the run could not have held out
                catalog.missing["train"] = catalog.missing.pop("val")
        if not keeps_val:
            unseen.drop_test_videos_from_val(catalog)
        unseen.leave_out_trained(catalog, "val", known, data)
        unseen.leave_out_trained(catalog, "test", known, data)
        if _scores_another_given_split(catalog, data, split):  # which the run did not check
            assign_groups(catalog, data, copies, will_divide_train=False, purpose=purpose)
        else:
            _restore_groups(catalog, data, split.groups, copies)
        _restore_caveats(catalog, data, split)
        return


def _scores_another_given_split(catalog: Catalog, data: DataOptions, split: StoredSplit) -> bool:
    given = ("test",) if catalog.held_out else ("val", "test")
    of_run = data.model_copy(update={"score_on": split.options["score_on"]})
    then = load.split_to_score(catalog, of_run)
    now = load.split_to_score(catalog, data)
    return now != then and now in given


def _without(splits: dict[str, list[Sample]], trained: set[Sample]) -> dict[str, list[Sample]]:
    """The splits without these videos in val and test."""
    kept = {}
    for name, videos in splits.items():
        if name != "train":
            videos = [video for video in videos if video not in trained]
        if videos:
            kept[name] = videos
    return kept


def _restore_groups(
    catalog: Catalog, data: DataOptions, groups: dict[str, str], copies: dict[str, str]
) -> None:
    """The split is fixed, so groups now serve only the score's interval, and may stop nothing."""
    scored = load.split_to_score(catalog, data)
    videos = catalog.splits.get(scored, [])
    if videos and not any(video.id in groups for video in videos):
        if catalog.held_out and scored == "val":
            videos = catalog.splits["train"] + videos
        alone = replace(catalog, splits={"val": videos}, caveats=[], refusals=[])
        alone.hashes = catalog.hashes
        assign_groups(alone, data, copies, will_divide_train=False, purpose="check")
        groups = groups | {video.id: str(video.group) for video in alone.splits["val"]}
    for name, part in catalog.splits.items():
        if name != "train" or scored == "train":
            catalog.splits[name] = [video._replace(group=groups.get(video.id)) for video in part]


def _restore_caveats(catalog: Catalog, data: DataOptions, split: StoredSplit) -> None:
    catalog.caveats += [each for each in split.caveats if each not in catalog.caveats]
    is_drawn = catalog.held_out and load.split_to_score(catalog, data) == "val"
    is_named = data.group or data.group_pattern or catalog.grouped_by
    is_benchmark = load.SOURCES[data.name].is_benchmark
    if split.is_of_earlier_release and is_drawn and not is_named and not is_benchmark:
        catalog.add_caveat(
            "An earlier release chose val without looking at the videos, so it may share people "
            "or scenes with the training videos."
        )


def _score_all_unseen(catalog: Catalog, data: DataOptions, copies: dict[str, str]) -> None:
    """This also gives the checkpoint's hold-out or fold again, in any folder."""
    assign_groups(catalog, data, copies, will_divide_train=False, purpose="evaluate")
    if "val" in catalog.splits:
        validation.keep_unseen(catalog, data, _recognise(catalog, "val"))


def _take_fold_as_val(
    catalog: Catalog,
    data: DataOptions,
    purpose: Purpose,
    copies: dict[str, str],
    origin: dict[str, Any],
) -> None:
    assign_groups(catalog, data, copies, will_divide_train=True, purpose=purpose)
    known = _recognise(catalog, "train", "test")
    if purpose != "evaluate" or _is_another_fold(data, origin):
        known = Known(known.trained, set(), [])  # What an earlier run held out has no say.
    validation.take_fold(catalog, data, purpose, known)
    unseen.leave_out_trained(catalog, "test", known, data)


def _hold_out_val(
    catalog: Catalog, data: DataOptions, purpose: Purpose, copies: dict[str, str]
) -> None:
    assign_groups(catalog, data, copies, will_divide_train=True, purpose=purpose)
    known = _recognise(catalog, "train", "test")
    validation.take_share(catalog, data, purpose, known)
    unseen.leave_out_trained(catalog, "test", known, data)


def _keep_given_splits(
    catalog: Catalog, data: DataOptions, purpose: Purpose, copies: dict[str, str]
) -> None:
    if purpose != "check":  # which lists them
        unseen.drop_test_videos_from_val(catalog)
    assign_groups(catalog, data, copies, will_divide_train=False, purpose=purpose)
    known = _recognise(catalog, "val", "test")
    unseen.leave_out_trained(catalog, "val", known, data)
    unseen.leave_out_trained(catalog, "test", known, data)


def _check_and_clean(
    catalog: Catalog, data: DataOptions, purpose: Purpose, *, trains_on_val: bool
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
    def record_without_hashes() -> TrainedOn:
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
