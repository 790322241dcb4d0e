"""Reading the splits that the user gives, and checking that they can be used."""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from nlnet.data.builtin import builtin_root
from nlnet.data.prepare.record import check_finished
from nlnet.data.samples import Catalog, Purpose, Sample, labels_of
from nlnet.data.sources import official
from nlnet.data.sources.folder import read_folder
from nlnet.data.sources.lists import list_file, read_lists
from nlnet.errors import InputError
from nlnet.options.schema import DataOptions

log = logging.getLogger(__name__)

MAX_MISSING_SHARE = 0.2
LIST_OPTIONS = (
    *("list", "train", "val", "test"),
    *("path_column", "label_column", "split_column", "start_column", "end_column"),
    *("label_separator", "ignore_columns", "time_unit", "background"),
)


class Source(NamedTuple):
    read: Callable[[DataOptions, Path], Catalog]
    train_from: str  # where each split comes from, for the message when it is absent
    scored_from: str
    options: tuple[str, ...] = ("root", "annotations")  # that say where and how to read it
    is_benchmark: bool = True  # whose splits must stay as they were published
    splits: int = 1  # how many official ones data.split chooses from


_KINETICS = Source(official.read_kinetics, "train.csv", "val.csv")
SOURCES = {
    "builtin": Source(read_folder, "train/ in its cache", "test/ in its cache", ()),
    "folder": Source(
        read_folder, "train/<class>/", "val/ or test/ in data.root", ("root",), is_benchmark=False
    ),
    "list": Source(
        read_lists,
        "data.train",
        "data.val or data.test",
        ("root", *LIST_OPTIONS),
        is_benchmark=False,
    ),
    "ucf101": Source(official.read_ucf101, "trainlist0{}.txt", "testlist0{}.txt", splits=3),
    "hmdb51": Source(official.read_hmdb51, "lines ending in 1", "lines ending in 2", splits=3),
    **dict.fromkeys(["kinetics400", "kinetics600", "kinetics700"], _KINETICS),
    "charades": Source(official.read_charades, "Charades_v1_train.csv", "Charades_v1_test.csv"),
    "ssv2": Source(official.read_ssv2, "train.json", "validation.json"),
}


def read_source(data: DataOptions, purpose: Purpose) -> Catalog:
    source = SOURCES.get(data.name)
    if source is None:
        raise InputError(f"data={data.name} is unknown. Choose from {', '.join(SOURCES)}.")
    for key in ("root", "annotations", *LIST_OPTIONS):
        if getattr(data, key) and key not in source.options:
            raise InputError(
                f"data={data.name} does not read data.{key}. Remove it, or say what kind of data "
                "you have: data=folder, data=list (with data.list), data=ucf101, …"
            )
    splits = range(1, source.splits + 1)
    if data.split not in splits:
        choices = ", ".join(map(str, splits))
        raise InputError(f"data={data.name} has no data.split={data.split}. Choose from {choices}.")
    if source.options and not data.root:
        raise InputError(f"data={data.name} needs data.root, the folder that holds the videos.")
    root = Path(data.root or builtin_root())
    if not root.is_dir():
        raise InputError(f"data.root={root} is not a folder. Set it to the one with the videos.")
    check_finished(root)

    if purpose == "evaluate" and data.train and not list_file(root, data.train):
        log.info("Going on without data.train=%s, which is not a file.", data.train)
        data = data.model_copy(update={"train": None})
    return source.read(data, root)


def check_missing(catalog: Catalog, data: DataOptions, purpose: Purpose) -> None:
    for split, missing in catalog.missing.items():
        listed = len(missing) + len(catalog.splits.get(split, []))
        fact = (
            f"{len(missing):,} of the {listed:,} listed {split} videos are missing, "
            f"such as {catalog.root / missing[0].name}."
        )
        is_scored = split != "train" or data.score_on == "train"
        in_use = purpose == "train" or (purpose == "evaluate" and is_scored)
        if in_use and len(missing) == listed and not (data.allow_missing and catalog.splits):
            raise InputError(f"{fact} Check that data.root={catalog.root} holds the videos.")
        if in_use and not data.allow_missing and data.background:
            raise InputError(
                f"{catalog.root / missing[0].name} is listed but missing. If that path is "
                "mistyped, its events would count as background. Correct it, or set "
                "data.allow_missing=true to go on without the missing recordings."
            )
        if in_use and not data.allow_missing and len(missing) / listed > MAX_MISSING_SHARE:
            raise InputError(
                f"{fact} That is over a fifth. Check data.root, or set data.allow_missing=true "
                "to go on with the videos and classes present."
            )
        log.log(logging.WARNING if in_use or purpose == "check" else logging.INFO, "%s", fact)


