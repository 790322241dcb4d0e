"""Remember what opening a long video found out, since each of its segments opens it again."""

import os
from collections import OrderedDict
from collections.abc import Callable
from typing import Any, Protocol, TypeVar

MIN_FRAMES = 1000  # Shorter videos open quickly, and would only crowd out the long ones.
MAX_BYTES = 64 * 2**20  # in each process

_kept: OrderedDict[tuple[object, ...], Any] = OrderedDict()


class Listing(Protocol):
    @property
    def frames(self) -> int: ...

    @property
    def nbytes(self) -> int: ...


L = TypeVar("L", bound=Listing)


def file_status(path: str) -> tuple[int, ...]:
    """Changes whenever the file does."""
    try:
        status = os.stat(path)
    except (OSError, ValueError):  # Opening it says what is wrong.
        return ()
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def remember(path: str, build: Callable[[], L]) -> L:
    """Return `build()`, or what it gave earlier if the file or folder has not changed since."""
    key = (path, file_status(path))
    listing = _kept.pop(key, None)
    if listing is None:
        listing = build()
        if listing.frames < MIN_FRAMES:
            return listing
        excess = sum(each.nbytes for each in [listing, *_kept.values()]) - MAX_BYTES
        while excess > 0 and _kept:
            excess -= _kept.popitem(last=False)[1].nbytes
    _kept[key] = listing
    return listing
