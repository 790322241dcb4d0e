"""Time `read_frames` beside plain PyAV, on short and hour-long files, and watch its memory.

    python benchmarks/decoding.py [--video FILE]

Times are CPU time, and each clip opens its file anew. The memory table needs Linux.
"""

import argparse
import os
import random
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import av
import numpy as np
import torch

from nlnet.data.video import count_frames, open_video, read_frames

FPS = 30
CLIP_FRAMES, CLIP_STRIDE = 8, 8
TIMED_CLIPS, MEMORY_CLIPS = 40, 5000


def write_video(path: Path, frames: int, height: int, width: int, codec: str = "libx264") -> Path:
    """A texture that pans under a little noise, with the encoder's default settings."""
    rng = np.random.default_rng(0)
    coarse = av.VideoFrame.from_ndarray(rng.integers(0, 240, (48, 96, 3), np.uint8))
    texture = coarse.to_ndarray(height=height, width=width + frames)
    with av.open(path, "w") as container:
        stream = container.add_stream(codec, rate=FPS)
        stream.height, stream.width = height, width
        for number in range(frames):
            noise = rng.integers(0, 16, (height, width, 1), np.uint8)
            picture = texture[:, number : number + width] + noise
            container.mux(stream.encode(av.VideoFrame.from_ndarray(picture)))
        container.mux(stream.encode())
    return path


def repeat_video(source: Path, path: Path, times: int) -> Path:
    """Copy the packets, so that a clip holds the same work as in the source."""
    with av.open(path, "w") as new:
        for turn in range(times):
            with av.open(source) as old:
                video = old.streams.video[0]
                stream = new.streams[0] if turn else new.add_stream_from_template(video)
                for packet in old.demux(video):
                    if packet.size:
                        packet.pts += turn * video.duration
                        packet.dts += turn * video.duration
                        packet.stream = stream
                        new.mux(packet)
    return path


def read_with_plain_pyav(path: Path, indices: range) -> torch.Tensor:
    """Seek by time and decode on one thread. It is right only at a constant frame rate."""
    with av.open(path) as container:
        stream = container.streams.video[0]
        stream.thread_count = 1
        ticks = 1 / (stream.average_rate * stream.time_base)
        container.seek(int(indices[0] * ticks), stream=stream)
        pictures = []
        for frame in container.decode(stream):
            if round(frame.pts / ticks) in indices:
                pictures.append(frame.to_ndarray(format="rgb24", threads=1))
                if len(pictures) == len(indices):
                    break
    return torch.from_numpy(np.stack(pictures))


def clip_at(start: int) -> range:
    return range(start, start + CLIP_FRAMES * CLIP_STRIDE, CLIP_STRIDE)


def milliseconds(function: Callable[..., object], *arguments: object) -> float:
    start = time.process_time()
    function(*arguments)
    return 1000 * (time.process_time() - start)


def print_times(name: str, path: Path, period: int) -> None:
    """The file repeats every `period` frames, so each row reads the same pictures."""
    repeats = count_frames(path) // period
    places, turns = random.Random(0), random.Random(1)
    rows = []
    for _ in range(TIMED_CLIPS):
        start = places.randrange(period - CLIP_FRAMES * CLIP_STRIDE)
        clip = clip_at(start + period * turns.randrange(repeats))
        opening = milliseconds(count_frames, path)
        readers = (read_frames, read_with_plain_pyav)
        rows.append([opening, *(milliseconds(read, path, clip) for read in readers)])
    opening, ours, plain = np.mean(rows, axis=0)
    print(f"| {name} | {opening:.1f} | {ours:.1f} | {plain:.1f} | {plain / ours:.2f}× |")


def print_memory(paths: list[Path]) -> None:
    print("| clips read | resident memory, MB | open files |\n|---|---|---|")
    rng = random.Random(0)
    for done in range(1, MEMORY_CLIPS + 1):
        with open_video(rng.choice(paths)) as video:
            list(video.read(clip_at(rng.randrange(video.frames - CLIP_FRAMES * CLIP_STRIDE))))
        if done == 100 or done % 1000 == 0:
            pages = int(Path("/proc/self/statm").read_text().split()[1])
            megabytes = pages * os.sysconf("SC_PAGE_SIZE") / 1e6
            print(f"| {done:,} | {megabytes:.1f} | {len(os.listdir('/proc/self/fd'))} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--video", type=Path, help="also time this file, of a constant frame rate")
    video = parser.parse_args().video
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as scratch:
        folder, frames = Path(scratch), 10 * FPS
        # First, before larger videos leave freed memory in which a leak could hide.
        codecs = {"a.mp4": "libx264", "a.mkv": "libx264", "a.avi": "mpeg4", "a.ts": "mpeg2video"}
        print_memory([write_video(folder / name, 90, 48, 64, codecs[name]) for name in codecs])

        short = write_video(folder / "short.mp4", frames, 256, 340)
        print("\n| file | open, ms | open and read, ms | plain PyAV, ms | speed-up |")
        print("|---|---|---|---|---|")
        print_times("MP4, 10 seconds", short, frames)
        print_times("MP4, 1 hour", repeat_video(short, folder / "hour.mp4", 360), frames)
        print_times("MKV, 10 seconds", repeat_video(short, folder / "short.mkv", 1), frames)
        print_times("MKV, 10 minutes", repeat_video(short, folder / "long.mkv", 60), frames)
        if video:
            print_times(video.name, video, count_frames(video))

        tiny = write_video(folder / "tiny.mp4", 8, 64, 64, "mpeg4")
        opening = np.mean([milliseconds(count_frames, tiny) for _ in range(500)])
        print(f"\nOpening an MP4 of 8 frames at 64×64 takes {opening:.1f} ms.")


if __name__ == "__main__":
    main()
