"""The Hydra config tree, installed as `nlnet.configs`."""

from omegaconf import DictConfig, OmegaConf


def _unless_own_data(usual: object, safe: object, *, _root_: DictConfig) -> object:
    """A user's classes may differ only in direction or colour, which augmentation would erase."""
    return safe if OmegaConf.select(_root_, "data.name") in ("folder", "list") else usual


OmegaConf.register_new_resolver("unless_own_data", _unless_own_data, replace=True)
