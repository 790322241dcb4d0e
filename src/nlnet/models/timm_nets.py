"""The image networks of timm, run on each frame. timm is slow to import, so it loads on use."""

import difflib
import re
from collections import OrderedDict
from functools import cache
from itertools import chain
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn

from nlnet.models.base import Layers, VideoModel
from nlnet.models.cutting import branch_start, cut, watch
from nlnet.models.frames import EachFrame, FrameShift
from nlnet.models.spec import FRAME_POOL, ModelSpec
from nlnet.models.streams import Features

PLAIN_NORM = "plain_norm"  # in our keys, but not in timm's


def timm_config(network: str) -> Any:
    """What timm records about a network and its weights, such as "resnet50.tv_in1k".

    The name may come from a checkpoint. timm would download or read what `hf-hub:` and `local-dir:`
    name, so only the names in its own registry pass.
    """
    import timm

    if re.fullmatch(r"\w+(\.[\w-]+)?", network) and timm.is_model(network):
        try:
            return timm.get_pretrained_cfg(network) or timm.models.PretrainedCfg()
        except RuntimeError:  # no weights have that tag
            pass
    near = difflib.get_close_matches(network, timm.list_pretrained(), n=3)
    guess = f"Did you mean {' or '.join(near)}?" if near else "See timm.list_models()."
    raise ValueError(f"arch=timm finds no network {network} in timm {timm.__version__}. {guess}")


def full_timm_name(name: str) -> str | None:
    """With the tag of its weights, if timm has a network of this name."""
    if not re.fullmatch(r"\w+(\.[\w-]+)?", name):  # A path needs no slow import of timm.
        return None
    try:
        tag = timm_config(name).tag
    except ValueError:
        return None
    return f"{name}.{tag}" if tag and "." not in name else name


def create_network(network: str, classes: int = 0, **options: Any) -> Any:
    """With random weights. Without classes, it returns its features. Only our head has dropout."""
    import timm

    timm_config(network)
    return timm.create_model(network, num_classes=classes, drop_rate=0.0, **options)


def is_plain_transformer(network: str) -> bool:
    import timm

    with torch.random.fork_rng(devices=[]), torch.device("meta"):
        return isinstance(create_network(network), timm.models.VisionTransformer)


class TimmBackbone(VideoModel):
    """A backbone around one network of timm, `net`.

    For any subclass, `model.pretrained=timm/NAME` sets the option `network`, fills `net`, and
    chooses the normalisation. Its other modules are new.
    """

    def __init__(self, network: str, **options: Any) -> None:
        super().__init__()
        self.network, self.net = network, create_network(network, **options)
        _split_batch_norms(self.net)

    def resize_weights(self, state: dict[str, Tensor]) -> dict[str, Tensor]:
        """timm's published weights, in the shapes that `net` has."""
        return state

    def features(self, clips: Tensor) -> Features:
        return self.run(self.layers(), clips.contiguous(memory_format=torch.channels_last_3d))

    def use_fastest_layout(self) -> Self:
        for layer in self.net.modules():
            if isinstance(layer, nn.Conv2d):
                layer.to(memory_format=torch.channels_last)
        return self


def _split_batch_norms(net: nn.Module) -> None:
    """timm's batch norms hold their activations, which freezing or synchronising would lose."""
    from timm.layers import BatchNormAct2d

    for name, both in list(net.named_modules()):
        if isinstance(both, BatchNormAct2d):
            settings = both.eps, both.momentum, both.affine, both.track_running_stats
            norm = nn.BatchNorm2d(both.num_features, *settings)
            norm.weight, norm.bias = both.weight, both.bias
            parts = OrderedDict({PLAIN_NORM: norm, "drop": both.drop, "act": both.act})
            net.set_submodule(name, nn.Sequential(parts))


