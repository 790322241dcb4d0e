"""One video under several names: other spellings of its path, links and copies."""

import logging
import os
from collections import Counter

from nlnet.data.samples import Catalog, Purpose, Repeat, Sample
from nlnet.errors import InputError

log = logging.getLogger(__name__)


def find_repeats(catalog: Catalog) -> dict[str, str]:
    """Fill `catalog.repeated`, and return one name for each set of identical files."""
    mentions = Counter(video.name for part in catalog.splits.values() for video in part)
    twins = catalog.hashes.find_copies(list(mentions))
    if not twins and mentions.total() == len(mentions):
        return twins
    files: dict[str, list[tuple[str, Sample]]] = {}
    for split in ("test", "val", "train"):
        for video in catalog.splits.get(split, []):
            if video.name in twins or mentions[video.name] > 1:
                files.setdefault(twins.get(video.name, video.name), []).append((split, video))
    catalog.repeated = [repeat for found in files.values() for repeat in _repeats(found)]
    return twins


def drop_repeats(catalog: Catalog, purpose: Purpose, *, own: bool, trains_on_val: bool) -> None:
    """Count each file once in a split, and keep scored videos out of training.

    A copy within a split stays: its group keeps it beside its original.
    """
    again, copies, leaks, twice = (list[Repeat]() for _ in range(4))
    for repeat in catalog.repeated:
        video, split, first, first_split = repeat
        if split != first_split:
            (leaks if split == "train" or trains_on_val else twice).append(repeat)
            continue
        is_again = len({os.path.realpath(catalog.root / v.name) for v in (video, first)}) == 1
        (again if is_again else copies).append(repeat)
        # A benchmark's copies stay as they were published, and a check lists them all.
        if set(video.labels) != set(first.labels) and (is_again or (own and purpose != "check")):
            raise InputError(
                f"The {split} split has one video with two labels: {first.id} as "
                f"{', '.join(first.labels)!r} and {video.id} as {', '.join(video.labels)!r}. "
                "Remove one, or give all of a video's labels in one row of a list, as dog|ball."
            )
    if purpose == "check":  # which lists them instead
        leaks = []
    if leaks:
        video, split, first, first_split = leaks[0]
        side = split if split == "train" else f"{split}, which data.folds trains on"
        problem = (
            f"{len(leaks):,} videos are in both training and evaluation: {video.id} is in "
            f"{side}, and in {first_split} as {first.id}."
        )
        if own:
            remedy = "Remove each from one side; `nlnet check-data` lists them all."
            raise InputError(f"{problem} {remedy}")
        log.warning("%s They are left out of training.", problem)
    if twice:
        problem = f"{len(twice)} videos, such as {twice[0].video.id}, are in both val and test"
        log.warning("%s, so tuning on val sees test videos.", problem)
    if again:
        log.warning("Ignoring %d repeated entries, such as %s.", len(again), again[0].video.id)
    if copies:
        problem = f"{len(copies):,} videos are copies, such as {copies[0].video.id}"
        log.warning("%s of %s. Each joins its original's group.", problem, copies[0].first.id)

    # By identity, since a second mention equals the first.
    if dropped := {id(repeat.video) for repeat in again + leaks}:
        for split, videos in catalog.splits.items():
            catalog.splits[split] = [video for video in videos if id(video) not in dropped]


def _repeats(mentions: list[tuple[str, Sample]]) -> list[Repeat]:
    """Within a split a segment repeats if it is the same, and across splits if it overlaps."""
    repeats = []
    firsts: dict[str, dict[tuple[float, float], Sample]] = {}
    for split in dict.fromkeys(split for split, _ in mentions):
        earlier = [(other, first) for other in firsts for first in firsts[other].values()]
        firsts[split] = {}
        for video in (video for part, video in mentions if part == split):
            if (first := firsts[split].setdefault(video.span, video)) is not video:
                repeats.append(Repeat(video, split, first, split))
            elif twin := next((pair for pair in earlier if video.overlaps(*pair[1].span)), None):
                repeats.append(Repeat(video, split, twin[1], twin[0]))
    return repeats
