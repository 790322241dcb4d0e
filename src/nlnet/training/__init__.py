"""Training and evaluation on Lightning."""

from nlnet.training.quick_import import hide_transformers

hide_transformers()
