"""UCF101, HMDB51, Kinetics, Charades and Something-Something, from their files as downloaded."""

import logging
import math
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from nlnet.data.samples import Catalog, Interval, Sample
from nlnet.data.sources.annotations import (
    csv_columns,
    existing_files,
    find_annotations,
    line_error,
    numbered_lines,
    parse_json,
    read_text,
)
from nlnet.data.sources.disk import announce_unlisted, index_videos, is_hidden, stem_of
from nlnet.errors import InputError
from nlnet.options.schema import DataOptions

log = logging.getLogger(__name__)

CHARADES_CLASSES = "Charades_v1_classes.txt"
KINETICS_PATH = re.compile(r"(.*/)?(?P<label>[^/]+)/(?P<stem>(?P<id>[^/]+)_\d{6}_\d{6})(\.\w+)?")
HMDB51_SPLITS = {"0": None, "1": "train", "2": "test"}


def read_ucf101(data: DataOptions, root: Path) -> Catalog:
    """classInd.txt, trainlist0N.txt and testlist0N.txt."""
    usual = ["ucfTrainTestlist", "ucf101"]
    folder = find_annotations(data.annotations, root, ["classInd.txt"], usual)
    files = existing_files(
        folder, {split: [f"{split}list{data.split:02d}.txt"] for split in ("train", "test")}
    )
    # Letter case is ignored, since copies disagree on HandstandPushups and HandStandPushups.
    classes = {name.lower(): name for name in _ucf101_classes(folder / "classInd.txt")}
    index = index_videos(root, ".avi", key=str.lower)

    catalog = Catalog(root, list(classes.values()), {})
    for split, path in files.items():
        for number, line in numbered_lines(read_text(path)):
            # The class comes from the path, since the test list has no label column.
            listed = line.split()[0].replace("\\", "/")
            label = classes.get(listed.partition("/")[0].lower())
            if label is None:
                problem = f"expected <class in classInd.txt>/<video>, but found {line!r}."
                raise line_error(path, number, f"{problem} For your own lists, use data=list.")
            name = index.get(stem_of(listed).lower())
            catalog.add(split, Sample(name or listed, label), on_disk=name is not None)
    announce_unlisted(index, catalog)
    return catalog


def _ucf101_classes(path: Path) -> list[str]:
    classes = []
    for number, line in numbered_lines(read_text(path)):
        fields = line.split()
        if len(fields) != 2 or not fields[0].isdecimal():
            raise line_error(path, number, f"expected '<number> <class>', but found {line!r}.")
        classes.append((int(fields[0]), fields[1]))
    return [name for _, name in sorted(classes)]


def read_hmdb51(data: DataOptions, root: Path) -> Catalog:
    ending = f"_test_split{data.split}.txt"
    usual = ["testTrainMulti_7030_splits", "test_train_splits", "hmdb51"]
    folder = find_annotations(data.annotations, root, [f"*{ending}"], usual)
    files = {
        path.name.removesuffix(ending): path
        for path in folder.glob(f"*{ending}")
        if not is_hidden(path.name)
    }
    index = index_videos(root, ".avi")

    catalog, unused = Catalog(root, sorted(files), {}), set()
    for label in catalog.class_names:
        for number, line in numbered_lines(read_text(files[label])):
            fields = line.rsplit(maxsplit=1)
            if len(fields) != 2 or fields[1] not in HMDB51_SPLITS:
                problem = f"expected '<video> <0, 1 or 2>', but found {line!r}."
                raise line_error(files[label], number, f"{problem} Use the official file.")
            listed, code = fields
            name = index.get(stem_of(listed))
            if not (split := HMDB51_SPLITS[code]):
                unused.add(stem_of(listed))
            else:
                video = Sample(name or f"{label}/{listed}", label)
                catalog.add(split, video, on_disk=name is not None)
    announce_unlisted({stem: index[stem] for stem in index.keys() - unused}, catalog)
    return catalog


def read_kinetics(data: DataOptions, root: Path) -> Catalog:
    """The test file is not read: it was released without labels, and papers report on val."""
    classes = int(data.name.removeprefix("kinetics"))
    file_names = {
        split: [
            f"{prefix}{spelling}.csv"
            for prefix in ("", f"kinetics-{classes}_", f"kinetics_{classes}_", "kinetics_")
            for spelling in spellings
        ]
        for split, spellings in {"train": ["train"], "val": ["val", "validate"]}.items()
    }
    patterns = file_names["train"] + file_names["val"]
    # CVDF's copy of Kinetics-600 has complete .txt files, and CSV files with half of val.
    texts = {split: [f"{split}.txt"] for split in file_names if classes == 600}
    patterns += [name for (name,) in texts.values()]
    folder = find_annotations(data.annotations, root, patterns, [data.name])
    file_names |= {split: names for split, names in texts.items() if (folder / names[0]).is_file()}
    files = existing_files(folder, file_names)
    clips = {split: list(_kinetics_clips(path)) for split, path in files.items()}
    labels = sorted({label for rows in clips.values() for label, _, _ in rows})
    if len(labels) > classes:
        raise InputError(
            f"The files in {folder} have {len(labels)} classes, too many for "
            f"data=kinetics{classes}. Choose the version that they belong to."
        )

    # CVDF ships repaired copies of its corrupt files in replacement/.
    index = index_videos(root, ".mp4", preferred_folder="replacement/")
    clips_of_id = Counter(youtube_id for rows in clips.values() for _, youtube_id, _ in rows)
    catalog = Catalog(root, labels, {})
    for split, rows in clips.items():
        for label, youtube_id, stem in rows:
            name = index.get(stem)
            if name is None and clips_of_id[youtube_id] == 1:  # else it could be the other clip
                name = index.get(youtube_id)
            catalog.add(split, Sample(name or f"{stem}.mp4", label), on_disk=name is not None)
    announce_unlisted(index, catalog)
    return catalog


