"""A network's predictions on a split, and the result files that are written from them."""

import logging
import platform
from dataclasses import asdict, dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import torch

from nlnet.data.datasets import EvaluationBatch, Split
from nlnet.data.feature_cache import FeatureCache
from nlnet.data.samples import Catalog
from nlnet.errors import InputError
from nlnet.files import as_csv, write_whole
from nlnet.inference.views import score_videos
from nlnet.models.base import VideoModel
from nlnet.models.build import summarise
from nlnet.runs.identity import OUR_SOURCE, our_source
from nlnet.runs.intervals import interval
from nlnet.runs.records import Result
from nlnet.runs.scores import Scores
from nlnet.training.callbacks.failures import check_failures
from nlnet.training.frozen import score_video
from nlnet.training.processes.launch import merge_processes

log = logging.getLogger(__name__)

_PACKAGES = ("nlnet", "torch", "torchvision", "pytorch-lightning", "av")
# Read on import, since the files may be edited while a run goes on.
_VERSIONS = {"python": platform.python_version(), OUR_SOURCE: our_source()}


@dataclass
class Predictions:
    """Each video's class probabilities, or why it was unreadable, by position in the split."""

    probabilities: dict[int, np.ndarray] = field(default_factory=dict)
    failures: dict[int, str] = field(default_factory=dict)

    def add(
        self, model: VideoModel, batch: EvaluationBatch, cache: FeatureCache | None = None
    ) -> None:
        self.failures |= batch.failures
        if batch.positions:
            if cache:
                scores = score_video(model, batch, cache)
            else:
                assert batch.views is not None
                scores = score_videos(model, batch.views, len(batch.positions))
            probabilities = scores.cpu().numpy()
            if not np.isfinite(probabilities).all():
                raise InputError(
                    "The network's scores are not finite. Use trainer.precision=32-true, "
                    "or train again with a lower recipe.lr."
                )
            self.probabilities.update(zip(batch.positions, probabilities, strict=True))

    def gather(self) -> None:
        self.probabilities = merge_processes(self.probabilities)
        self.failures = merge_processes(self.failures)

    def scores(self, split: Split) -> Scores:
        videos = [split.videos[position] for position in self.probabilities]
        shape = len(videos), len(split.class_numbers)  # which an empty list does not tell
        return Scores(
            videos=[video.id for video in videos],
            class_names=list(split.class_numbers),
            probabilities=np.array(list(self.probabilities.values())).reshape(shape),
            targets=np.array([split.target(video).numpy() for video in videos], dtype=int),
            groups=[video.group for video in videos],
        )

    def unreadable(self, split: Split) -> dict[str, str]:
        return {split.videos[position].id: why for position, why in self.failures.items()}


def write_scores(
    folder: Path,
    module: Any,
    catalog: Catalog,
    facts: dict[str, Any],
    unreadable_in_training: dict[str, str] | None = None,
) -> Result:
    """Write what a tested `VideoClassifier` predicted. Returns the result, which holds `facts`."""
    model, data, name = module.model, module.trainer.datamodule, catalog.scored
    split = data.splits[name]
    failures = {"train": unreadable_in_training or {}}
    failures["val"] = module.val.unreadable(data.splits.get("val"))
    failures[name] = module.test.unreadable(split)
    rows = [(video, part, why) for part, bad in failures.items() for video, why in bad.items()]
    rows += [(v.id, part, "missing") for part, gone in catalog.missing.items() for v in gone]
    if rows:
        write_whole(folder / "skipped.csv", as_csv([("video", "split", "reason"), *rows]))
        log.warning("skipped.csv lists %d missing or unreadable videos.", len(rows))
    check_failures(failures[name], len(split.videos), len(split.videos), name)

    scores = module.test.scores(split)
    scores.save(folder)
    metrics, device = scores.metrics(), module.trainer.strategy.root_device
    crop = model.spec.train_crop or model.preprocessing.test_size
    layers = summarise(model.spec, model.preprocessing.frames, crop)
    listed = len(catalog.listed(name))
    return Result(
        video_top1=metrics.get("top1"),
        video_top5=metrics.get("top5"),
        video_map=metrics.get("map"),
        video_mean_class=metrics.get("mean_class"),
        video_interval=interval([scores], metric="map" if scores.multi_label else "top1"),
        chance=scores.chance(),
        uneven_classes=scores.uneven(),
        groups=len(set(scores.groups or ())),
        videos_listed=listed,
        # data.allow_missing declares that the videos present are the data set.
        videos_expected=len(split.videos) if data.options.allow_missing else listed,
        videos_scored=len(scores.videos),
        protocol={"split": name, **asdict(model.preprocessing)},
        class_names=model.class_names,
        parameters=sum(layer.parameters for layer in layers),
        multiply_adds=sum(layer.multiply_adds for layer in layers),
        data_digests=catalog.digests(),
        folds_digest=catalog.folds_digest() if data.options.folds else None,
        device=torch.cuda.get_device_name(device) if device.type == "cuda" else device.type,
        versions=_VERSIONS | {p: version(p) for p in _PACKAGES},
        **{key: value for key, value in facts.items() if key != "protocol"},
    )
