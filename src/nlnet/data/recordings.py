"""Recordings that are labelled throughout, since data.background names the time between segments.

A network learns from windows of one length, each under the label at its centre. So a window that
straddles a boundary goes to the side that its centre is on, in training as in use.
"""

import logging
import math
import os
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise
from statistics import median
from typing import Any

import numpy as np

from nlnet.data.clips import video_seconds
from nlnet.data.samples import Catalog, Interval, Sample, labels_of, names_of, sorted_labels
from nlnet.data.sampling import fit_segment
from nlnet.data.sources.labels import clean
from nlnet.data.video import open_video
from nlnet.errors import InputError, VideoError
from nlnet.options.schema import DataOptions
from nlnet.preprocessing import SHORTEST_WINDOW, Preprocessing
from nlnet.runs.events import Event

log = logging.getLogger(__name__)

STEPS = "steps"  # among a run's splits: the windows along the scored recordings
STEPS_PER_WINDOW = 4
MOST_INNER_PIECES = 8  # of one event, so that a run's cost does not grow with its events' length
LEAST_GAP_FRAMES = 1.5  # A list that counts a segment's last frame leaves one frame after each.
NOTABLE_GAP = 0.2  # seconds
VIDEOS_TO_MEASURE = 15


def add_background(catalog: Catalog, data: DataOptions) -> None:
    """Cut each recording wherever its labels change, and call what has none `data.background`."""
    assert data.background
    if not any(
        video.segment for split in ("train", "val", "test") for video in catalog.listed(split)
    ):
        raise InputError(
            "data.background is the time between segments, and the list gives no times. Name "
            "their columns with data.start_column and data.end_column, or remove the option."
        )
    for name in catalog.class_names:
        if name != data.background and name.casefold() == clean(data.background).casefold():
            raise InputError(
                f"data.background={data.background} may or may not be the label {name!r}. Spell "
                "them alike, or give them clearly different names."
            )
    _name_each_file_once(catalog)
    split_of: dict[str, str] = {}
    for split, videos in catalog.splits.items():
        catalog.splits[split] = []
        for name, segments in by_recording(videos).items():
            if split_of.setdefault(name, split) != split:
                raise InputError(
                    f"{name} has segments in {split_of[name]} and in {split}, and data.background "
                    "needs each recording whole. Put all of its rows in one split, or cut the file."
                )
            stretches = _stretches(catalog, data, segments)
            catalog.splits[split] += stretches
            groups = {None, *(stretch.group for stretch in stretches)}
            catalog.merged += [segment for segment in segments if segment.group not in groups]
    catalog.background = data.background
    if any(data.background in labels_of(videos) for videos in catalog.splits.values()):
        catalog.class_names = sorted_labels([*catalog.class_names, data.background])
    else:
        log.info("The segments leave no gaps, so there is no class %r.", data.background)


def _name_each_file_once(catalog: Catalog) -> None:
    """Or the events under one spelling of its path would be background under another."""
    first_name: dict[str, str] = {}
    for split, videos in catalog.splits.items():
        name_of = {
            name: first_name.setdefault(os.path.realpath(catalog.root / name), name)
            for name in names_of(videos)
        }
        catalog.splits[split] = [video._replace(name=name_of[video.name]) for video in videos]


def mention_background(catalog: Catalog) -> None:
    """Only the gaps before and between segments are seen, so that no video need be opened."""
    segments = [video for part in catalog.splits.values() for video in part if video.segment]
    for name, videos in by_recording(segments).items():
        covered = 0.0
        for video in videos:
            if video.span[0] > covered + NOTABLE_GAP:
                log.info(
                    "The segments leave gaps, as from %g to %g s of %s, which the network will "
                    "take for some class. If nothing happens in them, add data.background=nothing: "
                    "see docs/events.md.",
                    *(covered, video.span[0], name),
                )
                return
            covered = max(covered, video.span[1])


def mention_overlaps(catalog: Catalog) -> None:
    """With no background, a segment has only its own row's labels."""
    segments = [video for part in catalog.splits.values() for video in part if video.segment]
    for videos in by_recording(segments).values():
        if pair := _overlapping(videos):
            catalog.add_caveat(
                f"{pair[0].id} overlaps {pair[1].id}, yet each counts as lacking the other's "
                "labels. To combine them, set data.background."
            )
            return


