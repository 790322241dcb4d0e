"""Freezing the pretrained layers, and running a network in two parts: those, and the rest."""

import hashlib
import logging
import math
from collections.abc import Iterable
from pathlib import Path

import torch
from torch import Tensor, nn

from nlnet.data.cache_keys import code_key, make_key
from nlnet.data.clips import Views
from nlnet.inference.views import pool_logits, score_videos
from nlnet.models.base import VideoModel, block_key
from nlnet.models.build import is_ours, summarise
from nlnet.models.streams import Features, Streams
from nlnet.options.schema import Recipe

log = logging.getLogger(__name__)

_THIS_CODE = code_key([Path(__file__)])

Shapes = tuple[tuple[int, ...], ...]  # [C, T, H, W] of each stream


def freeze_early_layers(model: VideoModel, recipe: Recipe, loaded: set[nn.Parameter]) -> None:
    """Freeze the `loaded` parameters before `recipe.train_from`. New ones always learn."""
    fully_frozen = []  # layers with nothing left to learn, which can run in eval mode
    whole = ("conv1", "vit") if model.spec.arch == "vit" else ("conv1",)  # names of all layers
    for name, layer in model.with_blocks(model.layers()):
        stage = name.partition(".")[0]
        if not loaded or recipe.train_from in (*whole, stage, name):
            break
        for parameter in loaded.intersection(layer.parameters()):
            parameter.requires_grad_(False)
        if loaded.issuperset(layer.parameters()):
            fully_frozen.append(name)
    model.freeze(() if recipe.frozen_eval is False else fully_frozen)


def can_train_on_features(model: VideoModel, recipe: Recipe) -> bool:
    """Whether the frozen layers would see the same clips again, and can run by themselves."""
    if not recipe.clips_per_video:
        return False
    if recipe.batch_transforms:
        obstacle = "recipe.batch_transforms change the pixels"
    elif not model.frozen_prefix:
        obstacle = "the first layers are not frozen"
    elif not is_ours(model.spec.arch):
        obstacle = "the backbone is your own"
    else:
        return True
    log.warning(
        "No features are extracted beforehand, since %s. So every epoch is slow, and "
        "recipe.clips_per_video=null would give it new clips at no cost.",
        obstacle,
    )
    return False


class OnPixels:
    """The whole network, for batches of pixels."""

    def __init__(self, model: VideoModel) -> None:
        self.model = model
        self.logits = model.forward

    def prepare(self, clips: Tensor) -> Tensor:
        """uint8 [B, T, H, W, 3] -> what `logits` takes, [B, 3, T, H, W]."""
        return self.model.preprocessing.normalise(clips)

    def score(self, views: Views | Tensor, videos: int) -> Tensor:
        """The probabilities [videos, classes]."""
        assert isinstance(views, Views)
        return score_videos(self.model, views, videos)


class OnFeatures:
    """The layers after the frozen ones, for batches of features."""

    def __init__(self, model: VideoModel) -> None:
        self.model = model
        self.stream_shapes = _stream_shapes(model)

    def prepare(self, features: Tensor) -> Tensor:
        """[B, T, H, W, C] -> what `logits` takes, [B, C, T, H, W]. Packed streams stay [B, L]."""
        return features.movedim(-1, 1)

    def logits(self, features: Tensor) -> Tensor:
        if self.stream_shapes:
            return self.model.from_frozen(_unpack(features, self.stream_shapes[features.shape[1]]))
        return self.model.from_frozen(features)

    def score(self, views: Views | Tensor, videos: int) -> Tensor:
        """The probabilities [videos, classes]."""
        assert isinstance(views, Tensor)
        logits = torch.cat([self.logits(self.prepare(view[None])).float() for view in views])
        return pool_logits(self.model.spec, logits.unflatten(0, (videos, -1)).transpose(0, 1))


