"""Times the parts of a short run, from which a sweep estimates its whole length.

A video is slow only the first time, when it is decoded or its features are extracted into the
cache. So a few are read twice, and the run then trains on those alone.
"""

import json
import random
from collections.abc import Callable
from dataclasses import replace
from itertools import cycle, islice, pairwise
from pathlib import Path
from statistics import fmean, median
from time import perf_counter
from typing import Any, NamedTuple

import torch
from pytorch_lightning import Callback
from torch.utils.data import DataLoader

from nlnet.data.order import Position
from nlnet.data.samples import Sample
from nlnet.training.callbacks.checkpoint import between_steps
from nlnet.training.datamodule import count_workers
from nlnet.training.extraction import FeatureData
from nlnet.training.predictions import Predictions

LEAST_STEPS, ENOUGH_SECONDS = 6, 2  # after both of which it ends the training
SCORED_BATCHES = 3
SAMPLE = "sample"  # the split of the few videos that are scored


class Timing(NamedTuple):
    """In seconds, but for the last three."""

    step: float
    view: float  # to read and score one
    first_clip: float  # what a training clip takes beyond that, if the cache lacks it
    first_view: float
    timed: float  # the part of this run that went into these figures
    on_features: bool
    clips: int  # in a whole epoch, to which a long recording gives several
    windows: int  # that are scored besides, along whole recordings


class Stopwatch(Callback):
    """Writes a `Timing` to `file`. Runs with one `seed` read the same videos."""

    def __init__(self, file: str, seed: int) -> None:
        self.file, self.seed = Path(file), seed
        self.step_ends: list[float] = []

    def setup(self, trainer: Any, module: Any, stage: str) -> None:
        """Before Lightning starts the loader's workers, which would fill the cache."""
        if stage != "fit":
            return
        began, data = perf_counter(), trainer.datamodule
        self.workers = max(count_workers(data.options.workers, trainer), 1)
        self.counts = {name: len(split.videos) for name, split in data.splits.items()}
        options, data.options = data.options, data.options.model_copy(update={"workers": 0})
        module.to(trainer.strategy.root_device).eval()
        with torch.no_grad():
            self._read_clips(trainer, data)
            self._score_views(trainer, data, module)
        module.train()
        data.options = options
        self.timed = perf_counter() - began

    def _read_clips(self, trainer: Any, data: Any) -> None:
        split, batch = data.splits["train"], data.plan.batch
        clips = batch.clips_per_pass * trainer.world_size
        split.videos = _repeated(self._sample(split.videos, clips), clips)
        first, again = self._read_twice(data.training_loader(Position()), 1)
        self.first_clip = first / len(set(split.videos))
        self.least_step = again * batch.passes / self.workers  # A few steps are read ahead.
        split.videos = _repeated(split.videos, trainer.max_steps * clips * batch.passes)

    def _score_views(self, trainer: Any, data: Any, module: Any) -> None:
        split, views = data.splits[data.scored], data.preprocessing
        views_per_video = views.test_clips * views.test_crops

        def loader(videos: list[Sample]) -> DataLoader:
            data.splits[SAMPLE] = replace(split, videos=videos)
            return data.evaluation_loader(SAMPLE, views, 1.0)

        list(loader(split.videos[:1]))  # which the run's own test will then find in the cache
        few = self._sample(split.videos, SCORED_BATCHES)
        self.first_view = self._read_twice(loader(few), len(few))[0] / len(few) / views_per_video

        seconds, began = [], perf_counter()
        for batch in islice(loader(_repeated(few, len(split.videos))), SCORED_BATCHES):
            read = perf_counter()
            batch = trainer.strategy.batch_to_device(batch)
            Predictions().add(batch, module.network.score)
            each = (read - began) / self.workers + _now(module) - read
            seconds.append(each / max(len(batch.positions), 1))
            began = perf_counter()
        self.view = median(seconds) / views_per_video / trainer.world_size
        del data.splits[SAMPLE]

    def _sample(self, videos: list[Sample], count: int) -> list[Sample]:
        """Of different files."""
        rng = random.Random(self.seed)
        by_file = {video.name: video for video in rng.sample(videos, min(20 * count, len(videos)))}
        return list(by_file.values())[:count]

    def _read_twice(self, loader: Any, batches: int) -> tuple[float, float]:
        """The seconds that these batches take only the first time, and those of every time."""
        items = [item for batch in islice(loader.batch_sampler, batches) for item in batch]
        # The data set decodes, as workers do side by side. The loader also extracts features.
        decoding = _seconds(lambda: [loader.dataset[item] for item in items])
        loading = _seconds(lambda: list(islice(loader, batches)))
        again = _seconds(lambda: list(islice(loader, batches)))
        extracting = max(loading - max(decoding, again), 0)
        return extracting + max(decoding - again, 0) / self.workers, again

    def on_train_batch_end(self, trainer: Any, module: Any, *_: Any) -> None:
        if between_steps(trainer):
            ends = self.step_ends
            ends.append(_now(module))
            is_enough = len(ends) >= LEAST_STEPS and ends[-1] - ends[0] > ENOUGH_SECONDS
            trainer.should_stop = trainer.strategy.reduce_boolean_decision(is_enough, all=False)

    def on_train_end(self, trainer: Any, module: Any) -> None:
        steps = [end - start for start, end in pairwise(self.step_ends)]
        step = fmean(steps[len(steps) // 3 :])  # The first ones choose kernels and claim memory.
        data = trainer.datamodule
        windows = sum(n for name, n in self.counts.items() if name not in ("train", "val", "test"))
        timing = Timing(
            step=max(step, self.least_step),
            view=self.view,
            first_clip=self.first_clip,
            first_view=self.first_view,
            timed=self.timed + step * len(self.step_ends),
            on_features=isinstance(data, FeatureData),
            clips=self.counts["train"],
            windows=windows,
        )
        if trainer.is_global_zero:
            self.file.write_text(json.dumps(timing._asdict()), "utf-8")


def _repeated(videos: list[Sample], count: int) -> list[Sample]:
    return list(islice(cycle(videos), count))


def _seconds(work: Callable[[], object]) -> float:
    began = perf_counter()
    work()
    return perf_counter() - began


def _now(module: Any) -> float:
    """Once a GPU has caught up."""
    if module.device.type == "cuda":
        torch.cuda.synchronize(module.device)
    return perf_counter()
