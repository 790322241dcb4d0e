"""How long it takes to list and check a large data set, and to start training on it.

python benchmarks/listing.py --videos 240000 2400000
"""

import argparse
import json
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from torchvision.datasets.folder import make_dataset

from nlnet.data import builtin
from nlnet.data.catalog.choose import list_videos
from nlnet.options.compose import compose_values
from nlnet.options.schema import DataOptions, parse

TRAIN_PY = Path(__file__).parents[1] / "train.py"
CLASSES = 400
VAL_SHARE = 1 / 12  # about Kinetics-400's
# Named groups need no decoding. benchmarks/groups.py times finding them by looks.
BY_ID = {"group_pattern": "'[0-9]{11}'"}


def write_padded(path: Path, video: bytes, number: int) -> None:
    """A sparse box that players skip gives the file its own bytes, and a size like Kinetics'."""
    padding = 500_000 + number % 2_500_000
    with open(path, "wb") as file:
        file.write(video + padding.to_bytes(4) + b"free")
        file.seek((len(video) + padding) // 2)
        file.write(b"%011d" % number)
        file.truncate(len(video) + padding)


def generate(folder: Path, videos: int) -> None:
    """Small videos, all different, in Kinetics' layout, with its CSV files and lists of them."""
    builtin.generate(folder / "originals", {"all": CLASSES})
    originals = [path.read_bytes() for path in sorted(folder.glob("originals/all/*/*.mp4"))]
    (folder / "annotations").mkdir()
    ids = random.Random(0).sample(range(10**11), videos)
    val_size = round(videos * VAL_SHARE)
    for split, split_ids in {"val": ids[:val_size], "train": ids[val_size:]}.items():
        for number in range(CLASSES):
            (folder / "videos" / split / f"class {number}").mkdir(parents=True)
        with (
            open(folder / "annotations" / f"{split}.csv", "w") as official,
            open(folder / f"{split}.csv", "w") as own,
        ):
            official.write("label,youtube_id,time_start,time_end,split,is_cc\n")
            own.write("path,label\n")
            for number, youtube_id in enumerate(split_ids):
                label = f"class {number % CLASSES}"
                name = f"{split}/{label}/{youtube_id:011d}_000010_000020.mp4"
                write_padded(folder / "videos" / name, originals[number % CLASSES], youtube_id)
                official.write(f"{label},{youtube_id:011d},10,20,{split},0\n")
                own.write(f"{name},{label}\n")


def cases(folder: Path) -> dict[str, Callable[[], int]]:
    """Each lists the videos and returns their number."""
    root = folder / "videos"
    train, val = folder / "train.csv", folder / "val.csv"

    def listing(source: str, **options: object) -> Callable[[], int]:
        overrides = [f"data.{key}={value}" for key, value in {"root": root, **options}.items()]
        data = parse(DataOptions, compose_values([f"data={source}", *overrides])["data"])

        def as_a_run_does() -> int:
            catalog = list_videos(data, "train")
            catalog.digests()  # the checkpoint's record is read while the first epoch runs
            return sum(map(len, catalog.splits.values()))

        return as_a_run_does

    def torchvision() -> int:
        return sum(len(make_dataset(root / name, extensions=".mp4")) for name in ("train", "val"))

    def one_step_run() -> int:
        data = ["data=list", f"data.root={root}", f"data.train={train}", f"data.val={val}"]
        data.append("data.group=none")
        limits = ["max_steps=1", "limit_val_batches=0", "limit_test_batches=1"]
        command = [sys.executable, TRAIN_PY, *data, "model=tiny", "recipe=builtin"]
        command += [f"run_dir={folder}/run", *(f"trainer.{limit}" for limit in limits)]
        subprocess.run(command, check=True, capture_output=True)
        result = json.loads((folder / "run/result.json").read_text())
        return result["training"]["videos"] + result["videos_expected"]

    return {
        "`data=kinetics400`": listing("kinetics400"),
        "`data=list`": listing("list", train=train, val=val, **BY_ID),
        "`data=list`, with a hold-out": listing(
            "list", train=train, test=val, holdout=0.2, **BY_ID
        ),
        "`data=folder`": listing("folder", **BY_ID),
        "torchvision's `make_dataset` (folders, no checks)": torchvision,
        "`train.py data=list`, a whole run of one step": one_step_run,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--videos", type=int, nargs="+", default=[240_000])
    parser.add_argument("--scratch", help="where to generate the files (default: the temp folder)")
    args = parser.parse_args()

    print("| videos | source | seconds | µs a video |\n|---:|---|---:|---:|")
    for videos in args.videos:
        with tempfile.TemporaryDirectory(dir=args.scratch) as folder:
            generate(Path(folder), videos)
            for name, case in cases(Path(folder)).items():
                start = time.perf_counter()
                found = case()
                seconds = time.perf_counter() - start
                if found != videos:
                    raise RuntimeError(f"{name} found {found} of {videos} videos")
                each = seconds / videos * 1e6
                print(f"| {videos:,} | {name} | {seconds:.1f} | {each:.0f} |", flush=True)


if __name__ == "__main__":
    main()
