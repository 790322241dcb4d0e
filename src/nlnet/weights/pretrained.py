"""What `model.pretrained` names: a backbone's published weights, or a checkpoint of ours."""

import logging
import os
import re
from pathlib import Path

from torch import Tensor

from nlnet.errors import InputError
from nlnet.models.base import VideoModel, block_key
from nlnet.models.spec import FROM_TIMM, ModelSpec
from nlnet.models.timm_nets import TimmBackbone
from nlnet.models.torchvision_nets import TorchvisionNet
from nlnet.weights.checkpoint import (
    KEYS,
    Checkpoint,
    is_checkpoint,
    parse_checkpoint,
    read_checkpoint,
)
from nlnet.weights.files import load_exactly, read_weights
from nlnet.weights.libraries import fetch_torchvision, load_timm, load_torchvision

log = logging.getLogger(__name__)

FILE_SUFFIXES = (".safetensors", ".pth", ".pt", ".bin", ".ckpt", ".pkl", ".pyth")


def load_pretrained(model: VideoModel, source: str) -> frozenset[str]:
    """Returns the names of the parameters that were loaded."""
    if start := starting_checkpoint(source):
        new = transfer(start, model, model.class_names)
    elif isinstance(model, TimmBackbone):
        new = load_timm(model, fetch(source), source)
    elif isinstance(model, TorchvisionNet):
        new = load_torchvision(model, fetch(source), source)
    else:
        new = load_imagenet(model, source)
    loaded = frozenset(name for name, _ in model.named_parameters() if not name.startswith(new))
    layers = ", ".join(prefix.rstrip(".") for prefix in new) or "nothing"
    log.info("Loaded %d parameter tensors from %s. New: %s.", len(loaded), source, layers)
    return loaded


def starting_checkpoint(source: str | None) -> Checkpoint | None:
    """None if `source` is null or holds only a backbone's weights."""
    if source is None or (path := local_file(source)) is None:
        return None
    if path.is_dir():
        return read_checkpoint(path)
    contents = read_weights(path, KEYS)
    return parse_checkpoint(contents, path) if is_checkpoint(contents) else None


def fetch(source: str | Path) -> Path:
    """A file, or weights by name, from torchvision or Hugging Face. Each is downloaded once."""
    if path := local_file(source):
        return path
    if str(source).startswith("torchvision/"):
        return fetch_torchvision(str(source).removeprefix("torchvision/"))
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    try:
        cached = try_to_load_from_cache(str(source), "model.safetensors")
        return Path(
            cached if isinstance(cached, str) else hf_hub_download(str(source), "model.safetensors")
        )
    except Exception as error:  # the client's errors share no base class
        raise InputError(
            f"{source} is not a file, and could not be fetched from Hugging Face "
            f"({type(error).__name__}). Check the name and the connection, or set model.pretrained "
            "to a file of weights, or to null."
        ) from error


def local_file(source: str | Path) -> Path | None:
    """`source` as a path, or None if it is a name such as "timm/resnet50.tv_in1k"."""
    path = Path(os.path.expanduser(source))
    is_name = re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", str(source)) and path.suffix not in FILE_SUFFIXES
    return None if is_name and not path.exists() else path


def load_imagenet(
    model: VideoModel, source: str | Path, *, classifier: bool = False
) -> tuple[str, ...]:
    """Fill the backbone from a 2D ResNet with torchvision's keys.

    `source` is a file or a Hugging Face name such as "timm/resnet50.tv_in1k". Non-local blocks
    stay as they are, and so does the head unless `classifier` is set.

    Returns the prefixes of the layers that stay new.
    """
    own = model.state_dict()
    state = {}
    for key_2d, tensor in read_weights(fetch(source)).items():
        if not isinstance(tensor, Tensor):
            raise InputError(
                f"{source} is not the state dict of an image ResNet: '{key_2d}' is no tensor. "
                "Convert another codebase's checkpoint with `nlnet import`."
            )
        renamed = re.sub(r"^layer(\d)", lambda match: f"res{int(match[1]) + 1}", key_2d)
        key = key_2d if key_2d in own else renamed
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
        inflatable = tensor.dim() == 4 and key in own and own[key].dim() == 5
        state[key] = inflate(tensor, own[key].shape[2]) if inflatable else tensor

    new = (*(f"non_local.{key}." for key in model.non_local), *(() if classifier else ("head.",)))
    load_exactly(model, state, source, new=new)
    return new


def inflate(kernel: Tensor, frames: int) -> Tensor:
    """[out, in, k, k] -> [out, in, frames, k, k], with the same response to a still video."""
    return kernel[:, :, None].repeat(1, 1, frames, 1, 1) / frames


def check_transfer(checkpoint: Checkpoint, new: ModelSpec) -> None:
    """Refuse a network that would drop weights of the checkpoint or change their meaning."""
    old = checkpoint.spec
    wanted = {
        key: getattr(old, key)
        for key in ("arch", "depth", "width")
        if getattr(old, key) not in (None, getattr(new, key))
    }
    if (network := old.arch_options.get("network")) and old.arch in FROM_TIMM:
        wanted |= (
            {} if network == new.arch_options.get("network") else {"arch_options.network": network}
        )
    if old.places and old.nl != new.nl:
        wanted["nl"] = old.nl
    if old.places and old.nl == new.nl and (old.nl_norm == "none") != (new.nl_norm == "none"):
        wanted["nl_norm"] = old.nl_norm
    # The authors' long-clip models have their statistics folded into a scale and a shift.
    means = [mean for key, mean in checkpoint.state_dict.items() if key.endswith("running_mean")]
    has_statistics = not means or means[0].any()
    if old.frozen_bn and not new.frozen_bn and not has_statistics:
        wanted["frozen_bn"] = "true"
    if not set(old.places) <= set(new.places):
        wanted["nl_at"] = f"[{','.join(old.places)}]"
    if wanted:
        options = " ".join(f"model.{key}={value}" for key, value in wanted.items())
        raise InputError(
            f"The checkpoint in model.pretrained has {options}, which this run does not. "
            "Set those options, or use model=checkpoint and leave them unset. A sweep over kinds "
            "of block needs a checkpoint without blocks."
        )


def transfer(checkpoint: Checkpoint, model: VideoModel, class_names: list[str]) -> tuple[str, ...]:
    """Load every tensor of the checkpoint, except a head for other classes.

    Returns the prefixes of the layers that stay new.
    """
    check_transfer(checkpoint, model.spec)
    added = [place for place in model.spec.places if place not in checkpoint.spec.places]
    new = [f"non_local.{block_key(place)}." for place in added]

    state = dict(checkpoint.state_dict)
    head = {key: state.pop(key) for key in checkpoint.state_dict if key.startswith("head.")}
    old, spec = checkpoint.spec, model.spec
    same_task = (old.multi_label, old.head) == (spec.multi_label, spec.head)
    is_ours = len(head) == 2 or spec.head == "motion"
    if same_task and class_names == checkpoint.class_names:
        state |= head
    elif same_task and sorted(class_names) == sorted(checkpoint.class_names) and is_ours:
        order = [checkpoint.class_names.index(name) for name in class_names]
        state |= {
            key: tensor if key.startswith("head.norm.") else tensor[order]
            for key, tensor in head.items()
        }
    else:
        new.append("head.")
    load_exactly(model, state, "The checkpoint in model.pretrained", new=tuple(new))
    return tuple(new)
