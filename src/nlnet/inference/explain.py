"""Scoring a split again under each intervention, from one decoding of each video."""

import logging
import math
import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import dropwhile, islice
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader

from nlnet.console import progress
from nlnet.data.catalog.choose import check_kind_of_labels, list_videos
from nlnet.data.clips import Views
from nlnet.data.datasets import EvaluationItem, EvaluationViews, Split
from nlnet.data.samples import Sample
from nlnet.errors import InputError
from nlnet.inference.interventions import (
    Unavailable,
    Uniform,
    WithinFrame,
    share_of_output,
    weight_figures,
)
from nlnet.inference.views import PIXELS_PER_PASS, finite, pool_logits
from nlnet.models.base import VideoModel, block_key
from nlnet.options.schema import DataOptions
from nlnet.runs.intervals import interval
from nlnet.runs.scores import Scores

log = logging.getLogger(__name__)

ALL_BLOCKS = "all blocks"
STAND_INS = {"off": nn.Identity, "uniform weights": Uniform, "cut to the frame": WithinFrame}
ORDERS = ("frames reversed", "frames shuffled")
PAIRS = 16  # of queries, drawn for each block in each pass
MOST_CLIPS = 32  # in a pass, which small videos share
WORKERS = 2  # keep up, since each video that they decode is scored many times


@dataclass
class Row:
    """An intervention and what came of it, in percent. One with a `note` was skipped."""

    block: str  # the layer that it follows, ALL_BLOCKS, or "" where no block is touched
    intervention: str
    note: str = ""
    stand_ins: dict[str, nn.Module] = field(default_factory=dict)  # by the key of their block
    score: float | None = None
    change: float | None = None
    interval: tuple[float, float] | None = None
    answers_changed: int | None = None
    loss: float | None = None


@dataclass
class Explanation:
    split: str
    listed: int  # videos, of which some may be missing or unreadable
    scores: Scores  # as trained
    rows: list[Row]  # the first is the network as trained
    figures: dict[str, dict[str, float]]  # by block
    notes: dict[str, str]  # why a block has no figures of its weights

    @property
    def metric(self) -> str:
        return "map" if self.scores.multi_label else "top1"


