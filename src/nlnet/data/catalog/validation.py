"""Making a val split from some of a catalog's groups, and saying how it was made.

No group that the checkpoint in use was trained on gets into val.
"""

import logging

from nlnet.data.catalog import load
from nlnet.data.catalog.holdout import hold_out, make_folds
from nlnet.data.catalog.trained import Known
from nlnet.data.samples import Catalog, Purpose, Sample, labels_of
from nlnet.errors import InputError
from nlnet.options.schema import DataOptions

log = logging.getLogger(__name__)

OTHER_GROUPS = "choose other groups with data.group or data.group_pattern"


def take_share(catalog: Catalog, data: DataOptions, purpose: Purpose, known: Known) -> None:
    """Move about `data.holdout_share` of each class from train to val."""
    videos = catalog.splits["train"]
    _announce_groups(catalog, videos, data)
    excluded = _trained_groups(videos, known)
    groups = hold_out(videos, data.holdout_share, data.holdout_seed, excluded)
    how = f"data.holdout={data.holdout_share}, data.holdout_seed={data.holdout_seed}"
    _move_to_val(catalog, data, purpose, known, groups, how)


def take_fold(catalog: Catalog, data: DataOptions, purpose: Purpose, known: Known) -> None:
    """Move the fold `data.fold` from train to val. A check may name no fold."""
    assert data.folds
    videos = catalog.splits["train"]
    _announce_groups(catalog, videos, data)
    if data.folds > len(_groups_of(videos)):
        problem = f"data.folds={data.folds} is too many for {_describe_groups(catalog, videos)}."
        raise InputError(f"{problem} Lower it, or {OTHER_GROUPS}.")
    if data.fold is None:
        return
    groups = make_folds(videos, data.folds, data.holdout_seed)[data.fold]
    how = f"data.fold={data.fold} of {data.folds}"
    if len(groups) <= 5:
        how += f": {', '.join(sorted(groups))}"
    _move_to_val(catalog, data, purpose, known, groups, how)


def keep_unseen(catalog: Catalog, data: DataOptions, known: Known) -> None:
    """Every video is in val so far. Move the groups that the checkpoint has seen to train."""
    videos = catalog.splits["val"]
    if catalog.grouped_by:
        _announce_groups(catalog, videos, data)
    if data.score_on == "train":
        trained = [video for video in videos if video in known.trained]
        catalog.splits = {"train": trained or videos}
        return
    train, val = _divide(videos, _groups_of(videos), known, "evaluate")
    if val:
        _set_splits(catalog, train, val, known, "evaluate")
    else:
        how = "all that the checkpoint has not seen"
        _report_empty_val(catalog, data, "evaluate", videos, known, how)


def _move_to_val(
    catalog: Catalog, data: DataOptions, purpose: Purpose, known: Known, groups: set[str], how: str
) -> None:
    videos = catalog.splits["train"]
    train, val = _divide(videos, groups, known, purpose)
    if not val:
        _report_empty_val(catalog, data, purpose, videos, known, how)
        return
    _set_splits(catalog, train, val, known, purpose)
    catalog.held_out = True
    log.info("Holding out %d of the %d training videos as val (%s).", len(val), len(videos), how)
    _check_classes(catalog, data, purpose)


def _divide(
    videos: list[Sample], val_groups: set[str], known: Known, purpose: Purpose
) -> tuple[list[Sample], list[Sample]]:
    """The videos of train, and those of val."""
    # What the checkpoint's run held out stays val, though the folder has grown since.
    held_before = (known.held_out - known.trained).intersection(videos)
    val_groups = val_groups | _groups_of(list(held_before))
    val_groups -= _trained_groups(videos, known)
    train, val = [], []
    for video in videos:
        # Only an evaluation may divide a group, in order to repeat that val.
        if video.group in val_groups or (purpose == "evaluate" and video in held_before):
            val.append(video)
        else:
            train.append(video)
    return train, val


