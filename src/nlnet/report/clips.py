"""Small copies of the user's videos, for a page."""

import io
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from nlnet.data.animation import write_mp4
from nlnet.data.builtin import builtin_root
from nlnet.data.sampling import Segment, Timeline
from nlnet.data.transforms import scale_short_side
from nlnet.data.video import open_video
from nlnet.errors import VideoError
from nlnet.preprocessing import Preprocessing
from nlnet.runs.records import Record

SIDE, FRAMES, KBPS = 240, 60, 50  # the most that a clip has, which comes to 45 kB
SHORTEST, LONGEST = 1, 5  # seconds that it plays for. Others are slowed down or sped up.
# For a `Timeline` whose ticks are evenly spaced in time, also at an uneven frame rate.
_EVENLY = Preprocessing(
    frames=1, stride=1, fps=None, sampling="uniform", test_size=SIDE, test_clips=1, test_crops=1
)


class Preview(NamedTuple):
    mp4: bytes
    speed: float  # as a multiple of the video's own


def file_and_segment(video: str) -> tuple[str, Segment | None]:
    """From a `Sample.id`."""
    match = re.fullmatch(r"(.*)#t=([\d.e+-]+),([\d.e+-]+|inf)", video, re.DOTALL)
    return (match[1], (float(match[2]), float(match[3]))) if match else (video, None)


class Clips:
    """Clips of the videos that a run scored, until together they have `budget` bytes."""

    def __init__(self, record: Record, root: Path | None, budget: int) -> None:
        """`root` is where data.root is now, if that has moved."""
        data = record.options["data"]
        self._root = root or (Path(data["root"]) if data["root"] else None)
        self._folder_fps, self._levels = data["folder_fps"], record.protocol.get("levels")
        self._budget = budget
        self.made = 0
        self.errors: list[VideoError] = []

    def of(self, video: str) -> Preview | str:
        """The clip, or else the reason why there is none."""
        if self._budget <= 0:
            return "No clip, to keep this file small"
        name, segment = file_and_segment(video)
        try:
            clip = self._encode((self._root or builtin_root()) / name, segment)
        except VideoError as error:
            self.errors.append(error)
            return "The video could not be read"
        self._budget -= len(clip.mp4)
        self.made += 1
        return clip

    def _encode(self, path: Path, segment: Segment | None) -> Preview:
        """The whole video or segment, since a label is about all of it."""
        with open_video(path, self._levels) as video:
            timeline = Timeline(video, _EVENLY, self._folder_fps, segment=segment)
            ticks = np.linspace(0, timeline.length - 1, min(timeline.length, FRAMES))
            indices = timeline.frames_at(ticks.round().astype(int))
            scale = min(SIDE / max(video.height, video.width), 1)
            short_side = max(round(scale * min(video.height, video.width)), 2)
            frames = video.gather(
                indices.tolist(), lambda frame: scale_short_side(frame, short_side)
            )

        seconds = timeline.end - timeline.start
        fps = max(round(len(frames) / np.clip(seconds, SHORTEST, LONGEST)), 1)
        write_mp4(frames.numpy(), file := io.BytesIO(), fps, KBPS)
        return Preview(file.getvalue(), seconds * fps / len(frames))
