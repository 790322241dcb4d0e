"""Videos that are listed but not on disk: when to stop, and how to go on without them."""

import logging

from nlnet.data.samples import Catalog, Purpose, labels_of
from nlnet.errors import InputError

log = logging.getLogger(__name__)

MAX_MISSING_SHARE = 0.2


def check_missing(catalog: Catalog, purpose: Purpose, allow_missing: bool) -> None:
    for split, missing in catalog.missing.items():
        listed = len(missing) + len(catalog.splits.get(split, []))
        fact = (
            f"{len(missing):,} of the {listed:,} listed {split} videos are missing, "
            f"such as {catalog.root / missing[0].name}."
        )
        in_use = purpose == "train" or (purpose == "evaluate" and split != "train")
        if in_use and len(missing) == listed and not (allow_missing and catalog.splits):
            raise InputError(f"{fact} Check that data.root={catalog.root} holds the videos.")
        if in_use and not allow_missing and len(missing) / listed > MAX_MISSING_SHARE:
            raise InputError(
                f"{fact} That is over a fifth. Check data.root, or set data.allow_missing=true "
                "to go on with the videos and classes present."
            )
        log.log(logging.WARNING if in_use or purpose == "check" else logging.INFO, "%s", fact)


def keep_present_classes(catalog: Catalog, purpose: Purpose) -> None:
    if purpose != "evaluate" and "train" in catalog.splits:
        lost = labels_of(catalog.missing.get("train", [])) - labels_of(catalog.splits["train"])
        for split in ("val", "test"):
            _drop_classes(catalog, split, lost)
    present = labels_of(video for videos in catalog.splits.values() for video in videos)
    if len(present) < len(catalog.class_names):
        log.warning(
            "Going on with the %d of %d classes that have videos on disk.",
            len(present),
            len(catalog.class_names),
        )
    catalog.class_names = [name for name in catalog.class_names if name in present]


def _drop_classes(catalog: Catalog, split: str, classes: set[str]) -> None:
    videos = catalog.splits.get(split, [])
    if not (dropped := classes & labels_of(videos)):
        return
    log.warning(
        "Leaving out of the %s split %d classes whose training videos are all missing, such as %r.",
        split,
        len(dropped),
        min(dropped),
    )
    catalog.splits[split] = [
        video._replace(intervals=tuple(i for i in video.intervals if i.label not in dropped))
        for video in videos
        if video.label not in dropped
    ]
    if not catalog.splits[split]:
        del catalog.splits[split]
