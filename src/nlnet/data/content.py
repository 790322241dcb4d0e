"""What a video is, whatever its name: a hash of its bytes, and a thumbnail of what it shows.

Hashing a large data set takes hours, so a probe of a few bytes first rules out most comparisons.
"""

import hashlib
import math
import os
import re
import stat
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from av.video.reformatter import Interpolation, VideoReformatter
from PIL import Image

from nlnet.data.video import open_video
from nlnet.data.video.file import VideoFile
from nlnet.data.video.folder import list_frames
from nlnet.data.video.reader import VideoReader
from nlnet.data.video.stream import blame_file
from nlnet.errors import VideoError

MAX_BYTES_READ_IN_FULL = 256 * 2**20
BLOCK_BYTES = 64 * 2**10
SAMPLED_BLOCKS = 1024
THUMBNAIL_FRAMES = 4
THUMBNAIL_SIZE = 16
DECODED_SIZE = 2 * THUMBNAIL_SIZE  # FFmpeg would give a frame of 16 pixels only 8 colours a row.
# Without these flags, FFmpeg's scaler rounds differently on each kind of processor.
EXACT = Interpolation.ACCURATE_RND | Interpolation.BITEXACT
PROBE_BYTES = 4096
NUMBERED_NAME = re.compile(r"(?!\.).*\d")


class Content(NamedTuple):
    """What is stored about a video, in order to know it again."""

    size: int
    probe: int
    hash: str


class Extent(NamedTuple):
    """How large a video is. A frame folder goes by its middle frame, to save a stat of each."""

    file: str  # the video, or its middle frame
    size: int  # of that file in bytes; 0 if it is empty, or cannot be read
    files: int = 1
    is_link: bool = False


def content_hash(path: Path) -> str:
    """32 hex digits for a video file or a folder of frames. Raises `VideoError` if unreadable.

    A folder's hash covers every frame in playing order. No name, place or date goes into it.
    """
    try:
        if not os.path.isdir(path):
            return _hash_file(path).hex()
        frames = [_hash_file(path / name) for name in list_frames(os.fspath(path)).names]
        return hashlib.sha256(b"frames" + b"".join(frames)).digest()[:16].hex()
    except FileNotFoundError as error:
        raise VideoError(path, "does not exist, or links to a file that does not") from error
    except OSError as error:
        raise VideoError(path, f"cannot be read ({error.strerror}); check its access") from error


def thumbnail(path: Path) -> torch.Tensor:
    """The mean of four evenly spaced frames, as uint8 RGB [3, 16, 16]. Raises `VideoError`.

    It changes little when a video is scaled, encoded again or given another frame rate.
    """
    return torch.from_numpy(rounded_mean(thumbnail_frames(path), 0)).permute(2, 0, 1).contiguous()


def thumbnail_frames(path: Path) -> np.ndarray:
    """The frames that `thumbnail` averages, as uint8 RGB [4, 16, 16, 3].

    Splits depend on them. So they are scaled in integers, which every processor rounds alike.
    """
    with open_video(path) as video:
        # The middle of each quarter, since the first and last frames are often black.
        parts = 2 * THUMBNAIL_FRAMES
        indices = [n * video.frames // parts for n in range(1, parts, 2)]
        distinct = sorted(set(indices))
        frames = {}
        for index, pixels in zip(distinct, _decode_small(video, distinct), strict=True):
            size = THUMBNAIL_SIZE, THUMBNAIL_SIZE
            frames[index] = np.asarray(Image.fromarray(pixels).resize(size, Image.Resampling.BOX))
    return np.stack([frames[index] for index in indices])


def rounded_mean(pixels: np.ndarray, *axes: int) -> np.ndarray:
    """The mean of uint8 values over these axes, as uint8."""
    count = math.prod(pixels.shape[axis] for axis in axes)
    return ((pixels.sum(axes, dtype=np.int64) + count // 2) // count).astype(np.uint8)


def _decode_small(video: VideoReader, indices: list[int]) -> Iterator[np.ndarray]:
    """Upright uint8 RGB [H, W, 3] for each index. A video file's frames are already scaled down."""
    if not isinstance(video, VideoFile):
        yield from (frame.numpy() for frame in video.read(indices))
        return
    reformatter = VideoReformatter()
    with blame_file(video.path):
        for frame in video.stored_frames(indices):
            width, height = min(frame.width, DECODED_SIZE), min(frame.height, DECODED_SIZE)
            # At the same size, averaging would only blur the colours.
            is_scaled = (width, height) != (frame.width, frame.height)
            method = Interpolation.AREA if is_scaled else Interpolation.POINT
            small = reformatter.reformat(
                frame, width, height, "rgb24", interpolation=method | EXACT, threads=1
            )
            yield video.index.display.turn(small.to_ndarray())


def extent_of(path: str) -> Extent:
    """No file is opened."""
    try:
        status = os.lstat(path)
        is_link = stat.S_ISLNK(status.st_mode)
        if is_link:
            status = os.stat(path)
    except OSError:
        return Extent(path, 0)
    if stat.S_ISREG(status.st_mode):
        return Extent(path, status.st_size, 1, is_link)
    frames = numbered_files(path)
    if not frames:
        return Extent(path, 0)
    middle = extent_of(os.path.join(path, frames[len(frames) // 2]))
    return Extent(middle.file, middle.size, len(frames), is_link)


def numbered_files(folder: str) -> list[str]:
    try:
        return sorted(filter(NUMBERED_NAME.match, os.listdir(folder)))
    except OSError:
        return []


def probe_of(extent: Extent) -> int:
    """The size and a checksum of the middle 4 KiB, in 63 bits; 0 if the file cannot be read.

    Videos with different probes differ. Only their hashes can show that two are the same.
    Checkpoints and prepared folders store probes, so their values must never change.
    """
    if not extent.size:
        return 0
    try:
        with open(extent.file, "rb", buffering=0) as file:
            file.seek(max(extent.size - PROBE_BYTES, 0) // 2)
            return (extent.size % 2**31) << 32 | zlib.crc32(file.read(PROBE_BYTES))
    except OSError:
        return 0


def _hash_file(path: Path) -> bytes:
    status = os.stat(path)
    if not stat.S_ISREG(status.st_mode):  # Opening a pipe would wait for a writer.
        raise VideoError(path, "is not a regular file; give a video or a folder of frames")
    digest = hashlib.sha256(b"%d:" % status.st_size)
    with open(path, "rb") as file:
        if status.st_size <= MAX_BYTES_READ_IN_FULL:
            hashlib.file_digest(file, lambda: digest)
        else:
            for start in _sampled_blocks(status.st_size):
                file.seek(start)
                digest.update(file.read(BLOCK_BYTES))
    return digest.digest()[:16]


def _sampled_blocks(size: int) -> Iterator[int]:
    """Where to read a long recording: both ends, and a block in each of 1,024 equal parts.

    An edit of compressed video changes its size or shifts its bytes. In raw video only an edit
    that is shorter than two of those parts can be missed. The place within a part varies, or
    every block could fall on the same rows of a frame, such as a black border.
    """
    part = (size - BLOCK_BYTES) // SAMPLED_BLOCKS
    yield 0
    for n in range(SAMPLED_BLOCKS):
        yield n * part + int.from_bytes(hashlib.sha256(b"%d" % n).digest()) % part
    yield size - BLOCK_BYTES
