"""From a file's tensors to the network that they make up, and its state dict."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from nlnet.errors import InputError
from nlnet.models.base import block_key
from nlnet.models.build import build
from nlnet.models.spec import ModelSpec
from nlnet.weights.peers.layout import Layout
from nlnet.weights.peers.reading import PeerFile

_BN_EPS = 1e-5
_NAMES_SHOWN = 5
_NARROWEST_CONVOLUTIONS = ("conv1", "res2.0.conv1", "res2.0.conv2")


def find_network(file: PeerFile, layout: Layout) -> ModelSpec:
    """What names and shapes tell. They cannot tell a dot product from an embedded Gaussian."""

    def has(key: str) -> bool:
        return layout.name(key) in file.weights

    def shape(key: str, dimensions: Sequence[int]) -> torch.Size:
        name = str(layout.name(key))
        tensor = file.weights.get(name)
        if tensor is None or tensor.dim() not in dimensions or not tensor.numel():
            fault = "not a kernel" if name in file.weights else "missing"
            raise _mismatch(file, "a ResNet classifier", {fault: [name]})
        return tensor.shape

    def inflated(key: str) -> bool:
        kernel = shape(key, (4, 5))[2:]
        return len(kernel) == 3 and kernel[0] > 1

    widths = [shape(f"{conv}.weight", (4, 5))[0] for conv in _NARROWEST_CONVOLUTIONS]
    arch = "i3d_3x3x3" if inflated("res2.0.conv2.weight") else "i3d"
    statistics = (layout.join("", "running_mean"), layout.join("", "running_var"))
    has_statistics = any(name.endswith(statistics) for name in file.weights)
    spec = ModelSpec(
        arch=arch if inflated("conv1.weight") else "c2d",
        depth=101 if any(has(f"res4.{index}.conv1.weight") for index in range(6, 23)) else 50,
        width=sorted(widths)[1],  # a majority, so that one odd tensor is the one that is named
        num_classes=shape("head.fc.weight", (2, 5))[0],
        frozen_bn=layout.may_lack_statistics and not has_statistics,
    )

    def places_with(*keys: str) -> list[str]:
        return [
            place
            for place in spec.layers
            if any(has(f"non_local.{block_key(place)}.{key}") for key in keys)
        ]

    places = places_with("g.weight", "w_z.weight")
    if not places:
        return spec
    if places_with("theta.weight", "phi.weight") or not layout.may_lack_embeddings:
        kind = "concatenation" if places_with("w_f") else "embedded_gaussian"
    else:
        kind = "gaussian"
    normed = places_with("norm.weight", "norm.bias") or not layout.may_lack_block_norm
    return replace(spec, nl=kind, nl_at=places, nl_norm="batch" if normed else "none")


def match_weights(file: PeerFile, layout: Layout, spec: ModelSpec) -> dict[str, Tensor]:
    """Our state dict. Each of its tensors is in the file, and each of the file's is in it."""
    with torch.random.fork_rng(devices=[]):
        needed = build(spec).state_dict()
    left = {name: v for name, v in file.weights.items() if not layout.is_training_state(name)}
    state = {}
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
        raise _mismatch(file, f"{spec.arch.upper()} ResNet-{spec.depth}", faults)
    return state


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
    lines.append("Give a whole C2D or I3D ResNet-50 or ResNet-101, with its classifier.")
    return InputError("\n".join(lines))
