"""Running a network over a video's test views."""

from collections.abc import Callable, Iterator
from itertools import islice

import torch
from torch import Tensor

from nlnet.data.clips import Views
from nlnet.errors import InputError
from nlnet.models.base import VideoModel
from nlnet.models.spec import ModelSpec
from nlnet.models.streams import averaged, tensors

PIXELS_PER_PASS = 2**23  # four views of 32×256×256: less than a training batch needs
CPU_PIXELS_PER_PASS = 2**20  # Larger maps get fresh pages, whose clearing takes a quarter more.


def score_views(model: VideoModel, views: Views) -> Tensor:
    """A video's probability for each class: [classes]."""
    return score_videos(model, views, 1)[0]


def score_videos(model: VideoModel, views: Views, videos: int) -> Tensor:
    """The probabilities [videos, classes], from equally many views of each video in turn."""
    logits = _run_each_view(lambda clips: model(clips).float(), model, views)
    return pool_logits(model.spec, logits.unflatten(0, (videos, -1)).transpose(0, 1))


def pool_logits(spec: ModelSpec, logits: Tensor) -> Tensor:
    """The mean of the views' softmax scores: [views, …, classes] -> […, classes].

    A multi-label action fills only part of a video, so there each class takes its best view.
    """
    if spec.multi_label:
        return logits.sigmoid().amax(0)
    if spec.averages_logits:
        return logits.mean(0).softmax(-1)
    return logits.softmax(-1).mean(0)


def pool_views(model: VideoModel, views: Views) -> Tensor:
    """A video's feature vector: the last layer's output, averaged over positions and views."""

    def pooled(clips: Tensor) -> Tensor:
        return torch.cat([averaged(part.float()) for part in tensors(model.features(clips))], 1)

    return _run_each_view(pooled, model, views).mean(0)


def finite(values: Tensor) -> Tensor:
    """`values`, unless the network that made them has diverged."""
    if not values.isfinite().all():
        raise InputError("The network's output is not finite. Train again with a lower recipe.lr.")
    return values


def _run_each_view(run: Callable[[Tensor], Tensor], model: VideoModel, views: Views) -> Tensor:
    """[views, outputs]. A short video's clips repeat, as do a square one's crops, but run once."""
    clips, order = views.clips.unique(dim=0, return_inverse=True)
    crops = 1 if views.frames.shape[1] == views.frames.shape[2] else views.crops
    distinct = views._replace(clips=clips, crops=crops)
    outputs = torch.cat([run(batch) for batch in _batches(model, distinct)])
    outputs = outputs.unflatten(0, (-1, crops))  # [distinct clips, distinct crops, outputs]
    return outputs[order.to(outputs.device)].expand(-1, views.crops, -1).flatten(0, 1)


def _batches(model: VideoModel, views: Views) -> Iterator[Tensor]:
    """The views as normalised clips [B, 3, T, size, size], a few at a time."""
    pixels = views.clips.shape[1] * min(views.frames.shape[1:3]) ** 2
    max_pixels = PIXELS_PER_PASS
    if views.frames.is_cpu:
        max_pixels = min(max_pixels, CPU_PIXELS_PER_PASS)
    views_per_pass = max(max_pixels // pixels, 1)
    remaining = views.cut()
    while clips := list(islice(remaining, views_per_pass)):
        yield model.preprocessing.normalise(torch.stack(clips))
