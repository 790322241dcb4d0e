"""A video network: a backbone's layers, with blocks after some of them, and a head."""

from collections.abc import Iterable, Iterator
from itertools import takewhile
from typing import Any, Self

import torch
from torch import Tensor, nn

from nlnet.models.block_options import block_arguments
from nlnet.models.head import HEADS, Head
from nlnet.models.spec import ModelSpec
from nlnet.models.speedups import recomputed
from nlnet.models.streams import Features, map_of, run_layer
from nlnet.nn.fast.convolution import guarded_convolutions
from nlnet.nn.norm import BATCH_NORMS, FrozenBatchNorm
from nlnet.nn.registry import build_block

Layers = Iterable[tuple[str, nn.Module]]


class VideoModel(nn.Module):
    """Normalised clips [B, 3, T, H, W] -> logits [B, classes].

    A backbone is a subclass that makes its modules in `__init__` and lists them in `layers`.
    Blocks live in `non_local`, keyed by place ("res4_3"), so the backbone's keys are the same with
    and without them.

    With `checkpoint_activations`, training keeps only each layer's input, and the backward pass
    computes the rest again: the same results in less memory and more time.
    """

    checkpoint_activations = False
    frozen: tuple[str, ...] = ()  # layers that stay in eval mode, named as in `with_blocks`
    frozen_prefix: tuple[str, ...] = ()  # the leading ones, whose output depends on the clip alone
    # A run or a checkpoint fills in these two.
    class_names: list[str]
    preprocessing: Any = None

    def layers(self) -> Layers:
        """Named modules, in the order that they run. Each returns [B, C, T, H, W], or `Streams`."""
        raise NotImplementedError(f"{type(self).__name__} needs a method `layers`.")

    def forward(self, clips: Tensor) -> Tensor:
        return self.head(self.features(clips))

    def features(self, clips: Tensor) -> Features:
        """[B, 3, T, H, W] -> the last layer's map, [B, C, T', H', W'], or its `Streams`."""
        return self.run(self.layers(), clips.contiguous())

    def idle_parameters(self) -> set[nn.Parameter]:
        """Those that get no gradient, but must have a place in the optimiser."""
        return set()

    def use_fastest_layout(self) -> Self:
        """A backbone may change its weights' memory format here, before it trains or scores."""
        return self

    def freeze(self, names: Iterable[str]) -> None:
        """These layers get no gradient, and compute in training what they do in testing."""
        self.frozen = tuple(names)
        layers = dict(self.with_blocks(self.layers()))
        self.frozen_prefix = tuple(takewhile(lambda name: name in self.frozen, layers))
        for name in self.frozen:
            layers[name].requires_grad_(False).eval()

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        if self.frozen:
            self.freeze(self.frozen)
        return self

    def through_frozen(self, clips: Tensor) -> Features:
        """The output of the layers in `frozen_prefix`."""
        return self._run([*self.with_blocks(self.layers())][: len(self.frozen_prefix)], clips)

    def from_frozen(self, x: Features) -> Tensor:
        """The logits, from the output of those layers."""
        rest = [*self.with_blocks(self.layers())][len(self.frozen_prefix) :]
        return self.head(self._run(rest, x))

    def run(self, layers: Layers, x: Features) -> Features:
        """x through these layers of the backbone, and the blocks that follow them."""
        return self._run(self.with_blocks(layers), x)

    def _run(self, layers: Layers, x: Features) -> Features:
        recompute = self.checkpoint_activations and torch.is_grad_enabled()
        for name, layer in layers:
            if name in self.frozen_prefix:
                with torch.no_grad(), guarded_convolutions(map_of(x)):
                    x = run_layer(name, layer, x)
            else:  # a block holds little, and running it again would run its hooks again
                keep = not recompute or name.startswith("non_local.")
                with guarded_convolutions(map_of(x)):
                    x = run_layer(name, layer, x) if keep else recomputed(layer, layer, x)
        return x

    def with_blocks(self, layers: Layers) -> Iterator[tuple[str, nn.Module]]:
        for name, layer in layers:
            yield name, layer
            key = block_key(name)
            if key in self.non_local:
                yield f"non_local.{key}", self.non_local[key]

    def add_blocks_and_head(self, spec: ModelSpec) -> None:
        self.spec, self.class_names = spec, []
        head = self._modules.pop("head", None)
        if spec.head in HEADS:
            head = HEADS[spec.head](spec)
        elif head is None:
            head = Head(spec)
        if spec.frozen_bn:
            _freeze_batch_norms(self, learn_affine=False)

        self.non_local = nn.ModuleDict()
        # The random stream is forked, so that what follows is the same with and without blocks.
        with torch.random.fork_rng(devices=[]):
            for place in spec.places:
                block = block_after(place, spec)
                if not type(block).__module__.startswith("nlnet."):
                    block.register_forward_pre_hook(_make_contiguous)
                self.non_local[block_key(place)] = block
        if spec.frozen_bn:
            _freeze_batch_norms(self.non_local, learn_affine=True)
        self.head: nn.Module = head


def block_key(place: str) -> str:
    return place.replace(".", "_")


def _make_contiguous(block: nn.Module, inputs: tuple[Tensor]) -> Tensor:
    """Our ResNets keep channels last in memory, on which a block's `view` could fail."""
    return inputs[0].contiguous()


def block_after(place: str, spec: ModelSpec) -> nn.Module:
    return build_block(spec.blocks[place], spec.layers[place], **block_arguments(spec, place))


def _freeze_batch_norms(model: nn.Module, *, learn_affine: bool) -> None:
    for name, norm in list(model.named_modules()):
        if isinstance(norm, BATCH_NORMS):
            learns = learn_affine and norm.affine
            frozen = FrozenBatchNorm(norm.num_features, learn_affine=learns, eps=norm.eps)
            frozen.load_state_dict(frozen.state_dict() | norm.state_dict())
            model.set_submodule(name, frozen)
