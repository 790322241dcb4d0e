"""A backbone's published weights, from timm, torchvision or transformers: fetching and loading."""

import os
import pickle
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from nlnet.console import warn_once
from nlnet.errors import InputError
from nlnet.models.base import VideoModel
from nlnet.models.build import BACKBONES
from nlnet.models.hub_nets import HubBackbone
from nlnet.models.timm_nets import (
    PLAIN_NORM,
    TimmBackbone,
    create_network,
    full_timm_name,
    timm_config,
)
from nlnet.models.torchvision_nets import TORCHVISION_NETS
from nlnet.weights.files import load_exactly, read_weights
from nlnet.weights.hub_parts import part_file

HUB_NAME = r"\w[\w.-]*/\w[\w.-]*(@\w[\w.-]*)?"  # owner/name[@revision]
FILE_SUFFIXES = (".safetensors", ".pth", ".pt", ".bin", ".ckpt", ".pkl", ".pyth")
WEIGHT_FILES = ("model.safetensors", "pytorch_model.bin")  # of a model on Hugging Face


def fetch(source: str | Path, arch: str) -> None:
    """Download the weights that this backbone needs, unless they are here already."""
    if _is_torchvisions(source):
        _torchvision_weights(str(source))
    else:
        _weights_file(source, getattr(BACKBONES[arch], "PART", ""))


def read_published(source: str | Path, part: str = "") -> dict[str, Any]:
    """The contents of a file, or of weights by name from torchvision or Hugging Face."""
    if _is_torchvisions(source):
        return _torchvision_weights(str(source))
    return read_weights(_weights_file(source, part))


def _is_torchvisions(source: str | Path) -> bool:
    return str(source).startswith("torchvision/") and local_file(source) is None


def _weights_file(source: str | Path, part: str) -> Path:
    """It has at least the weights whose names begin with `part`."""
    if path := local_file(source):
        return path
    # The cache comes first, which spares a ResNet the import of timm.
    name = str(source)
    cached = _in_cache(name, WEIGHT_FILES[0])
    if not isinstance(cached, str):
        name = _repository(name)
    if cached is None and part and (config := hub_file(name, "config.json")):
        with _fetching(name):
            if path := part_file(name.partition("@")[0], config.parent.name, part):
                return path
    for filename in WEIGHT_FILES:
        if path := hub_file(name, filename):
            return path
    raise InputError(
        f"{name} has no {' or '.join(WEIGHT_FILES)}. Download its weights, and set "
        "model.pretrained to that file."
    )


def _repository(source: str) -> str:
    """timm keeps some weights under another network's name, and some under another owner's."""
    network = source.removeprefix("timm/")
    if network == source or full_timm_name(network) != network:
        return source
    config = timm_config(network)
    if not config.hf_hub_id:
        raise InputError(
            f"{source} is not on Hugging Face. Download {config.url or 'its weights'}, and set "
            f"model.pretrained to that file and model.arch_options.network={network}."
        )
    return config.hf_hub_id


def _in_cache(source: str, filename: str) -> object:
    """The file's path, None, or a mark that the model is known to lack it."""
    from huggingface_hub import try_to_load_from_cache

    name, _, revision = source.partition("@")
    try:
        return try_to_load_from_cache(name, filename, revision=revision or None)
    except ValueError:  # no valid name, as the download will say
        return None


def hub_file(source: str, filename: str) -> Path | None:
    """A file of the model owner/name[@revision], if it has one. It is downloaded once."""
    from huggingface_hub import errors, hf_hub_download

    if (cached := _in_cache(source, filename)) is not None:
        return Path(cached) if isinstance(cached, str) else None
    name, _, revision = source.partition("@")
    with _fetching(source), suppress(errors.RemoteEntryNotFoundError):
        return Path(hf_hub_download(name, filename, revision=revision or None))
    return None


