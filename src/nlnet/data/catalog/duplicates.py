"""One video under several names: other spellings of its path, links and copies."""

import logging
from collections import Counter

from nlnet.data.samples import Catalog, Purpose, Repeat, Sample
from nlnet.errors import InputError

log = logging.getLogger(__name__)


def drop_repeats(catalog: Catalog, purpose: Purpose, *, own: bool) -> dict[str, str]:
    """Keep each video once in each split, and out of either training or evaluation.

    `catalog.repeated` gets all that is found. Returns one name for each set of identical files.
    """
    mentions = Counter(video.name for part in catalog.splits.values() for video in part)
    twins = catalog.fingerprints.copies(list(mentions))
    files: dict[str, list[tuple[str, Sample]]] = {}
    for split in ("test", "val", "train") if twins or mentions.total() > len(mentions) else ():
        for video in catalog.splits.get(split, []):
            if video.name in twins or mentions[video.name] > 1:
                files.setdefault(twins.get(video.name, video.name), []).append((split, video))
    catalog.repeated = [repeat for name in files for repeat in _repeats(name, files[name])]

    within = [r for r in catalog.repeated if r.split == r.first_split]
    leaks = [r for r in catalog.repeated if r.split == "train" != r.first_split]
    if twice := [r for r in catalog.repeated if (r.split, r.first_split) == ("val", "test")]:
        problem = f"{len(twice)} videos, such as {twice[0].video.id}, are in both val and test"
        log.warning("%s, so tuning on val sees test videos.", problem)
    if not own:
        # A benchmark keeps its published videos, but for the training copies of scored ones.
        within = [r for r in within if r.video == r.first]
    for video, split, first, _ in within:
        is_left_to_report = purpose == "check" and video.name != first.name
        if set(video.labels) != set(first.labels) and not is_left_to_report:
            raise InputError(
                f"The {split} split has one video with two labels: {first.id} as "
                f"{', '.join(first.labels)!r} and {video.id} as {', '.join(video.labels)!r}. "
                "Remove one, or give all of a video's labels in one row of a list, as dog|ball."
            )
    if leaks and purpose != "check":
        problem = (
            f"{len(leaks):,} videos are in both training and evaluation: {leaks[0].video.id} is in "
            f"train, and in {leaks[0].first_split} as {leaks[0].first.id}."
        )
        if own:
            remedy = "Remove each from one side; `nlnet check-data` lists them all."
            raise InputError(f"{problem} {remedy}")
        log.warning("%s They are left out of training.", problem)
    if within:
        problem = f"{len(within):,} copies or repeated mentions of videos"
        log.warning(
            "Ignoring %s, such as %s for %s.", problem, within[0].video.id, within[0].first.id
        )

    # By identity, since a second mention equals the first.
    if dropped := {id(r.video) for r in within + (leaks if purpose != "check" else [])}:
        for split, videos in catalog.splits.items():
            catalog.splits[split] = [video for video in videos if id(video) not in dropped]
    return twins


def _repeats(name: str, mentions: list[tuple[str, Sample]]) -> list[Repeat]:
    """Within a split a segment repeats if it is the same, and across splits if it overlaps."""
    repeats = []
    firsts: dict[str, dict[tuple[float, float], Sample]] = {}
    for split in dict.fromkeys(split for split, _ in mentions):
        earlier = [(other, first) for other in firsts for first in firsts[other].values()]
        firsts[split] = {}
        videos = (video for part, video in mentions if part == split)
        for video in sorted(videos, key=lambda video: video.name != name):
            if (first := firsts[split].setdefault(video.span, video)) is not video:
                repeats.append(Repeat(video, split, first, split))
            elif twin := next((pair for pair in earlier if video.overlaps(*pair[1].span)), None):
                repeats.append(Repeat(video, split, twin[1], twin[0]))
    return repeats