def by_recording(videos: Iterable[Sample]) -> dict[str, list[Sample]]:
    """Each file's segments, in the order of time."""
    found = defaultdict(list)
    for video in videos:
        found[video.name].append(video)
    return {name: sorted(part, key=lambda video: video.span) for name, part in found.items()}


def _stretches(catalog: Catalog, data: DataOptions, segments: list[Sample]) -> list[Sample]:
    """Samples that follow each other from the recording's start to its end."""
    first = segments[0]
    timed = labels_of(segment for segment in segments if segment.segment)
    if both := timed & labels_of(segment for segment in segments if not segment.segment):
        raise InputError(
            f"{first.name} has rows of {min(both)!r} with times, and one without, which would "
            "cover the whole recording. Fill in its times, or remove it."
        )
    try:
        with open_video(catalog.root / first.name) as video:
            seconds = round(fit_segment(video, data.folder_fps)[1], 6)
            try:
                for segment in segments:
                    fit_segment(video, data.folder_fps, segment.segment)
            except VideoError as error:  # The list is at fault, and its gaps would be wrong too.
                raise InputError(f"{video.path} {error.reason}.") from None
    except VideoError:  # The run reports it when it reads these segments.
        return segments
    catalog.frames[first.name] = video.frames
    if not catalog.multi_label and (pair := _overlapping(segments)):
        one, other = pair
        raise InputError(
            f"{one.id} ({one.label}) overlaps {other.id} ({other.label}). Correct "
            "the times. Or, if several labels can hold at once, set data.label_separator='|'."
        )

    cuts = sorted({0, seconds, *(min(t, seconds) for each in segments for t in each.span)})
    waiting, shown = segments[::-1], list[Sample]()
    stretches: list[Sample] = []
    for start, end in pairwise(cuts):
        while waiting and waiting[-1].span[0] <= start:
            shown.append(waiting.pop())
        shown = [segment for segment in shown if segment.span[1] > start]
        # With one label at a time, the later of two that overlap counts.
        counted = shown if catalog.multi_label else shown[-1:]
        labels = [label for segment in counted for label in segment.labels]
        is_sliver = end - start < LEAST_GAP_FRAMES * seconds / video.frames
        if is_sliver and not labels and len(cuts) > 2:
            continue

        labels = sorted(set(labels) - {data.background}) or [str(data.background)]
        stretch = (counted[0] if counted else first)._replace(segment=(start, end))
        if catalog.multi_label:
            intervals = tuple(Interval(label, 0, math.inf) for label in labels)
            stretch = stretch._replace(intervals=intervals)
        else:
            stretch = stretch._replace(label=labels[0])
        if not stretches or stretch.labels != stretches[-1].labels:
            stretches.append(stretch)

    # Each lasts until the next begins, and so takes in the slivers and repeats that were skipped.
    spans = pairwise([0, *(stretch.span[0] for stretch in stretches[1:]), seconds])
    return [each._replace(segment=span) for each, span in zip(stretches, spans, strict=True)]


def _overlapping(segments: list[Sample]) -> tuple[Sample, Sample] | None:
    """Two segments with other labels, of which more than the edges overlap."""
    latest = segments[0]  # of those so far, the one that ends last
    for segment in segments[1:]:
        overlap = min(latest.span[1], segment.span[1]) - segment.span[0]
        shorter = min(end - start for start, end in (latest.span, segment.span))
        if set(segment.labels) != set(latest.labels) and overlap >= shorter / 2:
            return latest, segment
        latest = max(latest, segment, key=lambda each: each.span[1])
    return None


def true_events(stretches: list[Sample], background: str | None) -> list[Event]:
    """Of one recording. A label that goes on from one stretch to the next is one event."""
    events: list[Event] = []
    latest: dict[str, int] = {}  # each label's place in `events`
    for stretch in stretches:
        start, end = stretch.span
        for label in stretch.labels:
            if label in latest and events[latest[label]].end == start:
                events[latest[label]] = events[latest[label]]._replace(end=end)
            elif label != background:
                latest[label] = len(events)
                events.append(Event(start, end, label))
    return events