@contextmanager
def _fetching(source: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # the client's errors share no base class
        raise InputError(
            f"{source} is not a file, and could not be fetched from Hugging Face "
            f"({type(error).__name__}). Check the name and the connection, or set model.pretrained "
            "to a file of weights, or to null."
        ) from error


def local_file(source: str | Path) -> Path | None:
    """`source` as a path, or None if it is a name such as "timm/resnet50.tv_in1k"."""
    path = Path(os.path.expanduser(source))
    is_name = re.fullmatch(HUB_NAME, str(source)) and path.suffix not in FILE_SUFFIXES
    return None if is_name and not path.exists() else path


def _torchvision_weights(source: str) -> dict[str, Any]:
    """The Kinetics-400 weights, which torchvision downloads once."""
    name = source.removeprefix("torchvision/")
    if name not in TORCHVISION_NETS:
        choices = ", ".join(f"torchvision/{each}" for each in TORCHVISION_NETS)
        raise InputError(f"There are no weights torchvision/{name}. Choose from: {choices}.")
    from torchvision.models import get_model_weights

    weights = get_model_weights(name).KINETICS400_V1
    try:
        return weights.get_state_dict(check_hash=True, weights_only=True, map_location="cpu")
    except (OSError, RuntimeError, EOFError, pickle.UnpicklingError) as error:
        raise InputError(
            f"{source} could not be fetched ({error}). Check the connection, or download "
            f"{weights.url} elsewhere and set model.pretrained to that file."
        ) from error


def load_imagenet(
    model: VideoModel, source: str | Path, *, classifier: bool = False
) -> tuple[str, ...]:
    """Fill the backbone from a 2D ResNet with torchvision's keys.

    `source` is a file or a Hugging Face name such as "timm/resnet50.tv_in1k". Non-local blocks
    stay as they are, and so does the head unless `classifier` is set.

    Returns the prefixes of the layers that stay new.
    """
    ours = model.state_dict()
    state = {}
    for key_2d, tensor in read_published(source).items():
        if not isinstance(tensor, Tensor):
            raise InputError(
                f"{source} is not the state dict of an image ResNet: '{key_2d}' is no tensor. "
                "Save its `state_dict()` alone, or convert a video network with `nlnet import`."
            )
        renamed = re.sub(r"^layer(\d)", lambda match: f"res{int(match[1]) + 1}", key_2d)
        key = key_2d if key_2d in ours else renamed
        if tensor.dim() == 5 and key != key_2d:
            # Its shapes may well fit, but its pooling and colours are not known.
            raise InputError(
                f"{source} holds another codebase's video network, not an image ResNet: '{key_2d}' "
                "is a 3D kernel. If it was converted from the authors' release, as Tushar-N's "
                "files were, convert the original with `nlnet import --from caffe2`."
            )
        if key.startswith("fc."):
            if not classifier:
                continue
            key = f"head.{key}"
        inflatable = tensor.dim() == 4 and key in ours and ours[key].dim() == 5
        state[key] = inflate(tensor, ours[key].shape[2]) if inflatable else tensor

    new = tuple(f"non_local.{key}." for key in model.non_local)
    if not classifier:
        new += ("head.",)
    load_exactly(model, state, source, new=new)
    return new


def inflate(kernel: Tensor, frames: int) -> Tensor:
    """[out, in, k, k] -> [out, in, frames, k, k], with the same response to a still video."""
    return kernel[:, :, None].repeat(1, 1, frames, 1, 1) / frames


def load_timm(model: TimmBackbone, source: str) -> tuple[str, ...]:
    """Fill `model.net`, and leave out timm's classifier. Returns the prefixes that stay new.

    timm's own loader is no use here: without a classifier, it passes over tensors that are missing.
    """
    state = _state_dict(source)
    _warn_of_quick_gelu(model.network)
    with torch.device("meta"):
        with_classifier = create_network(model.network, classes=2)
    our_keys = {key.replace(f".{PLAIN_NORM}.", "."): key for key in model.net.state_dict()}
    if not our_keys.keys() <= state.keys():
        # timm knows the keys of its earlier versions, and those of the authors.
        rename = getattr(
            sys.modules[type(with_classifier).__module__], "checkpoint_filter_fn", None
        )
        try:
            state = rename(state, with_classifier) if rename else state
        except (AssertionError, LookupError, RuntimeError, ValueError) as error:
            raise InputError(f"{source} does not hold the weights of {model.network}.") from error
    classifier = with_classifier.state_dict().keys() - our_keys.keys()
    kept = {
        our_keys.get(key, key): tensor for key, tensor in state.items() if key not in classifier
    }
    load_exactly(model.net, model.resize_weights(kept), source)
    return _outside_net(model)


def _warn_of_quick_gelu(network: str) -> None:
    """timm has some CLIP weights under two names, of which one has the wrong activation."""
    twin = network.replace("_clip_", "_clip_quickgelu_")
    if twin != network and "." in twin and full_timm_name(twin):
        warn_once(
            f"{network} runs with GELU, but its weights were trained with QuickGELU. "
            f"Set model.pretrained=timm/{twin}."
        )


def load_hub_net(model: HubBackbone, source: str) -> tuple[str, ...]:
    """Fill `model.net` from a model that may hold more. Returns the prefixes that stay new."""
    state, first = _state_dict(source, model.PART), next(iter(model.net.state_dict()))
    prefix = next((key.removesuffix(first) for key in state if key.endswith(first)), "")
    encoder = {key.removeprefix(prefix): state[key] for key in state if key.startswith(prefix)}
    load_exactly(model.net, model.rename_weights(encoder), source)
    return _outside_net(model)


def _outside_net(model: VideoModel) -> tuple[str, ...]:
    others = [name for name, part in model.named_children() if part.state_dict()]
    new = [f"non_local.{key}" for key in model.non_local] + others
    return tuple(f"{name}." for name in new if name not in ("net", "non_local"))


def load_torchvision(model: VideoModel, source: str) -> tuple[str, ...]:
    """Fill all but the blocks and the head. Returns their prefixes."""
    state = {k: v for k, v in _state_dict(source).items() if not k.startswith("fc.")}
    new = (*(f"non_local.{key}." for key in model.non_local), "head.")
    load_exactly(model, state, source, new=new)
    return new


def _state_dict(source: str, part: str = "") -> dict[str, Any]:
    contents = read_published(source, part)
    # The training scripts of timm and torchvision save it beside other things.
    state = contents.get("state_dict", contents.get("model", contents))
    if not isinstance(state, dict) or not all(isinstance(t, Tensor) for t in state.values()):
        raise InputError(f"{source} is not a state dict. Save the network's `state_dict()` alone.")
    return state