def _kinetics_clips(path: Path) -> Iterator[tuple[str, str, str]]:
    """Each clip's label, YouTube id and usual file stem."""
    if path.suffix == ".txt" and "youtube_id" not in (text := read_text(path))[:200]:
        for number, line in numbered_lines(text):
            if not (match := KINETICS_PATH.fullmatch(line)):
                problem = (
                    f"expected a CSV header or <class>/<id>_<start>_<end>, but found {line!r}."
                )
                raise line_error(path, number, f"{problem} Move the file away, or use data=list.")
            yield match["label"], match["id"], match["stem"]
        return
    columns = ["label", "youtube_id", "time_start", "time_end"]
    for number, (label, youtube_id, start, end) in csv_columns(path, columns):
        if not (label and youtube_id and start.isdecimal() and end.isdecimal()):
            problem = "expected a label, an id and two whole numbers of seconds, but found"
            raise line_error(path, number, f"{problem} {[label, youtube_id, start, end]}.")
        yield label, youtube_id, f"{youtube_id}_{start.zfill(6)}_{end.zfill(6)}"


def read_charades(data: DataOptions, root: Path) -> Catalog:
    """Any number of timed actions in each video. The official test file is "val"."""
    folder = find_annotations(data.annotations, root, [CHARADES_CLASSES], ["Charades", "charades"])
    files = existing_files(
        folder, {"train": ["Charades_v1_train.csv"], "val": ["Charades_v1_test.csv"]}
    )
    classes = _charades_classes(folder / CHARADES_CLASSES)
    index = index_videos(root, ".mp4")

    catalog = Catalog(root, list(classes.values()), {}, multi_label=True)
    for split, path in files.items():
        instants = 0
        for number, (video_id, actions) in csv_columns(path, ["id", "actions"]):
            intervals = tuple(
                _charades_action(action, classes, path, number)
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
    announce_unlisted(index, catalog)
    return catalog


def _charades_classes(path: Path) -> dict[str, str]:
    """Each class's name by its code, such as c000, in the file's order."""
    classes: dict[str, str] = {}
    for number, line in numbered_lines(read_text(path)):
        fields = line.split(maxsplit=1)
        if len(fields) != 2:
            raise line_error(path, number, f"expected '<code> <name>', but found {line!r}.")
        code, name = fields
        classes[code] = f"{name} ({code})" if name in classes.values() else name
    return classes


def _charades_action(action: str, classes: dict[str, str], path: Path, line: int) -> Interval:
    try:
        code, *times = action.split()
        start, end = map(float, times)
        if code in classes and math.isfinite(start + end):
            # A backward interval still says that the video shows the action.
            return Interval(classes[code], start, max(start, end))
    except ValueError:
        pass
    raise line_error(
        path, line, f"expected '<code in {CHARADES_CLASSES}> <start> <end>', but found {action!r}."
    )


def read_ssv2(data: DataOptions, root: Path) -> Catalog:
    """Something-Something v2: labels.json, train.json and validation.json."""
    usual = ["labels", "20bn-something-something-download-package-labels/labels", "ssv2"]
    folder = find_annotations(data.annotations, root, _ssv2_names("labels"), usual)
    files = existing_files(
        folder, {"train": _ssv2_names("train"), "val": _ssv2_names("validation")}
    )
    classes = _ssv2_classes(existing_files(folder, {"labels": _ssv2_names("labels")})["labels"])
    known = set(classes)
    index = index_videos(root, ".webm")

    catalog = Catalog(root, classes, {})
    for split, path in files.items():
        entries = parse_json(path, read_text(path))
        if not isinstance(entries, list):
            raise InputError(f"{path} does not hold a list of videos. Use the official file.")
        for number, entry in enumerate(entries, 1):
            if not isinstance(entry, dict) or not {"id", "template"} <= entry.keys():
                raise InputError(
                    f"{path}, entry {number}: there is no id or no template. Use the official file."
                )
            # An entry's own "label" names the objects. Its class is the template.
            label = str(entry["template"]).replace("[", "").replace("]", "")
            if label not in known:
                raise InputError(
                    f"{path}, entry {number}: the template {entry['template']!r} is not in "
                    "labels.json. Take both files from one release."
                )
            name = index.get(str(entry["id"]))
            video = Sample(name or f"{entry['id']}.webm", label)
            catalog.add(split, video, on_disk=name is not None)
    announce_unlisted(index, catalog)
    return catalog


def _ssv2_names(part: str) -> list[str]:
    return [f"{part}.json", f"something-something-v2-{part}.json"]


def _ssv2_classes(path: Path) -> list[str]:
    numbers = parse_json(path, read_text(path))
    if not isinstance(numbers, dict) or not all(str(n).isdecimal() for n in numbers.values()):
        raise InputError(f"{path} does not map class names to numbers. Use the official file.")
    return sorted(numbers, key=lambda name: int(numbers[name]))
