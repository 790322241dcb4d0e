"""Which frames make up a clip.

A short video holds its last frame: looping would invent a jump, and stretching would slow it.
"""

import numpy as np

from nlnet.preprocessing import Preprocessing


def clip_offsets(preprocessing: Preprocessing, video_fps: float) -> np.ndarray:
    """A clip's frame numbers, from its first: [T].

    The stride is a time, so a clip covers the same seconds at any frame rate. The step never
    falls below one frame, where it would only repeat frames.
    """
    step = preprocessing.stride * (video_fps / preprocessing.fps if preprocessing.fps else 1)
    return np.rint(np.arange(preprocessing.frames) * max(step, 1)).astype(int)


def random_clip(length: int, offsets: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """One clip from anywhere in a video of `length` frames: [T]."""
    start = rng.integers(_last_start(length, offsets), endpoint=True)
    return np.minimum(start + offsets, length - 1)


def spread_clips(length: int, offsets: np.ndarray, clips: int) -> np.ndarray:
    """Clips spread evenly from a video's start to its end, or one in its middle: [clips, T]."""
    shares = np.linspace(0, 1, clips) if clips > 1 else np.array([0.5])
    starts = np.rint(shares * _last_start(length, offsets)).astype(int)
    return np.minimum(starts[:, None] + offsets, length - 1)


def repeat_unread(indices: np.ndarray, frame_step: int) -> np.ndarray:
    """Keep every `frame_step`-th frame of clips [..., T], and repeat it in the slots after it.

    A network that reads no other slot cannot tell, and the others need not be decoded.
    """
    return indices[..., np.arange(indices.shape[-1]) // frame_step * frame_step]


def _last_start(length: int, offsets: np.ndarray) -> int:
    return max(length - 1 - int(offsets[-1]), 0)
