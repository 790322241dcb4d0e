"""Kinetics-400, 600 and 700: CSV files of label, youtube_id, time_start and time_end.

The test file is not read: it was released without labels, and papers report on val.
"""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from nlnet.data.samples import Catalog, Sample
from nlnet.data.sources.annotations import (
    Request,
    csv_columns,
    existing_files,
    find_annotations,
    line_error,
)
from nlnet.data.sources.disk import index_videos
from nlnet.errors import InputError


def read_kinetics(request: Request, classes: int) -> Catalog:
    file_names = {
        split: [
            f"{prefix}{spelling}.csv"
            for prefix in ("", f"kinetics-{classes}_", f"kinetics_{classes}_", "kinetics_")
            for spelling in spellings
        ]
        for split, spellings in {"train": ["train"], "val": ["val", "validate"]}.items()
    }
    folder = find_annotations(
        request, file_names["train"] + file_names["val"], [f"kinetics{classes}"]
    )
    files = existing_files(folder, file_names)
    clips = {split: list(_read_clips(path)) for split, path in files.items()}
    labels = sorted({label for rows in clips.values() for label, _, _ in rows})
    if len(labels) > classes:
        raise InputError(
            f"The files in {folder} have {len(labels)} classes, too many for "
            f"data=kinetics{classes}. Choose the version that they belong to."
        )

    # CVDF ships repaired copies of its corrupt files in replacement/.
    index = index_videos(request.root, ".mp4", preferred_folder="replacement/")
    clips_of_id = Counter(youtube_id for rows in clips.values() for _, youtube_id, _ in rows)
    catalog = Catalog(request.root, labels, {})
    for split, rows in clips.items():
        for label, youtube_id, stem in rows:
            name = index.get(stem)
            if name is None and clips_of_id[youtube_id] == 1:  # else it could be the other clip
                name = index.get(youtube_id)
            catalog.add(split, Sample(name or f"{stem}.mp4", label), on_disk=name is not None)
    return catalog


def _read_clips(path: Path) -> Iterator[tuple[str, str, str]]:
    """Each clip's label, YouTube id and usual file stem."""
    columns = ["label", "youtube_id", "time_start", "time_end"]
    for number, (label, youtube_id, start, end) in csv_columns(path, columns):
        if not (label and youtube_id and start.isdecimal() and end.isdecimal()):
            problem = "expected a label, an id and two whole numbers of seconds, but found"
            raise line_error(path, number, f"{problem} {[label, youtube_id, start, end]}.")
        yield label, youtube_id, f"{youtube_id}_{start.zfill(6)}_{end.zfill(6)}"
