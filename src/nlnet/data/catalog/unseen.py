"""Keeping the scored videos unseen: out of a checkpoint's training, and test videos out of val."""

from typing import Any

from nlnet.data.catalog import load
from nlnet.data.catalog.groups import NEARLY_ALL, groups_in_paths
from nlnet.data.catalog.leaks import leaks_by_group, report_leaks
from nlnet.data.catalog.trained import (
    Known,
    lacks_record,
    lacks_users_videos,
    recognise,
    trained_names,
)
from nlnet.data.samples import Catalog, Purpose, Sample
from nlnet.errors import InputError
from nlnet.options.schema import DataOptions


def leave_out_trained(catalog: Catalog, split: str, known: Known, data: DataOptions) -> None:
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
    catalog.leave_out(split, len(leaks), f"the checkpoint was trained on them, as on {leaks[0].id}")


def drop_test_videos_from_val(catalog: Catalog) -> None:
    """Whatever is chosen on val would otherwise have seen them."""
    val = catalog.splits.get("val", [])
    kept = val_without_test(catalog, val)
    if len(kept) == len(val):
        return
    if not kept:
        raise InputError(
            f"Every val video is also in test, such as {val[0].id}. Give these videos once, as "
            "val or as test."
        )
    catalog.splits["val"] = kept
    catalog.leave_out("val", len(val) - len(kept), "they are also in test")


def val_without_test(catalog: Catalog, val: list[Sample]) -> list[Sample]:
    in_test = set()
    for repeat in catalog.repeated:
        if (repeat.split, repeat.first_split) == ("val", "test"):
            in_test.add(repeat.video.id)
    return [video for video in val if video.id not in in_test]


def check_absent_training(catalog: Catalog, data: DataOptions) -> None:
    """Without the checkpoint's training videos at hand, only their paths can show a source."""
    is_own_split = catalog.is_split_kept or load.SOURCES[data.name].is_benchmark
    if is_own_split or catalog.scored == "train" or not catalog.trained_before:
        return
    names = trained_names(catalog.trained_before[-1])
    scored = catalog.splits[catalog.scored]
    known = recognise(catalog, catalog.splits.get("train", []) + scored)
    if len(known.trained) >= NEARLY_ALL * len(names) or known.held_out.issuperset(scored):
        return

    groups = groups_in_paths(names + [video.name for video in scored], data)
    if data.group != "none":
        videos = [Sample(name, None) for name in names] + scored
        videos = [video._replace(group=group) for video, group in zip(videos, groups, strict=True)]
        train = [video for video in videos[: len(names)] if video.group]
        leaks = leaks_by_group(videos[len(names) :], train)
        report_leaks(catalog, catalog.scored, scored, leaks, "evaluate")
    if data.group == "none" or None in groups:
        catalog.add_caveat(
            "The checkpoint's training videos are not in this data, so the scored videos were not "
            "checked for people, scenes or near copies that they share with those."
        )


def check_unlisted_training(
    catalog: Catalog, data: DataOptions, purpose: Purpose, origin: dict[str, Any]
) -> None:
    """No leak can be found for a checkpoint that does not list the videos it was trained on."""
    if catalog.scored == "train":
        return
    if purpose == "train":
        is_unchecked = lacks_users_videos(origin)
    else:  # A run's own split is known to be unseen.
        is_unchecked = lacks_record(origin) and not catalog.is_split_kept
    if not is_unchecked:
        return
    is_drawn = catalog.held_out and catalog.scored == "val"
    if purpose == "evaluate" and is_drawn and not catalog.trained_before:
        raise InputError(
            "The checkpoint does not list the videos that it was trained on, so a val that is "
            f"taken from the training videos of data={data.name} may hold them. Evaluate its "
            "run's folder, or give the videos that it has not seen as a val or test split."
        )
    catalog.add_caveat(
        "There was no leak check, since the checkpoint does not list all its training videos. "
        "If any of them are scored here, the score is too high."
    )
