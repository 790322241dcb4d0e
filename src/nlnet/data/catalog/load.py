"""From the `data.*` options to a checked Catalog."""

import logging
import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from nlnet.data.catalog.duplicates import drop_repeats, overlap
from nlnet.data.catalog.holdout import hold_out, ucf101_groups
from nlnet.data.catalog.missing import check_missing, keep_present_classes
from nlnet.data.samples import Catalog, Purpose, Sample, labels_of
from nlnet.data.sources.annotations import Request
from nlnet.data.sources.charades import read_charades
from nlnet.data.sources.folder import read_folder
from nlnet.data.sources.hmdb51 import read_hmdb51
from nlnet.data.sources.kinetics import read_kinetics
from nlnet.data.sources.lists import read_lists
from nlnet.data.sources.ssv2 import read_ssv2
from nlnet.data.sources.ucf101 import read_ucf101
from nlnet.errors import InputError

log = logging.getLogger(__name__)


class Source(NamedTuple):
    read: Callable[[Request], Catalog]
    train_from: str  # where each split comes from, for the message when it is absent
    scored_from: str
    official_splits: tuple[int, ...] = (1,)


_SOURCES = {
    "folder": Source(read_folder, "train/<class>/ in data.root", "val/ or test/ in data.root"),
    "list": Source(read_lists, "data.train", "data.val or data.test"),
    "ucf101": Source(read_ucf101, "trainlist0{split}.txt", "testlist0{split}.txt", (1, 2, 3)),
    "hmdb51": Source(read_hmdb51, "lines that end in 1", "lines that end in 2", (1, 2, 3)),
    "kinetics400": Source(partial(read_kinetics, classes=400), "train.csv", "val.csv"),
    "kinetics600": Source(partial(read_kinetics, classes=600), "train.csv", "val.csv"),
    "kinetics700": Source(partial(read_kinetics, classes=700), "train.csv", "val.csv"),
    "charades": Source(read_charades, "Charades_v1_train.csv", "Charades_v1_test.csv"),
    "ssv2": Source(read_ssv2, "train.json", "validation.json"),
}
SOURCES = tuple(_SOURCES)


class Leak(NamedTuple):
    """One video that is in the train split and in `split`, as each of them names it."""

    trained: Sample
    scored: Sample
    split: str


def load_catalog(
    source: str,
    root: Path,
    *,
    annotations: Path | None = None,
    train: Path | None = None,
    val: Path | None = None,
    test: Path | None = None,
    split: int = 1,
    holdout: float = 0.0,
    holdout_seed: int = 0,
    allow_missing: bool = False,
    purpose: Purpose = "train",
) -> Catalog:
    """List a data set. Each argument but `purpose` is the option `data.<argument>`.

    "train" needs a train split and one to score, and "evaluate" only the latter. "check" lets
    missing videos, absent splits and leaks through, for `check_trainable` and `find_leaks`.
    """
    lists = {"train": train, "val": val, "test": test}
    request = Request(
        root=Path(os.path.expanduser(root)).absolute(),
        annotations=None if annotations is None else Path(os.path.expanduser(annotations)),
        lists={
            name: Path(os.path.expanduser(path)) for name, path in lists.items() if path is not None
        },
        split=split,
        evaluating=purpose == "evaluate",
    )
    _check_options(source, request, holdout)
    catalog = _SOURCES[source].read(request)

    check_missing(catalog, purpose, allow_missing)
    drop_repeats(catalog)
    if purpose != "check":
        _check_leaks(catalog)
    _warn_of_overlap(catalog)
    if allow_missing and catalog.missing:
        keep_present_classes(catalog, purpose)
    if purpose != "evaluate":
        _check_classes(catalog, purpose)
    if holdout > 0 and "train" in catalog.splits and not catalog.listed("val"):
        _hold_out_val(catalog, holdout, holdout_seed, purpose)
    if purpose != "check":
        _check_splits(catalog, source, split, purpose)
    return catalog


def find_leaks(catalog: Catalog) -> list[Leak]:
    """The videos that are in both training and evaluation, under any spelling or link."""
    return [
        Leak(trained, scored, split)
        for split in ("val", "test")
        for trained, scored in overlap(catalog, "train", split)
    ]


def check_trainable(catalog: Catalog, source: str, split: int) -> None:
    """Raise where training would, for the classes and splits of a catalog loaded for "check"."""
    _check_classes(catalog, "train")
    _check_splits(catalog, source, split, "train")


