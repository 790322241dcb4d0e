"""The Hydra config tree, installed as `nlnet.configs`."""
