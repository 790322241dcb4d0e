"""What `trainer.precision=auto` stands for. Records store the choice."""

from typing import Any

import torch

from nlnet.options.resolve import accelerator
from nlnet.options.schema import Options
from nlnet.runs.records import Record


def choose_precision(options: Options, begun: Record | None, *, elsewhere: bool = False) -> Options:
    """A run or a sweep that has `begun` keeps its precision, on any machine.

    A new one gets bfloat16 if the hardware has it, which is unknown if it is to run `elsewhere`.
    """
    if options.trainer.get("precision") != "auto":
        return options
    if begun:
        precision = begun.options["trainer"].get("precision", "32-true")
    elif elsewhere or not has_bfloat16(options.trainer):
        precision = "32-true"
    else:
        precision = "bf16-mixed"
    return options.changed(trainer={"precision": precision})


def has_bfloat16(trainer: dict[str, Any]) -> bool:
    """Natively. Torch and oneDNN also claim it where they emulate it, which gains nothing."""
    if accelerator(trainer) == "cpu":
        # Every processor with AMX has these instructions too. oneDNN can be absent, or held back.
        usable = torch.backends.mkldnn.is_available() and torch.cpu._is_avx512_bf16_supported()
        return bool(usable and torch.ops.mkldnn._is_mkldnn_bf16_supported())
    cards = map(torch.cuda.get_device_properties, range(torch.cuda.device_count()))
    return min((card.major for card in cards), default=0) >= 8  # Ampere
