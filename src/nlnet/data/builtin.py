"""The built-in task: do two shapes, seen at opposite ends of a video, have the same colour?

One shape moves through the first three frames and another through the last three. Neither end
alone says anything about the label.
"""

import itertools
import logging
import tempfile
from pathlib import Path

import av
import numpy as np

from nlnet.errors import InputError
from nlnet.files import cache_folder

log = logging.getLogger(__name__)

VERSION = 1  # names the cache folder: raise it when the videos change
SPLITS = {"train": 2048, "val": 128, "test": 512}
FRAMES, SIZE, FPS = 8, 32, 30
APPEARANCES = (range(3), range(5, 8))
COLOURS = ((230, 60, 40), (40, 130, 230))


def builtin_root() -> Path:
    """The folder of the task's videos, in the user's cache. They are generated on first use."""
    root = cache_folder() / f"colour-match-{VERSION}"
    if root.exists():
        return root

    log.info("Generating the built-in task's %d videos in %s.", sum(SPLITS.values()), root)
    try:
        root.parent.mkdir(parents=True, exist_ok=True)
        # The folder appears whole or not at all, also when several jobs start at once.
        with tempfile.TemporaryDirectory(dir=root.parent) as scratch:
            generate(Path(scratch, "videos"), SPLITS)
            Path(scratch, "videos").rename(root)
    except OSError as error:
        if not root.exists():
            raise InputError(
                f"Cannot write the built-in task to {root}: {error.strerror}. "
                "Set XDG_CACHE_HOME to a folder that you can write to."
            ) from error
    return root


def generate(root: Path, splits: dict[str, int]) -> None:
    """Write root/<split>/{same,different}/*.mp4, with each pair of colours equally often."""
    for split_number, (split, count) in enumerate(splits.items()):
        rng = np.random.default_rng([VERSION, split_number])
        pairs = itertools.cycle(itertools.product(COLOURS, repeat=2))
        for number, (first, last) in enumerate(itertools.islice(pairs, count)):
            folder = root / split / ("same" if first == last else "different")
            folder.mkdir(parents=True, exist_ok=True)
            _encode(_draw(first, last, rng), folder / f"{number:04d}.mp4")


def _draw(first: tuple[int, ...], last: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
    """uint8 RGB [FRAMES, SIZE, SIZE, 3]."""
    video = np.full((FRAMES, SIZE, SIZE, 3), rng.integers(20, 90), np.uint8)
    pixels = np.indices((SIZE, SIZE)).transpose(1, 2, 0)
    for colour, frames in zip((first, last), APPEARANCES, strict=True):
        norm = rng.choice([1, 2, np.inf])  # a diamond, a disc or a square
        radius = rng.uniform(0.12, 0.2) * SIZE
        start, velocity = rng.uniform(0.25, 0.75, 2) * SIZE, rng.uniform(-0.06, 0.06, 2) * SIZE
        for step, frame in enumerate(frames):
            distance = np.linalg.norm(pixels - (start + step * velocity), ord=norm, axis=-1)
            video[frame, distance <= radius] = colour
    return video


def _encode(video: np.ndarray, path: Path) -> None:
    with av.open(str(path), "w") as container:
        stream = container.add_stream("mpeg4", rate=FPS, options={"qmin": "2", "qmax": "2"})
        stream.width = stream.height = SIZE
        stream.thread_count = 1
        for frame in video:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, format="rgb24")))
        container.mux(stream.encode())
