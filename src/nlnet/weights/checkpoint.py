"""Our checkpoint format: a dict of tensors and plain values that describes its own network."""

import os
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from nlnet.errors import InputError
from nlnet.models.base import VideoModel
from nlnet.models.build import build
from nlnet.models.spec import ModelSpec
from nlnet.plugins import warn_of_edits
from nlnet.preprocessing import Preprocessing
from nlnet.runs.records import Trained
from nlnet.weights.files import load_exactly, read_weights, write_weights

FORMAT_VERSION = 1
LAST_CHECKPOINT = Path("checkpoints", "last.ckpt")  # in a run's folder


@dataclass(frozen=True, kw_only=True)
class Checkpoint:
    spec: ModelSpec
    preprocessing: Preprocessing
    class_names: list[str]
    state_dict: dict[str, Tensor]
    origin: dict[str, Any] = field(default_factory=dict)  # the run or import that made it
    steps: int | None = None  # that its run had taken; Lightning stores them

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

    def trained(self) -> Trained | None:
        """None for an imported checkpoint."""
        known = {key: value for key, value in self.origin.items() if key in Trained.model_fields}
        own = {"model": self.spec, "protocol": asdict(self.preprocessing), "steps": self.steps}
        return Trained.model_validate(known | own) if "options" in known else None

    def build(self) -> VideoModel:
        """The network with its weights, in eval mode."""
        with torch.random.fork_rng(devices=[]):  # loading leaves the caller's random stream alone
            try:
                model = build(self.spec)
            except (TypeError, ValueError) as error:
                raise InputError(f"The checkpoint's network cannot be built. {error}") from None
        warn_of_edits(self.spec, self.origin.get("code", {}))
        load_exactly(model, self.state_dict, "The checkpoint")
        model.class_names = list(self.class_names)
        model.preprocessing = self.preprocessing
        return model.eval()


def is_checkpoint(contents: dict[str, Any]) -> bool:
    return "format_version" in contents


def parse_checkpoint(contents: dict[str, Any], path: Path) -> Checkpoint:
    if not is_checkpoint(contents):
        raise InputError(
            f"{path} is not an nlnet checkpoint. Give a run's checkpoints/last.ckpt, "
            "or convert another codebase's checkpoint with `nlnet import`."
        )
    if contents["format_version"] not in range(1, FORMAT_VERSION + 1):
        raise InputError(
            f"{path} has format version {contents['format_version']}, and this nlnet reads "
            f"up to version {FORMAT_VERSION}. Upgrade nlnet."
        )
    try:
        return Checkpoint(
            spec=ModelSpec(**contents["model"]),
            preprocessing=Preprocessing(**contents["preprocessing"]),
            class_names=contents["class_names"],
            state_dict=contents["state_dict"],
            origin=contents["origin"],
            steps=contents.get("global_step"),
        )
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"{path} describes a model that this nlnet cannot build ({error}). Upgrade nlnet."
        ) from error


def read_checkpoint(path: str | Path) -> Checkpoint:
    """Read a checkpoint file, or the last checkpoint of a run folder."""
    path = Path(os.path.expanduser(path))
    if path.is_dir():
        inside = path / LAST_CHECKPOINT.name  # given the run's checkpoints/ folder
        path = inside if inside.exists() else path / LAST_CHECKPOINT
    return parse_checkpoint(read_weights(path), path)


def load_model(path: str | Path) -> VideoModel:
    """A checkpoint's network in eval mode, with `.class_names` and `.preprocessing`."""
    return read_checkpoint(path).build()
