"""Matching a backbone with its pretrained weights, and with the colours that those expect."""

from dataclasses import replace
from typing import Any

from nlnet.errors import InputError
from nlnet.models.build import BACKBONES
from nlnet.models.hub_nets import HubBackbone
from nlnet.models.spec import RESNETS, UNPOOLED, UNPOOLED_GEOMETRY, ModelSpec
from nlnet.models.timm_nets import TimmBackbone, timm_config
from nlnet.models.torchvision_nets import KINETICS_MEAN, KINETICS_STD, TORCHVISION_NETS
from nlnet.options.schema import ModelOptions
from nlnet.preprocessing import Preprocessing
from nlnet.weights.files import HUB
from nlnet.weights.hub_configs import read_config
from nlnet.weights.pretrained import local_file


def wraps_timm(arch: str | None) -> bool:
    backbone = BACKBONES.get(str(arch))
    return isinstance(backbone, type) and issubclass(backbone, TimmBackbone)


def _hub_backbone(arch: str | None) -> type[HubBackbone] | None:
    backbone = BACKBONES.get(str(arch))
    return backbone if isinstance(backbone, type) and issubclass(backbone, HubBackbone) else None


def check_arch_options(model: ModelOptions) -> None:
    """Refuse a `model.arch` that contradicts the rest of the model's options."""
    arch = model.arch
    if arch in UNPOOLED and model.geometry not in (None, UNPOOLED_GEOMETRY):
        raise InputError(f"model.arch={arch} never pools in time. Leave model.geometry as null.")
    if arch in RESNETS and model.name == "timm":
        raise InputError(
            f"model.arch={arch} is for our ResNets, such as model=c2d_r18. "
            "For a temporal shift in model=timm, set model.arch_options.shift=true."
        )
    video_weights = [f"torchvision/{name}" for name in TORCHVISION_NETS]
    if _takes_image_weights(arch) and model.pretrained in video_weights:
        raise InputError(
            f"model.pretrained={model.pretrained} does not fit model.arch={arch}. "
            "Choose the network with model=, such as model=r3d_18 or model=i3d_r18."
        )


def fitting_weights(model: ModelOptions) -> str | None:
    """`model.pretrained`, unless it came with the model's config and `model.arch` is another kind.

    A torchvision network then gets its published weights, and a user's backbone gets none.
    """
    from_config = (f"timm/resnet{model.depth}.tv_in1k", f"torchvision/{model.name}")
    if _takes_image_weights(model.arch) or model.pretrained not in from_config:
        return model.pretrained
    if model.arch in TORCHVISION_NETS:
        return f"torchvision/{model.arch}"
    return None


def _takes_image_weights(arch: str | None) -> bool:
    return arch is None or arch in RESNETS or wraps_timm(arch)


def timm_options(model: ModelOptions, arch: str, given: dict[str, Any]) -> dict[str, Any]:
    """`given`, with the network that `model.pretrained=timm/NAME` names."""
    if not wraps_timm(arch):
        return given
    source = model.pretrained or ""
    network = given.get("network")
    if source.startswith("timm/") and not local_file(source):
        named = source.removeprefix("timm/")
        tag = timm_config(named).tag
        if "." not in named:
            example = f", such as {source}.{tag}" if tag else ", but timm has none"
            raise ValueError(f"pretrained={source} must name the weights too{example}.")
        if network not in (None, named, named.partition(".")[0]):
            raise ValueError(
                f"pretrained={source} does not fit model.arch_options.network={network}. "
                "Leave the network unset, or set model.pretrained to a file or to null."
            )
        return given | {"network": named}
    if network is None:
        example = "vit_small_patch14_dinov2.lvd142m" if arch == "vit" else "convnext_tiny.fb_in22k"
        raise ValueError(
            f"arch={arch} needs a network. Set model.pretrained=timm/NAME, such as timm/{example}. "
            "With a file of weights or with none, set model.arch_options.network=NAME. "
            "For a ResNet, run the same command with model=c2d_r18."
        )
    return given


def published_name(model: ModelOptions) -> str | None:
    """`model.pretrained`, without the hf: of a model of transformers. That marks one of ours."""
    source = model.pretrained
    if source and source.startswith(HUB) and _hub_backbone(model.arch):
        name = source.removeprefix(HUB)
        may_be_theirs = model.name != "checkpoint" and local_file(name) is None
        if may_be_theirs and "model_type" in read_config(name):
            return name
    return source


def hub_options(model: ModelOptions) -> dict[str, Any]:
    """The options of a backbone of transformers that the config of its weights gives."""
    backbone = _hub_backbone(model.arch)
    if not (backbone and model.pretrained):
        return {}
    config = read_config(model.pretrained)
    if "model_type" not in config:  # as for a file of weights alone
        return {}
    kind = str(config["model_type"]).removesuffix("_vision_model")
    if kind != model.arch:
        remedy = f"Set model={kind}" if _hub_backbone(kind) else "Choose other weights"
        raise ValueError(
            f"pretrained={model.pretrained} is a {kind}, not a {model.arch}. {remedy}."
        )
    return backbone.options_from(config)


def normalised_for(
    spec: ModelSpec, preprocessing: Preprocessing, source: str | None = None
) -> Preprocessing:
    """With the mean and std that this backbone's weights, from `source`, expect."""
    if source and (backbone := _hub_backbone(spec.arch)):
        stated = read_config(source, backbone.PROCESSOR_FILE)
        mean = tuple(map(float, stated.get("image_mean", preprocessing.mean)))
        std = tuple(map(float, stated.get("image_std", preprocessing.std)))
        return replace(preprocessing, mean=mean, std=std)
    if wraps_timm(spec.arch):
        config = timm_config(spec.arch_options["network"])
        mean, std = tuple(map(float, config.mean)), tuple(map(float, config.std))
        return replace(preprocessing, mean=mean, std=std)
    if spec.arch in TORCHVISION_NETS:
        return replace(preprocessing, mean=KINETICS_MEAN, std=KINETICS_STD)
    return preprocessing
