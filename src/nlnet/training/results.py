"""From a split's scores to predictions.csv, skipped.csv, result.json and the closing lines."""

import logging
import platform
from dataclasses import asdict, dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from nlnet.data.datasets import Split
from nlnet.data.samples import Catalog, Sample
from nlnet.files import as_csv, write_whole
from nlnet.models.resnet import VideoResNet
from nlnet.models.summary import summarise
from nlnet.options.schema import DataOptions
from nlnet.runs.folder import write_result
from nlnet.training.callbacks.failures import check_failures
from nlnet.training.scoring import Scores

log = logging.getLogger(__name__)

_PACKAGES = ("nlnet", "torch", "torchvision", "pytorch-lightning", "av")


@dataclass
class Exam:
    """The videos that give the final score."""

    name: str  # "val" or "test"
    split: Split
    missing: dict[str, list[Sample]]  # of every split
    allow_missing: bool
    data_digests: dict[str, str]  # a short name for each split's videos and labels

    @classmethod
    def of(cls, catalog: Catalog, data: DataOptions, class_names: list[str]) -> "Exam":
        name = catalog.scored
        split = Split.of(catalog, name, class_names, data.folder_fps)
        return cls(name, split, catalog.missing, data.allow_missing, catalog.digests())

    def counts(self, scores: Scores) -> dict[str, int]:
        present = len(self.split.videos)
        listed = present + len(self.missing.get(self.name, []))
        return {
            "videos_listed": listed,
            # data.allow_missing declares that the videos present are the data set.
            "videos_expected": present if self.allow_missing else listed,
            "videos_scored": len(scores.probabilities),
        }


def write_outcome(
    folder: Path,
    model: VideoResNet,
    exam: Exam,
    scores: Scores,
    details: dict[str, Any],
    earlier_failures: dict[str, dict[str, str]],
) -> dict[str, Any]:
    """Write the tables, and return the contents of result.json, which include `details`.

    `earlier_failures` are those of training, by split.
    """
    videos = exam.split.videos
    unreadable = {videos[position].name: reason for position, reason in scores.failures.items()}
    _write_skipped(folder, exam, earlier_failures | {exam.name: unreadable})
    check_failures(unreadable, len(videos), len(videos), exam.name)

    rows = [_prediction(model, videos[place], p) for place, p in scores.probabilities.items()]
    header = ["video", "label", "predicted", "probability"]
    write_whole(folder / "predictions.csv", as_csv([header, *rows]))
    accuracy = scores.accuracy(exam.split)
    crop = model.spec.train_crop or model.preprocessing.test_size
    layers = summarise(model.spec, model.preprocessing.frames, crop)
    return {
        **{f"video_{name}": accuracy.get(name) for name in ("top1", "top5", "map")},
        **exam.counts(scores),
        "protocol": {"split": exam.name, **asdict(model.preprocessing)},
        "model": asdict(model.spec),
        "class_names": model.class_names,
        "parameters": sum(layer.parameters for layer in layers),
        "multiply_adds": sum(layer.multiply_adds for layer in layers),
        "data_digests": exam.data_digests,
        **details,
        "versions": {"python": platform.python_version()} | {p: version(p) for p in _PACKAGES},
    }


def conclude(folder: Path, result: dict[str, Any]) -> None:
    write_result(folder, result)
    announce(folder, result)


def announce(folder: Path, result: dict[str, Any]) -> None:
    log.info("%s\nRun folder: %s", headline(result), folder)


def device_name(device: torch.device) -> str:
    return torch.cuda.get_device_name(device) if device.type == "cuda" else device.type


def _prediction(model: VideoResNet, video: Sample, probabilities: Tensor) -> list[object]:
    best = int(probabilities.argmax())
    chosen = (probabilities > 0.5).nonzero()[:, 0].tolist() if model.spec.multi_label else [best]
    predicted = ";".join(model.class_names[number] for number in chosen)
    label = ";".join(sorted(video.labels))
    return [video.name, label, predicted, round(probabilities[best].item(), 6)]


def _write_skipped(folder: Path, exam: Exam, failures: dict[str, dict[str, str]]) -> None:
    rows = [(name, split, why) for split, bad in failures.items() for name, why in bad.items()]
    rows += [(v.name, split, "missing") for split, gone in exam.missing.items() for v in gone]
    if rows:
        write_whole(folder / "skipped.csv", as_csv([("video", "split", "reason"), *rows]))
        log.warning("skipped.csv lists %d missing or unreadable videos.", len(rows))


def headline(result: dict[str, Any]) -> str:
    names = {"video_top1": "top-1", "video_map": "mAP"}
    if len(result["class_names"]) > 5:
        names["video_top5"] = "top-5"
    figures = [
        f"{name} {result[key]:.1f}%" for key, name in names.items() if result[key] is not None
    ]
    protocol = result["protocol"]
    return (
        f"Video {', '.join(figures) or 'accuracy unknown'} on {result['videos_scored']} of "
        f"{result['videos_expected']} {protocol['split']} videos "
        f"({protocol['test_clips']}×{protocol['test_crops']} views of "
        f"{protocol['frames']}×{protocol['test_size']}×{protocol['test_size']})."
    )
