"""What we refuse to read: anything but a regular file, and sizes that would exhaust memory."""

import os
import stat

from nlnet.errors import VideoError

MAX_SIDE = 16_384
MAX_PIXELS = 8192 * 8192
MAX_ASPECT_RATIO = 32  # Scaling up the short side of a thinner strip would take gigabytes.
MAX_FRAMES = 10_000_000
MAX_FPS = 100_000


def check_regular_file(path: str) -> None:
    """Opening a FIFO or a device can block for ever, so look before opening."""
    try:
        status = os.stat(path)
    except (FileNotFoundError, NotADirectoryError, ValueError) as error:
        raise VideoError(path, "does not exist; check the path") from error
    except OSError as error:
        raise VideoError(path, f"cannot be opened ({error.strerror}); check the path") from error
    if not stat.S_ISREG(status.st_mode):
        raise VideoError(path, "is not a regular file; save the video to disk first")
    if status.st_size == 0:
        raise VideoError(path, "is empty; copy or download it again")


def check_frame_size(path: str, height: int, width: int) -> None:
    if max(height, width) > MAX_SIDE or height * width > MAX_PIXELS:
        raise VideoError(
            path,
            f"has frames of {width}x{height}, over the limit of {MAX_SIDE:,} pixels a side "
            f"or {MAX_PIXELS:,} in all; scale it down",
        )
    if max(height, width) > MAX_ASPECT_RATIO * min(height, width) > 0:
        raise VideoError(
            path,
            f"has frames of {width}x{height}, over the limit of {MAX_ASPECT_RATIO} to 1 between "
            "the sides; crop or pad it",
        )


def check_frame_rate(path: str, fps: float) -> None:
    if fps > MAX_FPS:
        raise VideoError(
            path,
            f"claims {fps:,.0f} frames a second, over the limit of {MAX_FPS:,}; "
            "re-encode it at its true rate",
        )


def check_frame_count(path: str, frames: int) -> None:
    if frames > MAX_FRAMES:
        raise VideoError(path, f"has over {MAX_FRAMES:,} frames; split it into shorter videos")
