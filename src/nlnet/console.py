"""What a command prints: our messages, and only those of Lightning's that a user can act on."""

import logging
import os
import sys
import warnings
from collections.abc import Collection, Sequence
from typing import Any, TextIO

_NOISE = (
    r".*does not have many workers",
    r"You're resuming from a checkpoint that ended before the epoch ended",  # our sampler skips
    r"The `srun` command is available",
    r".*LeafSpec.* is deprecated",
    r"Using `DistributedSampler` with the dataloaders",
)


class LastingOutput:
    """A stream that outlasts its reader. Ctrl-C ends `| tee` at once, before a run has saved."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        try:
            self._stream.write(text)
            self._stream.flush()
        except BrokenPipeError:
            discard_output(self._stream)
        return len(text)


def discard_output(stream: TextIO) -> None:
    """For a pipe with no reader, which Python would report again each time it flushes."""
    with open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), stream.fileno())


def configure_console(level: int = logging.INFO) -> None:
    ours = logging.getLogger("nlnet")
    ours.setLevel(level)
    ours.handlers = [logging.StreamHandler(LastingOutput(sys.stdout))]
    ours.propagate = False
    # Lightning sets its loggers' level when it is imported, which may be later than this.
    for name in ("pytorch_lightning", "lightning_fabric"):
        for module in ("utilities.rank_zero", "utilities.distributed", "accelerators.cuda"):
            logging.getLogger(f"{name}.{module}").setLevel(logging.WARNING)
    for message in _NOISE:
        warnings.filterwarnings("ignore", message=message)


def format_table(rows: Sequence[Sequence[object]], left: Collection[int] = (0,)) -> str:
    """The first row is the header. The columns in `left` are aligned left, and the others right."""
    cells = [[f"{cell:,}" if isinstance(cell, int) else str(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join(
        "  ".join(
            cell.ljust(widths[column]) if column in left else cell.rjust(widths[column])
            for column, cell in enumerate(row)
        ).rstrip()
        for row in cells
    )
