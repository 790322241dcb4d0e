"""Choosing a validation split, or folds, from the training videos. No group is ever divided.

A hash orders the groups. Unlike a library's shuffle, it depends on neither the listing order nor
any version, so a run that is resumed or evaluated elsewhere gets the same videos.
"""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Collection

from nlnet.data.samples import Sample


def hold_out(
    videos: list[Sample], share: float, seed: int, excluded: Collection[str] = ()
) -> set[str]:
    """Groups with about `share` of each class, none of them `excluded`.

    A group that alone has far more than that share of a class comes last, the smallest first.
    """
    labels_in = _labels_by_group(videos, seed)
    total = Counter(label for labels in labels_in.values() for label in labels)
    target = {label: round(share * count) for label, count in total.items()}

    def size_if_large(group: str) -> int:
        labels = labels_in[group]
        if len(labels) == 1:
            return 0
        is_large = any(2 * n > 3 * max(target[label], 1) for label, n in Counter(labels).items())
        return len(labels) if is_large else 0

    held = dict.fromkeys(total, 0)
    chosen = set()
    for group in sorted(labels_in, key=size_if_large):
        labels = labels_in[group]
        after = {label: held[label] + count for label, count in Counter(labels).items()}
        if group in excluded or any(count == total[label] for label, count in after.items()):
            continue  # Every class keeps a training video.
        gain = 0  # an integer, so that the order of the sum cannot matter
        for label, count in after.items():
            gain += abs(held[label] - target[label]) - abs(count - target[label])
        if gain > 0 or any(held[label] == 0 for label in after):
            held.update(after)
            chosen.add(group)
    return chosen


def make_folds(videos: list[Sample], folds: int, seed: int) -> list[set[str]]:
    """The groups of each fold. With as many folds as groups, each has one.

    Largest first, each group joins the fold that has the least of its classes so far.
    """
    labels_in = _labels_by_group(videos, seed)
    total = Counter(label for labels in labels_in.values() for label in labels)
    held = {label: [0] * folds for label in total}
    sizes, chosen = [0] * folds, [set[str]() for _ in range(folds)]
    for group, labels in sorted(labels_in.items(), key=lambda item: -len(item[1])):
        counts = sorted(Counter(labels).items())
        # How much the sum of the squares of each class's shares in the folds would grow.
        costs = [0] * folds
        for label, count in counts:
            weight = count * 10**15 // total[label] ** 2
            costs = [cost + weight * n for cost, n in zip(costs, held[label], strict=True)]
        *_, fold = min(zip(costs, sizes, range(folds), strict=True))
        chosen[fold].add(group)
        sizes[fold] += len(labels)
        for label, count in counts:
            held[label][fold] += count
    return chosen


def _labels_by_group(videos: list[Sample], seed: int) -> dict[str, list[str]]:
    """In the order that the seed gives."""
    labels_in: dict[str, list[str]] = defaultdict(list)
    for video in videos:
        labels_in[str(video.group)].extend(video.labels or [""])  # no action is a class too

    def shuffled_place(group: str) -> bytes:
        return hashlib.sha256(f"{seed}/{group}".encode(errors="surrogateescape")).digest()

    return {group: labels_in[group] for group in sorted(labels_in, key=shuffled_place)}
