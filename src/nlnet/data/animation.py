"""Writing frames as a GIF or an MP4."""

from collections.abc import Iterable
from typing import BinaryIO

import av
import numpy as np
from PIL import Image

PALETTE_FRAMES = 8


def write_gif(frames: Iterable[np.ndarray], file: BinaryIO, fps: int) -> None:
    """`frames` are uint8 RGB [H, W, 3]."""
    pictures = list(frames)
    # One palette for all frames, or a weight would change its colour as they play. The default
    # method would spend it on the video's commonest shades, and leave the heat maps a handful.
    sample = np.concatenate(pictures[:: max(len(pictures) // PALETTE_FRAMES, 1)])
    palette = Image.fromarray(sample).quantize(method=Image.Quantize.MAXCOVERAGE)
    images = (Image.fromarray(picture).quantize(palette=palette) for picture in pictures)
    next(images).save(file, "GIF", save_all=True, append_images=images, duration=1000 / fps, loop=0)


def write_mp4(
    frames: Iterable[np.ndarray], file: BinaryIO, fps: int, most_kbps: int | None = None
) -> None:
    """`frames` are uint8 RGB [H, W, 3]. H.264 needs even sides, so an odd row or column is cut."""
    options = {"crf": "18"}
    if most_kbps:
        options = {"crf": "23", "maxrate": f"{most_kbps}k", "bufsize": f"{2 * most_kbps}k"}
    with av.open(file, "w", format="mp4") as container:
        stream = container.add_stream("h264", rate=fps, options=options)
        for number, frame in enumerate(frames):
            if number == 0:
                stream.height, stream.width = (side - side % 2 for side in frame.shape[:2])
            even = np.ascontiguousarray(frame[: stream.height, : stream.width])
            container.mux(stream.encode(av.VideoFrame.from_ndarray(even, format="rgb24")))
        container.mux(stream.encode())
