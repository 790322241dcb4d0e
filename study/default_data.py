"""The three data sets on which the default for a user's videos is chosen and scored.

DATA has the folders ucf101-10/ and weizmann/, with a folder for each class, and utd-mhad/, whose
labels.csv has the path, the label, the person and the split.
"""

import csv
import re
from pathlib import Path
from typing import NamedTuple

WEIZMANN_TEST = ("lyova", "moshe", "shahar")
UCF101_SPLITS, UCF101_TEST_GROUPS = (1, 2, 3), 7  # Split 1 tests on g01 to g07, and so on.


class Video(NamedTuple):
    path: str
    label: str
    person: str
    split: str


def ucf101(data: Path, split: int) -> list[Video]:
    videos = []
    for path in sorted((data / "ucf101-10").glob("*/*.mp4")):
        label, group = path.parent.name, int(re.findall(r"_g(\d\d)_", path.name)[0])
        side = "test" if (group - 1) // UCF101_TEST_GROUPS == split - 1 else "train"
        videos.append(Video(f"{label}/{path.name}", label, f"{label}_g{group}", side))
    return videos


def weizmann(data: Path) -> list[Video]:
    videos = []
    for path in sorted((data / "weizmann").glob("*/*.avi")):
        label, person = path.parent.name, path.name.split("_")[0]
        side = "test" if person in WEIZMANN_TEST else "train"
        videos.append(Video(f"{label}/{path.name}", label, person, side))
    return videos


def utd_mhad(data: Path) -> list[Video]:
    with (data / "utd-mhad/labels.csv").open(encoding="utf-8") as file:
        return [Video(**row) for row in csv.DictReader(file)]
