"""costs.json: the inference time and memory of some networks, which were measured together."""

from dataclasses import asdict
from typing import Any

from nlnet.runs.identity import digest
from nlnet.runs.records import Checked, JsonFile, Record


class Cost(Checked):
    clip: list[int]  # [T, H, W]
    batch: int
    milliseconds: list[float]  # for one clip of that batch, in each turn
    peak_bytes: int  # of the weights, and of all tensors that a batch needs at once


class Costs(JsonFile):
    file = "costs.json"
    hardware: str
    networks: dict[str, Cost]  # by `network_key`

    @classmethod
    def _upgraded(cls, contents: dict[str, Any], version: int) -> dict[str, Any]:
        return contents


def network_key(record: Record) -> str:
    """Runs that share it cost the same, whatever their seeds and learning rates."""
    return digest([asdict(record.model), clip_of(record), record.code])


def clip_of(record: Record) -> list[int]:
    """[T, H, W] of a training clip, for which multiply-adds are counted too."""
    side = record.model.train_crop or record.protocol["test_size"]
    return [record.protocol["frames"], side, side]
