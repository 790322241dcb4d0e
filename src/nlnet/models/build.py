"""From a `ModelSpec` to a network, and to its shapes and costs."""

import shlex
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from nlnet.models.base import VideoModel, block_after, block_key
from nlnet.models.block_options import as_nl_options, fold_block_options
from nlnet.models.counting import counting_flops
from nlnet.models.resnet import VideoResNet
from nlnet.models.slowfast import SlowFast
from nlnet.models.spec import RESNETS, ModelSpec
from nlnet.models.streams import from_tensors, run_layer, tensors
from nlnet.models.timm_nets import TimmConvNet, timm_cut
from nlnet.models.torchvision_nets import TORCHVISION_NETS, TorchvisionNet
from nlnet.models.videomae import VideoMae
from nlnet.models.vit import VisionTransformer
from nlnet.models.vjepa2 import VJepa2
from nlnet.models.x3d import X3D, X3D_NETS
from nlnet.models.xclip import XClip
from nlnet.nn.block import use_plain_form
from nlnet.nn.options import KINDS, check_choice
from nlnet.nn.registry import BLOCKS, Factory, Registry

BACKBONES = Registry("backbone", first_arguments=0)


def register_backbone(name: str) -> Callable[[Factory], Factory]:
    """Name a subclass of `VideoModel`. Its constructor's arguments are `model.arch_options`.

    One that is called `spec` receives the `ModelSpec`.
    """
    return BACKBONES.register(name)


for _arch in RESNETS:
    register_backbone(_arch)(VideoResNet)
for _arch in TORCHVISION_NETS:
    register_backbone(_arch)(TorchvisionNet)
register_backbone("slowfast_r50")(SlowFast)
for _arch in X3D_NETS:
    register_backbone(_arch)(X3D)
register_backbone("timm")(TimmConvNet)
register_backbone("vit")(VisionTransformer)
register_backbone("xclip")(XClip)
register_backbone("vjepa2")(VJepa2)
register_backbone("videomae")(VideoMae)


def is_ours(arch: str) -> bool:
    return BACKBONES.module_of(arch).startswith("nlnet.")


def build_model(arch: str = "c2d", depth: int | None = 50, **options: Any) -> VideoModel:
    """A randomly initialised network. `options` are the other fields of `ModelSpec`."""
    options.update(fold_block_options(options.get("nl", "none"), options))
    return build(complete(ModelSpec(arch=arch, depth=depth, **options)))


def build(spec: ModelSpec) -> VideoModel:
    """`spec` must come from `complete`, or from a checkpoint."""
    check_plugins(spec)
    model = _backbone(spec)
    model.add_blocks_and_head(spec)
    return model


def check_plugins(spec: ModelSpec, subject: str = "It") -> None:
    """A stored spec says which modules it needs. Only the user may have them imported."""
    missing = []
    if spec.arch not in BACKBONES:
        missing.append(spec.arch)
    missing += [kind for kind in spec.kinds if kind not in BLOCKS]
    if not missing:
        return
    names = " and ".join(missing)
    plugins = [shlex.quote(name) for name in spec.plugins if name != "__main__"]
    if not plugins:
        raise ValueError(f"{subject} needs {names}. Register it as its run did, or upgrade nlnet.")
    raise ValueError(
        f"{subject} needs {names}, from the plugin {', '.join(plugins)}. If you trust that "
        f"code, add --plugins {','.join(plugins)} (in Python, import it first)."
    )


def complete(spec: ModelSpec, frames: int = 8) -> ModelSpec:
    """Check `spec` against the registered code, and fill in what only that code knows.

    The block's options must have come from `fold_block_options`.
    """
    try:
        check_choice("arch", spec.arch, BACKBONES)
        for kind in spec.kinds:
            check_choice("nl", kind, ["none", *BLOCKS])
    except ValueError as error:
        raise ValueError(f"{error} One of your own needs plugins=[its_module].") from None
    modules = {BACKBONES.module_of(spec.arch)}
    by_kind = {kind: spec.options_of(kind) for kind in spec.kinds}
    for kind, options in by_kind.items():
        if kind in KINDS:
            BLOCKS.check(kind, options, "nl_options")
        else:
            by_kind[kind] = BLOCKS.with_defaults(kind, options, "nl_options")
            modules.add(BLOCKS.module_of(kind))
    spec = replace(
        spec,
        nl_options=as_nl_options(spec.nl, by_kind),
        side_channels={},
        arch_options=BACKBONES.with_defaults(spec.arch, spec.arch_options, "arch_options"),
        plugins=sorted(name for name in modules if not name.startswith("nlnet.")),
    )
    if spec.arch == "timm":
        spec = replace(spec, timm_cut=timm_cut(spec))
    if spec.arch not in RESNETS:
        rows = _measure(spec, frames)
        spec = replace(
            spec,
            channels={row.name: row.shape[0] for row in rows},
            side_channels={row.name: row.side_shape[0] for row in rows if row.side_shape},
        )
    for kind in filter(spec.options_of, spec.kinds):  # only a block knows which values it takes
        place = next(place for place, each in spec.blocks.items() if each == kind)
        try:
            with torch.random.fork_rng(devices=[]):
                block_after(place, spec)
        except ValueError as error:
            raise ValueError(f"nl_options does not suit the block {kind}: {error}") from error
    return spec


