"""From a folder of runs to the page. page.html lays out a chapter for each table."""

import logging
import math
from base64 import b64encode
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from nlnet.console import short_clock
from nlnet.report.chapter import Chapter
from nlnet.report.private import without_folders
from nlnet.tables.files import read_tables
from nlnet.tables.formats import one_line
from nlnet.tables.grouping import ResultTable
from nlnet.version import __version__

log = logging.getLogger(__name__)

CLIP_BYTES = 2_500_000  # for all the clips of a page. Base64 adds a third.


class Page(NamedTuple):
    html: str
    clips: int


def make_page(folder: Path, baseline: str | None, videos: Path | None, *, with_clips: bool) -> Page:
    """`videos` is where data.root is now, if that has moved."""
    tables = _read(folder, baseline)
    title = _take_title(tables) or folder.resolve().name
    budget = CLIP_BYTES // len(tables) if with_clips else 0
    chapters = [Chapter(table, tables, videos, budget) for table in tables]

    errors = [error for chapter in chapters for error in chapter.clips.errors]
    if errors:
        log.warning(
            "%d videos have no clip. %s\nIf the videos have moved, add --videos DIR.",
            *(len(errors), errors[0]),
        )
    clips = sum(chapter.clips.made for chapter in chapters)
    template = _templates().get_template("page.html")
    html = template.render(title=title, chapters=chapters, clips=clips, version=__version__)
    return Page(html, clips)


def _read(folder: Path, baseline: str | None) -> Sequence[ResultTable]:
    tables = read_tables([folder], baseline)
    rows = [row for table in tables for row in table.rows]
    if any(row.results for row in rows) and not any(row.finished for row in rows):
        tables = read_tables([folder], baseline, by_fold=True)  # only some folds are here
    for table in tables:  # before the plots draw them
        names = without_folders([row.name for row in table.rows])
        for row, name in zip(table.rows, names, strict=True):
            row.name = name
    return tables


def _take_title(tables: Sequence[ResultTable]) -> str | None:
    """A sweep's title heads the page, and then no caption repeats it."""
    titles = {table.title for table in tables}
    if len(titles) > 1:
        return None
    for table in tables:
        for run in table.runs:
            run.title = None
    return titles.pop()


def _templates() -> Environment:
    templates = Environment(
        loader=PackageLoader("nlnet.report", "."),
        autoescape=True,
        finalize=_printable,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {
        "base64": lambda data: Markup(b64encode(data).decode()),
        "number": "{:,}".format,
        "percent": _percent,
        "clock": _clock,
    }
    return templates


def _printable(value: object) -> object:
    """A name may hold control characters, or bytes that are not UTF-8."""
    return one_line(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def _percent(share: float) -> str:
    return {"0%": "<1%", "100%": ">99%"}.get(f"{share:.0%}", f"{share:.0%}")


def _clock(seconds: float, decimals: int = 2) -> str:
    return "the end" if math.isinf(seconds) else short_clock(round(seconds, decimals))
