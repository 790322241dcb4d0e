"""A recording's true and predicted events, as lanes of one timeline."""

from typing import NamedTuple

import numpy as np

from nlnet.report.private import without_folders
from nlnet.runs.events import Event, Recording, event_metrics, total_seconds

RECORDINGS, LABELS = 12, 15  # the most that a page shows, and that one timeline does
STEPS = 1000  # along a timeline. Events are drawn to the nearest, which bounds a page's size.


class Lane(NamedTuple):
    seconds: float  # in all
    stretches: list[tuple[int, int]]  # each one's first step and its length


class Lanes(NamedTuple):
    video: str
    recording: Recording
    time_right: float
    labels: dict[str, tuple[Lane, Lane]]  # the true lane and the predicted one
    other_labels: int
    steps: int = STEPS


def worst_recordings(recordings: list[Recording]) -> list[Lanes]:
    names = without_folders([recording.video for recording in recordings])
    scores = [event_metrics([recording])["time_right"] for recording in recordings]
    worst = np.argsort(scores, kind="stable")[:RECORDINGS]
    return [_lanes(names[n], recordings[n], scores[n]) for n in worst]


def _lanes(video: str, recording: Recording, time_right: float) -> Lanes:
    seconds = total_seconds(recording.true + recording.predicted)
    longest = sorted(seconds, key=lambda label: -seconds[label])[:LABELS]
    labels = {
        label: (
            _lane(recording, recording.true, label),
            _lane(recording, recording.predicted, label),
        )
        for label in sorted(longest)
    }
    return Lanes(video, recording, time_right, labels, len(seconds) - len(labels))


def _lane(recording: Recording, events: list[Event], label: str) -> Lane:
    times = np.array([(e.start, e.end) for e in events if e.label == label]).reshape(-1, 2)
    steps = np.interp(times, (recording.start, recording.end), (0, STEPS)).round().astype(int)
    covered = np.zeros(STEPS, bool)
    for first, last in steps:
        covered[min(first, STEPS - 1) : max(last, first + 1)] = True  # the shortest still shows
    edges = np.flatnonzero(np.diff(covered, prepend=False, append=False)).reshape(-1, 2)
    return Lane(float(np.diff(times).sum()), [(a, b - a) for a, b in edges.tolist()])
