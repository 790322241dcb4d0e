"""The Hydra config tree, installed as `nlnet.configs`."""

from omegaconf import DictConfig, Node, OmegaConf

# torchvision's weights learnt from 16 frames at 15 fps, cut to 112 pixels from a short side of 128.
_CLIP = {"frames": 16, "stride": 2, "crop": 112, "short_side": [128, 160], "test_size": 128}
NEEDS: dict[str, dict[str, object]] = dict.fromkeys(["r3d_18", "mc3_18", "r2plus1d_18"], _CLIP)
# A vision transformer takes the clip of recipe=frozen, and is fine-tuned gently, or it forgets.
NEEDS["vit"] = {"sampling": "uniform", "short_side": [224, 256], "test_size": 224, "test_clips": 4}
NEEDS["vit"] |= {"lr": 1e-5, "new_lr_factor": 100, "label_smoothing": 0.1, "whole_frame": True}


def _unless_own_data(usual: object, safe: object, *, _root_: DictConfig) -> object:
    """A user's classes may differ only in direction or colour, which augmentation would erase."""
    return safe if OmegaConf.select(_root_, "data.name") in ("folder", "list") else usual


def _backbones_or(usual: object, *, _node_: Node, _root_: DictConfig) -> object:
    """What this option must be for the backbone's weights, if they have a need of their own."""
    if usual is None and OmegaConf.select(_root_, "model.name") == "checkpoint":
        return None  # which keeps the checkpoint's clip
    value = NEEDS.get(str(OmegaConf.select(_root_, "model.arch")), {}).get(
        str(_node_._key()), usual
    )
    return OmegaConf.create(value) if isinstance(value, list) else value


OmegaConf.register_new_resolver("backbones_or", _backbones_or, replace=True)
OmegaConf.register_new_resolver("unless_own_data", _unless_own_data, replace=True)
