"""A folder of numbered images, read as a video."""

import os
import re
from collections import Counter
from collections.abc import Generator, Hashable, Iterable, Sequence
from decimal import Decimal
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np
import torch
from av.video.reformatter import VideoReformatter
from PIL import Image, ImageOps
from PIL.ImageFile import ImageFile

from nlnet.data.video.deep import levels_for, to_8_bits, value_range
from nlnet.data.video.limits import check_frame_count, check_frame_size, check_regular_file
from nlnet.data.video.memo import remember
from nlnet.data.video.reader import VideoReader
from nlnet.errors import VideoError
from nlnet.preprocessing import Levels

IMAGE_SUFFIXES = frozenset({".bmp", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp"})
# Pillow picks a format by content, and some of its others start external programs.
_FORMATS = ("JPEG", "PNG", "BMP", "TIFF", "WEBP")
_IMAGE_ERRORS = (OSError, SyntaxError, ValueError, Image.DecompressionBombError)
_WHOLE = re.compile(r"([0-9]+)")
_DECIMAL = re.compile(r"([0-9]+(?:\.[0-9]+)?)")
_COUNTER_AFTER_A_DOT = re.compile(r"[0-9]\.[1-9][0-9]*0(?![0-9])")  # as in take1.10.jpg
_WORD_AT_THE_END = re.compile(r"(?<![a-z0-9])[a-z]+[-_ ]?$")
_FLOW = re.compile(r"(flow[-_]?[xyuv]?|[xy])[-_]?[0-9]", re.IGNORECASE)
_SEPARATOR = re.compile(r"([\W_])")
_MIN_HASH_LENGTH = 6
_MAX_SERIES = 16
_IMAGES_FOR_LEVELS = 8
_MAX_CAMERAS = 4  # A last number with more values may count the frames of each second.


class _Listing(NamedTuple):
    names: list[str]
    frames: int
    nbytes: int


class FrameFolder(VideoReader):
    """Shows every image at the size of the first, and those of over 8 bits between `levels`."""

    def __init__(self, path: str, levels: Levels | None = None) -> None:
        super().__init__(path)
        self.names, self.frames, _ = remember(path, lambda: list_frames(path))
        self.height, self.width, _ = self.stored_image(0).shape
        self._levels = levels

    def _decode(self, indices: Sequence[int]) -> Generator[torch.Tensor, None, None]:
        for index in indices:
            yield torch.from_numpy(self.show(self.stored_image(index)))

    def show(self, pixels: np.ndarray) -> np.ndarray:
        """From a stored image to a frame, uint8 RGB [H, W, 3]."""
        if pixels.dtype != np.uint8:
            if self._levels is None:  # All frames share them, so nothing flickers.
                found = value_range(self.deep_images(_IMAGES_FOR_LEVELS))
                self._levels = levels_for(*found) if found else (0.0, 2.0**16)
            pixels = to_8_bits(pixels, self._levels)
        if pixels.shape[:2] != (self.height, self.width):
            size = (self.width, self.height)
            pixels = np.array(Image.fromarray(pixels).resize(size, Image.Resampling.BILINEAR))
        return pixels

    def deep_images(self, count: int) -> list[np.ndarray]:
        """Of `count` evenly spaced images, those with over 8 bits."""
        indices = np.unique(np.linspace(0, self.frames - 1, count, dtype=int))
        images = [self.stored_image(index) for index in indices]
        return [image for image in images if image.dtype != np.uint8]

    def stored_image(self, index: int) -> np.ndarray:
        """RGB [H, W, 3], as uint8 unless the image has more bits."""
        name = self.names[index]
        file = os.path.join(self.path, name)
        try:
            check_regular_file(file)
            with Image.open(file, formats=_FORMATS) as image:
                check_frame_size(file, image.height, image.width)
                return _pixels(image, file)
        except VideoError as error:
            raise VideoError(self.path, f"{name} {error.reason}") from error
        except _IMAGE_ERRORS as error:
            raise VideoError(self.path, f"{name} cannot be read ({error}); replace it") from error


def is_deep_image(file: str) -> bool:
    """Whether the image has over 8 bits, by its header. False if that cannot be read."""
    try:
        check_regular_file(file)
        with Image.open(file, formats=_FORMATS) as image:
            return _is_deep_grey(image) or _is_deep_colour(image)
    except (VideoError, *_IMAGE_ERRORS):
        return False


def _is_deep_grey(image: ImageFile) -> bool:
    return image.mode.startswith(("I", "F"))


def _is_deep_colour(image: ImageFile) -> bool:
    return image.format in ("PNG", "TIFF") and bool(re.search("RGB.?;16", str(image.tile[0])))


def _pixels(image: ImageFile, file: str) -> np.ndarray:
    if _is_deep_colour(image):  # Pillow would keep only the high 8 bits.
        decoder = av.CodecContext.create("png" if image.format == "PNG" else "tiff", "r")
        try:
            (frame,) = decoder.decode(av.Packet(Path(file).read_bytes())) + decoder.decode(None)
        except av.FFmpegError as error:
            raise ValueError(error.strerror) from error
        # PyAV's own reformatter keeps threads, for which a forked worker would wait for ever.
        return VideoReformatter().reformat(frame, format="rgb48le", threads=1).to_ndarray()
    ImageOps.exif_transpose(image, in_place=True)
    if _is_deep_grey(image):
        return np.asarray(image)[..., None].repeat(3, -1)
    return np.array(image.convert("RGB"))


def list_frames(folder: str) -> _Listing:
    try:
        names = sorted(filter(is_frame_name, os.listdir(folder)))
    except OSError as error:
        raise VideoError(folder, f"cannot be read ({error.strerror}); check its access") from error
    if not names:
        raise VideoError(folder, "is a folder with no numbered images, such as 0001.jpg")
    check_frame_count(folder, len(names))
    # Optical flow is often kept beside the colour frames, as two images for each.
    colour = [name for name in names if not _FLOW.match(name)]
    frames = colour if 4 * len(colour) >= len(names) else names

    words, numbers = _words_and_numbers([_stem(name) for name in frames])
    if len(set(words)) > 1:
        without_hashes = _without_hashes([_stem(name) for name in names])
        if without_hashes:
            frames = names  # A hash may begin as the name of a flow image does.
            words, numbers = _words_and_numbers(without_hashes)

    two = _of_two_series(frames, words, numbers)
    if two:
        raise VideoError(
            folder, f"mixes series of images ({' and '.join(two)}); give each its own folder"
        )
    frames = [name for _, name in sorted(zip(numbers, frames, strict=True))]
    return _Listing(frames, len(frames), nbytes=100 * len(frames))


def _stem(name: str) -> str:
    return name.rpartition(".")[0].lower()


def _words_and_numbers(stems: list[str]) -> tuple[list[tuple[str, ...]], list[tuple[Decimal, ...]]]:
    """They alternate in a name. 0.25 comes before 0.3, but take1.9 before take1.10."""
    number = _WHOLE if _COUNTER_AFTER_A_DOT.search("/".join(stems)) else _DECIMAL
    parts = [number.split(stem) for stem in stems]
    words = [tuple(each[::2]) for each in parts]
    numbers = [tuple(map(Decimal, each[1::2])) for each in parts]
    return words, numbers


def _without_hashes(stems: list[str]) -> list[str] | None:
    """The names without the stretch in which their words differ, or None if that is no hash.

    The words that name a series come back in name after name. A hash or an id is new each time.
    """
    # With every number as 0, the fields that all names begin and end with are equal.
    patterns = [_SEPARATOR.split(_WHOLE.sub("0", stem)) for stem in stems]
    before = _count_shared(patterns)
    after = _count_shared([pattern[before:][::-1] for pattern in patterns])

    kept, hashes = [], []
    for stem in stems:
        fields = _SEPARATOR.split(stem)
        end = len(fields) - after
        kept.append("".join(fields[:before] + fields[end:]))
        hashes.append("".join(fields[before:end]))
    if not _WHOLE.search(kept[0]) or min(map(len, hashes)) < _MIN_HASH_LENGTH:
        return None
    if not _WHOLE.search("".join(hashes)):
        return None

    kinds = {_WHOLE.sub("0", each) for each in hashes}
    if len(kinds) <= min(len(stems) / 2, _MAX_SERIES):
        return None
    fields = [field for each in hashes for field in _SEPARATOR.split(each)]
    words = Counter(field for field in fields if field.isalpha())
    if words and max(words.values()) > max(len(stems) / _MAX_SERIES, 2):
        return None  # A series is named beside the hash.
    return kept


def _count_shared(lists: list[list[str]]) -> int:
    """How many items all the lists begin with."""
    count = 0
    for items in zip(*lists, strict=False):
        if len(set(items)) > 1:
            break
        count += 1
    return count


def _of_two_series(
    names: list[str], words: list[tuple[str, ...]], numbers: list[tuple[Decimal, ...]]
) -> list[str]:
    """Two names that show colour and depth, say, or two cameras, which must not play as one."""
    by_words = dict(zip(words, names, strict=True))
    if len(by_words) > 1:
        return list(by_words.values())[:2]
    for n, before in enumerate(words[0][:-1]):
        rest = [each[:n] + each[n + 1 :] for each in numbers]
        # A camera's number repeats, where that of frame7_sec0 does not.
        repeats = len({each[n] for each in numbers}) < len(numbers)
        names_a_source = _WORD_AT_THE_END.search(before) and repeats and len(set(rest)) > 1
        two = _two_alike(names, rest) if names_a_source else []  # cam1_0001 and cam2_0001
        if two:
            return two
    # A bare last number with a few adjacent values, as in 0001_0 and 0001_1, is a camera's too.
    # Values that lie apart, as in 12-00-00 and 12-00-30, are a clock's.
    moments, cameras = [each[:-1] for each in numbers], {each[-1] for each in numbers}
    are_few = len(cameras) <= _MAX_CAMERAS and max(cameras) - min(cameras) < _MAX_CAMERAS
    if are_few and _MAX_CAMERAS < len(set(moments)) < len(moments):
        return _two_alike(names, moments)
    return _two_alike(names, numbers)  # 0001.jpg and 0001.png


def _two_alike(names: list[str], keys: Iterable[Hashable]) -> list[str]:
    """Two names with the same key, if there are any."""
    first: dict[Hashable, str] = {}
    for name, key in zip(names, keys, strict=True):
        if first.setdefault(key, name) != name:
            return [first[key], name]
    return []


def is_frame_name(name: str) -> bool:
    """Whether this names a numbered image that is not hidden."""
    stem, suffix = os.path.splitext(name)
    is_image = suffix.lower() in IMAGE_SUFFIXES and not name.startswith(".")
    return is_image and _WHOLE.search(stem) is not None
