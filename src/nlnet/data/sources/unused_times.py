"""Telling the times of segments from a list's other numbers, such as ids, sizes and durations."""

import math
import re
from itertools import permutations
from statistics import median

from nlnet.data.sources.columns import Doubt, follows_from
from nlnet.data.sources.headers import as_typed, plain
from nlnet.data.sources.labels import NO_VALUE
from nlnet.data.sources.table import Table
from nlnet.data.sources.times import TIMECODE, VideoFacts, VideoProbe, parse_time

NEARLY_ALL = 0.9  # A typing mistake in a column must not hide what it is.
VIDEOS_TO_OPEN = 6
VIDEOS_TO_TRY = 30  # Some may be missing.
DATE = re.compile(r"\d{4}[-/.]\d\d?[-/.]\d|\d\d?[-/.]\d\d?[-/.]\d{4}|\d\d?/\d\d?/\d\d")
TIME_HEADER = re.compile(
    "(time|frame|clip|segment|t)?(start|begin|onset|end|stop)(time)?(frames?|ms|seconds|secs?|s)?"
)
START_WORD = "start|begin|onset|^from|from$|^tmin$"
END_WORD = "end|stop|finish|offset|^to|to$|^tmax$"
RANGE = re.compile(r"[\[(]?\s*([\d:.]+)\s*(?:-+>?|\u2013|,|to|\s)\s*([\d:.]+)\s*[\])]?")

Times = list[float | None]  # of each row


def like_times(
    table: Table, unused: dict[int, list[str]], videos: list[str], probe: VideoProbe
) -> list[Doubt]:
    """`videos` has each row's video."""
    numeric = [column for column, cells in unused.items() if _starts_with_a_number(cells)]
    for start, end in permutations(numeric, 2):
        if _are_named_as_times(table.name(start), table.name(end)):
            return [_pair_doubt(table, start, end)]

    times = {}
    for column, cells in unused.items():
        if parsed := _times_in(cells):
            times[column] = parsed

    # An end stands next to its start, or next but one if each is also given in another unit.
    order = list(times)
    for distance in (1, 2):
        for start, end in zip(order, order[distance:], strict=False):
            if _are_segments(times[start], times[end], videos, probe):
                return [_pair_doubt(table, start, end)]

    for column, cells in unused.items():
        is_named_as_time = column in numeric and TIME_HEADER.fullmatch(plain(table.name(column)))
        marks_moments = column in times and _marks_moments(cells, times[column], videos)
        # ActivityNet's records have "segment": [1, 2], or a list of such pairs.
        is_json_segment = "segment" in table.name(column) and _first_filled(cells).startswith("[")
        if (
            is_named_as_time
            or is_json_segment
            or marks_moments
            or _holds_ranges(cells, videos, probe)
        ):
            problem = (
                f"The column {table.name(column)!r} looks like times in the videos. A segment "
                "needs two columns, start and end, which data.start_column and data.end_column "
                "can name."
            )
            return [Doubt([column], problem)]
    return []


def _pair_doubt(table: Table, start: int, end: int) -> Doubt:
    first, last = table.name(start), table.name(end)
    problem = f"The columns {first!r} and {last!r} look like the times of segments. "
    if re.search("dur|len", plain(last)):  # as the end, it would be misread
        problem += "To use them, give each segment's start and end, and not its duration."
    else:
        problem += (
            f"If they are starts and ends in seconds, set data.start_column={as_typed(first)} "
            f"data.end_column={as_typed(last)}. For frames, add data.time_unit=frames. Convert "
            "any other unit to seconds."
        )
    return Doubt([start, end], problem)


def _starts_with_a_number(cells: list[str]) -> bool:
    """Other than a date."""
    first = _first_filled(cells)
    return bool(re.match(r"-?\.?\d", first)) and not DATE.match(first)


def _first_filled(cells: list[str]) -> str:
    return next((cell for cell in cells if not NO_VALUE.fullmatch(cell)), "")


def _are_named_as_times(start: str, end: str) -> bool:
    """As `action_start` and `action_end` are, even if they do not fit the videos."""
    start, end = plain(start), plain(end)
    rest = re.sub(START_WORD, "*", start)
    return "date" not in start and rest != start and rest == re.sub(END_WORD, "*", end)


def _times_in(cells: list[str]) -> Times | None:
    """None unless nearly all the cells that are filled could be times."""
    filled = [cell for cell in cells if not NO_VALUE.fullmatch(cell) and cell not in ("-", "-1")]
    if not any(_roughly_in_seconds(cell) is not None for cell in filled[:20]):
        return None
    parsed = {cell: _roughly_in_seconds(cell) for cell in set(filled)}
    if sum(parsed[cell] is not None for cell in filled) < NEARLY_ALL * len(filled):
        return None
    return [parsed.get(cell) for cell in cells]


