from itertools import pairwise

import numpy as np
import pytest
from scipy.sparse import csr_array
from scipy.sparse.csgraph import maximum_bipartite_matching

from nlnet.errors import InputError
from nlnet.runs.events import Event, Recording, event_metrics, read_events, save_events

LABELS = ["=a", "b", "c"]


def events_of(shown):
    """From bool [labels, seconds]."""
    events = []
    for label, row in zip(LABELS, shown, strict=True):
        edges = np.flatnonzero(np.diff(np.r_[0, row, 0])).tolist()
        events += [Event(start, end, label) for start, end in list(pairwise(edges))[::2]]
    return events


@pytest.mark.parametrize("seed", range(5))
def test_the_figures_are_those_of_counting_each_second(seed):
    rng = np.random.default_rng(seed)
    true = (rng.random((2, 3, 20)) < 0.4).repeat(3, -1)  # [recordings, labels, seconds]
    predicted = true ^ (rng.random(true.shape) < 0.15)
    recordings = [
        Recording("a.mp4", 0, 60, "a", events_of(t), events_of(p))
        for t, p in zip(true, predicted, strict=True)
    ]

    def is_hit(a, b):
        ours, theirs = set(range(a.start, a.end)), set(range(b.start, b.end))
        return a.label == b.label and 2 * len(ours & theirs) >= len(ours | theirs)

    hits = events = 0
    for r in recordings:
        pairs = csr_array([[is_hit(a, b) for b in r.predicted] for a in r.true])
        hits += (maximum_bipartite_matching(pairs) >= 0).sum()
        events += len(r.true) + len(r.predicted)
    assert event_metrics(recordings) == pytest.approx(
        {
            "time_right": 100 * (true == predicted).all(1).mean(),
            "event_f1": 100 * 2 * hits / events,
            "time_error": 100 * abs(predicted.sum((0, 2)) / true.sum((0, 2)) - 1).mean(),
        }
    )


def test_a_recording_with_no_true_event_has_only_a_share_of_time():
    recording = Recording("a.mp4", 10, 20, "a", [], [Event(12, 13, "b", 0.5)])
    assert event_metrics([recording]) == {"time_right": 90}


def test_the_file_reads_back_and_a_damaged_one_is_named(tmp_path):
    assert read_events(tmp_path) == []
    recordings = [
        Recording("=é,1.mp4", 0, 9.5, "-x", [Event(1, 2, "=a")], [Event(1.25, 2, "b", 0.75)]),
        Recording("empty.mp4", 0, 3, "y", [], []),
    ]
    save_events(tmp_path, recordings)
    assert read_events(tmp_path) == recordings
    (tmp_path / "events.csv").write_text("video,start\na,1\n")
    with pytest.raises(InputError, match=r"events\.csv is damaged"):
        read_events(tmp_path)
