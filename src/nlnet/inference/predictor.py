"""A checkpoint, ready to be given videos."""

import math
import os
from array import array
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from nlnet.console import warn_once
from nlnet.data.clips import Views, read_views, read_windows, views_of_frames
from nlnet.data.recordings import count_steps
from nlnet.data.sampling import Segment, fit_segment
from nlnet.data.sources.disk import has_video_suffix
from nlnet.data.video import open_video
from nlnet.devices import can_use_cuda, cuda_problem
from nlnet.errors import InputError, is_gpu_full
from nlnet.inference.attention.query import Attention, attend
from nlnet.inference.events import find_events
from nlnet.inference.views import finite, pool_views, score_views
from nlnet.preprocessing import LONGEST_WINDOW, SHORTEST_WINDOW, Preprocessing
from nlnet.runs.events import Event
from nlnet.weights.checkpoint import Checkpoint, read_checkpoint

VideoPath = str | os.PathLike[str]
Video = VideoPath | Tensor | np.ndarray | Views


class Predictor:
    """Reads each video as evaluation does, with the checkpoint's own preprocessing.

    Args:
        checkpoint: a run folder, a checkpoint, a shared file, or "hf:owner/name".
        device: such as "cpu" or "cuda:1". By default a CUDA GPU if torch can use one, or the CPU.
        folder_fps: the frame rate of folders of images. By default the run's `data.folder_fps`.
    """

    def __init__(
        self,
        checkpoint: str | Path | Checkpoint,
        *,
        device: str | None = None,
        folder_fps: float | None = None,
    ) -> None:
        self.device = _choose_device(device)
        stored = checkpoint if isinstance(checkpoint, Checkpoint) else _read(checkpoint)
        self.folder_fps: float = folder_fps or stored.folder_fps
        self.class_names = stored.class_names
        self._learnt_window = stored.window
        self.model = stored.build().use_fastest_layout().to(self.device)

    @torch.no_grad()
    def scores(self, video: Video, *, fps: float = 30) -> Tensor:
        """The probability of each of `class_names`: [classes].

        `video` is a path, uint8 RGB frames [T, H, W, 3] at `fps`, or what `read` or `windows` gave.
        """
        return finite(score_views(self.model, self._views(video, fps))).cpu()

    @torch.no_grad()
    def features(self, video: Video, *, fps: float = 30) -> Tensor:
        """The last layer's map, averaged over positions and views: [channels]."""
        return finite(pool_views(self.model, self._views(video, fps))).cpu()

    def read(self, video: VideoPath, *, segment: Segment | None = None) -> Views:
        """The test views of a video, or of its `segment` = (start, end) in seconds."""
        pre, step = self.model.preprocessing, self.model.spec.frame_step
        return read_views(Path(video), pre, self.folder_fps, step, segment=segment)

    def windows(
        self, video: VideoPath, every: float, *, segment: Segment | None = None
    ) -> Iterator[tuple[float, float, Views]]:
        """(start, end, views) for each `every` seconds. The video is decoded once, as a stream."""
        _check_window(every)
        yield from self._stream(video, self.model.preprocessing, every, segment)

    def events(
        self, video: VideoPath, *, window: float | None = None, segment: Segment | None = None
    ) -> list[Event]:
        """What happens when: each event's `start` and `end` in seconds, `label` and `score`.

        `window` is the seconds that the network sees at once: by default, as in its training.
        """
        _, steps = self.steps(video, window=window, segment=segment)
        return self.join((start, end, self.scores(views)) for start, end, views in steps)

    def event_window(self, given: float | None = None) -> float:
        """The seconds that `events` shows the network at once."""
        dense = self.model.preprocessing.dense_seconds
        if dense and given not in (None, self._learnt_window):
            raise InputError(f"This network's clips always span {dense:.3g} s. Give no window.")
        window = self._learnt_window if given is None else given
        if window is None:
            raise InputError(
                "The checkpoint does not say how long its training videos were. Give their usual "
                "length as the window: --window SECONDS, or window= in Python."
            )
        _check_window(window)
        if window > LONGEST_WINDOW:
            raise InputError(f"A window of {window:g} s is over a day. Give an event's seconds.")
        return window

    def steps(
        self, video: VideoPath, *, window: float | None = None, segment: Segment | None = None
    ) -> tuple[int, Iterator[tuple[float, float, Views]]]:
        """How many short steps the video has, and each as (start, end, the window around it)."""
        window = self.event_window(window)
        with open_video(video) as opened:
            start, end = fit_segment(opened, self.folder_fps, segment)
            share = (end - start) / fit_segment(opened, self.folder_fps)[1]
        count = count_steps(end - start, int(share * opened.frames), window)
        one_clip = replace(self.model.preprocessing, window=window, test_clips=1)
        return count, self._stream(video, one_clip, (end - start) / count, segment)

    def join(self, steps: Iterable[tuple[float, float, Tensor]]) -> list[Event]:
        """The events in one video's steps, each as (start, end, scores)."""
        probabilities, first, last = array("f"), math.inf, 0.0
        for start, end, scores in steps:
            probabilities.extend(scores.tolist())
            first, last = min(first, start), end
        table = np.asarray(probabilities).reshape(-1, len(self.class_names))
        return find_events(table, first, last, self.model)

    def _stream(
        self, video: VideoPath, pre: Preprocessing, every: float, segment: Segment | None
    ) -> Iterator[tuple[float, float, Views]]:
        step = self.model.spec.frame_step
        found = read_windows(Path(video), pre, self.folder_fps, step, every=every, segment=segment)
        with ThreadPoolExecutor(1) as pool:  # decodes the next window while this one is used
            coming = pool.submit(next, found, None)
            while window := coming.result():
                coming = pool.submit(next, found, None)
                yield window

    def attention(
        self,
        video: VideoPath,
        *,
        block: str | None = None,
        frame: int | None = None,
        point: tuple[float, float] | None = None,
        segment: Segment | None = None,
    ) -> Attention:
        """What a block attends to, from the query at pixel `point` = (x, y) of `frame`."""
        return attend(self.model, Path(video), self.folder_fps, block, frame, point, segment)

    def _views(self, video: Video, fps: float) -> Views:
        if isinstance(video, Tensor | np.ndarray):
            video = views_of_frames(
                video, self.model.preprocessing, fps, self.model.spec.frame_step
            )
        elif isinstance(video, str | os.PathLike):
            video = self.read(video)
        elif not isinstance(video, Views):
            raise InputError("Give a path, or frames stacked into one uint8 array [T, H, W, 3].")
        return video._replace(frames=video.frames.to(self.device))


def _check_window(seconds: float) -> None:
    if not seconds >= SHORTEST_WINDOW:
        raise InputError(f"A window of {seconds:g} s is too short. Give {SHORTEST_WINDOW} or more.")


def _read(checkpoint: str | Path) -> Checkpoint:
    if has_video_suffix(str(checkpoint)) and not os.path.isdir(checkpoint):
        raise InputError(f"{checkpoint} is a video. Give the checkpoint or run folder first.")
    return read_checkpoint(checkpoint)


def _choose_device(name: str | None) -> torch.device:
    if name is None:
        if problem := cuda_problem():
            warn_once(f"{problem}\nGoing on with the CPU. --device cpu hides this note.")
        return torch.device("cuda" if can_use_cuda() else "cpu")
    try:
        device = torch.device(name)
        if device.type == "cuda" and (problem := cuda_problem([device.index or 0])):
            raise InputError(f"{problem}\nOr choose the device cpu.")
        torch.zeros(1, device=device).item()
    except (RuntimeError, AssertionError, ImportError) as error:  # by the kind of device
        if is_gpu_full(error):
            raise
        raise InputError(
            f"The device {name} cannot be used here. Choose cpu, or a GPU that this machine has, "
            "such as cuda:0."
        ) from error
    return device
