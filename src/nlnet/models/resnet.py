"""ResNet C2D and I3D, with non-local blocks after chosen residual blocks."""

import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from nlnet.models.depths import DEPTHS, STAGES
from nlnet.models.geometry import GEOMETRIES
from nlnet.models.head import Head
from nlnet.models.placement import Placement, resolve_places
from nlnet.models.recompute import recomputed
from nlnet.models.residual import (
    BasicBlock,
    Bottleneck,
    Norm,
    can_fold,
    conv,
    conv_norm,
    folded,
    needs_float32,
)
from nlnet.nn.block import EXTENTS, NORMS, SUBSAMPLES, NonLocalBlock
from nlnet.nn.equations import KINDS
from nlnet.nn.fast.folding import is_unaltered
from nlnet.nn.norm import FrozenBatchNorm
from nlnet.nn.options import check_choice

ARCHS = ("c2d", "i3d", "i3d_3x3x3")
CHOICES: dict[str, Collection[object]] = {
    "arch": ARCHS,
    "depth": DEPTHS,
    "geometry": GEOMETRIES,
    "nl": ("none", *KINDS),
    "nl_extent": EXTENTS,
    "nl_subsample": SUBSAMPLES,
    "nl_norm": NORMS,
}
TOTAL_STRIDE = 32  # input pixels to one position of res5


@dataclass(frozen=True, kw_only=True)
class ModelSpec:
    """Everything that decides what a network computes from its weights. Checkpoints store it."""

    arch: str = "c2d"
    depth: int = 50
    width: int = 64  # conv1's channels
    geometry: str = "paper"
    num_classes: int = 400
    multi_label: bool = False
    dropout: float = 0.5
    frozen_bn: bool = False
    train_crop: int | None = None  # larger inputs are tested fully convolutionally
    nl: str = "none"
    nl_at: Placement = "res4"
    nl_extent: str = "spacetime"
    nl_subsample: str = "before"
    nl_scale: bool = True
    nl_norm: str = "batch"

    def __post_init__(self) -> None:
        for key, choices in CHOICES.items():
            check_choice(key, getattr(self, key), choices)
        resolve_places(self.nl_at, self.stages)

    def __str__(self) -> str:
        blocks = f"{self.nl} over {self.nl_extent}, after {', '.join(self.places)}"
        return (
            f"{self.arch} ResNet-{self.depth}, geometry {self.geometry}"
            f"{', frozen batch norm' if self.frozen_bn else ''}. "
            f"Non-local blocks: {blocks if self.places else 'none'}."
        )

    @property
    def stages(self) -> dict[str, int]:
        """The number of residual blocks in each stage."""
        return DEPTHS[self.depth].stages

    @property
    def frame_step(self) -> int:
        """The network reads every `frame_step`-th frame of a clip, and no other."""
        return GEOMETRIES[self.geometry].conv1_time_stride if self.arch == "c2d" else 1

    @property
    def places(self) -> list[str]:
        """The residual blocks that a non-local block follows."""
        return [] if self.nl == "none" else resolve_places(self.nl_at, self.stages)


