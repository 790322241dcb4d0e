"""One black and one white for all the images of over 8 bits in a data set.

A level can be what tells classes apart, as a temperature does. Scaling each folder of frames to
its own range would erase it.
"""

import logging
import zlib
from collections import defaultdict
from dataclasses import replace
from itertools import zip_longest
from typing import Any

import numpy as np

from nlnet.data.samples import Catalog, names_of
from nlnet.data.video.deep import DEEP_SUFFIXES, levels_for, value_range
from nlnet.data.video.folder import FrameFolder, is_deep_image
from nlnet.errors import VideoError
from nlnet.preprocessing import Levels, Preprocessing

log = logging.getLogger(__name__)

# A run waits for these to be read. It reads one folder of each class in any case.
MAX_FOLDERS = 256
MAX_PIXELS = 2**27
IMAGES_PER_FOLDER = 3


def with_levels(
    preprocessing: Preprocessing, catalog: Catalog, stored: dict[str, Any] | None = None
) -> Preprocessing:
    """With the `levels` of a run that trains on this catalog.

    `stored` is the protocol of a run that resumes. It keeps its levels, or its lack of them.
    Levels that `preprocessing` has from a starting checkpoint stay if they suit these videos.
    """
    if stored is not None:
        levels = stored.get("levels")
        return replace(preprocessing, levels=tuple(levels) if levels else None)

    ranges = _training_ranges(catalog)
    if not ranges:
        return preprocessing
    # A blank recording must not squeeze all the others into a few grey levels.
    ranges = [(low, high) for low, high in ranges if low < high] or ranges
    low = min(low for low, _ in ranges)
    high = max(high for _, high in ranges)

    inherited = preprocessing.levels
    if inherited and _suit(inherited, low, high):
        levels = inherited
    else:
        levels = levels_for(low, high)
        if inherited:
            log.warning("The checkpoint's range, %g to %g, does not suit these frames.", *inherited)
    log.info("In frames of over 8 bits, %g is black and %g is white.", *levels)
    return replace(preprocessing, levels=levels)


def _suit(levels: Levels, low: float, high: float) -> bool:
    """Whether these levels cut off little of the range, and leave it 16 greys or more."""
    black, white = levels
    shown = min(high, white) - max(low, black)
    return shown >= 0.9 * (high - low) and shown >= (white - black) / 16


def _training_ranges(catalog: Catalog) -> list[Levels]:
    """The range of values in each of some training folders that have deep images."""
    ranges = []
    folders = pixels = 0
    for one_of_each_class in zip_longest(*_candidates_by_class(catalog)):
        for candidate in one_of_each_class:
            if candidate is None:
                continue
            images = _deep_images(catalog, *candidate)
            folders += 1
            pixels += sum(image.shape[0] * image.shape[1] for image in images)
            found = value_range(images)
            if found:
                ranges.append(found)
        if folders >= MAX_FOLDERS or pixels >= MAX_PIXELS:
            break
    return ranges


def _candidates_by_class(catalog: Catalog) -> list[list[tuple[str, str]]]:
    """The name and middle image of each training folder whose format can have over 8 bits.

    The listing has found those images already, so video files and JPEG folders are not opened.
    """
    videos = catalog.splits.get("train", [])
    names = names_of(videos)
    images = {}
    for name, extent in zip(names, catalog.hashes.extents(names), strict=True):
        if extent.file.lower().endswith(DEEP_SUFFIXES):
            images[name] = extent.file
    if not images:
        return []

    # Shuffled, since names in their order may run through one recording after another.
    videos = sorted(videos, key=lambda video: (zlib.crc32(ascii(video.id).encode()), video.id))
    by_class = defaultdict(list)
    for video in videos:
        if video.name in images:  # The first segment of a folder stands for it.
            by_class[video.label].append((video.name, images.pop(video.name)))
    return list(by_class.values())


def _deep_images(catalog: Catalog, name: str, middle_image: str) -> list[np.ndarray]:
    if not is_deep_image(middle_image):
        return []
    try:
        return FrameFolder(str(catalog.root / name)).deep_images(IMAGES_PER_FOLDER)
    except VideoError:  # Training meets this folder again, and reports it.
        return []
