"""Time the loader beside the installed peers, on one core.

    python benchmarks/loader.py [VIDEO ...] [--prepared | --long]

With no video, it generates one of Kinetics' size, length and bit rate. Times are CPU time. All
loaders take turns at the same clips, and open the file anew for each. Memory figures need Linux.
"""

import argparse
import ctypes
import os
import re
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import loader_peers
import numpy as np
import torch
from loader_peers import Reader
from loader_videos import FPS, repeat_video, write_video
from torch import Tensor

from nlnet.data.clips import read_clip, read_views
from nlnet.data.prepare.encode import encode_video
from nlnet.data.sampling import clip_offsets, random_clip, spread_clips
from nlnet.data.transforms import Augmentation, scale_short_side, square_crops
from nlnet.data.video import count_frames, open_video, read_frames
from nlnet.errors import VideoError
from nlnet.preprocessing import Preprocessing

SHORT = Preprocessing(frames=8, stride=8, fps=None, test_size=256, test_clips=10, test_crops=3)
CLIPS = {
    "8×8": SHORT,
    "32×2": replace(SHORT, frames=32, stride=2),
    "128×1": replace(SHORT, frames=128, stride=1),
}
AUGMENTATION = Augmentation(crop=224, short_side=(256, 320), flip=True)
READ_CLIPS, TRAINING_CLIPS, TEST_TURNS, LEAK_CLIPS = 8, 4, 2, 2000
PREPARED_CLIPS, PREPARED_SIZE = 16, 256
SECONDS = 10  # of the generated video
FLOOR = "floor: reference frames alone"

Loader = Callable[[int], object]  # takes the seed that chooses a clip


def mean_seconds(loaders: dict[str, Loader], clips: int) -> dict[str, float]:
    """Loaders take turns, so that a change in the machine's speed affects all alike."""
    seconds = dict.fromkeys(loaders, 0.0)
    # A clip's cost depends on its start, the first draw. These seeds spread the starts evenly.
    by_start = sorted(range(100 * clips), key=lambda s: np.random.default_rng(s).integers(10**6))
    for seed in by_start[50::100]:
        for name, load in loaders.items():
            start = time.process_time()
            load(seed)
            seconds[name] += (time.process_time() - start) / clips
    return seconds


def megabytes(field: str) -> float:
    kibibytes = re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]
    return int(kibibytes) * 1024 / 1e6


def peak_megabytes(load: Loader) -> str:
    """What loading one clip adds to resident memory at its peak."""
    if sys.platform != "linux":
        return "–"
    ctypes.CDLL(None).malloc_trim(0)  # Memory that was freed earlier would be reused unseen.
    Path("/proc/self/clear_refs").write_text("5")  # This resets the peak.
    before = megabytes("VmRSS")
    load(0)
    return f"{megabytes('VmHWM') - before:.0f}"


def print_table(header: list[str], rows: Iterable[list[str]]) -> None:
    print()
    for row in [header, ["---"] * len(header), *rows]:
        print("|", " | ".join(row), "|", flush=True)


def clip_loader(read: Callable, path: Path, frames: int, clip: Preprocessing) -> Loader:
    """Call `read` with the frame numbers that `read_clip` draws from the same seed."""
    offsets = clip_offsets(clip, FPS)
    return lambda seed: read(
        path, random_clip(frames, offsets, np.random.default_rng(seed)).tolist()
    )


def print_reading(path: Path, frames: int, peers: dict[str, Reader]) -> None:
    readers = {"nlnet": read_frames, **peers, FLOOR: loader_peers.decode_references}
    loaders = {name: clip_loader(read, path, frames, SHORT) for name, read in readers.items()}
    seconds = mean_seconds(loaders, READ_CLIPS)
    print_table(
        ["frames of an 8×8 clip", "ms", "against nlnet"],
        ([name, f"{1000 * s:.0f}", f"{s / seconds['nlnet']:.2f}×"] for name, s in seconds.items()),
    )


def ours(path: Path, clip: Preprocessing, frame_step: int, seed: int) -> object:
    return read_clip(path, clip, AUGMENTATION, np.random.default_rng(seed), FPS, frame_step)


