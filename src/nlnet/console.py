"""What a command prints: our messages, and only those of Lightning's that a user can act on."""

import errno
import io
import logging
import os
import re
import sys
import time
import unicodedata
import warnings
from collections.abc import Collection, Iterable, Iterator, Sequence
from datetime import timedelta
from functools import cache
from itertools import starmap
from typing import Any, TextIO, TypeVar

T = TypeVar("T")
LINE_SECONDS = 60  # between plain lines of progress
_NOISE = (
    r".*does not have many workers",
    r"You're resuming from a checkpoint that ended before the epoch ended",  # our sampler skips
    r"The `srun` command is available",
    r".*LeafSpec.* is deprecated",
    r"The number of training batches .* is smaller than the logging interval",
    r"Checkpoint directory .* exists and is not empty",  # as when a run resumes
    r"Found \d+ module\(s\) in eval mode",  # frozen layers
    r"You have overridden `transfer_batch_to_device` in `LightningModule`",
    r"Using `DistributedSampler` with the dataloaders",
    r"GPU available but not used",  # we say why
    r"Detected call of `lr_scheduler.step\(\)` before",  # 16-mixed skips steps to find its scale
)


class PipeSafeOutput:
    """A stream that outlasts its reader. Ctrl-C ends `| tee` at once, before a run has saved."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        try:
            self._stream.write(text)
            self._stream.flush()
        except OSError as error:
            if not is_broken_pipe(error):
                raise
            discard_output(self._stream)
        return len(text)


def is_broken_pipe(error: OSError) -> bool:
    """Windows reports a write to a pipe with no reader as an invalid argument."""
    on_windows = sys.platform == "win32" and error.errno == errno.EINVAL and not error.filename
    return on_windows or isinstance(error, BrokenPipeError)


def use_utf8() -> None:
    """For pipes and files, which on Windows would get an encoding that has no Δ."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper) and not stream.isatty():
            stream.reconfigure(encoding="utf-8", errors=stream.errors)


def discard_output(stream: TextIO) -> None:
    """For a pipe with no reader, which Python would report again each time it flushes."""
    with open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), stream.fileno())


def configure_console(level: int | None = logging.INFO) -> None:
    """None keeps a level that the caller has set for the logger "nlnet"."""
    ours = logging.getLogger("nlnet")
    ours.setLevel(level or ours.level or logging.INFO)
    theirs = [h for h in ours.handlers if type(getattr(h, "stream", None)) is not PipeSafeOutput]
    ours.handlers = [*theirs, logging.StreamHandler(PipeSafeOutput(sys.stdout))]
    ours.propagate = False
    # Lightning sets its loggers' level when it is imported, which may be later than this.
    for name in ("pytorch_lightning", "lightning_fabric"):
        for module in ("utilities.rank_zero", "utilities.distributed", "accelerators.cuda"):
            logging.getLogger(f"{name}.{module}").setLevel(logging.WARNING)
    for message in _NOISE:
        warnings.filterwarnings("ignore", message=message)


class Pace:
    """The time that some work has left, and whether it is time to say so."""

    def __init__(self, total: int, done: int = 0) -> None:
        self.total, self._first = total, done
        self._began = self._said = time.monotonic()

    def is_due(self) -> bool:
        return time.monotonic() - self._said >= LINE_SECONDS

    def describe(self, done: int, unit: str) -> str:
        self._said = time.monotonic()
        seconds_each = (self._said - self._began) / max(done - self._first, 1)
        left = timedelta(seconds=round(seconds_each * (self.total - done)))
        return f"{done:,} of {self.total:,} {unit}, {left} left."


def progress(items: Iterable[T], total: int, doing: str, unit: str = "videos") -> Iterator[T]:
    """On stderr: a bar in a terminal, and elsewhere a plain line a minute."""
    from tqdm import tqdm

    pace, bar = Pace(total), sys.stderr.isatty()
    for done, item in enumerate(tqdm(items, doing, total, False, disable=not bar, delay=1), 1):
        yield item
        if not bar and pace.is_due():
            print(f"{doing}: {pace.describe(done, unit)}", file=sys.stderr, flush=True)


def clock(seconds: float) -> str:
    """As 0:01:02.50, which lines up in a column."""
    minutes, hundredths = divmod(round(100 * seconds), 6000)
    return f"{minutes // 60}:{minutes % 60:02}:{hundredths / 100:05.2f}"


def short_clock(seconds: float) -> str:
    """As 1:02.5."""
    return re.sub("^0:0?", "", clock(seconds)).rstrip("0").rstrip(".")


def format_table(rows: Sequence[Sequence[object]], left: Collection[int] = (0,)) -> str:
    """The first row is the header. The columns in `left` are aligned left, and the others right."""
    cells = [[f"{cell:,}" if isinstance(cell, int) else str(cell) for cell in row] for row in rows]
    widths = [max(map(_width, column)) for column in zip(*cells, strict=True)]

    def padded(column: int, cell: str) -> str:
        spaces = " " * (widths[column] - _width(cell))
        return cell + spaces if column in left else spaces + cell

    return "\n".join("  ".join(starmap(padded, enumerate(row))).rstrip() for row in cells)


def _width(text: str) -> int:
    """In a terminal, where a Chinese character takes two columns and an accent none."""
    spacing = [c for c in text if unicodedata.category(c) not in ("Mn", "Me", "Cf")]
    return sum(1 + (unicodedata.east_asian_width(c) in ("W", "F")) for c in spacing)


@cache
def warn_once(message: str) -> None:
    logging.getLogger(__name__).warning(message)