def _check_options(source: str, request: Request, holdout: float) -> None:
    if source not in _SOURCES:
        raise InputError(f"data={source} is unknown. Choose from {', '.join(SOURCES)}.")
    if not request.root.is_dir():
        raise InputError(
            f"data.root={request.root} is not a folder. Set it to the folder that holds the videos."
        )
    if not 0 <= holdout < 1:
        raise InputError(
            f"data.holdout={holdout} must be a share from 0 to below 1, such as 0.2 for a fifth."
        )
    if request.split not in (official := _SOURCES[source].official_splits):
        raise InputError(
            f"data={source} has no data.split={request.split}. "
            f"Choose from {', '.join(map(str, official))}."
        )
    if request.lists and source != "list":
        key = next(iter(request.lists))
        raise InputError(f"data={source} does not read data.{key}. Remove it, or use data=list.")
    if request.annotations is not None and source in ("folder", "list"):
        raise InputError(
            f"data={source} does not read data.annotations. "
            "Give your own lists as data=list data.train=... data.val=..."
        )


def _check_leaks(catalog: Catalog) -> None:
    if leaks := find_leaks(catalog):
        trained, scored, split = leaks[0]
        alias = "" if scored.name == trained.name else f" as {scored.name}"
        raise InputError(
            f"{len(leaks):,} videos are in both training and evaluation: {trained.name} is in "
            f"train, and in {split}{alias}. Remove each from one side; "
            "`nlnet check-data` lists them all."
        )


def _warn_of_overlap(catalog: Catalog) -> None:
    if twice := overlap(catalog, "val", "test"):
        log.warning(
            "%d videos, such as %s, are in both val and test, so tuning on val sees test videos.",
            len(twice),
            twice[0][0].name,
        )
    groups = ucf101_groups(catalog.splits.get("val", []) + catalog.splits.get("test", []))
    if groups and (shared := groups & ucf101_groups(catalog.splits.get("train", []))):
        log.warning(
            "%d UCF101 groups, such as %s, have clips in both training and evaluation, "
            "which inflates the score.",
            len(shared),
            min(shared),
        )


def _check_classes(catalog: Catalog, purpose: Purpose) -> None:
    def videos_of(split: str) -> list[Sample]:
        return catalog.listed(split) if purpose == "check" else catalog.splits.get(split, [])

    if not (training := videos_of("train")):
        return
    trained = labels_of(training)
    if len(trained) < 2:
        raise InputError(
            f"Training needs at least two classes, but has only {sorted(trained)}. "
            f"Check the labels, and that data.root={catalog.root} is the right folder."
        )
    for split in ("val", "test"):
        if unseen := labels_of(videos_of(split)) - trained:
            label = min(unseen)
            example = next(video for video in videos_of(split) if label in video.labels)
            raise InputError(
                f"The {split} split has {len(unseen)} labels that no training video has, such as "
                f"{label!r} ({example.name}). Spell them as training does "
                f"({', '.join(map(repr, sorted(trained)[:5]))}), add training videos for them, "
                f"or remove them from {split}."
            )


def _hold_out_val(catalog: Catalog, share: float, seed: int, purpose: Purpose) -> None:
    videos = catalog.splits["train"]
    kept, held = hold_out(videos, share, seed)
    if not held:
        problem = (
            f"data.holdout={share} holds out nothing, since each class keeps a training video, and "
            "videos with one file stem or from one recording stay together"
        )
        if purpose != "check" and "test" not in catalog.splits:
            raise InputError(f"{problem}. Add videos, or give a val split.")
        log.warning("%s.", problem)
        return
    if purpose == "evaluate" and "train" in catalog.missing:
        log.warning("The hold-out equals training's only if the same videos were missing then.")
    catalog.splits.update(train=kept, val=held)
    catalog.held_out = True
    log.info(
        "Holding out %d of the %d training videos as val (data.holdout=%s, data.holdout_seed=%d).",
        len(held),
        len(videos),
        share,
        seed,
    )


def _check_splits(catalog: Catalog, source: str, official_split: int, purpose: Purpose) -> None:
    def absent(what: str, splits: list[str], origin: str) -> str:
        if any(split in catalog.missing for split in splits):
            return f"No video {what} is on disk. Check that data.root={catalog.root} holds them"
        return (
            f"There are no videos {what}: data={source} needs {origin.format(split=official_split)}"
        )

    if purpose == "train" and "train" not in catalog.splits:
        raise InputError(absent("to train on", ["train"], _SOURCES[source].train_from) + ".")
    if "val" not in catalog.splits and "test" not in catalog.splits:
        can_hold_out = "train" in catalog.splits and "val" not in catalog.missing
        raise InputError(
            absent("to score", ["val", "test"], _SOURCES[source].scored_from)
            + (
                ", or data.holdout=0.2 to score a fifth of the training videos."
                if can_hold_out
                else "."
            )
        )
