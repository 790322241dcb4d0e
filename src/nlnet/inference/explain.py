"""Scoring a split again under each intervention, from one decoding of each video."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from nlnet.console import progress
from nlnet.data.catalog.choose import check_kind_of_labels, list_videos
from nlnet.data.catalog.stored import splits_of_checkpoint
from nlnet.data.clips import Views
from nlnet.data.datasets import EvaluationViews, Split
from nlnet.data.loader import Loader, explaining_worker_failures
from nlnet.data.samples import Sample
from nlnet.errors import InputError
from nlnet.inference.interventions import IntervenedNetwork, Intervention
from nlnet.inference.views import finite
from nlnet.models.base import VideoModel
from nlnet.options.schema import DataOptions
from nlnet.runs.intervals import interval
from nlnet.runs.scores import Scores
from nlnet.spawning import worker_context

log = logging.getLogger(__name__)

WORKERS = 2  # few, since each video that they decode is scored many times


@dataclass
class Explanation:
    split: str
    listed: int  # videos, of which some may be missing or unreadable
    metric: str  # "top1" or "map"
    scores: Scores  # as trained
    rows: list[Intervention]  # the first is the network as trained
    statistics: dict[str, dict[str, float]]  # by block
    notes: dict[str, str]  # why a block has no statistics of its weights


@torch.no_grad()
@explaining_worker_failures()
def explain(model: VideoModel, data: DataOptions, origin: dict[str, Any]) -> Explanation:
    """`origin` is the checkpoint's, so that no video that it was trained on is scored."""
    catalog = list_videos(data, "evaluate", origin, splits_of_checkpoint(origin))
    check_kind_of_labels(catalog, data, model.spec.multi_label)
    split = Split.of(catalog, catalog.scored, model.class_names, data.folder_fps)
    network, count = IntervenedNetwork(model), len(split.videos)
    tried = [row for row in network.rows if not row.note]
    probabilities = np.empty((len(tried), count, len(model.class_names)), np.float32)
    videos: list[Sample] = []
    for batch in _read(split, network, WORKERS if data.workers is None else data.workers):
        scores = network.scores([(video.id, views) for video, views in batch])
        for (video, _), each in zip(batch, scores, strict=True):
            probabilities[:, len(videos)] = finite(each).cpu().numpy()
            videos.append(video)

    names, groups = [video.id for video in videos], [video.group for video in videos]
    targets = np.array([split.target(video).numpy() for video in videos], dtype=int)
    every = [
        Scores(names, model.class_names, p[: len(names)], targets, groups) for p in probabilities
    ]
    statistics: dict[str, dict[str, float]] = {place: {} for place in network.blocks}
    for (place, name), (total, values) in network.totals.items():
        if values:
            statistics[place][name] = float(total / values)
    metric = "map" if every[0].multi_label else "top1"
    for row, changed in zip(tried, every, strict=True):
        _compare(row, changed, every[0], metric)
    listed = len(catalog.listed(catalog.scored))
    return Explanation(
        catalog.scored, listed, metric, every[0], network.rows, statistics, network.notes
    )


def _read(
    split: Split, network: IntervenedNetwork, workers: int
) -> Iterator[list[tuple[Sample, Views]]]:
    """The readable videos, as many at a time as fill a forward pass."""
    pre, count, failures = network.preprocessing, len(split.videos), 0
    together = max(network.clips_per_pass // (pre.test_clips * pre.test_crops), 1)
    loader = Loader(
        EvaluationViews(split, pre, network.spec.frame_step),
        batch_size=together,
        sampler=range(count),
        num_workers=workers,
        collate_fn=list,
        multiprocessing_context=worker_context() if workers else None,
        prefetch_factor=1 if workers else None,  # a video's views can be 80 MB
    )
    unit = "batches" if together > 1 else "videos"
    for items in progress(loader, len(loader), "Explaining", unit):
        batch = []
        for position, views, failure in items:
            if failure is None:
                batch.append((split.videos[position], views))
                continue
            log.warning("Leaving out %s: %s", split.videos[position].id, failure)
            failures += 1
            if failures > count / 5:
                raise InputError(
                    f"Over a fifth of the {count} videos cannot be read. "
                    "`nlnet check-data` with the same options lists them."
                )
        yield batch


def _compare(row: Intervention, scores: Scores, as_trained: Scores, metric: str) -> None:
    row.score, row.loss = scores.metrics()[metric], scores.loss()
    if scores is not as_trained:
        row.change = row.score - as_trained.metrics()[metric]
        row.interval = interval([scores], [as_trained], metric)
        ours, theirs = (
            s.probabilities > 0.5 if s.multi_label else s.probabilities.argmax(1)[:, None]
            for s in (scores, as_trained)
        )
        row.answers_changed = int((ours != theirs).any(1).sum())
