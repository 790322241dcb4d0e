"""Recognising one video under several names: other spellings of its path, and symbolic links."""

import logging
import os
from pathlib import Path

from nlnet.data.samples import Catalog, Sample
from nlnet.errors import InputError

log = logging.getLogger(__name__)


class RealPaths:
    """`os.path.realpath` for many names, at the cost of one listing for each folder."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._folders: dict[str, tuple[str, set[str]]] = {}

    def __call__(self, name: str) -> str:
        cut = name.rfind("/") + 1
        folder, last = name[:cut], name[cut:]
        if folder not in self._folders:
            real_folder = os.path.join(os.path.realpath(self._root / folder), "")
            self._folders[folder] = real_folder, _links_in(real_folder)
        real_folder, links = self._folders[folder]
        if last in links:
            target = os.readlink(real_folder + last).rstrip("/")
            return self(os.path.join(real_folder, target))
        return real_folder + last


def _links_in(folder: str) -> set[str]:
    try:
        with os.scandir(folder) as entries:
            return {entry.name for entry in entries if entry.is_symlink()}
    except OSError:  # a folder may allow opening its files but not listing them
        return set()


def drop_repeats(catalog: Catalog) -> None:
    """Keep each video once in each split, and move its other mentions to `catalog.repeated`."""
    real_path = RealPaths(catalog.root)
    for split, videos in catalog.splits.items():
        first_mention: dict[str, Sample] = {}
        repeats = []
        for video in videos:
            path = real_path(video.name)
            first = first_mention.get(path)
            if first is None:
                first_mention[path] = video
            elif (first.label, first.intervals) == (video.label, video.intervals):
                repeats.append(video)
            else:
                raise InputError(
                    f"The {split} split has one video with two labels: {first.name} as "
                    f"{', '.join(first.labels)!r} and {video.name} as {', '.join(video.labels)!r}. "
                    "Remove one of them."
                )
        if repeats:
            catalog.splits[split] = list(first_mention.values())
            catalog.repeated[split] = repeats
            problem = f"{len(repeats)} repeated mentions of videos in the {split} split"
            log.warning("Ignoring %s, such as %s.", problem, repeats[0].name)


def overlap(catalog: Catalog, first: str, *others: str) -> list[tuple[Sample, str, Sample]]:
    """Each video of the first split that is in another too: as it is named, where, and as what."""
    real_path = RealPaths(catalog.root)
    elsewhere = {real_path(v.name): (s, v) for s in others for v in catalog.splits.get(s, [])}
    videos = catalog.splits.get(first, []) if elsewhere else []
    return [(video, *twin) for video in videos if (twin := elsewhere.get(real_path(video.name)))]