class VideoResNet(nn.Module):
    """Normalised clips [B, 3, T, H, W] -> logits [B, classes].

    Non-local blocks live in `non_local`, keyed by place ("res4_3"), so the backbone's keys are
    the same with and without them.

    With `checkpoint_activations`, training keeps only each layer's input, and the backward pass
    computes the rest again: the same results in less memory and more time.
    """

    checkpoint_activations = False

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        self.spec = spec
        # Both are filled in from a checkpoint.
        self.class_names: list[str] = []
        self.preprocessing: Any = None
        geometry = GEOMETRIES[spec.geometry]
        block = Bottleneck if DEPTHS[spec.depth].bottleneck else BasicBlock
        norm: Norm = FrozenBatchNorm if spec.frozen_bn else nn.BatchNorm3d
        widths = {stage: spec.width * 2**index for index, stage in enumerate(STAGES)}

        # Drawn first, so that one seed gives C2D and I3D the same head.
        sliding = spec.train_crop if geometry.sliding_head else None
        head = Head(
            widths["res5"] * block.expansion,
            spec.num_classes,
            dropout=spec.dropout,
            window=math.ceil(sliding / TOTAL_STRIDE) if sliding else None,
            multi_label=spec.multi_label,
        )

        time = 1 if spec.arch == "c2d" else 5
        self.conv1 = conv(
            3, spec.width, 7, time=time, stride=2, time_stride=geometry.conv1_time_stride
        )
        self.bn1 = norm(spec.width)
        self.pool1 = nn.MaxPool3d(*geometry.pool1)
        self.pool2 = nn.MaxPool3d(*geometry.pool2)

        channels = spec.width
        for stage, length in spec.stages.items():
            blocks = nn.ModuleList()
            for index in range(length):
                stride = 2 if index == 0 and stage != "res2" else 1
                arch = spec.arch if _is_inflated(stage, index) else "c2d"
                blocks.append(block(channels, widths[stage], stride, arch, norm))
                channels = widths[stage] * block.expansion
            self.add_module(stage, blocks)

        # Drawn aside, so that every later random number is the same with and without blocks.
        self.non_local = nn.ModuleDict()
        with torch.random.fork_rng(devices=[]):
            for place in spec.places:
                stage, index_text = place.split(".")
                new = _non_local_block(spec, stage, widths[stage] * block.expansion)
                self.non_local[f"{stage}_{index_text}"] = new
        self.head = head

    def layers(self) -> Iterator[tuple[str, nn.Module]]:
        """Everything between the stem's ReLU and the head, by name, in the order that it runs."""
        yield "pool1", self.pool1
        for stage in STAGES:
            for index, block in enumerate(self.get_submodule(stage).children()):
                yield f"{stage}.{index}", block
                if (key := f"{stage}_{index}") in self.non_local:
                    yield f"non_local.{key}", self.non_local[key]
            if stage == "res2":
                yield "pool2", self.pool2

    def features(self, clips: Tensor) -> Tensor:
        """[B, 3, T, H, W] -> res5's map, [B, C, T', H / 32, W / 32]."""
        recompute = self.checkpoint_activations and torch.is_grad_enabled()
        x = recomputed(self._stem, self.bn1, clips) if recompute else self._stem(clips)
        for _, layer in list(self.layers())[1:]:  # pool1 ends the stem
            # A non-local block holds little, and running it again would run its hooks again.
            keep = not recompute or isinstance(layer, NonLocalBlock)
            x = layer(x) if keep else recomputed(layer, layer, x)
        return x

    def _stem(self, clips: Tensor) -> Tensor:
        """conv1, its norm, ReLU and pool1."""
        x = clips.contiguous(memory_format=torch.channels_last_3d)
        kernel, stride, padding = GEOMETRIES[self.spec.geometry].pool1
        drops_frames = kernel[0] == 1 and stride[0] > 1 and is_unaltered(self.pool1, nn.MaxPool3d)
        if drops_frames and can_fold(self.conv1, self.bn1) and not needs_float32(self.conv1, x):
            # This pool1 drops whole frames, and no statistics read them, so conv1 steps over them.
            step = (self.conv1.stride[0] * stride[0], *self.conv1.stride[1:])
            x = folded(self.conv1, self.bn1, x, step)
            return F.max_pool3d(x.relu_(), kernel, (1, *stride[1:]), padding)
        return self.pool1(conv_norm(self.conv1, self.bn1, x).relu_())

    def forward(self, clips: Tensor) -> Tensor:
        return self.head(self.features(clips))


def build_model(arch: str = "c2d", depth: int = 50, **options: Any) -> VideoResNet:
    """A randomly initialised network. `options` are the other fields of `ModelSpec`."""
    return VideoResNet(ModelSpec(arch=arch, depth=depth, **options))


def _is_inflated(stage: str, index: int) -> bool:
    """The released I3D pattern: res2 111, res3 1010, res4 1010…, res5 010."""
    return stage == "res2" or index % 2 == (stage == "res5")


def _non_local_block(spec: ModelSpec, stage: str, channels: int) -> NonLocalBlock:
    grouped = stage == "res3" and spec.nl_extent == "spacetime"
    return NonLocalBlock(
        channels,
        spec.nl,
        extent=spec.nl_extent,
        subsample=spec.nl_subsample,
        scale=spec.nl_scale,
        norm="frozen" if spec.frozen_bn and spec.nl_norm == "batch" else spec.nl_norm,
        group_frames=GEOMETRIES[spec.geometry].res3_group_frames if grouped else None,
    )
