"""From the data options to the videos that a run trains on and scores."""

from pathlib import Path
from typing import Any

from nlnet.data.builtin import builtin_root
from nlnet.data.catalog.load import load_catalog
from nlnet.data.datasets import Split
from nlnet.data.samples import Catalog, Purpose, labels_of
from nlnet.data.transforms import Augmentation
from nlnet.errors import InputError
from nlnet.options.schema import DataOptions, Recipe
from nlnet.runs.identity import digest

_PATHS = ("root", "annotations", "train", "val", "test")


def list_videos(data: DataOptions, purpose: Purpose) -> Catalog:
    paths: dict[str, Any] = {key: Path(path) for key in _PATHS if (path := getattr(data, key))}
    source = data.name
    if source == "builtin":
        if paths:
            raise InputError(
                f"data.{next(iter(paths))} is set, but the built-in task has its own videos. "
                "Say what kind of data you have: data=folder, data=list, data=ucf101, …"
            )
        source, paths = "folder", {"root": builtin_root()}
    elif "root" not in paths:
        raise InputError(f"data={source} needs data.root, the folder that holds the videos.")
    return load_catalog(
        source,
        **paths,
        split=data.split,
        holdout=data.holdout,
        holdout_seed=data.holdout_seed,
        allow_missing=data.allow_missing,
        purpose=purpose,
    )


def data_digests(catalog: Catalog) -> dict[str, str]:
    """For each split, a short name for its videos and their labels."""
    return {split: digest(videos) for split, videos in catalog.splits.items()}


def scored_split(catalog: Catalog, data: DataOptions) -> str:
    """The split that gives the final score."""
    name = data.score_on or ("test" if catalog.listed("test") else "val")
    if name not in catalog.splits:
        remedy = "Set data.holdout=0.2 to make one" if name == "val" else "Set data.score_on=val"
        raise InputError(f"There are no {name} videos to score. {remedy}.")
    return name


def make_split(catalog: Catalog, name: str, class_names: list[str], data: DataOptions) -> Split:
    """A split with its labels mapped by name to the network's classes."""
    numbers = {label: number for number, label in enumerate(class_names)}
    if unknown := sorted(labels_of(catalog.splits[name]) - set(numbers)):
        raise InputError(
            f"The {name} split has {len(unknown)} labels that the model does not know, such as "
            f"{unknown[0]!r}. Its {len(class_names)} classes begin {class_names[:5]}. "
            "Spell the labels as the model does, or leave those videos out."
        )
    return Split(catalog.root, catalog.splits[name], numbers, data.folder_fps)


def describe_augmentation(recipe: Recipe) -> Augmentation:
    low, high = recipe.short_side
    return Augmentation(
        crop=recipe.crop,
        short_side=(low, high),
        flip=recipe.flip,
        colour_jitter=recipe.colour_jitter,
    )
