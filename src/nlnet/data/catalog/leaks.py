"""Checking that the videos of a split that the user gave share no source with training."""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from nlnet.data.catalog.discovery import Files, Sources
from nlnet.data.catalog.fields import Neighbours, crossed
from nlnet.data.catalog.looks import SAME_SCENE, Looks
from nlnet.data.samples import Catalog, Purpose, Sample
from nlnet.errors import InputError

# The shares of the scored videos that stop a run, where only looks tie them to training videos.
# Unrelated videos can look alike by chance.
MIN_SHARE_OF_SURE = 0.05
MIN_SHARE_OF_ALIKE = 0.25
MIN_ALIKE = 3  # videos
# A look-alike is this many times as near as any video of another source.
STANDS_OUT, STANDS_OUT_IN_ONE_SETTING = 3, 10


class Evidence(IntEnum):
    NAMED = 0  # the list or the paths say so, and one is enough to stop for
    SURE = 1
    ALIKE = 2


class Leak(NamedTuple):
    trained: str  # a training video with the same source
    how: str
    evidence: Evidence = Evidence.SURE


def leaks_by_group(scored: list[Sample], train: list[Sample]) -> dict[str, Leak]:
    """For groups that are known, and not measured. The keys are names of scored files."""
    example_of = {video.group: video.id for video in reversed(train)}
    return {
        video.name: Leak(
            example_of[video.group], f"shares the group {video.group!r} with", Evidence.NAMED
        )
        for video in scored
        if video.group in example_of
    }


def leaks_by_looks(
    files: Files, looks: Looks, sources: Sources
) -> tuple[dict[str, Leak], set[str]]:
    """The leaks, and the names of the scored files that were passed over.

    Of a large split, only a sample is compared with every training video.
    """
    names, alone = files.names, np.arange(len(files.names))
    queries = looks.queries(files.is_scored)
    pool = np.flatnonzero(looks.readable & files.is_trained)
    leaks: dict[int, Leak] = {}

    inside, outside = looks.nearest(queries, pool, sources.sets, alone)
    factor = STANDS_OUT_IN_ONE_SETTING if looks.has_one_background() else STANDS_OUT
    stands_out = factor * (1 - inside.similarity) < 1 - outside.similarity
    stands_out &= inside.similarity >= SAME_SCENE
    for file, other in zip(queries[stands_out], inside.video[stands_out], strict=True):
        leaks[file] = Leak(names[other], "looks like", Evidence.ALIKE)

    # A copy keeps its class. If many do not, the videos are so plain that they match by chance.
    copies = crossed(sources.links.sure_copies, sources.sets)
    in_class = crossed(copies, files.classes)
    copied = np.bincount(copies)[copies] > 1
    mixed = np.bincount(copies)[copies] > np.bincount(in_class)[in_class]
    if 4 * mixed.sum() <= copied.sum():
        for file, other in _sharing(in_class, queries, pool):
            leaks[file] = Leak(names[other], "is a near copy of")

    # A counter may start again in each split, so the field must also show across them.
    field = sources.field
    if field:
        across = Neighbours(looks, files.classes, alone, (files.is_scored, files.is_trained))
        if across.agreement(field.sets):
            for file, other in _sharing(field.sets, queries, pool):
                shared = repr(field.values[file]) if field.values[file] else "its source"
                leaks[file] = Leak(names[other], f"shares {shared} with")

    is_passed_over = files.is_scored & looks.readable
    is_passed_over[queries] = False
    by_name = {name: leaks[file] for name, file in files.number_of.items() if file in leaks}
    return by_name, {name for name, file in files.number_of.items() if is_passed_over[file]}


def report_leaks(
    catalog: Catalog, split: str, checked: list[Sample], leaks: dict[str, Leak], purpose: Purpose
) -> None:
    """Stop if scored videos share a source with training. A few that only look so get a caveat."""
    leaking = [video for video in checked if video.name in leaks]
    if not leaking:
        return
    leaking.sort(key=lambda video: leaks[video.name].evidence)
    is_named = leaks[leaking[0].name].evidence == Evidence.NAMED
    sure = sum(leaks[video.name].evidence == Evidence.SURE for video in leaking)
    are_many = len(leaking) >= max(MIN_SHARE_OF_ALIKE * len(checked), MIN_ALIKE)
    count = f"{len(leaking):,} of {len(checked):,} {split} videos"

    def example(video: Sample) -> str:
        return f"{video.id} {leaks[video.name].how} {leaks[video.name].trained}"

    if not (is_named or are_many or sure >= MIN_SHARE_OF_SURE * len(checked)):
        catalog.add_caveat(f"{count} may share a source with training: {example(leaking[0])}.")
        return
    examples = "".join(f"\n  {example(video)}" for video in leaking[:: len(leaking) // 4 + 1])
    problem = (
        f"{count} share a source with training, which makes the score too high:{examples}\n"
        "Move each source to one side, or name the true groups with data.group or "
        "data.group_pattern. To accept this split, set data.group=none."
    )
    refuse(catalog, problem, purpose)


def refuse(catalog: Catalog, problem: str, purpose: Purpose) -> None:
    """A check goes on, and lists the problem with the others."""
    if purpose != "check":
        raise InputError(problem)
    catalog.refusals.append(problem)


def _sharing(sets: np.ndarray, files: np.ndarray, pool: np.ndarray) -> list[tuple[int, int]]:
    """Each of the files whose set has a member in the pool, with that member."""
    member_of = dict(zip(sets[pool].tolist(), pool.tolist(), strict=True))
    return [(file, member_of[sets[file]]) for file in files.tolist() if sets[file] in member_of]
