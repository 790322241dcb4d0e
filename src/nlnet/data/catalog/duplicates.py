"""One video under several names: other spellings of its path, links and copies."""

import logging
import os
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable

from nlnet.data.samples import Catalog, Purpose, Repeat, Sample
from nlnet.errors import InputError

log = logging.getLogger(__name__)


def find_repeats(catalog: Catalog) -> dict[str, str]:
    """Fill `catalog.repeated`, and return one name for each set of identical files."""
    mentions = Counter(video.name for videos in catalog.splits.values() for video in videos)
    copies = catalog.hashes.find_copies(list(mentions))
    if not copies and mentions.total() == len(mentions):
        return copies
    samples_of: dict[str, dict[str, list[Sample]]] = {}  # by file, and then by split
    for split in ("test", "val", "train"):
        for video in catalog.splits.get(split, []):
            if video.name in copies or mentions[video.name] > 1:
                file = copies.get(video.name, video.name)
                samples_of.setdefault(file, {}).setdefault(split, []).append(video)
    catalog.repeated = [repeat for splits in samples_of.values() for repeat in _repeats(splits)]
    return copies


def drop_repeats(
    catalog: Catalog, purpose: Purpose, *, is_benchmark: bool, trains_on_val: bool
) -> None:
    """Count each file once in a split, and keep scored videos out of training.

    A copy within a split stays: its group keeps it beside its original.
    """
    listed_again, copies, leaks = [], [], []
    for repeat in catalog.repeated:
        if repeat.split != repeat.first_split:
            if repeat.split == "train" or trains_on_val:
                leaks.append(repeat)
        elif _is_one_file(catalog, repeat):
            _check_same_labels(repeat)
            listed_again.append(repeat)
        else:
            # A benchmark's copies stay as they were published, and a check lists them all.
            if not is_benchmark and purpose != "check":
                _check_same_labels(repeat)
            copies.append(repeat)

    if purpose == "check":  # which lists them instead
        leaks = []
    if leaks:
        _report_leaks(catalog, leaks, is_benchmark=is_benchmark)
    if listed_again:
        example = listed_again[0].video.id
        log.warning("Ignoring %d repeated entries, such as %s.", len(listed_again), example)
    if copies:
        problem = f"{len(copies):,} videos are copies, such as {copies[0].video.id}"
        log.warning("%s of %s. Each joins its original's group.", problem, copies[0].first.id)

    # By identity, since a second mention equals the first.
    dropped = {id(repeat.video) for repeat in listed_again + leaks}
    if dropped:
        for split, videos in catalog.splits.items():
            catalog.splits[split] = [video for video in videos if id(video) not in dropped]


def _is_one_file(catalog: Catalog, repeat: Repeat) -> bool:
    first, second = catalog.root / repeat.first.name, catalog.root / repeat.video.name
    return os.path.realpath(first) == os.path.realpath(second)


def _check_same_labels(repeat: Repeat) -> None:
    video, split, first, _ = repeat
    if set(video.labels) != set(first.labels):
        raise InputError(
            f"The {split} split has one video with two labels: {first.id} as "
            f"{', '.join(first.labels)!r} and {video.id} as {', '.join(video.labels)!r}. "
            "Remove one, or give all of a video's labels in one row of a list, as dog|ball."
        )


def _report_leaks(catalog: Catalog, leaks: list[Repeat], *, is_benchmark: bool) -> None:
    video, split, first, first_split = leaks[0]
    side = split if split == "train" else f"{split}, which data.folds trains on"
    problem = (
        f"{len(leaks):,} videos are in both training and evaluation: {video.id} is in "
        f"{side}, and in {first_split} as {first.id}."
    )
    if not is_benchmark:
        remedy = "Remove each from one side; `nlnet check-data` lists them all."
        raise InputError(f"{problem} {remedy}")
    log.warning("%s They are left out of training.", problem)
    catalog.caveats.append(
        f"{len(leaks):,} of the official training videos were left out, as copies of scored ones."
    )


def _repeats(splits: dict[str, list[Sample]]) -> list[Repeat]:
    """Within a split a segment repeats if it is the same, and across splits if it overlaps."""
    repeats = []
    earlier_splits: dict[str, SpanIndex] = {}
    for split, videos in splits.items():
        first_with: dict[tuple[float, float], Sample] = {}
        for video in videos:
            first = first_with.setdefault(video.span, video)
            if first is not video:
                repeats.append(Repeat(video, split, first, split))
                continue
            for other_split, index in earlier_splits.items():
                other = index.overlapping(video)
                if other:
                    repeats.append(Repeat(video, split, other, other_split))
                    break
        earlier_splits[split] = SpanIndex(first_with.values())
    return repeats


class SpanIndex:
    """Finds a segment that overlaps another by bisection, since a file can have thousands."""

    def __init__(self, videos: Iterable[Sample]) -> None:
        self._starts: list[float] = []
        self._latest: list[Sample] = []  # of the segments up to each start, the one that ends last
        for video in sorted(videos, key=lambda video: video.span):
            self._starts.append(video.span[0])
            ends_later = not self._latest or video.span[1] > self._latest[-1].span[1]
            self._latest.append(video if ends_later else self._latest[-1])

    def overlapping(self, video: Sample) -> Sample | None:
        begun = bisect_left(self._starts, video.span[1])
        if begun and video.overlaps(*self._latest[begun - 1].span):
            return self._latest[begun - 1]
        return None