def keep_present_classes(catalog: Catalog, purpose: Purpose) -> None:
    """Leave out the classes with no video on disk, and in training those with none to train on."""
    lost = labels_of(catalog.listed("train")) - labels_of(catalog.splits.get("train", []))
    if lost and purpose != "evaluate" and "train" in catalog.splits:
        log.warning(
            "The training videos of %d classes are all missing, such as %r.", len(lost), min(lost)
        )
        for split in ("val", "test"):
            for video in catalog.splits.pop(split, []):
                if video.label not in lost:
                    kept = tuple(i for i in video.intervals if i.label not in lost)
                    catalog.add(split, video._replace(intervals=kept), on_disk=True)
    present = labels_of(video for videos in catalog.splits.values() for video in videos)
    listed = len(catalog.class_names)
    if len(present) < listed:
        catalog.add_caveat(f"Only {len(present)} of the {listed} listed classes are on disk.")
    catalog.class_names = [name for name in catalog.class_names if name in present]


def check_classes(catalog: Catalog, purpose: Purpose) -> None:
    def videos_of(split: str) -> list[Sample]:
        return catalog.listed(split) if purpose == "check" else catalog.splits.get(split, [])

    training = videos_of("train")
    if not training:
        return
    trained = labels_of(training)
    if len(trained) < 2:
        raise InputError(
            f"Training needs at least two classes, but has only {sorted(trained)}. "
            f"Check the labels, and that data.root={catalog.root} is the right folder."
        )
    for split in ("val", "test"):
        unseen = labels_of(videos_of(split)) - trained
        if unseen:
            label = min(unseen)
            example = next(video for video in videos_of(split) if label in video.labels)
            raise InputError(
                f"The {split} split has {len(unseen)} labels that no training video has, such as "
                f"{label!r} ({example.name}). Spell them as training does "
                f"({', '.join(map(repr, sorted(trained)[:5]))}), add training videos for them, "
                f"or remove them from {split}."
            )


def is_final_network(catalog: Catalog, data: DataOptions) -> bool:
    """Whether the user wants to train on every video, which leaves none to score."""
    if SOURCES[data.name].is_benchmark or data.holdout or data.folds or data.score_on:
        return False
    return not catalog.listed("val") and not catalog.listed("test")


def split_to_score(catalog: Catalog, data: DataOptions) -> str:
    if data.tuning:
        return "val"
    if data.score_on:
        return data.score_on
    return "test" if catalog.listed("test") and not data.folds else "val"


def scored_split(catalog: Catalog, data: DataOptions, purpose: Purpose) -> str:
    """`split_to_score`, after checking that it has videos. In training, train must have too."""
    source = SOURCES[data.name]
    scored = split_to_score(catalog, data)
    if purpose == "train" and is_final_network(catalog, data):
        scored = "train"
    for split in ["train", scored] if purpose == "train" else [scored]:
        if split in catalog.splits:
            continue
        if split in catalog.missing:
            raise InputError(f"No {split} video is on disk. Check that data.root holds them.")
        if split == "train":
            needs = source.train_from.format(data.split)
            raise InputError(f"There are no videos to train on: data={data.name} needs {needs}.")
        remedy = "data.holdout=0.2 to score a fifth of the training videos"
        raise InputError(
            f"There are no videos to score as {split}: data={data.name} needs "
            f"{source.scored_from.format(data.split)}, or "
            f"{remedy if split == 'val' else 'data.score_on=val'}."
        )
    return scored
