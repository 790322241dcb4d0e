"""`nlnet features`: save a feature vector for each video."""

import mmap
import os
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from nlnet.cli import using
from nlnet.cli.arguments import importing
from nlnet.errors import InputError, VideoError
from nlnet.files import write_whole, writing

if TYPE_CHECKING:
    from nlnet.cli.batch import VideoOutput

_EXAMPLES = """examples:
  nlnet features runs/mine videos/ --out features.npz
  nlnet features runs/mine match.mp4 --every 2 --out features.npz

numpy.load("features.npz") then has "videos" [N] and "features" [N, channels].
With --every it has a row for each window, and their "start" and "end" [N] in seconds."""


def main(arguments: list[str]) -> None:
    about = "Save each video's last feature map, averaged over its positions and test views."
    parser = using.parser_for("features", about, _EXAMPLES)
    using.add_videos(parser)
    using.add_output(parser, "a .npz file")
    using.add_predictor_options(parser)
    given = using.parse(parser, arguments, [".npz"])

    with importing():
        from nlnet.cli.batch import Batch, find_videos

    predictor = using.load_predictor(given)
    videos = find_videos(given.videos, given.root, predictor.folder_fps)
    batch = Batch(predictor, videos, given.every)
    rows, channels = _save(batch.results(batch.predictor.features, "Features"), given.out)
    using.say(f"Wrote {given.out}: {rows} {'windows' if given.every else 'videos'} × {channels}.")
    batch.finish()


def _save(results: "Iterable[VideoOutput]", path: Path) -> tuple[int, ...]:
    """The vectors wait on the output's disk, so that memory does not grow with their number."""
    import numpy as np

    folder = next(filter(os.path.exists, path.absolute().parents))
    with (
        writing(path),
        tempfile.TemporaryFile(dir=folder) as raw,
        tempfile.TemporaryFile(dir=folder) as npz,
    ):
        videos, windows = [], []
        for video, values, times in results:
            if not isinstance(values, VideoError):
                raw.write(values.numpy().tobytes())
                videos.append(video)
                windows += [(times["start"], times["end"])] if "start" in times else []
        if not videos:
            raise InputError(f"No video could be read, so {path} was not written.")
        raw.flush()
        features = np.memmap(raw, np.float32, "r").reshape(len(videos), -1)
        start_and_end = dict(zip(("start", "end"), np.transpose(windows), strict=False))
        np.savez(npz, videos=np.array(videos), features=features, **start_and_end)
        shape = features.shape
        del features  # so that only one of the two files is mapped at a time
        npz.flush()
        write_whole(path, memoryview(mmap.mmap(npz.fileno(), 0, access=mmap.ACCESS_READ)))
    return shape
