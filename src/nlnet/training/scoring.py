"""The result files that are written from a network's predictions."""

import logging
import platform
from collections import defaultdict
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import torch

from nlnet.data.recordings import STEPS, by_recording, true_events
from nlnet.data.samples import Catalog, names_of
from nlnet.files import as_csv, write_whole
from nlnet.inference.events import find_events
from nlnet.models.build import summarise
from nlnet.runs.events import Recording, event_metrics, save_events
from nlnet.runs.intervals import interval
from nlnet.runs.records import Record, Result
from nlnet.training.callbacks.failures import check_failures
from nlnet.version import __version__

log = logging.getLogger(__name__)

_PACKAGES = ("torch", "torchvision", "pytorch-lightning", "av", "timm", "transformers")


def write_scores(
    folder: Path,
    module: Any,
    catalog: Catalog,
    record: Record,
    unreadable_in_training: dict[str, str] | None = None,
) -> Result:
    """Write what a tested `VideoClassifier` predicted. Returns the run's result."""
    data, name = module.trainer.datamodule, catalog.scored
    failures = {"train": unreadable_in_training or {}}
    failures["val"] = module.val.unreadable(data.splits.get("val"))
    if not catalog.has_score:
        _write_skipped(folder, catalog, failures)
        return _without_score(module, record)

    split = data.splits[name]
    failures[name] = module.test.unreadable(split)
    _write_skipped(folder, catalog, failures)
    check_failures(failures[name], len(split.videos), len(split.videos), name)

    scores = module.test.scores(split)
    scores.save(folder)
    metrics = scores.metrics()
    listed = len(catalog.listed(name))
    figures: dict[str, Any] = {
        "video_top1": metrics.get("top1"),
        "video_top5": metrics.get("top5"),
        "video_map": metrics.get("map"),
        "video_mean_class": metrics.get("mean_class"),
        "video_interval": interval([scores], metric="map" if scores.multi_label else "top1"),
        "chance": scores.chance(),
        "uneven_classes": scores.uneven(),
        "groups": len(set(scores.groups or ())),
        "videos_listed": listed,
        # data.allow_missing declares that the videos present are the data set.
        "videos_expected": len(split.videos) if data.options.allow_missing else listed,
        "videos_scored": len(scores.videos),
        "videos_left_out": catalog.left_out.get(name, 0),
    }
    if catalog.background:
        recordings = _recordings(module, catalog)
        save_events(folder, recordings)
        figures |= event_metrics(recordings)
        figures["recordings_scored"] = len(recordings)
        figures["recordings_listed"] = len(names_of(catalog.listed(name)))
    return Result.model_validate(dict(_without_score(module, record)) | figures)


def _recordings(module: Any, catalog: Catalog) -> list[Recording]:
    """Those of the scored split of which every window was read."""
    split, model = module.trainer.datamodule.splits.get(STEPS), module.model
    by_video = defaultdict(list)
    for position, step in enumerate(split.videos if split else []):
        by_video[step.name].append(module.windows.probabilities.get(position))

    recordings = []
    for name, stretches in by_recording(catalog.splits[catalog.scored]).items():
        if by_video[name] and all(p is not None for p in by_video[name]):
            start, end = stretches[0].span[0], stretches[-1].span[1]
            true = true_events(stretches, catalog.background)
            predicted = find_events(np.stack(by_video[name]), start, end, model)
            group = stretches[0].group or name
            recordings.append(Recording(name, start, end, group, true, predicted))
    return recordings


def _write_skipped(folder: Path, catalog: Catalog, failures: dict[str, dict[str, str]]) -> None:
    rows = []
    for split, reasons in failures.items():
        rows += [(video, split, reason) for video, reason in reasons.items()]
    for split, missing in catalog.missing.items():
        rows += [(video.id, split, "missing") for video in missing]
    if rows:
        write_whole(folder / "skipped.csv", as_csv([("video", "split", "reason"), *rows]))
        log.warning("skipped.csv lists %d missing or unreadable videos.", len(rows))


def _without_score(module: Any, record: Record) -> Result:
    model, device = module.model, module.trainer.strategy.root_device
    crop = model.spec.train_crop or model.preprocessing.test_size
    layers = summarise(model.spec, model.preprocessing.frames, crop)
    versions = {"python": platform.python_version(), "nlnet": __version__}
    versions |= {package: version(package) for package in _PACKAGES}
    return Result(
        video_top1=None,
        video_top5=None,
        video_map=None,
        videos_listed=0,
        videos_expected=0,
        videos_scored=0,
        class_names=model.class_names,
        parameters=sum(layer.parameters for layer in layers),
        multiply_adds=sum(layer.multiply_adds for layer in layers),
        device=torch.cuda.get_device_name(device) if device.type == "cuda" else device.type,
        versions=versions,
        **dict(record),
    )
