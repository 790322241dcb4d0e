"""The files of other tools, which are no lists: saying what each is, and what to write instead."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from nlnet.data.sources.disk import has_video_suffix
from nlnet.errors import InputError

WRITE_A_LIST = (
    "Write a CSV file with the columns path,label, or with path,start,end,label and a row for each "
    "segment, in seconds."
)
# Each form with what its first lines hold, and any advice on converting it.
TEXT_FORMS = [
    (
        r"\A\s*(<\?xml.*?>\s*)?<annotations>",
        "CVAT's XML",
        "CVAT counts in frames, which you can keep with data.time_unit=frames.",
    ),
    (r"\A\s*<(?s:.*)<ANNOTATION_DOCUMENT", "ELAN's XML", "ELAN can export tab-delimited text."),
    (r"\A\s*<(\?xml|!DOCTYPE|\w+[^<>\n]*>\s*<)", "XML or HTML", ""),
    (
        r"^#.*VGG Image Annotator|\bfile_list\W.*\btemporal_(coordinates|segment_start)\b",
        "the CSV of the VGG Image Annotator (VIA)",
        "The path is in its file_list, the times in its temporal columns, and the label in its "
        "metadata.",
    ),
    (
        r"\bfile_attributes\W+region_count\b",
        "the CSV of the VGG Image Annotator (VIA)",
        "The label is in its file_attributes.",
    ),
]


def refuse_foreign_text(file: Path, text: str) -> None:
    for pattern, form, advice in TEXT_FORMS:
        if re.search(pattern, text[:4000], re.MULTILINE):
            raise _not_read(file, form, advice)


def refuse_label_first(file: Path, line: str, exists: Callable[[str], bool]) -> None:
    """`line` is the first of a list with no delimiter, as in `1 real/a.mp4`."""
    words = line.split(maxsplit=1)
    if len(words) < 2 or exists(line) or exists(words[0]):
        return
    label, path = words
    if exists(path) or (label.isdecimal() and "/" in path and has_video_suffix(path)):
        raise InputError(
            f"{file} has the label before the path, as Celeb-DF's list does: {line!r}. Write the "
            f"line as '{path} {label}', or put a comma between the two."
        )


def refuse_foreign_record(file: Path, record: dict[str, Any]) -> None:
    """`record` is the first of a JSON list."""
    if isinstance(record.get("data"), dict) and "annotations" in record:
        advice = "Label Studio can export CSV, whose columns data.label_column then chooses from."
        raise _not_read(file, "Label Studio's JSON", advice)


def not_records(file: Path, contents: Any) -> InputError:
    """The error for JSON that is not a list of records."""
    if not isinstance(contents, dict) or not contents:
        return _not_read(file, "JSON, but not a list of records")
    if "_via_settings" in contents or {"project", "file", "metadata"} <= contents.keys():
        return _not_read(file, "a project of the VGG Image Annotator (VIA)")
    for key in ("annotations", "videos", "data", "items"):
        if isinstance(contents.get(key), list):
            return _not_read(file, f"JSON with its records inside {key!r}")
    advice = "A column split can say train, val or test."
    return _not_read(file, "JSON keyed by video, as ActivityNet's is", advice)


def _not_read(file: Path, form: str, advice: str = "") -> InputError:
    return InputError(
        f"{file} is {form}, which nlnet does not read. {WRITE_A_LIST} {advice}".strip()
    )
