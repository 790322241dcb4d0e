"""Training and evaluation on Lightning."""

import sys

from nlnet.training.quick_import import HideTransformers

sys.meta_path.insert(0, HideTransformers())
