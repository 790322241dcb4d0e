"""Opening every video of a data set, to find the broken ones and the copies."""

import hashlib
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from functools import partial
from pathlib import Path
from typing import NamedTuple

from nlnet.data.video import open_video
from nlnet.errors import InputError, VideoError


class Measurement(NamedTuple):
    frames: int
    fps: float | None
    height: int
    width: int
    digest: str  # equal for copies of one video


def scan(paths: list[Path], *, workers: int, decode: bool) -> Iterator[Measurement | VideoError]:
    """The outcome for each path, in order. With `decode`, every frame is read."""
    with ProcessPoolExecutor(workers) as pool:
        done = 0
        try:
            for outcome in pool.map(partial(_measure, decode=decode), paths, chunksize=4):
                yield outcome
                done += 1
        except BrokenProcessPool:
            raise InputError(
                f"A process died while reading {paths[done]} or a video soon after it. Lower "
                "data.workers if memory ran out; otherwise find that video and leave it out."
            ) from None
        finally:
            pool.shutdown(cancel_futures=True)  # so that Ctrl-C does not wait for the rest


def _measure(path: Path, *, decode: bool) -> Measurement | VideoError:
    try:
        with open_video(path) as video:
            for _ in video.read(range(video.frames if decode else 1)):
                pass
            return Measurement(video.frames, video.fps, video.height, video.width, _digest(path))
    except VideoError as error:
        return error


def _digest(path: Path) -> str:
    digest = hashlib.blake2b(digest_size=16)
    files = sorted(path.glob("[!.]*")) if path.is_dir() else [path]
    for file in filter(Path.is_file, files):
        with file.open("rb") as stream:
            while chunk := stream.read(2**20):
                digest.update(chunk)
    return digest.hexdigest()
