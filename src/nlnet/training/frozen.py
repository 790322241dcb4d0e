"""Freezing the pretrained layers, and running a network in two parts: those, and the rest."""

import hashlib
import inspect
import logging
import math
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import torch
from torch import Tensor, nn

from nlnet.data.cache_keys import code_key, make_key
from nlnet.data.clips import Views
from nlnet.inference.views import PIXELS_PER_PASS, pool_logits, score_videos
from nlnet.models.base import VideoModel, block_key
from nlnet.models.build import is_ours, summarise
from nlnet.models.packed import PackedWeights
from nlnet.models.streams import Features, Streams
from nlnet.options.schema import Recipe

log = logging.getLogger(__name__)

_THIS_CODE = code_key([Path(__file__), Path(inspect.getfile(PackedWeights))])
CLIPS_AT_ONCE = 16  # whose features are extracted or scored together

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
        # A block without weights counts as new, so its row shares the other rows' features.
        is_bare_block = stage == "non_local" and not list(layer.parameters())
        if loaded.issuperset(layer.parameters()) and not is_bare_block:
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
        passes = views.split(CLIPS_AT_ONCE)
        logits = torch.cat([self.logits(self.prepare(each)).float() for each in passes])
        return pool_logits(self.model.spec, logits.unflatten(0, (videos, -1)).transpose(0, 1))


class FeatureExtractor:
    """The frozen layers, computing in `dtype` on `device`.

    Make it while the model is still on the CPU.
    """

    def __init__(self, model: VideoModel, device: torch.device, dtype: torch.dtype) -> None:
        self.model = model
        self.device = device
        self.dtype = dtype
        layers = dict(model.with_blocks(model.layers()))
        self._layers = [layers[name] for name in model.frozen_prefix]
        self._packed: PackedWeights | None = None
        self.key = self._make_key()

    def __call__(self, clips: Tensor) -> Tensor:
        """uint8 [N, T, H, W, 3] -> [N, T', H', W', C] or packed streams [N, L], on the CPU."""
        if self.device.type == "cpu":
            features = self._side_by_side(clips)
        else:
            passes = clips.split(max(PIXELS_PER_PASS // clips[0, ..., 0].numel(), 1))
            features = [self._through_layers(each.to(self.device), self.dtype) for each in passes]
        return torch.cat(features).cpu().contiguous()

    def release(self) -> None:
        """Free the memory that speeds it up. The next clip would claim that again."""
        self._packed = None

    def _side_by_side(self, clips: Tensor) -> list[Tensor]:
        """A clip on each core, which beats all cores on one clip by a third.

        Kernels round differently in batches of another size. This way a clip's features do not
        depend on which others were missing from the cache.
        """
        self._packed = self._packed or PackedWeights(self._layers, self.dtype)
        cores = torch.get_num_threads()
        each = max(cores // CLIPS_AT_ONCE, 1)
        threads = ThreadPoolExecutor(cores // each, "clip", torch.set_num_threads, (each,))
        try:
            with self._packed.in_use(), threads:
                run = partial(self._through_layers, dtype=self.dtype)
                return list(threads.map(run, clips.split(1)))
        finally:
            torch.set_num_threads(cores)

    def _make_key(self) -> str:
        """Changes with anything but the clip that features depend on."""
        # The layers' code may be a library's, so an edit of it is noticed by what they compute.
        # So is another rounding, as on another processor. A GPU does not round alike each time.
        size = self.model.spec.train_crop or self.model.preprocessing.test_size
        shape = (1, self.model.preprocessing.frames, size, size, 3)
        generator = torch.Generator().manual_seed(0)
        noise = torch.randint(256, shape, dtype=torch.uint8, generator=generator)
        is_cpu = self.device.type == "cpu"
        probe = self._through_layers(noise, self.dtype if is_cpu else torch.float32)
        hardware = self.device.type
        if hardware == "cuda":
            hardware = torch.cuda.get_device_name(self.device)
        weights = [each for layer in self._layers for each in layer.state_dict().values()]
        return make_key(_THIS_CODE, _hash_tensors([probe, *weights]), hardware, self.dtype)

    def _through_layers(self, clips: Tensor, dtype: torch.dtype) -> Tensor:
        is_mixed = dtype != torch.float32
        with torch.autocast(clips.device.type, dtype if is_mixed else None, enabled=is_mixed):
            x = _pack(self.model.through_frozen(self.model.preprocessing.normalise(clips)))
        # Autocast leaves some outputs in float32. Float16 lacks the range to hold those.
        return x.bfloat16() if dtype == torch.bfloat16 else x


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
