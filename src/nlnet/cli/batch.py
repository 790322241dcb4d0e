"""Working through many videos, where a bad one costs only its result."""

import math
import os
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from torch import Tensor

from nlnet.cli.using import say
from nlnet.console import progress
from nlnet.container import allowed_cores
from nlnet.data.clips import Views, video_seconds
from nlnet.data.recordings import by_recording
from nlnet.data.samples import Sample
from nlnet.data.sources.disk import is_frame_folder, walk_videos
from nlnet.data.sources.headers import OPTION_OF, ListOptions
from nlnet.data.sources.lists import read_samples
from nlnet.errors import InputError, VideoError
from nlnet.inference.predictor import Predictor

# The last three are not read, but a list's reader says what to write instead.
LIST_SUFFIXES = (".csv", ".tsv", ".txt", ".list", ".json", ".jsonl", ".xml", ".eaf", ".xlsx")
LIST_KEYS = (
    "data.path_column",
    "data.split_column",
    "data.start_column",
    "data.end_column",
    "data.time_unit",
    "data.ignore_columns",
)
READERS = 4  # videos that are decoded while the network runs

Parts = Iterator[tuple[dict[str, float], Views]]  # of one video, each with its times


class VideoOutput(NamedTuple):
    video: str
    values: Tensor | VideoError
    times: dict[str, float]  # a window's start and end, or a video's seconds and those covered


def find_videos(words: Iterable[str], root: Path | None, folder_fps: float) -> list[Sample]:
    """Each path itself, what it lists, or the videos at any depth under it. None repeats.

    A word such as data.start_column=In is no path, but says how to read the lists.
    """
    paths, options = _paths_and_options(words)
    if root and not root.is_dir():
        raise InputError(f"--root {root} is not a folder. Give the one where the paths start.")
    videos = []
    for path in paths:
        if os.path.isdir(path):
            inside = [os.path.join(path, name) for name, _ in sorted(walk_videos(Path(path)))]
            videos += [Sample(name, None) for name in inside or [path]]
        elif path.lower().endswith(LIST_SUFFIXES):
            videos += read_samples(Path(path), root or Path(path).parent, options, folder_fps)
        else:
            videos.append(Sample(path, None))
    # So that a result names its video in one way on every system.
    videos = [video._replace(name=video.name.replace(os.sep, "/")) for video in videos]
    spelling: dict[str, str] = {}
    names = [spelling.setdefault(os.path.abspath(video.name), video.name) for video in videos]
    return list(dict.fromkeys(v._replace(name=n) for v, n in zip(videos, names, strict=True)))


def without_overlaps(videos: list[Sample]) -> list[Sample]:
    """Segments of one file that overlap become one, so that no second counts twice."""
    joined: list[Sample] = []
    for segments in by_recording(videos).values():
        joined.append(segments[0])
        for video in segments[1:]:
            start, end = joined[-1].span
            if video.span[0] >= end:
                joined.append(video)
            elif video.span[1] > end:
                joined[-1] = video._replace(
                    segment=(start, video.span[1]) if video.segment else None
                )
    return joined


def _paths_and_options(words: Iterable[str]) -> tuple[list[str], ListOptions]:
    paths, given = [], {}
    for word in words:
        key, equals, value = word.partition("=")
        if not (equals and key.startswith("data.")) or os.path.exists(word):
            paths.append(os.path.expanduser(word))
        elif key in LIST_KEYS:
            given[key] = value.strip("'\"")
        else:
            raise InputError(f"{key} is no option here. A list takes {', '.join(LIST_KEYS)}.")
    if given and not any(path.lower().endswith(LIST_SUFFIXES) for path in paths):
        raise InputError(f"{min(given)} says how to read a list, but no list is given.")
    time_unit = given.get("data.time_unit")
    if time_unit not in (None, "seconds", "frames", "days"):
        raise InputError(f"data.time_unit={time_unit} is unknown. Choose seconds, frames or days.")
    return paths, ListOptions(
        named={kind: given.get(key) for kind, key in OPTION_OF.items()},
        ignore_columns=given.get("data.ignore_columns"),
        time_unit=time_unit,
        needs_labels=False,
        needs_groups=False,
    )


class Batch:
    """A command's videos: each at once, in windows of `every` seconds, or in the short steps of
    events, with a `window` around each. It reports on stderr.
    """

    def __init__(
        self,
        predictor: Predictor,
        videos: list[Sample],
        every: float | None,
        window: float | None = None,
    ) -> None:
        self.predictor, self.videos, self.every, self.window = predictor, videos, every, window
        self.failures = 0
        self._partly_seen: dict[str, tuple[float, float]] = {}  # seconds covered, and in all

    def results(self, compute: Callable[[Views], Tensor], doing: str) -> Iterator[VideoOutput]:
        """`compute` of each video or window in turn, or what is wrong with the video."""
        for video, parts in progress(self._readings(doing), len(self.videos), doing):
            try:
                for times, views in parts:
                    if views.covered < views.seconds / 2 and not self.window:
                        self._partly_seen.setdefault(video.id, (views.covered, views.seconds))
                    times = {key: round(seconds, 6) for key, seconds in times.items()}
                    yield VideoOutput(video.id, compute(views), times)
            except VideoError as error:
                self.failures += 1
                say(f"Skipped {video.id}: {error.reason}", sys.stderr)
                yield VideoOutput(video.id, error, {})

    def finish(self) -> None:
        """Note the videos that were only partly seen, and fail if any could not be read."""
        if self._partly_seen:
            name, (covered, seconds) = next(iter(self._partly_seen.items()))
            others = len(self._partly_seen) - 1
            say(
                f"Note: the views cover only {covered:.1f} of the {seconds:.1f} seconds of "
                f"{'each window of ' if self.every else ''}{name}"
                f"{f', and under half of {others} more' if others else ''}. "
                f"To look at all of it, use predict --events, or --every {max(covered, 0.1):.1f}.",
                sys.stderr,
            )
        if self.failures:
            raise InputError(f"{self.failures} of {len(self.videos)} videos could not be read.")

    def _readings(self, doing: str) -> Iterator[tuple[Sample, Parts]]:
        if self.every or self.window:
            yield from ((video, self._windows(video, doing)) for video in self.videos)
            return
        with ThreadPoolExecutor(min(READERS, allowed_cores())) as pool:
            ahead: deque[tuple[Sample, Parts]] = deque()
            for video in self.videos:
                ahead.append((video, _one_part(pool.submit(self._read, video))))
                if len(ahead) > READERS:
                    yield ahead.popleft()
            while ahead:
                yield ahead.popleft()

    def _read(self, video: Sample) -> Views:
        return self.predictor.read(_path_of(video), segment=video.segment)

    def _windows(self, video: Sample, doing: str) -> Parts:
        path, segment = _path_of(video), video.segment
        if self.every:
            seconds = video_seconds(path, self.predictor.folder_fps, segment=segment)
            count = math.ceil(seconds / self.every)
            windows = self.predictor.windows(path, self.every, segment=segment)
        else:
            count, windows = self.predictor.steps(path, window=self.window, segment=segment)
        for start, end, views in progress(windows, count, doing, "windows"):
            yield {"start": start, "end": end}, views


def _one_part(reading: "Future[Views]") -> Parts:
    views = reading.result()
    yield {"seconds": views.seconds, "covered": views.covered}, views


def _path_of(video: Sample) -> Path:
    if os.path.isdir(video.name) and not is_frame_folder(video.name):
        raise VideoError(video.name, "holds no videos or numbered images; check the path")
    return Path(video.name)
