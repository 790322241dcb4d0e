"""The weights of timm and torchvision, for the backbones that keep those libraries' keys."""

import sys
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from nlnet.errors import InputError
from nlnet.models.base import VideoModel
from nlnet.models.timm_nets import PLAIN_NORM, TimmBackbone, create_network
from nlnet.models.torchvision_nets import TORCHVISION_NETS
from nlnet.weights.files import load_exactly, read_weights


def load_timm(model: TimmBackbone, path: Path, source: str) -> tuple[str, ...]:
    """Fill `model.net`, and leave out timm's classifier. Returns the prefixes that stay new.

    timm's own loader is no use here: without a classifier, it passes over tensors that are missing.
    """
    state = _state_dict(path, source)
    with torch.device("meta"):
        whole = create_network(model.network, classes=2)
    own = {key.replace(f".{PLAIN_NORM}.", "."): key for key in model.net.state_dict()}
    if not own.keys() <= state.keys():  # timm knows the keys of earlier versions, and of authors
        rename = getattr(sys.modules[type(whole).__module__], "checkpoint_filter_fn", None)
        try:
            state = rename(state, whole) if rename else state
        except (AssertionError, LookupError, RuntimeError, ValueError) as error:
            raise InputError(f"{source} does not hold the weights of {model.network}.") from error
    classifier = whole.state_dict().keys() - own.keys()
    kept = {own.get(key, key): tensor for key, tensor in state.items() if key not in classifier}
    load_exactly(model.net, model.fitted(kept), source)
    others = [name for name, part in model.named_children() if part.state_dict()]
    new = [f"non_local.{key}" for key in model.non_local] + others
    return tuple(f"{name}." for name in new if name not in ("net", "non_local"))


def load_torchvision(model: VideoModel, path: Path, source: str) -> tuple[str, ...]:
    """Fill all but the blocks and the head. Returns their prefixes."""
    state = {k: v for k, v in _state_dict(path, source).items() if not k.startswith("fc.")}
    new = (*(f"non_local.{key}." for key in model.non_local), "head.")
    load_exactly(model, state, source, new=new)
    return new


def _state_dict(path: Path, source: str) -> dict[str, Any]:
    contents = read_weights(path)
    # The training scripts of timm and torchvision save it beside other things.
    state = contents.get("state_dict", contents.get("model", contents))
    if not isinstance(state, dict) or not all(isinstance(t, Tensor) for t in state.values()):
        raise InputError(f"{source} is not a state dict. Save the network's `state_dict()` alone.")
    return state


def fetch_torchvision(name: str) -> Path:
    """The Kinetics-400 weights, kept where torchvision keeps them."""
    if name not in TORCHVISION_NETS:
        choices = ", ".join(f"torchvision/{each}" for each in TORCHVISION_NETS)
        raise InputError(f"There are no weights torchvision/{name}. Choose from: {choices}.")
    from torchvision.models import get_model_weights

    url = get_model_weights(name).KINETICS400_V1.url
    path = Path(torch.hub.get_dir(), "checkpoints", url.rpartition("/")[2])
    if not path.exists():
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            # The file's name ends with the start of its SHA-256.
            torch.hub.download_url_to_file(url, str(path), path.stem.rpartition("-")[2])
        except (OSError, RuntimeError) as error:
            raise InputError(
                f"torchvision/{name} could not be fetched ({error}). Check the connection, or "
                f"download {url} elsewhere and set model.pretrained to that file."
            ) from error
    return path
