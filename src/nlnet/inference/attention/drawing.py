"""From a video and its attention to a picture file."""

import io
from pathlib import Path

from nlnet.data.animation import write_gif, write_mp4
from nlnet.data.video import open_video, read_frames
from nlnet.files import save_output
from nlnet.inference.attention.picture import draw_animation, draw_still
from nlnet.inference.attention.weights import Attention

_WRITERS = {".gif": write_gif, ".mp4": write_mp4}
SECONDS = 4  # about how long an animation plays


def save_picture(attention: Attention, video: str, path: Path, arrows: int) -> None:
    """A still picture or an animation, by the suffix of `path`."""
    # In memory first: matplotlib and PyAV would report a full disk as a fault of their own.
    file, suffix = io.BytesIO(), path.suffix.lower()
    if suffix in _WRITERS:
        _animate(attention, video, file, suffix, arrows)
    else:
        frames = list(read_frames(video, attention.frames).numpy())
        draw_still(attention, frames, arrows).savefig(file, format=suffix[1:], dpi="figure")
    save_output(path, file.getbuffer())


def _animate(attention: Attention, video: str, file: io.BytesIO, suffix: str, arrows: int) -> None:
    query_frame = read_frames(video, [attention.query.frame])[0].numpy()
    numbers = sorted(set(attention.clip.tolist()))
    with open_video(video) as source:
        numbered = zip(numbers, (frame.numpy() for frame in source.read(numbers)), strict=True)
        pictures = draw_animation(attention, query_frame, numbered, arrows)
        _WRITERS[suffix](pictures, file, max(len(numbers) // SECONDS, 1))
