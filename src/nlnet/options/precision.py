"""What `trainer.precision=auto` stands for. Records store the choice."""

from typing import Any

import torch

from nlnet.devices import can_use_cuda
from nlnet.options.resolve import accelerator, cards_asked_for
from nlnet.options.schema import Options
from nlnet.runs.records import Record

# Major compute capabilities. The first has tensor cores for float16, the second for bfloat16.
VOLTA_AND_TURING, AMPERE = 7, 8


def choose_precision(options: Options, begun: Record | None, *, elsewhere: bool = False) -> Options:
    """A run or a sweep that has `begun` keeps its precision, on any machine.

    A new one gets the half type that the hardware has, which is unknown if it runs `elsewhere`.
    """
    if options.trainer.get("precision") != "auto":
        return options
    if begun:
        precision = begun.options["trainer"].get("precision", "32-true")
    elif elsewhere:
        precision = "32-true"
    elif has_bfloat16(options.trainer):
        precision = "bf16-mixed"
    elif _oldest_card(options.trainer) == VOLTA_AND_TURING:
        precision = "16-mixed"
    else:
        precision = "32-true"
    return options.changed(trainer={"precision": precision})


def has_bfloat16(trainer: dict[str, Any]) -> bool:
    """Natively. Torch and oneDNN also claim it where they emulate it, which gains nothing."""
    if accelerator(trainer) == "cpu":
        # Every processor with AMX has these instructions too. oneDNN can be absent, or held back.
        usable = torch.backends.mkldnn.is_available() and torch.cpu._is_avx512_bf16_supported()
        return bool(usable and torch.ops.mkldnn._is_mkldnn_bf16_supported())
    return _oldest_card(trainer) >= AMPERE


def _oldest_card(trainer: dict[str, Any]) -> int:
    """Its major compute capability, or 0. It counts all cards, since a sweep's job may get any."""
    if accelerator(trainer) == "cpu" or not can_use_cuda(cards_asked_for(trainer)):
        return 0
    cards = map(torch.cuda.get_device_properties, range(torch.cuda.device_count()))
    return min((card.major for card in cards), default=0)
