"""How well recordings become events, and what that costs.

    python benchmarks/events.py join weizmann/ recordings/     # one recording for each person
    nlnet train -m data=list data.root=recordings/ data.list=labels.csv \\
        data.background=empty data.folds=9 run_dir=runs/events
    python benchmarks/events.py score runs/events              # the figures, pooled and by group
    python benchmarks/events.py length runs/tiny --minutes 5 60      # memory and time; not Windows

`join` takes Weizmann's clips as <action>/<person>_<action>.avi. On GRID's speaker 1:

    nlnet train data=list data.root=grid/ data.list=labels.csv data.background=silence \\
        model=tiny model.arch=i3d recipe=scratch recipe.frames=8 recipe.steps=4000

The window, its step and the cost of a change were chosen on that run's training sentences.
"""

import argparse
import csv
import os
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from statistics import fmean

import av
import numpy as np

from nlnet.runs.events import EVENT_METRICS, EVENTS_FILE, event_metrics, read_events

FPS = 25
GAP_SECONDS = (1, 3)
NOISE = 2  # the standard deviation, in grey levels. Every frame gets it, so it marks no class.


def write_video(path: Path, frames: Iterable[np.ndarray]) -> None:
    with av.open(str(path), "w") as container:
        stream = container.add_stream(
            "libx264", FPS, {"crf": "18", "preset": "veryfast", "g": "25"}
        )
        for number, pixels in enumerate(frames):
            if number == 0:
                stream.height, stream.width = pixels.shape[:2]
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, format="rgb24")))
        container.mux(stream.encode())


def join(clips: Path, out: Path) -> None:
    """Each person's actions in a random order, with the empty scene before, between and after."""
    by_person = defaultdict(dict)
    for path in sorted(clips.glob("*/*.avi")):
        with av.open(str(path)) as container:
            frames = [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]
        by_person[path.stem.split("_")[0]][path.parent.name] = np.stack(frames)

    out.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(0)
    rows = [("path", "start", "end", "label", "person")]
    for person, actions in sorted(by_person.items()):
        # Someone who crosses the scene leaves no trace in the median of its frames.
        scenes = [np.median(actions[name], 0) for name in ("walk", "run", "side", "skip", "jump")]
        frames = []
        for action in [*rng.permutation(sorted(actions)), None]:
            frames += [scenes[rng.integers(len(scenes))]] * round(FPS * rng.uniform(*GAP_SECONDS))
            if action:
                start = len(frames) / FPS
                frames += list(actions[action])
                rows.append((f"{person}.mp4", start, len(frames) / FPS, action, person))
        noisy = (frame + rng.normal(0, NOISE, frame.shape) for frame in frames)
        write_video(out / f"{person}.mp4", (f.clip(0, 255).round().astype(np.uint8) for f in noisy))
    with (out / "labels.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(rows)


def score(folder: Path) -> None:
    """A label's errors in different recordings can cancel, so the mean over groups is stricter."""
    recordings = [r for file in sorted(folder.rglob(EVENTS_FILE)) for r in read_events(file.parent)]
    by_group = defaultdict(list)
    for recording in recordings:
        by_group[recording.group].append(recording)
    rows = {group: event_metrics(part) for group, part in sorted(by_group.items())}
    means = {name: fmean(row[name] for row in rows.values()) for name in EVENT_METRICS}
    rows = (rows if len(rows) <= 20 else {}) | {"mean": means, "pooled": event_metrics(recordings)}
    print(f"{'':12}", *(f"{header:>11}" for header in EVENT_METRICS.values()))
    for name, row in rows.items():
        print(f"{name:12}", *(f"{row[metric]:11.1f}" for metric in EVENT_METRICS))


def length(run: Path, minutes: list[float]) -> None:
    """`nlnet predict --events` on recordings of 48×48 pixels, each in a process of its own."""
    rng = np.random.default_rng(0)
    scenes = rng.integers(256, size=(50, 6, 6, 3), dtype=np.uint8).repeat(8, 1).repeat(8, 2)
    with tempfile.TemporaryDirectory() as folder:
        for count in minutes:
            video = Path(folder, f"{count:g}.mp4")
            write_video(video, (scenes[n // 100 % 50] for n in range(round(60 * FPS * count))))
            command = [Path(sys.executable).with_name("nlnet"), "predict", run, video, "--events"]
            process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
            _, status, usage = os.wait4(process.pid, 0)
            if status:
                sys.exit("nlnet predict failed.")
            seconds, megabytes = usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024
            print(f"{count:g} minutes: {seconds:.1f} core-seconds, {megabytes:.0f} MB at the peak")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    commands = parser.add_subparsers(required=True)
    for work, paths in ((join, ["clips", "out"]), (score, ["folder"]), (length, ["run"])):
        command = commands.add_parser(work.__name__, help=work.__doc__)
        command.set_defaults(work=work)
        for name in paths:
            command.add_argument(name, type=Path)
        if work is length:
            command.add_argument("--minutes", nargs="+", type=float, default=[10, 120])
    given = vars(parser.parse_args())
    given.pop("work")(**given)


if __name__ == "__main__":
    main()
