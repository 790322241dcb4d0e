"""Images of over 8 bits. Thermal, depth and microscope cameras use a sliver of their range."""

from collections.abc import Iterable

import numpy as np

from nlnet.preprocessing import Levels

DEEP_SUFFIXES = (".png", ".tif", ".tiff")


def value_range(images: Iterable[np.ndarray]) -> Levels | None:
    """The lowest and highest values but for dead pixels, or None if no value is finite."""
    values = [image[np.isfinite(image)] for image in images]
    if not any(each.size for each in values):
        return None
    low, high = np.percentile(np.concatenate(values), [0.01, 99.99]).tolist()
    return low, high


def levels_for(low: float, high: float) -> Levels:
    """Values that fill most of a usual range are shown in that range. Others are stretched."""
    for white in (1.0, 2.0**8, 2.0**16):
        if low >= 0 and high <= white and high - low >= white / 2:
            return 0.0, white
    if high == low:
        return low, low + 1
    return low, high


def to_8_bits(pixels: np.ndarray, levels: Levels) -> np.ndarray:
    black, white = levels
    shares = np.nan_to_num((pixels - black) / (white - black)).clip(0, 1)
    return np.minimum(256 * shares, 255).astype(np.uint8)
