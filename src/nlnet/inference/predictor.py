"""A checkpoint, ready to be given videos."""

import os
from pathlib import Path

import torch
from torch import Tensor

from nlnet.data.clips import Views, read_views
from nlnet.data.sources.disk import has_video_suffix
from nlnet.errors import InputError
from nlnet.inference.attention.query import Attention, attend
from nlnet.inference.views import finite, pool_views, score_views
from nlnet.weights.checkpoint import read_checkpoint

FOLDER_FPS = 30.0  # the default of data.folder_fps, for a checkpoint that was not trained here

VideoPath = str | os.PathLike[str]


class Predictor:
    """Reads each video as evaluation does, with the checkpoint's own preprocessing.

    Args:
        checkpoint: a checkpoint file or a run folder.
        device: such as "cpu" or "cuda:1". By default a CUDA GPU if there is one, or the CPU.
        folder_fps: the frame rate of folders of images. By default the run's `data.folder_fps`.
    """

    def __init__(
        self, checkpoint: str | Path, *, device: str | None = None, folder_fps: float | None = None
    ) -> None:
        if has_video_suffix(str(checkpoint)) and not os.path.isdir(checkpoint):
            raise InputError(f"{checkpoint} is a video. Give the checkpoint or run folder first.")
        self.device = _choose_device(device)
        stored = read_checkpoint(checkpoint)
        data = stored.origin.get("options", {}).get("data", {})
        self.folder_fps: float = folder_fps or data.get("folder_fps", FOLDER_FPS)
        self.class_names = stored.class_names
        self.model = stored.build().use_fastest_layout().to(self.device)

    def read(self, video: VideoPath) -> Views:
        """A video's test views, which `scores` and `features` take in place of its path."""
        step = self.model.spec.frame_step
        return read_views(Path(video), self.model.preprocessing, self.folder_fps, step)

    @torch.no_grad()
    def scores(self, video: VideoPath | Views) -> Tensor:
        """The probability of each of `class_names`: [classes]."""
        return finite(score_views(self.model, self._views(video))).cpu()

    @torch.no_grad()
    def features(self, video: VideoPath | Views) -> Tensor:
        """The last layer's map, averaged over positions and views: [channels]."""
        return finite(pool_views(self.model, self._views(video))).cpu()

    def attention(
        self,
        video: VideoPath,
        *,
        block: str | None = None,
        frame: int | None = None,
        point: tuple[float, float] | None = None,
    ) -> Attention:
        """What a block attends to, from the query at pixel `point` = (x, y) of `frame`."""
        return attend(self.model, Path(video), self.folder_fps, block, frame, point)

    def _views(self, video: VideoPath | Views) -> Views:
        views = video if isinstance(video, Views) else self.read(video)
        return views._replace(frames=views.frames.to(self.device))


def _choose_device(name: str | None) -> torch.device:
    if name is None:
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        torch.zeros(1, device=name).item()
    except (RuntimeError, AssertionError, ImportError) as error:  # by the kind of device
        raise InputError(
            f"The device {name} cannot be used here. Choose cpu, or a GPU that this machine has, "
            "such as cuda:0."
        ) from error
    return torch.device(name)
