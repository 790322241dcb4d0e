"""HMDB51: a file <class>_test_splitN.txt for each class."""

from pathlib import Path

from nlnet.data.samples import Catalog, Sample
from nlnet.data.sources.annotations import find_annotations, line_error, numbered_lines, read_text
from nlnet.data.sources.disk import index_videos, is_hidden, stem_of
from nlnet.options.schema import DataOptions

SPLIT_OF_CODE = {"0": None, "1": "train", "2": "test"}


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

    catalog = Catalog(root, sorted(files), {})
    for label in catalog.class_names:
        for number, line in numbered_lines(read_text(files[label])):
            fields = line.rsplit(maxsplit=1)
            if len(fields) != 2 or fields[1] not in SPLIT_OF_CODE:
                problem = f"expected '<video> <0, 1 or 2>', but found {line!r}."
                raise line_error(files[label], number, f"{problem} Use the official file.")
            listed, code = fields
            if split := SPLIT_OF_CODE[code]:
                name = index.get(stem_of(listed))
                video = Sample(name or f"{label}/{listed}", label)
                catalog.add(split, video, on_disk=name is not None)
    return catalog
