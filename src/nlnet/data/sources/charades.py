"""Charades: any number of timed actions in each video. Its official test file is "val"."""

import logging
import math
from pathlib import Path

from nlnet.data.samples import Catalog, Interval, Sample
from nlnet.data.sources.annotations import (
    Request,
    csv_columns,
    existing_files,
    find_annotations,
    line_error,
    numbered_lines,
    read_text,
)
from nlnet.data.sources.disk import index_videos

log = logging.getLogger(__name__)

CLASS_FILE = "Charades_v1_classes.txt"


def read_charades(request: Request) -> Catalog:
    folder = find_annotations(request, [CLASS_FILE], ["Charades", "charades"])
    files = existing_files(
        folder, {"train": ["Charades_v1_train.csv"], "val": ["Charades_v1_test.csv"]}
    )
    classes = _read_classes(folder / CLASS_FILE)
    index = index_videos(request.root, ".mp4")

    catalog = Catalog(request.root, list(classes.values()), {}, multi_label=True)
    for split, path in files.items():
        instants = 0
        for number, (video_id, actions) in csv_columns(path, ["id", "actions"]):
            intervals = tuple(
                _read_action(action, classes, path, number)
                for action in actions.split(";")
                if action.strip()
            )
            instants += sum(interval.end == interval.start for interval in intervals)
            name = index.get(video_id)
            video = Sample(name or f"{video_id}.mp4", None, intervals)
            catalog.add(split, video, on_disk=name is not None)
        if instants:
            log.info(
                "%d actions in %s do not end after they start, so they are given no duration.",
                instants,
                path,
            )
    return catalog


def _read_classes(path: Path) -> dict[str, str]:
    """Each class's name by its code, such as c000, in the file's order."""
    classes: dict[str, str] = {}
    for number, line in numbered_lines(read_text(path)):
        fields = line.split(maxsplit=1)
        if len(fields) != 2:
            raise line_error(path, number, f"expected '<code> <name>', but found {line!r}.")
        code, name = fields
        classes[code] = f"{name} ({code})" if name in classes.values() else name
    return classes


def _read_action(action: str, classes: dict[str, str], path: Path, line: int) -> Interval:
    try:
        code, *times = action.split()
        start, end = map(float, times)
        if code in classes and math.isfinite(start + end):
            # A backward interval still says that the video shows the action.
            return Interval(classes[code], start, max(start, end))
    except ValueError:
        pass
    raise line_error(
        path, line, f"expected '<code in {CLASS_FILE}> <start> <end>', but found {action!r}."
    )