class FeatureExtractor:
    """The frozen layers, computing in `dtype` on `device`.

    Make it while the model is still on the CPU.
    """

    def __init__(self, model: VideoModel, device: torch.device, dtype: torch.dtype) -> None:
        self.model = model
        self.device = device
        self.dtype = dtype
        # The layers' code may be a library's, so an edit of it is noticed by what they compute.
        # So is another rounding, as on another processor. A GPU does not round alike each time.
        size = model.spec.train_crop or model.preprocessing.test_size
        shape = (model.preprocessing.frames, size, size, 3)
        generator = torch.Generator().manual_seed(0)
        noise = torch.randint(256, shape, dtype=torch.uint8, generator=generator)
        cpu_dtype = dtype if device.type == "cpu" else torch.float32
        self._probe = _hash_tensors([self._through_layers(noise, cpu_dtype)])

    def __call__(self, clips: Tensor) -> Tensor:
        """uint8 [N, T, H, W, 3] -> [N, T', H', W', C] or packed streams [N, L], on the CPU.

        Kernels round differently in batches of another size. The clips go through one at a time,
        so that their features do not depend on which others were missing from the cache.
        """
        features = [self._through_layers(clip, self.dtype) for clip in clips.to(self.device)]
        stacked = torch.stack(features).cpu().contiguous()
        # Autocast leaves some outputs in float32. Float16 lacks the range to hold those.
        return stacked.bfloat16() if self.dtype == torch.bfloat16 else stacked

    def key(self) -> str:
        """Changes with anything but the clip that features depend on."""
        layers = dict(self.model.with_blocks(self.model.layers()))
        weights: list[Tensor] = []
        for name in self.model.frozen_prefix:
            weights.extend(layers[name].state_dict().values())
        hardware = self.device.type
        if hardware == "cuda":
            hardware = torch.cuda.get_device_name(self.device)
        return make_key(_THIS_CODE, self._probe, _hash_tensors(weights), hardware, self.dtype)

    def _through_layers(self, clip: Tensor, dtype: torch.dtype) -> Tensor:
        """uint8 [T, H, W, 3] -> [T', H', W', C], or [L]."""
        is_mixed = dtype != torch.float32
        with torch.autocast(clip.device.type, dtype if is_mixed else None, enabled=is_mixed):
            x = self.model.through_frozen(self.model.preprocessing.normalise(clip[None]))
        return _pack(x)[0]


def _pack(x: Features) -> Tensor:
    """One tensor for each clip, as the cache holds it: channels last, and two streams in a row."""
    if isinstance(x, Streams):
        return torch.cat([_pack(part).flatten(1) for part in x], 1)
    return x.movedim(1, -1)


def _unpack(rows: Tensor, shapes: Shapes) -> Streams:
    parts = rows.split([math.prod(shape) for shape in shapes], 1)
    pairs = zip(parts, shapes, strict=True)
    return Streams(*(part.unflatten(1, (*s[1:], s[0])).movedim(-1, 1) for part, s in pairs))


def _stream_shapes(model: VideoModel) -> dict[int, Shapes]:
    """Of the frozen layers' `Streams` in training and in testing, by their packed length."""
    spec, clip, last = model.spec, model.preprocessing, model.frozen_prefix[-1]
    if block_key(last.removeprefix("non_local.")) not in map(block_key, spec.side_channels):
        return {}
    found: dict[int, Shapes] = {}
    for size in {spec.train_crop or clip.test_size, clip.test_size}:
        (row,) = (row for row in summarise(spec, clip.frames, size) if row.name == last)
        if row.side_shape:
            found[math.prod(row.shape) + math.prod(row.side_shape)] = (row.shape, row.side_shape)
    return found


def _hash_tensors(tensors: Iterable[Tensor]) -> str:
    digest = hashlib.sha256()
    for tensor in tensors:
        digest.update(tensor.cpu().contiguous().flatten().view(torch.uint8).numpy().data)
    return digest.hexdigest()
