"""A folder of numbered images, read as a video."""

import os
import re
from collections.abc import Generator, Sequence

import numpy as np
import torch
from PIL import Image, ImageOps

from nlnet.data.video.limits import check_frame_count, check_frame_size, check_regular_file
from nlnet.data.video.reader import VideoReader
from nlnet.errors import VideoError

IMAGE_SUFFIXES = frozenset({".bmp", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp"})
# Pillow picks a format by content, and some of its others start external programs.
_FORMATS = ("JPEG", "PNG", "BMP", "TIFF", "WEBP")
_NUMBER = re.compile(r"([0-9]+)")


class FrameFolder(VideoReader):
    """Shows every image at the size of the first."""

    def __init__(self, path: str) -> None:
        super().__init__(path)
        self._names = _frame_names(path)
        self.frames = len(self._names)
        self.width, self.height = self._load(self._names[0]).size

    def _decode(self, indices: Sequence[int]) -> Generator[torch.Tensor, None, None]:
        for index in indices:
            image = self._load(self._names[index])
            image = image.resize((self.width, self.height), Image.Resampling.BILINEAR)
            yield torch.from_numpy(np.array(image))

    def _load(self, name: str) -> Image.Image:
        file = os.path.join(self.path, name)
        try:
            check_regular_file(file)
            with Image.open(file, formats=_FORMATS) as image:
                check_frame_size(file, image.height, image.width)
                ImageOps.exif_transpose(image, in_place=True)
                return _to_rgb(image)
        except VideoError as error:
            raise VideoError(self.path, f"{name} {error.reason}") from error
        except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
            raise VideoError(self.path, f"{name} cannot be read ({error}); replace it") from error


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I;16"):  # Pillow would clip 16-bit grey to white.
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    return image.convert("RGB")


def _frame_names(folder: str) -> list[str]:
    try:
        names = [name for name in os.listdir(folder) if is_frame_name(name)]
    except OSError as error:
        raise VideoError(folder, f"cannot be read ({error.strerror}); check its access") from error
    if not names:
        raise VideoError(folder, "is a folder with no numbered images, such as 0001.jpg")
    # MMAction2 keeps optical flow beside the colour frames.
    names = [name for name in names if not name.startswith(("flow_x_", "flow_y_"))] or names
    check_frame_count(folder, len(names))
    # The images of two cameras, say, would otherwise play one after the other.
    series = {_NUMBER.split(name)[0].lower(): name for name in sorted(names)}
    if len(series) > 1:
        examples = " and ".join(list(series.values())[:2])
        raise VideoError(folder, f"mixes series of images ({examples}); give each its own folder")
    return sorted(names, key=lambda name: ([int(n) for n in _NUMBER.findall(name)], name))


def is_frame_name(name: str) -> bool:
    """Whether this names a numbered image that is not hidden."""
    stem, suffix = os.path.splitext(name)
    is_image = suffix.lower() in IMAGE_SUFFIXES and not name.startswith(".")
    return is_image and _NUMBER.search(stem) is not None