def with_window(
    preprocessing: Preprocessing,
    catalog: Catalog,
    given: float | None,
    stored: dict[str, Any] | None = None,
) -> Preprocessing:
    """With the `window` and `background` of a run that trains on this catalog.

    `given` is recipe.window, and `stored` the protocol of a run that resumes.
    """
    if given and not (catalog.background and preprocessing.dense_seconds is None):
        raise InputError(
            "recipe.window needs data.background, and clips that are spread over their segment, "
            "as with recipe.sampling=uniform. Set those, or recipe.window=null."
        )
    if not catalog.background:
        return replace(preprocessing, window=None, background=None)
    window = given or (stored or {}).get("window") or preprocessing.dense_seconds
    window = window or _usual_window(catalog)
    log.info("Each clip spans %.3g s, and has the label at its centre.", window)
    return replace(preprocessing, window=window, background=catalog.background)


def _usual_window(catalog: Catalog) -> float:
    """The power of two nearest to the median event. Folds then mostly agree, and share a cache."""
    lengths = []
    for name, stretches in by_recording(catalog.splits.get("train", [])).items():
        if name in catalog.frames:
            lengths += [e.end - e.start for e in true_events(stretches, catalog.background)]
    if not lengths:
        raise InputError("No training recording that can be read has an event. Check the list.")
    return max(2.0 ** round(math.log2(median(lengths))), SHORTEST_WINDOW)


def usual_seconds(catalog: Catalog, folder_fps: float) -> float | None:
    """The median length of some training videos: the window of a network that has no other."""
    videos, lengths = catalog.splits["train"], []
    for video in videos[:: math.ceil(len(videos) / VIDEOS_TO_MEASURE)]:
        with suppress(VideoError):
            path = catalog.root / video.name
            lengths.append(video_seconds(path, folder_fps, segment=video.segment))
    return median(lengths) if lengths else None


def training_pieces(catalog: Catalog, window: float | None) -> list[Sample]:
    """What an epoch takes one clip from: the training videos, or pieces of their stretches.

    Half a window at each end of a stretch is a piece, whose clips straddle the boundary. So both
    sides of a boundary are sampled alike. Further in, the background has longer pieces, which
    number about half of the events' at most.
    """
    videos = catalog.splits["train"]
    if not window:
        return videos
    pieces = [video for video in videos if video.name not in catalog.frames]  # unreadable
    stretches = [video for video in videos if video.name in catalog.frames]
    gaps = [video for video in stretches if video.labels == (catalog.background,)]
    for event in (video for video in stretches if video.labels != (catalog.background,)):
        pieces += _cut(event, window, _inner_seconds(event, window) / MOST_INNER_PIECES)
    inner_length = sum(_inner_seconds(gap, window) for gap in gaps) / max(len(pieces) / 2, 1)
    # A power of two, so that other folds mostly cut alike.
    inner_length = 2.0 ** math.ceil(math.log2(inner_length)) if inner_length else 0
    for gap in gaps:
        pieces += _cut(gap, window, inner_length)
    return pieces


def _inner_seconds(stretch: Sample, window: float) -> float:
    return max(stretch.span[1] - stretch.span[0] - window, 0)


def _cut(stretch: Sample, window: float, inner_length: float) -> list[Sample]:
    start, end = stretch.span
    inner = round(_inner_seconds(stretch, window) / max(inner_length, window / 2))
    if inner:
        cuts = [start, *np.linspace(start + window / 2, end - window / 2, inner + 1).tolist(), end]
    elif end - start > 0.75 * window:
        cuts = [start, (start + end) / 2, end]
    else:
        cuts = [start, end]
    return [stretch._replace(segment=span) for span in pairwise(cuts)]


def count_steps(seconds: float, frames: int, window: float) -> int:
    """How many windows a recording gets. Each speaks for an equal step of it, around its centre."""
    return max(min(round(STEPS_PER_WINDOW * seconds / window), frames), 1)


def steps_of(catalog: Catalog, window: float) -> list[Sample]:
    """An unlabelled sample for each step of the readable recordings that are to be scored."""
    steps = []
    for name, stretches in by_recording(catalog.splits[catalog.scored]).items():
        start, end = stretches[0].span[0], stretches[-1].span[1]
        # Some of its stretches may have been left out, since a checkpoint was trained on them.
        is_whole = all(a.span[1] == b.span[0] for a, b in pairwise(stretches))
        if name in catalog.frames and is_whole:
            count = count_steps(end - start, catalog.frames[name], window)
            edges = np.linspace(start, end, count + 1).tolist()
            steps += [Sample(name, None, segment=span) for span in pairwise(edges)]
    return steps