class Intervened:
    """A network under each intervention of `rows`. It adds up its blocks' figures in `totals`."""

    def __init__(self, model: VideoModel) -> None:
        self.model, self.spec, self.preprocessing = model, model.spec, model.preprocessing
        self.device = next(model.parameters()).device
        self.blocks = {place: model.non_local[block_key(place)] for place in model.spec.places}
        self.chain = list(model.with_blocks(model.layers()))
        self.read = math.ceil(self.preprocessing.frames / self.spec.frame_step)  # frames of a clip
        pixels = self.preprocessing.frames * self.preprocessing.test_size**2
        self.clips_per_pass = min(max(PIXELS_PER_PASS // pixels, 1), MOST_CLIPS)
        self.rng, self.notes = np.random.default_rng(0), dict[str, str]()
        self.totals: dict[tuple[str, str], np.ndarray] = defaultdict(lambda: np.zeros(2))
        self.rows = self._plan()

    def scores(self, videos: list[tuple[str, Views]]) -> Iterator[Tensor]:
        """What `score_views` gives for each named video, in each row that runs: [rows, classes]."""
        remaining = ((name, clip) for name, views in videos for clip in views.cut())
        logits = []
        while some := list(islice(remaining, self.clips_per_pass)):
            names, clips = zip(*some, strict=True)
            pixels = torch.stack(clips).to(self.device)
            logits.append(self.logits(self.preprocessing.normalise(pixels), names).float())
        for each in torch.cat(logits).chunk(len(videos)) if videos else ():
            yield pool_logits(self.spec, each)

    def order(self, intervention: str, video: str) -> np.ndarray:
        """Of the frames that the network reads. A video's shuffle follows from its name alone."""
        order = np.arange(self.read)
        if intervention == "frames reversed":
            return order[::-1]
        rng = np.random.default_rng(zlib.crc32(video.encode(errors="replace")))
        while (np.diff(order) > 0).all():
            rng.shuffle(order)
        return order

    def logits(self, clips: Tensor, videos: Sequence[str]) -> Tensor:
        """[B, 3, T, H, W], and the name of each one's video -> [B, rows that run, classes]."""
        as_trained, inputs, shares = self._watch(clips)
        for place, block in self.blocks.items():
            figures = {"share": shares[block_key(place)]}
            if place not in self.notes:
                figures |= weight_figures(block, inputs[block_key(place)], PAIRS, self.rng)
            for name, values in figures.items():
                found = values[values.isfinite()]
                self.totals[place, name] += found.sum().item(), len(found)

        logits = [as_trained]
        for row in self.rows[1:]:
            if row.stand_ins and self.can_resume:
                logits.append(self._resume(inputs, row.stand_ins))
            elif row.stand_ins:
                logits.append(self._rerun(clips, row.stand_ins))
            elif not row.note:
                orders = np.stack([self.order(row.intervention, video) for video in videos])
                logits.append(self.model(self._reorder(clips, orders)))
        return torch.stack(logits, 1)

    def _watch(self, clips: Tensor) -> tuple[Tensor, dict[str, Tensor], dict[str, Tensor]]:
        """Logits, and each block's input and share. It copies, since layers may work in place."""
        inputs, shares, hooks = {}, {}, []
        for key, block in self.model.non_local.items():

            def before(_: nn.Module, given: Any, key: str = key) -> None:
                inputs[key] = given[0].clone()

            def after(_: nn.Module, given: Any, z: Tensor, key: str = key) -> None:
                shares[key] = share_of_output(inputs[key], z)

            hooks += [block.register_forward_pre_hook(before), block.register_forward_hook(after)]
        logits = self.model(clips.clone())
        for hook in hooks:
            hook.remove()
        return logits, inputs, shares

    def _resume(self, inputs: dict[str, Tensor], stand_ins: dict[str, nn.Module]) -> Tensor:
        """Only the layers from the first changed block on."""
        first = next(key for key in inputs if key in stand_ins)
        x, named = inputs[first].clone(), {f"non_local.{k}": v for k, v in stand_ins.items()}
        for name, layer in dropwhile(lambda link: link[0] not in named, self.chain):
            x = named.get(name, layer)(x)
        return self.model.head(x)

    def _rerun(self, clips: Tensor, stand_ins: dict[str, nn.Module]) -> Tensor:
        blocks = self.model.non_local
        self.model.non_local = nn.ModuleDict(dict(blocks.items()) | stand_ins)
        logits = self.model(clips.clone())
        self.model.non_local = blocks
        return logits

    def _reorder(self, clips: Tensor, orders: np.ndarray) -> Tensor:
        """Move the frames that the network reads. The slots between them hold only copies."""
        step, frames = self.spec.frame_step, clips.movedim(1, -1)  # [B, T, H, W, 3]
        slots = torch.from_numpy(step * orders.repeat(step, 1)[:, : frames.shape[1]])
        pairs = zip(frames, slots.to(self.device), strict=True)
        return torch.stack([clip.index_select(0, order) for clip, order in pairs]).movedim(-1, 1)

    def _plan(self) -> list[Row]:
        """Find out on a clip of noise what this network and its blocks can do."""
        shape = 1, 3, self.preprocessing.frames, *[self.preprocessing.test_size] * 2
        noise = torch.from_numpy(self.rng.standard_normal(shape, np.float32))
        logits, inputs, _ = self._watch(noise.to(self.device))
        # A backbone's own `forward` may do more than run its layers.
        try:
            again = self._resume(inputs, dict(self.model.non_local.items())) if inputs else logits
            self.can_resume = torch.allclose(again, logits, rtol=1e-5, atol=1e-7)
        except RuntimeError:
            self.can_resume = False

        rows = [Row("", "as trained")]
        for place, block in self.blocks.items():
            x = inputs[block_key(place)]
            try:
                weight_figures(block, x.clone(), 1, self.rng)
            except Unavailable as why:
                self.notes[place] = str(why)
            rows += [_try(place, name, block, x) for name in STAND_INS]
        for name in STAND_INS if len(self.blocks) > 1 else ():
            each = [row for row in rows if row.intervention == name]
            joint = {key: module for row in each for key, module in row.stand_ins.items()}
            rows.append(Row(ALL_BLOCKS, name, "" if joint else each[0].note, joint))
        note = "the network reads one frame" if self.read == 1 else ""
        return rows + [Row("", name, note) for name in ORDERS]


def _try(place: str, intervention: str, block: nn.Module, x: Tensor) -> Row:
    try:
        stand_in = STAND_INS[intervention](block, x)
        if stand_in(x.clone()).shape != x.shape:
            raise Unavailable("the result has another shape")
    except Unavailable as why:
        return Row(place, intervention, str(why))
    except (RuntimeError, ValueError, IndexError, AssertionError) as error:  # as for a fixed T
        if type(block).__module__.startswith("nlnet."):
            raise
        return Row(place, intervention, f"it fails: {' '.join(str(error).split())[:100]}")
    return Row(place, intervention, stand_ins={block_key(place): stand_in})


@torch.no_grad()
def explain(model: VideoModel, data: DataOptions, origin: dict[str, Any]) -> Explanation:
    """`origin` is the checkpoint's, so that no video that it was trained on is scored."""
    catalog = list_videos(data, "evaluate", origin)
    check_kind_of_labels(catalog, data, model.spec.multi_label)
    split = Split.of(catalog, catalog.scored, model.class_names, data.folder_fps)
    network, count = Intervened(model), len(split.videos)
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
    figures: dict[str, dict[str, float]] = {place: {} for place in network.blocks}
    for (place, name), (total, values) in network.totals.items():
        if values:
            figures[place][name] = float(total / values)
    listed = len(catalog.listed(catalog.scored))
    found = Explanation(catalog.scored, listed, every[0], network.rows, figures, network.notes)
    for row, changed in zip(tried, every, strict=True):
        _compare(row, changed, every[0], found.metric)
    return found


def _read(split: Split, network: Intervened, workers: int) -> Iterator[list[tuple[Sample, Views]]]:
    """The readable videos, as many at a time as fill a pass."""
    pre, count, failures = network.preprocessing, len(split.videos), 0
    together = max(network.clips_per_pass // (pre.test_clips * pre.test_crops), 1)
    loader = DataLoader(
        EvaluationViews(split, pre, network.spec.frame_step),
        batch_size=together,
        sampler=range(count),
        num_workers=workers,
        collate_fn=_as_arrays,
        prefetch_factor=1 if workers else None,  # a video's views can be 80 MB
    )
    for items in progress(
        loader, len(loader), "Explaining", "batches" if together > 1 else "videos"
    ):
        batch = []
        for position, arrays, failure in items:
            if failure is None:
                views = Views(
                    torch.from_numpy(arrays[0]), torch.from_numpy(arrays[1]), pre.test_crops
                )
                batch.append((split.videos[position], views))
                continue
            log.warning("Leaving out %s: %s", split.videos[position].id, failure)
            if (failures := failures + 1) > count / 5:
                raise InputError(
                    f"Over a fifth of the {count} videos cannot be read. "
                    "`nlnet check-data` with the same options lists them."
                )
        yield batch


def _as_arrays(items: list[EvaluationItem]) -> list[tuple]:
    """A worker hands each tensor over as a file, which takes longer than scoring a small video."""
    return [
        (i, views and (views.frames.numpy(), views.clips.numpy()), why)
        for i, views, why, *_ in items
    ]


def _compare(row: Row, scores: Scores, as_trained: Scores, metric: str) -> None:
    row.score, row.loss = scores.metrics()[metric], scores.loss()
    if scores is not as_trained:
        row.change = row.score - as_trained.metrics()[metric]
        row.interval = interval([scores], [as_trained], metric)
        ours, theirs = (
            s.probabilities > 0.5 if s.multi_label else s.probabilities.argmax(1)[:, None]
            for s in (scores, as_trained)
        )
        row.answers_changed = int((ours != theirs).any(1).sum())
