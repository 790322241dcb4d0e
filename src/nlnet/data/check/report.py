"""What a scan of a data set found, as text."""

from collections import Counter
from collections.abc import Sequence
from statistics import median

from nlnet.console import format_table
from nlnet.data.catalog.load import check_classes, scored_split
from nlnet.data.check.scan import Measurement
from nlnet.data.samples import Catalog, Sample
from nlnet.errors import InputError, VideoError
from nlnet.options.schema import DataOptions

Scans = dict[str, Measurement | VideoError]  # by video name


def printable(text: str) -> str:
    """Escape the bytes of file names that are not UTF-8, which cannot be printed or drawn."""
    return text.encode(errors="surrogateescape").decode(errors="backslashreplace")


def problem_of(sample: Sample, scans: Scans) -> str | None:
    found = scans[sample.name]
    if isinstance(found, VideoError):
        return found.reason
    return found.outside.get(sample.span)


def describe_counts(catalog: Catalog, scans: Scans) -> str:
    """Readable videos by class and split, then the totals."""
    splits = [split for split in ("train", "val", "test") if catalog.listed(split)]
    present = [catalog.splits.get(split, []) for split in splits]
    readable = [[v for v in part if not problem_of(v, scans)] for part in present]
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


def describe_sizes(catalog: Catalog, scans: Scans) -> str:
    """A segment counts with its own length, and not its file's."""
    videos, frames, seconds = [], [], []
    for samples in catalog.splits.values():
        for sample in samples:
            video = scans[sample.name]
            if isinstance(video, VideoError) or sample.span in video.outside:
                continue
            start, end = sample.span
            videos.append(video)
            seconds.append(min(end, video.seconds) - start)
            frames.append(round(seconds[-1] * video.fps) if sample.segment else video.frames)
    if not videos:
        return "No video could be read."
    measures: dict[str, Sequence[float]] = {
        "frames": frames,
        "seconds": seconds,
        "frames a second": [video.fps for video in videos],
        "width": [video.width for video in videos],
        "height": [video.height for video in videos],
    }
    rows = [
        [name, *(f"{round(statistic(values), 2):g}" for statistic in (min, median, max))]
        for name, values in measures.items()
    ]
    return format_table([["", "least", "median", "most"], *rows])


def list_problems(catalog: Catalog, scans: Scans, data: DataOptions) -> list[str]:
    """One line for each problem."""
    missing = {} if data.allow_missing else catalog.missing
    problems = [f"missing: {v.name} ({s}): not on disk" for s in missing for v in missing[s]]
    for split, videos in catalog.splits.items():
        for video in videos:
            problem = problem_of(video, scans)
            if problem:
                problems.append(f"broken: {video.id} ({split}): {problem}")
    for repeat in catalog.repeated:
        video, first, same_split = repeat.video, repeat.first, repeat.split == repeat.first_split
        if video.name != first.name:
            how = f"the same contents as {first.id} ({repeat.first_split})"
        else:
            how = "listed more than once" if same_split else f"also in {repeat.first_split}"
        if set(video.labels) != set(first.labels):
            how += ", with another label"
        problems.append(f"duplicated: {video.id} ({repeat.split}): {how}")
    problems += [f"cannot train: {refusal}" for refusal in catalog.refusals]
    try:
        check_classes(catalog, "train")
        if not (data.folds and data.fold is None):  # else no val is drawn yet
            scored_split(catalog, data, "train")
    except InputError as error:
        problems.append(f"cannot train: {error}")
    return problems
