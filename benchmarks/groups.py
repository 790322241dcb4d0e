"""Whether the groups that nlnet finds are the true ones, on real videos under other names.

python benchmarks/groups.py --data FOLDER

FOLDER holds weizmann/, utd-mhad/, miracl/, ucf101-10/ and grid/. Each video is decoded once. The
other namings are empty files, whose thumbnails are looked up. `--sizes` times the search instead.
"""

import argparse
import csv
import random
import re
import tempfile
import time
import tracemalloc
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import numpy as np

from nlnet.data import builtin
from nlnet.data.catalog import groups
from nlnet.data.catalog.choose import list_videos
from nlnet.data.samples import Catalog, Sample
from nlnet.data.sources.disk import stem_of, walk_videos
from nlnet.data.thumbnails import read_thumbnails
from nlnet.errors import InputError
from nlnet.options.compose import compose_values
from nlnet.options.schema import DataOptions, parse


class Video(NamedTuple):
    name: str
    source: str
    frames: np.ndarray

    @property
    def label(self) -> str:
        return self.name.split("/")[0]


# The true source in each stem, and the sources of the usual test split.
SOURCES = {
    "weizmann": (r"^[a-z]+", r"lyova|moshe|shahar"),
    "utd-mhad": (r"s\d+", r"s[2468]"),
    "miracl": (r"^[FM]\d+", r"F04|F08|F11|M02|M08"),
    "ucf101-10": (r"v_\w+_g\d+", r".*_g0[1-7]"),
}


def data_options(*overrides: str) -> DataOptions:
    return parse(DataOptions, compose_values(list(overrides))["data"])


def decode(root: Path, source_pattern: str) -> list[Video]:
    names = sorted(name for name, _ in walk_videos(root))
    videos = []
    for name, frames in zip(
        names, read_thumbnails(Catalog(root, [], {}), names, None), strict=True
    ):
        source = re.search(source_pattern, stem_of(name))
        if source is None or frames is None:
            raise RuntimeError(f"{root / name} is not of this data set, or is broken")
        videos.append(Video(name, source[0], frames))
    return videos


def listed(named: dict[str, Video], *overrides: str) -> Catalog:
    """What a run makes of a folder that has these videos under these names."""

    def look_up(catalog: Catalog, names: list[str], workers: int | None) -> Iterator[np.ndarray]:
        return (named[name].frames for name in names)

    with tempfile.TemporaryDirectory() as root, patch.object(groups, "read_thumbnails", look_up):
        for name in named:
            Path(root, name).parent.mkdir(parents=True, exist_ok=True)
            Path(root, name).touch()
        return list_videos(data_options("data=folder", f"data.root={root}", *overrides), "train")


def as_given(videos: list[Video]) -> dict[str, Video]:
    return {video.name: video for video in videos}


def as_numbers(videos: list[Video], seed: int) -> dict[str, Video]:
    """The fields of each stem in another order, and each value replaced by a number."""
    rows = [stem_of(video.name).split("_") for video in videos]
    rng, columns = random.Random(seed), []
    for column in zip(*rows, strict=True):
        values = sorted(set(column))
        rng.shuffle(values)
        columns.append([f"{values.index(value):02}" for value in column])
    rng.shuffle(columns)
    stems = ["_".join(row) for row in zip(*columns, strict=True)]
    return {f"{video.label}/{stem}.mp4": video for video, stem in zip(videos, stems, strict=True)}


def as_counter(videos: list[Video], seed: int) -> dict[str, Video]:
    shuffled = random.Random(seed).sample(videos, len(videos))
    return {f"{video.label}/{number:04}.mp4": video for number, video in enumerate(shuffled)}


def in_splits(named: dict[str, Video], is_test: Callable[[Video], object]) -> dict[str, Video]:
    return {f"{'test' if is_test(v) else 'train'}/{name}": v for name, v in named.items()}


def has_true_groups(catalog: Catalog, named: dict[str, Video]) -> bool:
    pairs = {(v.group, named[v.name].source) for part in catalog.splits.values() for v in part}
    return len(pairs) == len(dict(pairs)) == len({source for _, source in pairs})


def copying_score(catalog: Catalog, named: dict[str, Video]) -> float:
    """The accuracy on val of copying the label of the most similar training thumbnail."""
    train, val = ([named[v.name] for v in catalog.splits[split]] for split in ("train", "val"))
    pictures = np.stack([video.frames.mean(0).ravel() for video in train + val])
    similarity = np.corrcoef(pictures - pictures.mean(0))[len(train) :, : len(train)]
    nearest = [train[row] for row in similarity.argmax(1)]
    return 100 * float(np.mean([a.label == b.label for a, b in zip(nearest, val, strict=True)]))


