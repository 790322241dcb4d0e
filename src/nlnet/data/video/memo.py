"""Remember a long video's index of frames in memory, since each of its segments opens it again."""

import os
import threading
from collections import OrderedDict
from collections.abc import Callable
from typing import Any, Protocol, TypeVar

MIN_FRAMES = 1000  # Shorter videos open quickly, and would only crowd out the long ones.
MAX_BYTES = 64 * 2**20  # in each process

_memo: OrderedDict[tuple[object, ...], Any] = OrderedDict()  # the least recently used comes first
_lock = threading.Lock()


class SizedIndex(Protocol):
    @property
    def frames(self) -> int: ...

    @property
    def nbytes(self) -> int: ...


IndexT = TypeVar("IndexT", bound=SizedIndex)


def size_and_time(path: str | os.PathLike[str]) -> tuple[int, int] | None:
    """Tells whether a file has been written since this process last looked at it."""
    try:
        status = os.stat(path)
    except (OSError, ValueError):  # Opening it says what is wrong.
        return None
    return status.st_size, status.st_mtime_ns


def remember(path: str, build: Callable[[], IndexT]) -> IndexT:
    """Return `build()`, or what it gave earlier if the file or folder has not changed since."""
    key = (os.path.abspath(path), size_and_time(path))
    with _lock:
        if key in _memo:
            _memo.move_to_end(key)
            return _memo[key]

    index = build()
    if index.frames < MIN_FRAMES:
        return index
    with _lock:
        _memo[key] = index
        total = sum(each.nbytes for each in _memo.values())
        while total > MAX_BYTES and len(_memo) > 1:
            _, oldest = _memo.popitem(last=False)
            total -= oldest.nbytes
    return index
