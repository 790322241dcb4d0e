"""Drawing a validation split from the training videos."""

import hashlib
import re
from collections import Counter, defaultdict

from nlnet.data.samples import Sample
from nlnet.data.sources.disk import stem_of

# The part of a name that clips of one recording share: v_PushUps_g08_c01 in UCF101, and
# 50_FIRST_DATES_punch_f_nm_np1_ri_med_15 in HMDB51.
UCF101_GROUP = re.compile(r"v_[a-z]+_g\d+(?=_c\d+)")
HMDB51_GROUP = re.compile(r".+(?=_[a-z]_[cn]m_np\d+_[a-z]{2}_[a-z]{3}_\d+$)")


def group_of(video: Sample) -> str:
    """What copies of one video, and clips of one recording, have in common."""
    stem = stem_of(video.name).lower()
    match = UCF101_GROUP.search(stem) or HMDB51_GROUP.match(stem)
    return match[0] if match else stem


def ucf101_groups(videos: list[Sample]) -> set[str]:
    return {match[0] for video in videos if (match := UCF101_GROUP.search(video.name.lower()))}


def hold_out(videos: list[Sample], share: float, seed: int) -> tuple[list[Sample], list[Sample]]:
    """Training and held-out videos: about `share` of each class is held out, in whole groups."""
    groups = [group_of(video) for video in videos]
    if len(set(groups)) == 1 and len({stem_of(video.name).lower() for video in videos}) == 1:
        # In <class>/<recording>/video.mp4, only the folder tells recordings apart.
        groups = [video.name.rpartition("/")[0] for video in videos]
    labels_in: dict[str, list[str]] = defaultdict(list)
    for group, video in zip(groups, videos, strict=True):
        labels_in[group].extend(video.labels or [""])  # videos with no action form a class too
    total = Counter(label for labels in labels_in.values() for label in labels)

    # A hash, unlike a shuffle, depends on neither the listing order nor the Python version.
    def lot(group: str) -> bytes:
        return hashlib.sha256(f"{seed}/{group}".encode(errors="surrogateescape")).digest()

    held = dict.fromkeys(total, 0)
    chosen = set()
    for group in sorted(labels_in, key=lot):
        labels = labels_in[group]
        after = {label: held[label] + labels.count(label) for label in set(labels)}
        if any(count == total[label] for label, count in after.items()):
            continue  # every class keeps a training video
        # Whole numbers, so that the order of the sum cannot matter.
        gain = sum(
            abs(held[label] - (target := round(share * total[label]))) - abs(count - target)
            for label, count in after.items()
        )
        if gain > 0 or any(held[label] == 0 for label in after):
            held.update(after)
            chosen.add(group)

    kept = [video for group, video in zip(groups, videos, strict=True) if group not in chosen]
    return kept, [video for group, video in zip(groups, videos, strict=True) if group in chosen]
