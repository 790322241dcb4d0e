"""The true and predicted events of whole recordings, the figures that follow, and their file."""

import csv
import io
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from nlnet.files import as_csv, unguarded, write_whole
from nlnet.runs.records import damaged, read_text

EVENTS_FILE = "events.csv"
EVENT_METRICS = {"time_right": "time right", "event_f1": "event F1", "time_error": "time error"}
LEAST_OVERLAP = 0.5  # intersection over union, for a predicted event to count as a true one


class Event(NamedTuple):
    start: float  # in seconds from the video's first frame
    end: float
    label: str
    score: float | None = None  # the label's mean probability; a true event has none


class Recording(NamedTuple):
    """A video that was scored from `start` to `end`. Time without an event is background."""

    video: str
    start: float
    end: float
    group: str
    true: list[Event]
    predicted: list[Event]


def total_seconds(events: Iterable[Event]) -> dict[str, float]:
    """By label."""
    totals: dict[str, float] = defaultdict(float)
    for event in events:
        totals[event.label] += event.end - event.start
    return dict(totals)


def event_metrics(recordings: Sequence[Recording]) -> dict[str, float]:
    """In percent, over all the recordings together. The last two need a true event."""
    if not recordings:
        return {}
    seconds = sum(recording.end - recording.start for recording in recordings)
    shares = {"time_right": max(1 - sum(map(_seconds_wrong, recordings)) / seconds, 0)}

    true = [event for recording in recordings for event in recording.true]
    predicted = [event for recording in recordings for event in recording.predicted]
    if true:
        shares["event_f1"] = 2 * sum(map(_hits, recordings)) / (len(true) + len(predicted))
        found = total_seconds(predicted)
        totals = total_seconds(true).items()
        shares["time_error"] = fmean(abs(found.get(label, 0) - s) / s for label, s in totals)
    return {name: 100 * share for name, share in shares.items()}


def _seconds_wrong(recording: Recording) -> float:
    """The time in which the predicted labels are not exactly the true ones."""
    changes = []
    for events, sign in ((recording.true, 1), (recording.predicted, -1)):
        for event in events:
            changes += [(event.start, event.label, sign), (event.end, event.label, -sign)]
    wrong, before = 0.0, recording.start
    unmatched: Counter[str] = Counter()
    for time, label, change in sorted(changes):
        if any(unmatched.values()):
            wrong += time - before
        unmatched[label] += change
        before = time
    return wrong


def _hits(recording: Recording) -> int:
    """How many true events have a predicted one of their own."""

    def in_order(events: list[Event]) -> list[Event]:
        return sorted(events, key=lambda event: (event.label, event.start))

    # The events of one label never overlap, so one pass meets every pair that does.
    true, predicted = in_order(recording.true), in_order(recording.predicted)
    hits = 0
    while true and predicted:
        a, b = true[-1], predicted[-1]
        intersection = min(a.end, b.end) - max(a.start, b.start)
        union = max(a.end, b.end) - min(a.start, b.start)
        if a.label == b.label and intersection >= LEAST_OVERLAP * union:
            hits += 1
            del true[-1], predicted[-1]
        elif (a.label, a.start) > (b.label, b.start):
            del true[-1]
        else:
            del predicted[-1]
    return hits


def save_events(folder: Path, recordings: Iterable[Recording]) -> None:
    rows: list[Sequence[object]] = [("video", "start", "end", "label", "score", "source", "group")]
    for video, start, end, group, true, predicted in recordings:
        rows.append((video, start, end, None, None, "scored", group))
        rows += [(video, *event, "true", group) for event in true]
        rows += [(video, *event, "predicted", group) for event in predicted]
    write_whole(folder / EVENTS_FILE, as_csv(rows))


def read_events(folder: Path) -> list[Recording]:
    """Empty if the run scored no whole recording."""
    path = folder / EVENTS_FILE
    if not path.exists():
        return []
    recordings: list[Recording] = []
    try:
        for row in csv.DictReader(io.StringIO(read_text(path).removeprefix("\ufeff"))):
            start, end = float(row["start"]), float(row["end"])
            if not start < end:
                raise ValueError
            if row["source"] == "scored":
                video, group = unguarded(row["video"]), unguarded(row["group"])
                recordings.append(Recording(video, start, end, group, [], []))
            else:
                score = float(row["score"]) if row["score"] else None
                events = {"true": recordings[-1].true, "predicted": recordings[-1].predicted}
                events[row["source"]].append(Event(start, end, unguarded(row["label"]), score))
    except (csv.Error, LookupError, TypeError, ValueError):
        raise damaged(path, "it is not a table of recordings, each before its events") from None
    return recordings
