"""From the probabilities of overlapping windows to events."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from nlnet.models.base import VideoModel
from nlnet.runs.events import Event

SWITCH_COST = 1.0  # in nats, for each change of label. docs/events.md says how it was chosen.
LEAST_PROBABILITY = 1e-3  # so that one overconfident window cannot pay for any change


def find_events(
    probabilities: np.ndarray, start: float, end: float, model: VideoModel
) -> list[Event]:
    """`probabilities` [steps, classes] are of windows centred on equal steps from start to end.

    With several labels, each class is on or off by itself. The background gets no events.
    """
    events = []
    if model.spec.multi_label:
        for name, p in zip(model.class_names, probabilities.T, strict=True):
            events += _events(np.stack([1 - p, p], 1), [None, name], start, end)
    else:
        events = _events(probabilities, model.class_names, start, end)
    return sorted(event for event in events if event.label != model.preprocessing.background)


def likeliest_path(probabilities: np.ndarray) -> np.ndarray:
    """The classes c [steps] that maximise Σ_t log p_t(c_t) − SWITCH_COST × changes, by Viterbi."""
    steps, classes = probabilities.shape
    totals = np.zeros(classes)  # of the best path so far that ends in each class
    stays, best = np.empty((steps, classes), bool), np.empty(steps, int)
    for t, p in enumerate(probabilities):
        best[t] = totals.argmax()
        after_switch = totals[best[t]] - SWITCH_COST
        stays[t] = totals >= after_switch
        totals = np.maximum(totals, after_switch) + np.log(np.maximum(p, LEAST_PROBABILITY))

    path, current = np.empty(steps, int), totals.argmax()
    for t in reversed(range(steps)):
        path[t] = current
        if not stays[t, current]:
            current = best[t]
    return path


def _events(p: np.ndarray, labels: Sequence[str | None], start: float, end: float) -> list[Event]:
    path = likeliest_path(p)
    changes = [0, *(np.flatnonzero(np.diff(path)) + 1).tolist(), len(path)]  # in steps

    # A boundary lies where the two classes' probabilities cross, between the centres of two
    # steps. It stays put beside an event of one step, which could otherwise shrink to nothing.
    edges: list[float] = list(changes)
    for k, t in enumerate(changes[1:-1], 1):
        before, after = (p[t - 1 : t + 1, path[t - 1]] - p[t - 1 : t + 1, path[t]]).tolist()
        if before > 0 > after and min(t - changes[k - 1], changes[k + 1] - t) > 1:
            edges[k] += before / (before - after) - 0.5
    times = [round(start + (end - start) * edge / len(path), 3) for edge in edges]

    events = []
    for (first, last), span in zip(pairwise(changes), pairwise(times), strict=True):
        label, score = labels[path[first]], float(p[first:last, path[first]].mean())
        if label is not None and span[0] < span[1]:
            events.append(Event(*span, label, round(score, 4)))
    return events