def report_hold_out(title: str, named: dict[str, Video], *overrides: str) -> None:
    try:
        catalog = listed(named, *overrides)
    except InputError as error:
        print(f"| {title} | stops: {error} | | | | | |")
        return
    train, val = catalog.splits["train"], catalog.splits["val"]
    trained = {named[video.name].source for video in train}
    leaked = np.mean([named[video.name].source in trained for video in val])
    print(
        f"| {title} | {len({video.group for video in train + val})} "
        f"| {'yes' if has_true_groups(catalog, named) else 'no'} | {len(val) / len(named):.0%} "
        f"| {leaked:.0%} | {copying_score(catalog, named):.0f}% "
        f"| {'yes' if catalog.caveats else 'no'} |",
        flush=True,
    )


def outcome(named: dict[str, Video]) -> str:
    try:
        listed(named)
    except InputError as error:
        return f"stops ({str(error).partition(' videos')[0]})"
    return "runs"


def report_real_sets(data: Path) -> None:
    sets = {name: decode(data / name, pattern) for name, (pattern, _) in SOURCES.items()}
    print("| names | groups | the true ones | held out | leaked | copying a label | a caveat |")
    print("|---|--:|---|--:|--:|--:|---|")
    for name, videos in sets.items():
        report_hold_out(name, as_given(videos))
        for seed in range(2):
            report_hold_out(f"{name}, shuffled numbers", as_numbers(videos, seed))
        report_hold_out(f"{name}, a counter", as_counter(videos, 0))
    for seed in range(1, 10):
        report_hold_out("ucf101-10, another counter", as_counter(sets["ucf101-10"], seed))
    report_hold_out("ucf101-10, at random", as_counter(sets["ucf101-10"], 0), "data.group=none")
    with tempfile.TemporaryDirectory() as folder:
        builtin.generate(Path(folder), {"train": builtin.SPLITS["train"]})
        report_hold_out("the tutorial's", as_given(decode(Path(folder, "train"), ".+")))

    print("\n| as train/ and test/ | the usual split | a random split |\n|---|---|---|")
    for name, videos in sets.items():
        test_sources = re.compile(SOURCES[name][1])
        usual = {video.name for video in videos if test_sources.fullmatch(video.source)}
        drawn = {video.name for video in random.Random(0).sample(videos, len(usual))}
        for naming, named in [
            ("", as_given(videos)),
            (", shuffled numbers", as_numbers(videos, 0)),
            (", a counter", as_counter(videos, 0)),
        ]:
            splits = [in_splits(named, lambda v, t=test: v.name in t) for test in (usual, drawn)]
            print(f"| {name}{naming} | {' | '.join(map(outcome, splits))} |", flush=True)

    grid = data / "grid"
    options = data_options("data=list", f"data.root={grid}", f"data.list={grid}/labels.csv")
    catalog, files_of = list_videos(options, "train"), defaultdict(set)
    for video in catalog.splits["train"] + catalog.splits["val"]:
        files_of[video.group].add(video.name)
    with open(grid / "labels.csv", newline="") as file:
        sentences = len({row["path"] for row in csv.DictReader(file)})
    print(f"\ngrid: {len(files_of)} groups by {catalog.grouped_by}, for {sentences} sentences")


def report_cost(count: int) -> None:
    """Scenes with four takes each, under a shuffled counter. Decoding is not included."""
    rng = np.random.default_rng(0)
    scenes = rng.integers(30, 220, (count // 4, 1, 4, 4, 3), np.uint8)
    scene_of = rng.permutation(count) // 4

    def draw(catalog: Catalog, names: list[str], workers: int | None) -> Iterator[np.ndarray]:
        for name in names:
            background = scenes[scene_of[int(stem_of(name))]].repeat(4, 1).repeat(4, 2)
            yield background + rng.integers(0, 30, (4, 16, 16, 3), np.uint8)

    videos = [Sample(f"{s % 10}/{n}.mp4", str(s % 10)) for n, s in enumerate(scene_of)]
    catalog = Catalog(Path(), [], {"train": videos})
    options = data_options("data=folder", "data.root=.")
    tracemalloc.start()
    start = time.process_time()
    with patch.object(groups, "read_thumbnails", draw):
        groups.assign_groups(catalog, options, {}, will_divide_train=True)
    seconds, (_, peak) = time.process_time() - start, tracemalloc.get_traced_memory()
    tracemalloc.stop()
    found = len({video.group for video in catalog.splits["train"]})
    print(f"| {count:,} | {found:,} of {count // 4:,} | {seconds:.1f} | {peak / 2**20:.0f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="the folder of the real data sets")
    parser.add_argument("--sizes", type=int, nargs="+", default=[], help="numbers of videos")
    args = parser.parse_args()
    if args.data:
        report_real_sets(args.data)
    if args.sizes:
        print("| videos | groups found | CPU seconds | peak MB |\n|--:|--:|--:|--:|")
    for count in args.sizes:
        report_cost(count)


if __name__ == "__main__":
    main()
