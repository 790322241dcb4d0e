"""From the data options to the videos that a run trains on and scores."""

from pathlib import Path
from typing import Any

from nlnet.data.builtin import builtin_root
from nlnet.data.catalog.load import load_catalog
from nlnet.data.catalog.trained import exclude_trained, record_hold_out
from nlnet.data.samples import Catalog, Purpose
from nlnet.errors import InputError
from nlnet.options.schema import DataOptions

_PATHS = ("root", "annotations", "train", "val", "test")


def list_videos(
    data: DataOptions, purpose: Purpose, origin: dict[str, Any] | None = None
) -> Catalog:
    """`origin` is that of the checkpoint in use, whose training videos must not be scored."""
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
    catalog = load_catalog(
        source,
        **paths,
        split=data.split,
        holdout=data.holdout,
        holdout_seed=data.holdout_seed,
        allow_missing=data.allow_missing,
        purpose=purpose,
    )
    whole = purpose == "evaluate" and data.name == "folder" and "train" not in catalog.splits
    exclude_trained(catalog, (origin or {}).get("hold_out"), plain_folders=whole)
    if purpose != "check":
        catalog.scored = scored_split(catalog, data)
    return catalog


def training_record(catalog: Catalog) -> dict[str, Any]:
    """What a checkpoint's `origin` must hold about its videos."""
    return {"data_digests": catalog.digests(), "hold_out": record_hold_out(catalog)}


def scored_split(catalog: Catalog, data: DataOptions) -> str:
    """The split that gives the final score."""
    name = data.score_on or ("test" if catalog.listed("test") else "val")
    if name not in catalog.splits:
        remedy = "Set data.holdout=0.2 to make one" if name == "val" else "Set data.score_on=val"
        raise InputError(f"There are no {name} videos to score. {remedy}.")
    return name