class TimmConvNet(TimmBackbone):
    """A convolutional network in stages. Its last layer gives timm's features of each frame.

    So it keeps what timm has before the classifier, such as ConvNeXt's last norm or CLIP's
    attention pooling. `shift` puts TSM's shift at the start of each residual branch.
    """

    def __init__(self, network: str, shift: bool = False, spec: ModelSpec | None = None) -> None:
        self.paths = layer_paths(network, spec.timm_cut if spec else {})
        if shift and not self.paths.branches:
            raise ValueError(f"arch_options.shift needs residual blocks, and {network} has none.")
        super().__init__(network)
        self._check_paths()
        self.shift = FrameShift() if shift else None
        if self.shift:
            for name in self.paths.branches:
                self.net.get_submodule(name).register_forward_pre_hook(self.shift)

    def _check_paths(self) -> None:
        modules = dict(self.net.named_modules(remove_duplicate=False))
        for path in chain(*self.paths.layers.values(), self.paths.pooling, self.paths.branches):
            if path not in modules:
                raise ValueError(
                    f"arch=timm needs the module {path} of {self.network}, which this version of "
                    "timm lacks. Install the version that the checkpoint was trained with."
                )

    def layers(self) -> Layers:
        for name, parts in self.paths.layers.items():
            yield name, EachFrame(*map(self.net.get_submodule, parts), shift=self.shift)
        yield FRAME_POOL, EachFrame(Pooling(self.net, self.paths.pooling))


class Pooling(nn.Module):
    """timm's head without its classifier: pooling, and any norm, attention or hidden layer."""

    def __init__(self, net: Any, paths: list[str]) -> None:
        super().__init__()
        self.parts = nn.ModuleList(map(net.get_submodule, paths))  # to be frozen and counted
        self.forward_head = net.forward_head

    def forward(self, x: Tensor) -> Tensor:
        return self.forward_head(x)


class LayerPaths(NamedTuple):
    """Paths of the network's modules."""

    layers: dict[str, list[str]]
    pooling: list[str]
    branches: list[str]  # the convolutions that start the residual branches


def layer_paths(network: str, cut: dict[str, Any]) -> LayerPaths:
    """Those of a spec's `timm_cut`. A new spec has none, and nor has one that 0.3.0 stored."""
    if cut.get("network") != network:
        return plan_layers(network)
    return LayerPaths(cut["layers"], cut["pooling"], cut["branches"])


def timm_cut(spec: ModelSpec) -> dict[str, Any]:
    """The value to store for a spec with arch=timm. A starting checkpoint's is kept."""
    network = spec.arch_options["network"]
    return {"network": network, **layer_paths(network, spec.timm_cut)._asdict()}


@cache
@torch.inference_mode(False)  # where tensors would not count their changes
def plan_layers(network: str) -> LayerPaths:
    """Found on the meta device, which computes nothing."""
    side = timm_config(network).input_size[-1]
    try:
        with torch.random.fork_rng(devices=[]), torch.device("meta"):
            net = create_network(network).eval()
            body = watch(net, net.forward_features, torch.empty(1, 3, side, side))
            if not (body.is_chain and body.calls and body.returned):
                raise _cannot_cut(network)
            last = body.returned.tensor
            head = watch(net, net.forward_head, last)
    except RuntimeError as error:  # it reads its tensors' values, or takes other input
        reason = str(error).partition("\n")[0]
        raise ValueError(f"arch=timm cannot trace {network}: {reason}") from error
    layers = cut(body)
    if len(layers) < 3 or last.dim() != 4 or last.shape[1] != net.num_features:
        raise _cannot_cut(network)
    starts = [branch_start(link) for layer in list(layers.values())[1:] for link in layer]
    return LayerPaths(
        {name: [link.name for link in layer] for name, layer in layers.items()},
        [call.name for call in head.calls],
        [start.name for start in starts if start],
    )


def _cannot_cut(network: str) -> ValueError:
    remedy = "Choose a convolutional network, such as a ResNet, RegNet, ConvNeXt or EfficientNet."
    if is_plain_transformer(network):
        remedy = "For this network, set model=dinov2."
    return ValueError(
        f"arch=timm cannot cut {network} into stages that each pass on one map [N, C, H, W]. "
        f"{remedy}"
    )
