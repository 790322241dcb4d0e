"""From a file's tensors to the network that they make up, and its state dict."""

import re
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from nlnet.errors import InputError
from nlnet.models.base import block_key
from nlnet.models.build import build, complete
from nlnet.models.spec import ModelSpec
from nlnet.weights.peers.reading import PeerFile

_BN_EPS = 1e-5
_NAMES_SHOWN = 5
_NARROWEST_CONVOLUTIONS = ("conv1", "res2.0.conv1", "res2.0.conv2")


@dataclass(frozen=True, kw_only=True)
class Layout:
    """How a codebase names the tensors of our network."""

    # Our layers' names, with "res" for any place, to theirs. There {stage} is 2 to 5, {layer} is
    # 1 to 4, {index} counts a stage's residual blocks, and their layers are {n} or {letter}.
    layers: Mapping[str, str]
    arch: str | None = None  # None is a C2D or an I3D, as the tensors tell
    stem: tuple[str, ...] = ("conv1.weight", "bn1.weight")  # any of these marks a file as such
    # Their name for a layer's "weight", "bias", "running_mean" and so on.
    join: Callable[[str, str], str] = "{}.{}".format
    # Matches the names of what is stored among the weights but is none.
    training_state: str = ""
    may_lack_statistics: bool = False  # frozen batch norm is stored as a scale and a shift
    may_lack_block_norm: bool = False
    may_lack_embeddings: bool = False  # it has the Gaussian form, without θ and φ
    may_lack_w_z_bias: bool = False  # where a norm follows

    def name(self, key: str) -> str | None:
        """Their name for a key of our state dict. None if their code has no such layer."""
        layer, _, field = key.replace(".w_f", ".w_f.weight").rpartition(".")
        fields: dict[str, object] = {}
        if place := re.search(r"res(\d)[._](\d+)", layer):
            fields = {"stage": place[1], "layer": int(place[1]) - 1, "index": place[2]}
            if layer not in self.layers:  # which may name one place
                layer = layer.replace(place[0], "res")
        if part := re.fullmatch(r"(res\..*(?:conv|bn))([123])", layer):
            fields |= {"n": part[2], "letter": "abc"[int(part[2]) - 1]}
            layer = part[1]
        template = self.layers.get(layer)
        return template and self.join(template.format(**fields), field)

    def names_a_stem(self, names: Container[str]) -> bool:
        return any(self.name(key) in names for key in self.stem)


def find_network(file: PeerFile, layout: Layout) -> ModelSpec:
    """What names and shapes tell. They cannot tell a dot product from an embedded Gaussian."""

    def has(key: str) -> bool:
        return layout.name(key) in file.weights

    spec = _find_backbone(file, layout)

    def places_with(*keys: str) -> list[str]:
        blocks = {place: f"non_local.{block_key(place)}." for place in spec.layers}
        return [place for place, block in blocks.items() if any(has(block + key) for key in keys)]

    places = places_with("g.weight", "w_z.weight")
    if not places:
        return spec
    if places_with("theta.weight", "phi.weight") or not layout.may_lack_embeddings:
        kind = "concatenation" if places_with("w_f") else "embedded_gaussian"
    else:
        kind = "gaussian"
    normed = places_with("norm.weight", "norm.bias") or not layout.may_lack_block_norm
    return replace(spec, nl=kind, nl_at=places, nl_norm="batch" if normed else "none")


