"""What `model.pretrained` names: a backbone's published weights, or a checkpoint of ours."""

import logging

from nlnet.errors import InputError
from nlnet.models.base import VideoModel, block_key
from nlnet.models.hub_nets import HubBackbone
from nlnet.models.spec import FROM_TIMM, ModelSpec
from nlnet.models.timm_nets import TimmBackbone, full_timm_name
from nlnet.models.torchvision_nets import TorchvisionNet
from nlnet.weights.checkpoint import (
    KEYS,
    Checkpoint,
    is_checkpoint,
    parse_checkpoint,
    read_checkpoint,
)
from nlnet.weights.files import load_exactly, read_weights
from nlnet.weights.libraries import (
    WEIGHT_FILES,
    load_hub_net,
    load_imagenet,
    load_timm,
    load_torchvision,
    local_file,
)

log = logging.getLogger(__name__)


def load_pretrained(model: VideoModel, source: str) -> frozenset[str]:
    """Returns the names of the parameters that were loaded."""
    if start := starting_checkpoint(source):
        new = transfer(start, model, model.class_names)
    elif isinstance(model, TimmBackbone):
        new = load_timm(model, source)
    elif isinstance(model, HubBackbone):
        new = load_hub_net(model, source)
    elif isinstance(model, TorchvisionNet):
        new = load_torchvision(model, source)
    else:
        new = load_imagenet(model, source)
    loaded = frozenset(name for name, _ in model.named_parameters() if not name.startswith(new))
    layers = ", ".join(prefix.rstrip(".") for prefix in new) or "nothing"
    log.info("Loaded %d parameter tensors from %s. New: %s.", len(loaded), source, layers)
    return loaded


def starting_checkpoint(source: str | None) -> Checkpoint | None:
    """None if `source` is null or holds only a backbone's weights."""
    if source is None:
        return None
    path = local_file(source)
    if path is None:
        return None
    if not path.exists() and (name := full_timm_name(source)):
        raise InputError(
            f"model.pretrained={source} is no file, but a network of timm. "
            f"Write model.pretrained=timm/{name}."
        )
    if path.is_dir():
        for weights in (path / name for name in WEIGHT_FILES):
            if weights.is_file() and (path / "config.json").is_file():
                raise InputError(
                    f"{source} is the folder of a published model, and not of a run. "
                    f"Name its file: model.pretrained={weights}"
                )
        return read_checkpoint(path)
    contents = read_weights(path, KEYS)
    return parse_checkpoint(contents, path) if is_checkpoint(contents) else None


def check_transfer(checkpoint: Checkpoint, new: ModelSpec) -> None:
    """Refuse another backbone than the checkpoint's, or a network that lacks its blocks."""
    old = checkpoint.spec
    wanted = {
        key: getattr(old, key)
        for key in ("arch", "depth", "width")
        if getattr(old, key) not in (None, getattr(new, key))
    }
    network = old.arch_options.get("network")
    if old.arch in FROM_TIMM and network and network != new.arch_options.get("network"):
        wanted["arch_options.network"] = network
    if any(new.blocks.get(place, new.nl) != kind for place, kind in old.blocks.items()):
        wanted["nl"] = old.nl if isinstance(old.nl, str) else f"[{','.join(old.nl)}]"
    elif old.places and old.nl_norm and (old.nl_norm == "none") != (new.nl_norm == "none"):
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
    same_task = all(
        getattr(old, key) == getattr(spec, key) for key in ("multi_label", "head", "last_channels")
    )
    is_linear = len(head) == 2 or spec.head != "mean"  # so its rows can be put in a new order
    if same_task and class_names == checkpoint.class_names:
        state |= head
    elif same_task and sorted(class_names) == sorted(checkpoint.class_names) and is_linear:
        order = [checkpoint.class_names.index(name) for name in class_names]
        for key, tensor in head.items():
            state[key] = tensor if key.startswith("head.norm.") else tensor[order]
    else:
        new.append("head.")
    load_exactly(model, state, "The checkpoint in model.pretrained", new=tuple(new))
    return tuple(new)
