"""HMDB51: a file <class>_test_splitN.txt for each class."""

from nlnet.data.samples import Catalog, Sample
from nlnet.data.sources.annotations import (
    Request,
    find_annotations,
    line_error,
    numbered_lines,
    read_text,
)
from nlnet.data.sources.disk import index_videos, is_hidden, stem_of

SPLIT_OF_CODE = {"0": None, "1": "train", "2": "test"}


def read_hmdb51(request: Request) -> Catalog:
    ending = f"_test_split{request.split}.txt"
    usual = ["testTrainMulti_7030_splits", "test_train_splits", "hmdb51"]
    folder = find_annotations(request, [f"*{ending}"], usual)
    files = {
        path.name.removesuffix(ending): path
        for path in folder.glob(f"*{ending}")
        if not is_hidden(path.name)
    }
    index = index_videos(request.root, ".avi")

    catalog = Catalog(request.root, sorted(files), {})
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
