"""What a scan of a data set found, as text."""

from collections import Counter
from statistics import median

from nlnet.console import format_table
from nlnet.data.catalog.duplicates import overlap
from nlnet.data.catalog.load import check_classes, scored_split
from nlnet.data.check.scan import Measurement
from nlnet.data.samples import Catalog
from nlnet.errors import InputError, VideoError
from nlnet.options.schema import DataOptions

Outcomes = dict[str, Measurement | VideoError]  # by video name


def printable(text: str) -> str:
    """Escape the bytes of file names that are not UTF-8, which cannot be printed or drawn."""
    return text.encode(errors="surrogateescape").decode(errors="backslashreplace")


def describe_counts(catalog: Catalog, outcomes: Outcomes) -> str:
    """Readable videos by class and split, then the totals."""
    splits = [split for split in ("train", "val", "test") if catalog.listed(split)]
    present = [catalog.splits.get(split, []) for split in splits]
    readable = [[v for v in part if isinstance(outcomes[v.name], Measurement)] for part in present]
    counts = [Counter(label for video in part for label in video.labels) for part in readable]
    return format_table(
        [
            ["class", *splits],
            *([name, *(count[name] for count in counts)] for name in catalog.class_names),
            ["(readable)", *map(len, readable)],
            ["(broken)", *(len(a) - len(b) for a, b in zip(present, readable, strict=True))],
            ["(missing)", *(len(catalog.missing.get(split, [])) for split in splits)],
        ]
    )


def describe_sizes(outcomes: Outcomes, folder_fps: float) -> str:
    videos = [outcome for outcome in outcomes.values() if isinstance(outcome, Measurement)]
    if not videos:
        return "No video could be read."
    measures: dict[str, list[float]] = {
        "frames": [video.frames for video in videos],
        "seconds": [video.frames / (video.fps or folder_fps) for video in videos],
        "frames a second": [video.fps or folder_fps for video in videos],
        "width": [video.width for video in videos],
        "height": [video.height for video in videos],
    }
    rows = [
        [name, *(f"{round(statistic(values), 2):g}" for statistic in (min, median, max))]
        for name, values in measures.items()
    ]
    return format_table([["", "least", "median", "most"], *rows])


def list_problems(catalog: Catalog, outcomes: Outcomes, data: DataOptions) -> list[str]:
    """One line a fault."""
    splits_of: dict[str, list[str]] = {}
    for split, videos in catalog.splits.items():
        for video in videos:
            splits_of.setdefault(video.name, []).append(split)

    def located(name: str) -> str:
        return f"{name} ({', '.join(splits_of[name])})"

    missing = {} if data.allow_missing else catalog.missing
    problems = [f"missing: {v.name} ({s}): not on disk" for s in missing for v in missing[s]]
    for split, videos in catalog.repeated.items():
        problems += [f"duplicated: {v.name} ({split}): listed more than once" for v in videos]
    leaks = overlap(catalog, "train", "val", "test")
    problems += [f"duplicated: {v.name} (train): also in {s} as {to.name}" for v, s, to in leaks]
    linked = {twin.name for _, _, twin in leaks}  # already reported, so not again as copies
    first_with: dict[str, str] = {}
    for name, outcome in outcomes.items():
        if isinstance(outcome, VideoError):
            problems.append(f"broken: {located(name)}: {outcome.reason}")
        elif name not in linked and (first := first_with.setdefault(outcome.digest, name)) != name:
            problems.append(f"duplicated: {located(name)}: the same contents as {located(first)}")
    try:
        check_classes(catalog, "train")
        scored_split(catalog, data, "train")
    except InputError as error:
        problems.append(f"cannot train: {error}")
    return problems
