"""UCF101: classInd.txt, trainlist0N.txt and testlist0N.txt."""

from pathlib import Path

from nlnet.data.samples import Catalog, Sample
from nlnet.data.sources.annotations import (
    Request,
    existing_files,
    find_annotations,
    line_error,
    numbered_lines,
    read_text,
)
from nlnet.data.sources.disk import index_videos, stem_of


def read_ucf101(request: Request) -> Catalog:
    folder = find_annotations(request, ["classInd.txt"], ["ucfTrainTestlist", "ucf101"])
    files = existing_files(
        folder, {split: [f"{split}list{request.split:02d}.txt"] for split in ("train", "test")}
    )
    # Letter case is ignored, since copies disagree on HandstandPushups and HandStandPushups.
    classes = {name.lower(): name for name in _read_classes(folder / "classInd.txt")}
    index = index_videos(request.root, ".avi", key=str.lower)

    catalog = Catalog(request.root, list(classes.values()), {})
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
    return catalog


def _read_classes(path: Path) -> list[str]:
    classes = []
    for number, line in numbered_lines(read_text(path)):
        fields = line.split()
        if len(fields) != 2 or not fields[0].isdecimal():
            raise line_error(path, number, f"expected '<number> <class>', but found {line!r}.")
        classes.append((int(fields[0]), fields[1]))
    return [name for _, name in sorted(classes)]