def theirs(read: Loader, seed: int) -> object:
    return loader_peers.augment_floats(read(seed), AUGMENTATION, np.random.default_rng(seed))


def print_training(path: Path, frames: int, peers: dict[str, Reader]) -> None:
    cells: dict[str, list[str]] = {}
    for clip in CLIPS.values():
        loaders = {
            "nlnet": partial(ours, path, clip, 1),
            "nlnet, for C2D": partial(ours, path, clip, 2),
        }
        for name, read in peers.items():
            loaders[name] = partial(theirs, clip_loader(read, path, frames, clip))
        loaders[FLOOR] = clip_loader(loader_peers.decode_references, path, frames, clip)
        for name, seconds in mean_seconds(loaders, TRAINING_CLIPS).items():
            cells.setdefault(name, []).append(
                f"{1 / seconds:.1f} ({peak_megabytes(loaders[name])})"
            )
    print_table(
        ["training clips a second (peak MB)", *CLIPS], ([name, *row] for name, row in cells.items())
    )


def print_testing(path: Path, frames: int, peers: dict[str, Reader]) -> None:
    def together(clip: Preprocessing) -> Iterator[Tensor]:
        return read_views(path, clip, FPS).cut()

    def apart(read: Reader, scale: Callable, clip: Preprocessing) -> Iterator[Tensor]:
        for indices in spread_clips(frames, clip_offsets(clip, FPS), clip.test_clips):
            pixels = scale(read(path, indices.tolist()), clip.test_size)
            yield from square_crops(pixels, clip.test_crops)

    def scale_bytes(pixels: Tensor, size: int) -> Tensor:
        return torch.stack([scale_short_side(frame, size) for frame in pixels])

    def load(views: Callable, clip: Preprocessing, _: int) -> None:
        for view in views(clip):
            view.contiguous()

    ways = {"nlnet": together, "nlnet, each clip apart": partial(apart, read_frames, scale_bytes)}
    for name in ("decord", "torchcodec"):
        if name in peers:
            ways[f"{name}, each clip apart"] = partial(
                apart, peers[name], loader_peers.scale_floats
            )
    names = ["8×8", "32×2"]
    columns = []
    for name in names:
        loaders = {way: partial(load, views, CLIPS[name]) for way, views in ways.items()}
        loaders["nlnet"](0)  # The system is slow to hand out memory for the first time.
        columns.append(mean_seconds(loaders, TEST_TURNS))
    print_table(
        ["30 test views, ms (against nlnet)", *names],
        (
            [way, *(f"{1000 * s[way]:.0f} ({s[way] / s['nlnet']:.1f}×)" for s in columns)]
            for way in ways
        ),
    )


def print_prepared(path: Path, frames: int, peers: dict[str, Reader], folder: Path) -> None:
    files = {"original": path, "prepared": folder / "prepared.mp4"}
    encode_video(str(path), files["prepared"], PREPARED_SIZE)
    print(
        ", ".join(f"{kind}: {file.stat().st_size / 1000:,.0f} kB" for kind, file in files.items())
    )
    names, cells = ["8×8", "32×2"], {}
    for clip in map(CLIPS.get, names):
        loaders = {}
        for kind, file in files.items():
            loaders[f"nlnet, {kind}"] = partial(ours, file, clip, 1)
            for name in sorted(peers.keys() & {"decord", "torchcodec"}):
                read = clip_loader(peers[name], file, frames, clip)
                loaders[f"{name}, {kind}"] = partial(theirs, read)
        seconds = mean_seconds(loaders, PREPARED_CLIPS)
        for name, each in seconds.items():
            gain = each / seconds["nlnet, prepared"]
            cells.setdefault(name, []).append(f"{1 / each:.1f} ({gain:.1f}×)")
    print_table(
        ["training clips a second (the gain of nlnet, prepared)", *names],
        ([name, *row] for name, row in cells.items()),
    )


