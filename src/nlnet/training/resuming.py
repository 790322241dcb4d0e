"""What an earlier try has left in a run's folder."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pytorch_lightning import Callback, LightningModule, Trainer

from nlnet.data.order import Position
from nlnet.errors import InputError
from nlnet.runs.folder import read_result
from nlnet.training.scoring import merge_processes
from nlnet.weights.checkpoint import LAST_CHECKPOINT, parse_checkpoint
from nlnet.weights.files import read_weights


@dataclass(frozen=True)
class Progress:
    steps: int = 0
    position: Position = Position()  # noqa: RUF009 (a tuple is immutable)


def finished_result(folder: Path, digests: dict[str, str]) -> dict[str, Any] | None:
    result = read_result(folder)
    if result is not None:
        _check_same_videos(folder, result.get("data_digests", digests), digests)
    return result


def read_progress(folder: Path, digests: dict[str, str]) -> Progress:
    path = folder / LAST_CHECKPOINT
    if not path.exists():
        return Progress()
    contents = read_weights(path)
    origin = parse_checkpoint(contents, path).origin
    if "position" not in contents:
        raise InputError(
            f"{path} does not say where its run stopped, so that run cannot go on. To start a new "
            f"one from its weights, choose another run_dir and set model.pretrained={folder}."
        )
    _check_same_videos(folder, origin["data_digests"], digests)
    return Progress(contents["global_step"], Position(**contents["position"]))


def _check_same_videos(folder: Path, then: dict[str, str], now: dict[str, str]) -> None:
    if changed := [split for split in then | now if then.get(split) != now.get(split)]:
        raise InputError(
            f"The {' and '.join(changed)} videos or labels have changed since the run in {folder} "
            "began. Restore them, or choose another run_dir."
        )


class CheckNodesAgree(Callback):
    """Each node lists the videos and looks for a checkpoint by itself."""

    def __init__(self, progress: Progress, digests: dict[str, str]) -> None:
        self.seen = progress, digests

    def setup(self, trainer: Trainer, module: LightningModule, stage: str) -> None:
        if any(s != self.seen for s in merge_processes({trainer.global_rank: self.seen}).values()):
            raise InputError(
                "The nodes see different videos or checkpoints. Put run_dir on a file system that "
                "they share, and give each the same videos."
            )
