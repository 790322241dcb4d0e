"""Time `nlnet prepare` beside ffmpeg, or measure what its copy does to a model's scores.

    python benchmarks/preparing.py speed VIDEOS [--ffmpeg PATH]
    python benchmarks/preparing.py scores RUN VIDEOS PREPARED [key=value ...]

`speed` gives ffmpeg the same scaling and encoder settings, and one video for each core at a time.
`scores` evaluates the run on both folders, with any further options of `nlnet evaluate`.
"""

import argparse
import csv
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import nlnet
from nlnet.data.prepare.encode import x264_options
from nlnet.data.sources.disk import has_video_suffix, walk_videos
from nlnet.data.video import open_video
from nlnet.training.processes.children import usable_cores

SIZE = 256


def print_speed(videos: Path, ffmpeg: str, rounds: int) -> None:
    names = [name for name, _ in walk_videos(videos) if has_video_suffix(name)]
    scale = f"scale='if(gt(iw,ih),-2,min(iw,{SIZE}))':'if(gt(iw,ih),min(ih,{SIZE}),-2)'"
    options = ["-an", "-vf", f"{scale}:flags=bilinear", "-pix_fmt", "yuv420p", "-c:v", "libx264"]
    options += ["-fps_mode", "passthrough", "-threads", "1", "-f", "mp4"]
    x264 = {}
    for name in names:
        with open_video(videos / name) as video:
            x264[name] = [p for k, v in x264_options(video, SIZE).items() for p in (f"-{k}", v)]

    def with_nlnet(out: Path) -> None:
        command = [sys.executable, "-c", "from nlnet.cli.main import main; main()", "prepare"]
        subprocess.run([*command, videos, out], check=True, stdout=subprocess.DEVNULL)

    def with_ffmpeg(out: Path) -> None:
        def convert(name: str) -> None:
            (out / name).parent.mkdir(parents=True, exist_ok=True)
            start = [ffmpeg, "-nostdin", "-v", "error", "-threads", "1", "-i", videos / name]
            subprocess.run([*start, *options, *x264[name], out / name], check=True)

        with ThreadPoolExecutor(usable_cores()) as pool:
            list(pool.map(convert, names))

    def megabytes(folder: Path) -> float:
        return sum((folder / name).stat().st_size for name in names) / 1e6

    print(f"{len(names)} videos of {megabytes(videos):.1f} MB in all, {usable_cores()} cores.")
    best: dict[str, tuple[float, float, float]] = {}
    for _ in range(rounds):
        for name, write in {"nlnet prepare": with_nlnet, "ffmpeg": with_ffmpeg}.items():
            with tempfile.TemporaryDirectory() as out:
                wall, cpu = time.perf_counter(), sum(os.times()[2:4])
                write(Path(out))
                wall, cpu = time.perf_counter() - wall, sum(os.times()[2:4]) - cpu
                result = wall, cpu, megabytes(Path(out))
            best[name] = min(best.get(name, result), result)
    print("\n| | seconds | CPU seconds | MB | speed against ffmpeg |\n|---|--:|--:|--:|--:|")
    for name, (wall, cpu, size) in best.items():
        print(f"| {name} | {wall:.1f} | {cpu:.1f} | {size:.1f} | {best['ffmpeg'][0] / wall:.2f}× |")


def print_scores(run: str, videos: Path, prepared: Path, overrides: list[str]) -> None:
    scores, predictions = [], []
    for root in (videos, prepared):
        with tempfile.TemporaryDirectory() as scratch:
            where = [f"data.root='{root.absolute()}'", f"run_dir='{scratch}/evaluation'"]
            result = nlnet.evaluate(run, *overrides, *where)
            with (result.folder / "predictions.csv").open(encoding="utf-8-sig") as file:
                predictions.append({row["video"]: row for row in csv.DictReader(file)})
        scores.append(result.video_map if result.video_top1 is None else result.video_top1)
    old, new = predictions
    if old.keys() != new.keys():
        sys.exit(f"The folders gave different videos, such as {min(old.keys() ^ new.keys())}.")
    print(f"\n{len(old)} videos score {scores[0]:.2f}% as they are, and {scores[1]:.2f}% prepared.")
    if result.video_top1 is None:
        return
    pairs = [(old[name], new[name]) for name in old]
    changed = [(a, b) for a, b in pairs if a["predicted"] != b["predicted"]]
    lost, won = (sum(p[n]["predicted"] == p[n]["label"] for p in changed) for n in (0, 1))
    print(f"{len(changed)} predictions change: {won} become right, and {lost} become wrong.")
    same = [(a, b) for a, b in pairs if a["predicted"] == b["predicted"]]
    if moves := [abs(float(a["probability"]) - float(b["probability"])) for a, b in same]:
        mean = sum(moves) / len(moves)
        print(f"The others' probabilities move by {mean:.4f} on average, {max(moves):.4f} at most.")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parts = parser.add_subparsers(dest="part", required=True)
    speed, scores = parts.add_parser("speed"), parts.add_parser("scores")
    speed.add_argument("videos", type=Path)
    speed.add_argument("--ffmpeg", default="ffmpeg")
    speed.add_argument("--rounds", type=int, default=1, help="the best is kept")
    scores.add_argument("run")
    scores.add_argument("videos", type=Path)
    scores.add_argument("prepared", type=Path)
    scores.add_argument("overrides", nargs="*")
    given = parser.parse_args()
    if given.part == "speed":
        print_speed(given.videos.absolute(), given.ffmpeg, given.rounds)
    else:
        print_scores(given.run, given.videos, given.prepared, given.overrides)


if __name__ == "__main__":
    main()