def _roughly_in_seconds(cell: str) -> float | None:
    """A timecode counts too, though it cannot be read exactly."""
    return parse_time(f"{cell[:-3]}.{cell[-2:]}" if TIMECODE.fullmatch(cell) else cell)


def _holds_ranges(cells: list[str], videos: list[str], probe: VideoProbe) -> bool:
    """As in 0:05-0:12 or [5, 12]."""
    if not RANGE.fullmatch(_first_filled(cells)):
        return False
    matches = [RANGE.fullmatch(cell) for cell in cells]
    if sum(match is not None for match in matches) < NEARLY_ALL * sum(map(bool, cells)):
        return False
    starts = [parse_time(match[1]) if match else None for match in matches]
    ends = [parse_time(match[2]) if match else None for match in matches]
    return _are_segments(starts, ends, videos, probe)


def _marks_moments(cells: list[str], times: Times, videos: list[str]) -> bool:
    """Whether the rows of one video differ in a value that no counter or id would have."""
    has_fractions = any(time is not None and time % 1 for time in times)
    has_clock = any(":" in cell for cell in cells)
    return (has_fractions or has_clock) and not follows_from(videos, times)


def _are_segments(starts: Times, ends: Times, videos: list[str], probe: VideoProbe) -> bool:
    """Many pairs of columns are in order, such as a duration and a frame count.

    Segments also differ between the rows of one video, or else lie within their videos.
    """
    rows = []
    for video, start, end in zip(videos, starts, ends, strict=True):
        if video and start is not None and end is not None:
            rows.append((video, start, end))
    if not rows or sum(start < end for _, start, end in rows) < NEARLY_ALL * len(rows):
        return False
    if not follows_from(videos, starts) and not follows_from(videos, ends):
        return True
    firsts, lasts = [start for _, start, _ in rows], [end for _, _, end in rows]
    if _is_counter(firsts) or _are_seconds_and_frames(firsts, lasts):
        return False

    opened: list[tuple[VideoFacts, float, float]] = []
    for video, start, end in rows[:: math.ceil(len(rows) / VIDEOS_TO_TRY)]:
        if len(opened) < VIDEOS_TO_OPEN and (facts := probe.facts(video)):
            opened.append((facts, start, end))
    if not opened:  # Sizes and counts are integers.
        return any(start % 1 for start in firsts) and any(end % 1 for end in lasts)
    starts_describe = _mostly([_describes(video, start) for video, start, _ in opened])
    ends_describe = _mostly([_describes(video, end) for video, _, end in opened])
    lie_within = _mostly([_lies_within(video, start, end) for video, start, end in opened])
    return lie_within and not starts_describe and not ends_describe


def _mostly(answers: list[bool]) -> bool:
    return 2 * sum(answers) > len(answers)


def _are_seconds_and_frames(seconds: list[float], frames: list[float]) -> bool:
    """Whether one is the other times a frame rate."""
    if len(set(seconds)) < 2 or min(seconds) == 0:
        return False
    rates = [count / time for time, count in zip(seconds, frames, strict=True)]
    usual = median(rates)
    return usual >= 5 and sum(abs(rate / usual - 1) < 0.03 for rate in rates) > 0.75 * len(rates)


def _is_counter(values: list[float]) -> bool:
    """Whether these are different integers with few gaps, as the ids of rows are."""
    are_distinct = len(set(values)) == len(values) > 2
    are_dense = max(values) - min(values) < 1.5 * len(values)
    return are_distinct and are_dense and all(value % 1 == 0 for value in values)


def _describes(video: VideoFacts, value: float) -> bool:
    """Whether this is the video's length, rate or size, as a list would round it."""
    if value in (video.height, video.width, round(video.seconds)) or abs(value - video.frames) <= 1:
        return value > 0
    measures = (video.seconds, 1000 * video.seconds, video.fps)
    return any(math.isclose(value, measure, rel_tol=0.02, abs_tol=0.05) for measure in measures)


def _lies_within(video: VideoFacts, start: float, end: float) -> bool:
    """In seconds, frames or milliseconds."""
    if end <= max(video.seconds + 1, video.frames):
        return True
    could_be_milliseconds = (start == 0 or start >= 100) and end - start >= 100
    return could_be_milliseconds and end <= 1000 * video.seconds