def _set_splits(
    catalog: Catalog, train: list[Sample], val: list[Sample], known: Known, purpose: Purpose
) -> None:
    if train:
        catalog.splits["train"] = train
    else:
        catalog.splits.pop("train", None)
    catalog.splits["val"] = val
    if purpose == "evaluate" and known.gone:
        catalog.missing["val"] = known.gone

    trained_groups = _trained_groups(train, known)
    if not trained_groups:
        return
    left_out = sum(video.group in trained_groups for video in train)
    problem = f"{left_out:,} videos that the checkpoint was trained on, or that share a group"
    log.info("Keeping %s with those, out of val.", problem)
    shared = sum(video.group in trained_groups for video in val)
    if shared:
        problem = f"{shared:,} of the videos that the checkpoint's run held out share a group"
        catalog.add_caveat(f"{problem} with its training videos, which can inflate the score.")


def _report_empty_val(
    catalog: Catalog,
    data: DataOptions,
    purpose: Purpose,
    videos: list[Sample],
    known: Known,
    how: str,
) -> None:
    """An error if val is to be scored, and otherwise a warning."""
    trained = sum(video in known.trained for video in videos)
    if trained:
        problem = (
            f"The checkpoint was trained on {trained:,} of the {len(videos):,} videos in "
            f"{catalog.root}, and they and their groups leave none for val ({how}). Give "
            "videos that it has not seen, or set data.score_on=train to score these"
        )
    else:
        problem = (
            f"data.holdout={data.holdout_share} holds out nothing, since each class keeps a "
            f"training video and the videos form {_describe_groups(catalog, videos)}. "
            f"Add videos, give a val split, or {OTHER_GROUPS}"
        )
    if purpose != "check" and load.split_to_score(catalog, data) == "val":
        raise InputError(f"{problem}.")
    log.warning("%s.", problem)


def _groups_of(videos: list[Sample]) -> set[str]:
    return {str(video.group) for video in videos}


def _trained_groups(videos: list[Sample], known: Known) -> set[str]:
    if not known.trained:
        return set()
    return _groups_of([video for video in videos if video in known.trained])


def _announce_groups(catalog: Catalog, videos: list[Sample], data: DataOptions) -> None:
    if catalog.grouped_by:
        log.info("The %d videos form %s.", len(videos), _describe_groups(catalog, videos))
    else:
        found = "data.group=none" if data.group == "none" else "Nothing was found to group by"
        log.info("%s, so videos are drawn at random (see data.group).", found)


def _describe_groups(catalog: Catalog, videos: list[Sample]) -> str:
    groups = _groups_of(videos)
    if not catalog.grouped_by:
        return f"{len(groups):,} groups by file name"
    examples = ", ".join(sorted(groups)[:3])
    if len(groups) > 3:
        examples += ", …"
    return f"{len(groups):,} groups by {catalog.grouped_by} ({examples})"


def _check_classes(catalog: Catalog, data: DataOptions, purpose: Purpose) -> None:
    in_train = labels_of(catalog.splits.get("train", []))
    in_val = labels_of(catalog.splits["val"])
    untrained = in_val - in_train
    if untrained:
        problem = (
            f"{len(untrained)} classes, such as {min(untrained)!r}, have all their videos in fold "
            f"{data.fold}, so its network cannot learn them."
        )
        # With several labels a video, a rare one is usual and costs only its own share of mAP.
        if purpose == "train" and not catalog.multi_label:
            raise InputError(
                f"{problem} Add videos of them from other groups, remove those classes, or "
                f"{OTHER_GROUPS}."
            )
        catalog.add_caveat(problem)
    unscored = in_train - in_val
    if unscored and not data.folds and load.split_to_score(catalog, data) == "val":
        catalog.add_caveat(
            f"{len(unscored)} classes, such as {min(unscored)!r}, have too few groups to hold one "
            "out, so val lacks them."
        )
