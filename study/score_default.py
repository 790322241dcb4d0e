"""Scores the default for a user's videos: about 25 minutes on 2 cores. Run it again to go on.

    python study/score_default.py DATA OUT

It trains with and without a block on each data set. Then, for two of UTD-MHAD's actions, it trains
the default to tell each clip from itself at twice the pace, and from its reverse.
"""

import csv
import subprocess
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

import av
from default_data import UCF101_SPLITS, Video, ucf101, utd_mhad, weizmann

BLOCK = "embedded_gaussian"
ACTIONS = ("a01", "a05")  # swipe left, and throw
CHANGES = {"double_speed": slice(None, None, 2), "reverse": slice(None, None, -1)}


def train(root: Path, videos: Iterable[Sequence[str]], run: Path, *options: str) -> None:
    rows, listed = list(videos), run.with_suffix(".csv")
    with listed.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([Video._fields[: len(rows[0])], *rows])
    command = [sys.executable, str(Path(__file__).parents[1] / "train.py"), *options]
    command += ["data=list", f"data.root={root}", f"data.list={listed}", f"run_dir={run}"]
    subprocess.run(command, check=True)


def write_frames(source: Path, which: slice, path: Path) -> None:
    """Both classes are written this way, so that the encoding tells nothing."""
    with av.open(source) as file:
        rate = file.streams.video[0].average_rate
        frames = [frame.to_ndarray(format="rgb24") for frame in file.decode(video=0)]
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(path, "w") as file:
        stream = file.add_stream("libx264", rate, {"qp": "0"})
        stream.height, stream.width = frames[0].shape[:2]
        for frame in frames[which]:
            file.mux(stream.encode(av.VideoFrame.from_ndarray(frame, format="rgb24")))
        file.mux(stream.encode())


def with_changed(data: Path, action: str, change: str, root: Path) -> list[Video]:
    videos = []
    for video in utd_mhad(data):
        if video.label != action:
            continue
        for label, which in (("as_recorded", slice(None)), (change, CHANGES[change])):
            videos.append(video._replace(path=f"{label}/{video.path}", label=label))
            if not (root / videos[-1].path).exists():
                write_frames(data / "utd-mhad" / video.path, which, root / videos[-1].path)
    return videos


def score_data_sets(data: Path, out: Path) -> None:
    for block in (BLOCK, "none"):
        train(data / "utd-mhad", utd_mhad(data), out / f"utd_{block}", f"model.nl={block}")
        for split in UCF101_SPLITS:
            run = out / f"ucf{split}_{block}"
            train(data / "ucf101-10", ucf101(data, split), run, f"model.nl={block}")
    unsplit = [video[:3] for video in weizmann(data)]
    train(data / "weizmann", unsplit, out / "wei", "-m", "data.folds=9", f"model.nl=none,{BLOCK}")


def score_order_and_speed(data: Path, out: Path) -> None:
    for action in ACTIONS:
        for change in CHANGES:
            videos = with_changed(data, action, change, out / "videos")
            train(out / "videos", videos, out / f"{action}_{change}", f"model.nl={BLOCK}")


if __name__ == "__main__":
    data, out = (Path(path).absolute() for path in sys.argv[1:])
    out.mkdir(parents=True, exist_ok=True)
    score_data_sets(data, out)
    score_order_and_speed(data, out)
