"""What a video is, whatever its name: a hash of its bytes, and a thumbnail of what it shows.

Hashing a large data set takes hours, so a probe of a few bytes first rules out most comparisons.
"""

import hashlib
import os
import re
import stat
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import torch

from nlnet.data.video import open_video
from nlnet.data.video.folder import list_frames
from nlnet.errors import VideoError

MAX_BYTES_READ_IN_FULL = 256 * 2**20
BLOCK_BYTES = 64 * 2**10
SAMPLED_BLOCKS = 1024
THUMBNAIL_FRAMES = 4
THUMBNAIL_SIZE = 16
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
    with open_video(path) as video:
        # The middle of each quarter, since the first and last frames are often black.
        shares = [(n + 0.5) / THUMBNAIL_FRAMES for n in range(THUMBNAIL_FRAMES)]
        frames = video.gather([int(share * video.frames) for share in shares])  # [4, H, W, 3]
    mean = frames.mean(0, dtype=torch.float32).permute(2, 0, 1)
    return torch.nn.functional.adaptive_avg_pool2d(mean, THUMBNAIL_SIZE).round().byte()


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
