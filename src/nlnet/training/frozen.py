"""Frozen layers that run once on each clip, for `recipe.clips_per_video`.

A loader gives a clip's features if the cache has them, and else its pixels. The network then runs
on one clip at a time, so that the result is the same whatever the cache holds.
"""

import hashlib
from collections.abc import Iterable
from importlib.metadata import version
from pathlib import Path

import torch
from torch import Tensor

from nlnet.data import clips
from nlnet.data.datasets import Batch, EvaluationBatch
from nlnet.data.feature_cache import FeatureCache
from nlnet.inference.views import pool_logits
from nlnet.models.base import VideoModel
from nlnet.models.build import is_ours
from nlnet.options.resolve import RunPlan, accelerator

READERS = ("clips.py", "datasets.py", "sampling.py", "transforms.py", "video/*.py")


def cache_for(model: VideoModel, plan: RunPlan) -> FeatureCache | None:
    """None if the frozen layers never see a clip twice, or cannot be run by themselves."""
    recipe, spec = plan.options.recipe, model.spec
    repeats = recipe.clips_per_video and not recipe.batch_transforms
    if not (repeats and model.frozen_prefix and is_ours(spec.arch)):
        return None
    layers = dict(model.with_blocks(model.layers()))
    weights = [w for name in model.frozen_prefix for w in layers[name].state_dict().values()]
    # Researchers edit code. The layers' is told by their response, and the loader's by its source.
    shape = plan.preprocessing.frames, recipe.crop, recipe.crop, 3
    noise = torch.randint(256, shape, dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    tensors = _digest(map(_as_bytes, [*weights, _compute(model, noise)]))
    folder = Path(clips.__file__).parent
    source = _digest(path.read_bytes() for part in READERS for path in sorted(folder.glob(part)))
    libraries = [version(name) for name in ("torch", "torchvision", "av", "pillow")]
    return FeatureCache().within(tensors, source, libraries, accelerator(plan.options.trainer))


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
    is_enough = (
        torch.is_autocast_enabled(x.device.type)
        and torch.get_autocast_dtype(x.device.type) == x.dtype
    )
    return x if is_enough else x.float()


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
