"""Our checkpoint format: a dict of tensors and plain values that describes its own network."""

import os
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from nlnet.errors import InputError
from nlnet.models.base import VideoModel
from nlnet.models.build import BACKBONES, build
from nlnet.models.spec import ModelSpec
from nlnet.nn.registry import BLOCKS
from nlnet.preprocessing import Preprocessing
from nlnet.provenance.digests import network_digests, released_digests, warn_of_edits
from nlnet.runs.records import Record
from nlnet.runs.upgrade import upgrade
from nlnet.weights.files import HUB_FILE, check_fit, load_exactly, read_weights, write_weights
from nlnet.weights.sharing import write_shared

FORMAT_VERSION = 2
LAST_CHECKPOINT = Path("checkpoints", "last.ckpt")  # in a run's folder
FOLDER_FPS = 30.0  # the default of data.folder_fps, for an imported checkpoint
_INITIALISERS = ("normal_", "uniform_", "kaiming_uniform_")
# All that is read. The rest of a run's file, such as the optimiser's state, is for resuming.
KEYS = (
    "format_version",
    "model",
    "preprocessing",
    "class_names",
    "state_dict",
    "origin",
    "global_step",
)


@dataclass(frozen=True, kw_only=True)
class Checkpoint:
    spec: ModelSpec
    preprocessing: Preprocessing
    class_names: list[str]
    state_dict: dict[str, Tensor]
    origin: dict[str, Any] = field(default_factory=dict)  # the run, import or export that made it
    steps: int | None = None  # the optimiser steps that its run had taken

    def to_dict(self) -> dict[str, Any]:
        return {
            "format_version": FORMAT_VERSION,
            "model": asdict(self.spec),
            "preprocessing": asdict(self.preprocessing),
            "class_names": self.class_names,
            "state_dict": self.state_dict,
            "origin": self.origin,
        }

    def save(self, path: Path) -> None:
        write_weights(self.to_dict(), path)

    def share(self, path: Path) -> None:
        """Write a safetensors file with nothing private in it."""
        model, plugins = self.build(), self.spec.plugins
        parts = network_digests(self.spec, plugins) | released_digests(self.spec, plugins, {})
        code = {part: value for part, value in self.origin.get("code", {}).items() if part in parts}
        write_shared(model, self.folder_fps, code, path)

    @property
    def folder_fps(self) -> float:
        """The frame rate that its run took folders of images to have."""
        data = self.origin["options"]["data"] if "options" in self.origin else self.origin
        return data.get("folder_fps", FOLDER_FPS)

    @property
    def window(self) -> float | None:
        """The seconds that its training clips spanned, if that is known."""
        clip = self.preprocessing
        return clip.window or clip.dense_seconds or self.origin.get("usual_seconds")

    def record(self) -> Record | None:
        """That of the run which wrote it. An imported or a shared checkpoint has none."""
        if "options" not in self.origin:
            return None
        known = {key: value for key, value in self.origin.items() if key in Record.model_fields}
        known["training"] = (known.get("training") or {}) | {"steps": self.steps}
        known["protocol"] = known["protocol"] | asdict(self.preprocessing)
        return Record.model_validate(known | {"model": self.spec})

    def build(self) -> VideoModel:
        """The network with its weights, in eval mode."""
        model = self._without_weights()
        warn_of_edits(self.spec, self.origin.get("code", {}))
        load_exactly(model, self.state_dict, "The checkpoint")
        model.class_names = list(self.class_names)
        model.preprocessing = self.preprocessing
        return model.eval()

    def _without_weights(self) -> VideoModel:
        try:
            # Loading leaves the caller's random stream alone.
            with torch.random.fork_rng(devices=[]), _SkipInitialisation(self):
                return build(self.spec)
        except (TypeError, ValueError, LookupError, ArithmeticError, RuntimeError) as error:
            raise InputError(f"The checkpoint's network cannot be built. {error}") from error


class _SkipInitialisation(TorchFunctionMode):
    """Builds a network without drawing weights, and stops at one far larger than its checkpoint.

    The meta device would do both, but takes a second to load and leaves unsaved buffers empty.
    """

    def __init__(self, checkpoint: Checkpoint) -> None:
        super().__init__()
        # A user's layer may keep later random numbers.
        self.initialises = bool(checkpoint.spec.plugins)
        stored = sum(tensor.numel() for tensor in checkpoint.state_dict.values())
        self.room = 4 * stored + 2**28  # a backbone may be cut out of a larger network

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if not self.initialises and getattr(func, "__name__", "") in _INITIALISERS:
            target = args[0] if args else kwargs["tensor"]
            if isinstance(target, nn.Parameter):
                return target
        made = func(*args, **kwargs)
        if func is torch.empty and not made.is_meta:  # a layer begins so, and takes no memory yet
            self.room -= made.numel()
            if self.room < 0:
                raise ValueError("It is far larger than the weights in the file.")
        return made


def is_checkpoint(contents: dict[str, Any]) -> bool:
    return "format_version" in contents


def parse_checkpoint(contents: dict[str, Any], path: Path) -> Checkpoint:
    if not is_checkpoint(contents):
        raise InputError(
            f"{path} is not an nlnet checkpoint. Give a run's checkpoints/last.ckpt or a file "
            "from `nlnet export`, or convert another codebase's checkpoint with `nlnet import`."
        )
    if contents["format_version"] not in range(1, FORMAT_VERSION + 1):
        raise InputError(
            f"{path} has format version {contents['format_version']}, and this nlnet reads "
            f"up to version {FORMAT_VERSION}. Upgrade nlnet."
        )
    try:
        checkpoint = Checkpoint(
            spec=ModelSpec(**contents["model"]),
            preprocessing=Preprocessing(**contents["preprocessing"]),
            class_names=contents["class_names"],
            state_dict=contents["state_dict"],
            origin=_upgraded_origin(contents),
            steps=contents.get("global_step"),
        )
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"{path} describes a model that this nlnet cannot build ({error}). Upgrade nlnet."
        ) from error
    spec = checkpoint.spec
    is_shared_file = "shared" in checkpoint.origin and "options" not in checkpoint.origin
    if is_shared_file and spec.arch in BACKBONES and set(spec.kinds) <= BLOCKS.keys():
        # A shared file is untrusted, so check it before a run builds the network that it describes.
        check_fit(checkpoint._without_weights().state_dict(), checkpoint.state_dict, path)
    return checkpoint


def _upgraded_origin(contents: dict[str, Any]) -> dict[str, Any]:
    origin = contents["origin"]
    return upgrade(origin, contents["format_version"]) if "options" in origin else origin


def read_checkpoint(path: str | Path) -> Checkpoint:
    """Read a checkpoint, a shared file, hf:owner/name, or a run folder's last checkpoint."""
    path = Path(os.path.expanduser(path))
    if path.is_dir():
        # A run's checkpoints/ folder will do too, and so will a clone of a model's repository.
        inside = [path / name for name in (LAST_CHECKPOINT.name, LAST_CHECKPOINT, HUB_FILE)]
        path = next(filter(Path.exists, inside), path / LAST_CHECKPOINT)
    return parse_checkpoint(read_weights(path, KEYS), path)


def load_model(path: str | Path) -> VideoModel:
    """A checkpoint's network in eval mode, with `.class_names` and `.preprocessing`."""
    return read_checkpoint(path).build()
