"""Non-local Neural Networks (Wang et al., 2018) for video classification."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from nlnet.version import __version__ as __version__

if TYPE_CHECKING:
    from nlnet.api import evaluate as evaluate
    from nlnet.api import train as train
    from nlnet.block_check import check_block as check_block
    from nlnet.data.video import count_frames as count_frames
    from nlnet.data.video import read_frames as read_frames
    from nlnet.inference.predictor import Predictor as Predictor
    from nlnet.models.base import VideoModel as VideoModel
    from nlnet.models.build import build_model as build_model
    from nlnet.models.build import register_backbone as register_backbone
    from nlnet.models.streams import Streams as Streams
    from nlnet.nn.block import NonLocalBlock as NonLocalBlock
    from nlnet.nn.block import use_plain_form as use_plain_form
    from nlnet.nn.fast.operation import non_local as non_local
    from nlnet.nn.insert import insert_non_local as insert_non_local
    from nlnet.nn.registry import register_block as register_block
    from nlnet.weights.checkpoint import load_model as load_model
    from nlnet.weights.pretrained import load_imagenet as load_imagenet

# Each name is imported on first use, so that using the block does not load PyAV or Lightning.
_HOMES = {
    "train": "nlnet.api",
    "evaluate": "nlnet.api",
    "non_local": "nlnet.nn.fast.operation",
    "NonLocalBlock": "nlnet.nn.block",
    "use_plain_form": "nlnet.nn.block",
    "insert_non_local": "nlnet.nn.insert",
    "register_block": "nlnet.nn.registry",
    "check_block": "nlnet.block_check",
    "VideoModel": "nlnet.models.base",
    "Streams": "nlnet.models.streams",
    "register_backbone": "nlnet.models.build",
    "build_model": "nlnet.models.build",
    "load_imagenet": "nlnet.weights.pretrained",
    "load_model": "nlnet.weights.checkpoint",
    "Predictor": "nlnet.inference.predictor",
    "count_frames": "nlnet.data.video",
    "read_frames": "nlnet.data.video",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'nlnet' has no attribute '{name}'")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return [*globals(), *_HOMES]
