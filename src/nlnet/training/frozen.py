"""Freezing the pretrained layers, and caching their features under `recipe.clips_per_video`.

A loader gives a clip's features if the cache has them, and otherwise its pixels. The frozen layers
then run on one clip at a time, so that the result is the same whatever the cache holds.
"""

import hashlib
import logging
from collections.abc import Iterable
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning import Callback, Trainer
from torch import Tensor, nn

from nlnet.data import clips
from nlnet.data.datasets import Batch, EvaluationBatch
from nlnet.data.feature_cache import FeatureCache
from nlnet.inference.views import pool_logits
from nlnet.models.base import VideoModel
from nlnet.models.build import is_ours
from nlnet.options.resolve import RunPlan, accelerator
from nlnet.options.schema import Recipe
from nlnet.training.callbacks.metrics_logger import MetricsLogger

log = logging.getLogger(__name__)

READERS = ("clips.py", "datasets.py", "sampling.py", "transforms.py", "video/*.py")


def freeze_early_layers(model: VideoModel, recipe: Recipe, loaded: set[nn.Parameter]) -> None:
    """Freeze the `loaded` parameters before `recipe.train_from`. New ones always learn."""
    whole = []  # layers with nothing left to learn, which can run in eval mode
    for name, layer in model.with_blocks(model.layers()):
        if not loaded or recipe.train_from in ("conv1", name.partition(".")[0]):
            break
        for parameter in loaded.intersection(layer.parameters()):
            parameter.requires_grad_(False)
        if loaded.issuperset(layer.parameters()):
            whole.append(name)
    model.freeze(() if recipe.frozen_eval is False else whole)


def cache_for(model: VideoModel, plan: RunPlan) -> FeatureCache | None:
    """None if the frozen layers never see a clip twice, or cannot be run by themselves."""
    recipe, spec = plan.options.recipe, model.spec
    if not recipe.clips_per_video:
        return None
    obstacles = {
        "recipe.batch_transforms change the pixels": recipe.batch_transforms,
        "the first layers are not frozen": not model.frozen_prefix,
        "the backbone is your own": not is_ours(spec.arch),
    }
    if obstacle := next(filter(obstacles.get, obstacles), None):
        log.warning(
            "No features are kept, since %s. So every epoch is slow, and "
            "recipe.clips_per_video=null would give it new clips at no cost.",
            obstacle,
        )
        return None
    layers = dict(model.with_blocks(model.layers()))
    weights = [w for name in model.frozen_prefix for w in layers[name].state_dict().values()]
    # The key must notice edited code: the layers' by their output, and the loader's by its source.
    shape = plan.preprocessing.frames, recipe.crop, recipe.crop, 3
    noise = torch.randint(256, shape, dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    tensors = _digest(map(_as_bytes, [*weights, _compute(model, noise)]))
    folder = Path(clips.__file__).parent
    source = _digest(path.read_bytes() for part in READERS for path in sorted(folder.glob(part)))
    libraries = [version(name) for name in ("torch", "torchvision", "av", "pillow")]
    return FeatureCache().within(tensors, source, libraries, accelerator(plan.options.trainer))


class Speed(Callback):
    """Training clips a second, over the micro-batches that came wholly from the cache, if any did.

    Otherwise a sweep's first job, which fills the cache for the others, would look the slowest.
    """

    def __init__(self, metrics: MetricsLogger) -> None:
        self._metrics, self._before, self._seconds, self._clips = metrics, 0.0, 0.0, 0

    def on_train_start(self, *_: Any) -> None:
        self._before = self._metrics.seconds

    def on_train_batch_end(
        self, trainer: Trainer, _: Any, __: Any, batch: Batch, *___: Any
    ) -> None:
        if batch.missing and not any(batch.missing):
            self._seconds += self._metrics.seconds - self._before
            self._clips += len(batch.missing) * trainer.world_size
        self._before = self._metrics.seconds

    def of(self, clips: int) -> float:
        """`clips` are those of the whole run."""
        return self._clips / self._seconds if self._clips else clips / self._metrics.seconds


def _as_bytes(tensor: Tensor) -> bytes:
    return tensor.flatten().view(torch.uint8).numpy().tobytes()


def _digest(parts: Iterable[bytes]) -> str:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part)
    return digest.hexdigest()


def training_features(model: VideoModel, batch: Batch, cache: FeatureCache) -> Tensor:
    """The frozen layers' output [B, C, T, H, W], rounded to bfloat16 to take half the room."""
    pixels = iter(() if batch.clips is None else batch.clips)
    cached = iter(() if batch.features is None else batch.features)
    features = []
    for key, target in zip(batch.missing, batch.require_targets(), strict=True):
        features.append(next(cached) if key is None else _compute(model, next(pixels)).bfloat16())
        if key is not None:
            cache.put(key, {"features": features[-1], "target": target})
    x = torch.stack(features).movedim(-1, 1)
    device = x.device.type
    in_bfloat16 = torch.is_autocast_enabled(device) and torch.get_autocast_dtype(device) == x.dtype
    return x if in_bfloat16 else x.float()


def score_video(model: VideoModel, batch: EvaluationBatch, cache: FeatureCache) -> Tensor:
    """The probabilities [1, classes] of a batch's one video. Its features are not rounded."""
    features = batch.features
    if features is None:
        assert batch.views is not None
        assert batch.missing is not None
        features = torch.stack([_compute(model, view) for view in batch.views.cut()])
        cache.put(batch.missing, {"features": features})
    logits = [model.from_frozen(view[None].movedim(-1, 1)).float() for view in features]
    return pool_logits(model.spec, torch.stack(logits))


def _compute(model: VideoModel, clip: Tensor) -> Tensor:
    """uint8 [T, H, W, 3] -> [T', H', W', C]."""
    return model.through_frozen(model.preprocessing.normalise(clip[None]))[0].movedim(0, -1)
