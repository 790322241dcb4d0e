"""Read frames from a video file or a folder of images.

Frame k is the k-th frame of a straight decode, as a player shows it. Frames that an MP4 edit list
hides do not count. Packets that were lost between keyframes do not show on opening, so the frames
after them may be misnumbered; reading all frames then raises `VideoError`. See docs/data.md.
"""

import operator
import os
from collections.abc import Iterable
from contextlib import AbstractContextManager, closing

import torch

from nlnet.data.video.file import VideoFile
from nlnet.data.video.folder import FrameFolder
from nlnet.data.video.reader import VideoReader
from nlnet.preprocessing import Levels

VIDEO_SUFFIXES = frozenset(
    {".3g2", ".3gp", ".asf", ".avi", ".divx", ".f4v", ".flv", ".gif", ".m2t", ".m2ts", ".m4v"}
    | {".mkv", ".mod", ".mov", ".mp4", ".mpeg", ".mpg", ".mts", ".mxf", ".ogv", ".qt", ".tod"}
    | {".ts", ".vob", ".webm", ".wmv", ".ogg", ".dv", ".y4m", ".ivf", ".nut", ".rm", ".rmvb"}
    | {".wtv", ".h263", ".h264", ".264", ".h265", ".265", ".hevc", ".obu", ".m1v", ".m2v"}
    | {".mjpeg", ".mjpg"}
)


def open_video(
    path: str | os.PathLike[str], levels: Levels | None = None
) -> AbstractContextManager[VideoReader]:
    """Open a local video file or a folder of numbered images. A bad one raises `VideoError`.

    `levels` are the values that become black and white in images of over 8 bits. Without them, a
    folder is scaled to its own range.
    """
    if levels is not None and not levels[0] < levels[1]:
        raise ValueError(f"levels must be (black, white) with black below white, not {levels}")
    if os.path.isdir(path):
        return closing(FrameFolder(os.fspath(path), levels))
    return closing(VideoFile(os.fspath(path)))


def count_frames(path: str | os.PathLike[str]) -> int:
    """Return the number of frames that a straight decode gives, whatever the header says."""
    with open_video(path) as video:
        return video.frames


def read_frames(
    path: str | os.PathLike[str], indices: Iterable[int], levels: Levels | None = None
) -> torch.Tensor:
    """Return uint8 RGB [T, H, W, 3]. Indices may come in any order, and may repeat.

    To see images of over 8 bits as a network does, give the `levels` of its preprocessing.
    """
    with open_video(path, levels) as video:
        return video.gather([operator.index(index) for index in indices])