def _measure(spec: ModelSpec, frames: int) -> list["Layer"]:
    with torch.random.fork_rng(devices=[]):
        with torch.device("meta" if is_ours(spec.arch) else "cpu"):
            layers = list(_backbone(spec).eval().layers())
        side = spec.train_crop or 224
        shape = (3, frames, side, side)
        try:
            rows = _trace(layers, shape, on_cpu=not is_ours(spec.arch))
        except ValueError as error:
            clip = "×".join(map(str, shape[1:]))
            raise ValueError(f"arch={spec.arch} cannot take a clip of {clip}: {error}.") from error
    if not rows or len({block_key(row.name) for row in rows}) < len(rows):
        raise ValueError(f"arch={spec.arch} must give one or more `layers`, each of its own name.")
    for row in rows:
        if len(row.shape) != 4 or len(row.side_shape) not in (0, 4):
            raise ValueError(
                f"arch={spec.arch}: {row.name} must return [B, C, T, H, W], not scores."
            )
    return rows


def _backbone(spec: ModelSpec) -> VideoModel:
    options = dict(spec.arch_options)
    if BACKBONES.takes(spec.arch, "spec"):
        options["spec"] = spec
    model = BACKBONES[spec.arch](**options)
    if not isinstance(model, VideoModel):
        raise ValueError(f"arch={spec.arch} must be a subclass of nlnet.VideoModel.")
    return model


class Layer(NamedTuple):
    name: str
    shape: tuple[int, ...]  # of one clip's output
    parameters: int
    multiply_adds: int
    side_shape: tuple[int, ...] = ()  # if it returns `Streams`


def summarise(spec: ModelSpec, frames: int, size: int) -> list[Layer]:
    """One row a layer, for a clip of frames×size×size.

    Multiply-adds are those of convolutions and matrix products, with the non-local blocks in the
    plain form of the equations, as the paper counts them.
    """
    with torch.random.fork_rng(devices=[]):
        with torch.device("cpu" if spec.plugins else "meta"):
            model = build(spec).eval()
        use_plain_form(model)
        layers = [*model.with_blocks(model.layers()), ("head", model.head)]
        return _trace(layers, (3, frames, size, size), on_cpu=bool(spec.plugins))


@torch.no_grad()
def _trace(
    layers: list[tuple[str, nn.Module]], shape: tuple[int, ...], *, on_cpu: bool
) -> list[Layer]:
    """Our own layers compute nothing, on the meta device. A user's may need real numbers."""
    rows, shapes = [], [shape]
    for name, layer in layers:
        device = "cpu" if on_cpu and not type(layer).__module__.startswith("nlnet.") else "meta"
        try:
            with counting_flops() as counter:
                x = from_tensors(*(torch.randn(1, *each, device=device) for each in shapes))
                outputs = tensors(run_layer(name, layer.to(device), x))
        except (AssertionError, RuntimeError, ValueError) as error:
            raise ValueError(f"{name} fails on {list(shape)}: {str(error).strip('. ')}") from error
        are_tensors = all(isinstance(y, Tensor) for y in outputs)
        if not are_tensors or (name.startswith("non_local.") and outputs[0].shape[1:] != shape):
            raise ValueError(f"{name} must return one tensor, and a block one of its input's shape")
        shapes = [tuple(y.shape[1:]) for y in outputs]
        shape = shapes[0]
        parameters = sum(parameter.numel() for parameter in layer.parameters())
        rows.append(Layer(name, shape, parameters, counter.get_total_flops() // 2, *shapes[1:]))
    return rows