def _find_backbone(file: PeerFile, layout: Layout) -> ModelSpec:
    def shape(key: str, dimensions: Sequence[int]) -> torch.Size:
        name = str(layout.name(key))
        tensor = file.weights.get(name)
        if tensor is None or tensor.dim() not in dimensions or not tensor.numel():
            fault = "not a kernel" if name in file.weights else "missing"
            raise _mismatch(file, layout.arch or "a ResNet classifier", {fault: [name]})
        return tensor.shape

    def inflated(key: str) -> bool:
        kernel = shape(key, (4, 5))[2:]
        return len(kernel) == 3 and kernel[0] > 1

    classes = shape("head.fc.weight", (2, 5))[0]
    if layout.arch:
        options = {}
        if layout.arch == "slowfast_r50":
            options["width"] = shape("conv1.slow.conv.weight", (5,))[0]
            options["lateral_kernel"] = shape("res2.0.lateral.0.weight", (5,))[2]
        try:
            return complete(ModelSpec(arch=layout.arch, num_classes=classes, arch_options=options))
        except ValueError as error:
            raise InputError(f"{file.path} does not fit {layout.arch}: {error}") from None

    widths = [shape(f"{conv}.weight", (4, 5))[0] for conv in _NARROWEST_CONVOLUTIONS]
    arch = "i3d_3x3x3" if inflated("res2.0.conv2.weight") else "i3d"
    deep = (layout.name(f"res4.{index}.conv1.weight") for index in range(6, 23))
    statistics = (layout.join("", "running_mean"), layout.join("", "running_var"))
    has_statistics = any(name.endswith(statistics) for name in file.weights)
    return ModelSpec(
        arch=arch if inflated("conv1.weight") else "c2d",
        depth=101 if any(name in file.weights for name in deep) else 50,
        width=sorted(widths)[1],  # a majority, so that one odd tensor is the one that is named
        num_classes=classes,
        frozen_bn=layout.may_lack_statistics and not has_statistics,
    )


def match_weights(file: PeerFile, layout: Layout, spec: ModelSpec) -> tuple[dict[str, Tensor], int]:
    """Our state dict, and how many tensors the file gave it. None may be missing or left over."""
    with torch.random.fork_rng(devices=[]):
        needed = build(spec).state_dict()
    left = {k: v for k, v in file.weights.items() if not re.fullmatch(layout.training_state, k)}
    used, state = len(left), {}
    faults: dict[str, list[str]] = {}
    for key, like in needed.items():
        name = str(layout.name(key))
        if name in left:
            tensor = left.pop(name)
        elif (value := _implied_value(key, layout, spec)) is not None:
            tensor = torch.full(like.shape, value, dtype=like.dtype)
        else:
            faults.setdefault("missing", []).append(name)
            continue

        if tensor is None or tensor.is_floating_point() != like.is_floating_point():
            faults.setdefault("of the wrong type", []).append(name)
        elif not _fits(tensor.shape, like.shape):
            shapes = f"{name} ({list(tensor.shape)}, not {list(like.shape)})"
            faults.setdefault("of another shape", []).append(shapes)
        elif not tensor.isfinite().all():
            faults.setdefault("with NaN or infinite values", []).append(name)
        else:
            state[key] = tensor.reshape(like.shape).to(like.dtype).contiguous()

    if left:
        faults["unexpected"] = list(left)
    if faults:
        resnet = f"{spec.arch.upper()} ResNet-{spec.depth}"
        raise _mismatch(file, layout.arch or resnet, faults)
    return state, used


def _implied_value(key: str, layout: Layout, spec: ModelSpec) -> float | None:
    """The constant with which a tensor that the source does without has no effect."""
    if key.endswith("num_batches_tracked"):
        return 0
    if key.endswith("w_z.bias") and layout.may_lack_w_z_bias and spec.nl_norm != "none":
        return 0
    if spec.frozen_bn and key.endswith(("running_mean", "running_var")):
        return 0 if key.endswith("mean") else 1 - _BN_EPS
    return None


def _fits(theirs: torch.Size, ours: torch.Size) -> bool:
    if len(ours) == 5 and len(theirs) == 4:  # an image kernel
        return (*theirs[:2], 1, *theirs[2:]) == ours
    if len(ours) == 1 and len(theirs) == 4:  # w_f, as a convolution with one output
        return theirs == (1, *ours, 1, 1)
    # Our linear layers are their 1×1×1 convolutions.
    return theirs == ours or (len(ours) == 2 and theirs == (*ours, 1, 1, 1))


def _mismatch(file: PeerFile, network: str, faults: dict[str, list[str]]) -> InputError:
    lines = [f"{file.path} does not fit {network}:"]
    for fault, names in faults.items():
        more = ", ..." if len(names) > _NAMES_SHOWN else ""
        lines.append(f"  {len(names)} {fault}: {', '.join(names[:_NAMES_SHOWN])}{more}")
    lines.append(
        "Give a whole network with its classifier: a C2D or I3D ResNet-50 or ResNet-101, or "
        "PySlowFast's SlowFast R50 or X3D-XS, S or M."
    )
    return InputError("\n".join(lines))