def print_video(name: str, path: Path, peers: dict[str, Reader], prepare_in: Path | None) -> None:
    with open_video(path) as video:
        frames, fps = video.frames, video.fps
        size = f"{video.width}×{video.height}"
    if fps is None or frames < CLIPS["128×1"].frames:
        print(f"\n{name} is skipped: the clips need a video file of 128 frames or more.")
        return
    kilobits = path.stat().st_size * 8 / 1000 * fps / frames
    print(f"\n{name}: {size}, {frames} frames at {fps:.0f} fps, {kilobits:,.0f} kbit/s")
    peers = {peer: read for peer, read in peers.items() if reads_alike(peer, read, path, frames)}
    if prepare_in:
        print_prepared(path, frames, peers, prepare_in)
        return
    print_reading(path, frames, peers)
    print_training(path, frames, peers)
    print_testing(path, frames, peers)


def reads_alike(name: str, read: Reader, path: Path, frames: int) -> bool:
    """Whether a peer does the same work as we do on this file. This also warms both up."""
    indices = [frames // 4, frames // 4 + 1]
    ours = read_frames(path, indices).float()
    try:
        # Peers round colours differently.
        if (read(path, indices) - ours).abs().mean() < 3:
            return True
        print(f"{name} is skipped: it gives other pictures.")
    except Exception as error:
        print(f"{name} is skipped: {error!r}")
    return False


def print_long_files(folder: Path, short: Path) -> None:
    """The files repeat `short`, so each row reads the same pictures."""

    def segment_loader(path: Path, repeats: int) -> Loader:
        segment = (repeats // 2 * SECONDS, (repeats // 2 + 1) * SECONDS)
        return lambda seed: read_clip(
            path, SHORT, AUGMENTATION, np.random.default_rng(seed), FPS, segment=segment
        )

    loaders, opening = {}, {}
    for kind in ("MP4", "MKV"):
        for length, repeats in {"10 seconds": 1, "1 hour": 3600 // SECONDS}.items():
            name = f"{kind}, {length}"
            path = repeat_video(short, folder / f"{repeats}.{kind.lower()}", repeats)
            start = time.process_time()
            count_frames(path)
            opening[name] = time.process_time() - start
            loaders[name] = segment_loader(path, repeats)
    seconds = mean_seconds(loaders, READ_CLIPS)
    print_table(
        ["file", "first opening, ms", "then an 8×8 clip of a segment, ms"],
        ([name, f"{1000 * opening[name]:.0f}", f"{1000 * seconds[name]:.0f}"] for name in loaders),
    )


def print_leaks(folder: Path) -> None:
    codecs = {"a.mp4": "libx264", "a.mkv": "libx264", "a.avi": "mpeg4", "a.ts": "mpeg2video"}
    paths = [write_video(folder / name, 90, 48, 64, codec) for name, codec in codecs.items()]
    rows = []
    for done in range(1, LEAK_CLIPS + 1):
        clip_loader(read_frames, paths[done % len(paths)], 90, SHORT)(done)
        if done in (100, LEAK_CLIPS):
            open_files = len(os.listdir("/proc/self/fd"))
            rows.append([f"{done:,}", f"{megabytes('VmRSS'):.1f}", str(open_files)])
    print_table(["clips read", "resident MB", "open files"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("videos", nargs="*", type=Path, help="files of a constant frame rate")
    parser.add_argument(
        "--long", action="store_true", help="instead, time long files and watch for leaks (Linux)"
    )
    parser.add_argument(
        "--prepared", action="store_true", help="instead, time what `nlnet prepare` makes of them"
    )
    arguments = parser.parse_args()
    if arguments.long and (arguments.videos or sys.platform != "linux"):
        parser.error("--long needs Linux, and generates its own videos")
    torch.set_num_threads(1)
    if sys.platform == "linux":  # FFmpeg sizes its thread pools by the cores that it may use.
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])

    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        generate = partial(write_video, folder / "generated.mp4", SECONDS * FPS, 256, 340)
        if arguments.long:
            # First, before larger videos leave freed memory in which a leak could hide.
            print_leaks(folder)
            print_long_files(folder, generate())
        else:
            peers = loader_peers.installed_peers()
            for path in arguments.videos or [generate()]:
                print_video(path.name, path, peers, folder if arguments.prepared else None)


if __name__ == "__main__":
    try:
        main()
    except VideoError as error:
        sys.exit(str(error))
