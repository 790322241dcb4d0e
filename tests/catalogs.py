"""Listing a data set as the commands do, without the cost of composing a config."""

from importlib.resources import files

import yaml

from nlnet.data.catalog.choose import list_videos
from nlnet.options.schema import DataOptions, parse

DEFAULTS = yaml.safe_load((files("nlnet.configs") / "train.yaml").read_text("utf-8"))["data"]


def load_catalog(source, root, purpose="train", origin=None, **options):
    """Each keyword is the option data.<keyword>."""
    given = {"name": source, "root": root, **options}
    plain = {k: str(v) if hasattr(v, "__fspath__") else v for k, v in given.items()}
    return list_videos(parse(DataOptions, DEFAULTS | plain), purpose, origin)


def load_ungrouped(*arguments, **options):
    """For comparing what a reader found with plain samples."""
    catalog = load_catalog(*arguments, **options)
    for videos in catalog.splits.values():
        videos[:] = [video._replace(group=None) for video in videos]
    return catalog
