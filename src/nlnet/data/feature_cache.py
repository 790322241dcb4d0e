"""A folder of features that frozen layers have computed, which all of a user's runs share.

An entry is named by a digest of everything that it was computed from, so none is ever stale, and
any may be deleted at any time.
"""

import hashlib
import logging
import os
import shutil
import time
import uuid
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from platformdirs import user_cache_path
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor

from nlnet.data.cache import open_user_cache
from nlnet.files import write_whole

log = logging.getLogger(__name__)

LIMIT_VARIABLE = "NLNET_CACHE_GB"
CHUNK = 2**28  # bytes that a process writes before it measures the folder again


@dataclass
class FeatureCache:
    sources: tuple[object, ...] = ()  # what all of its entries depend on
    folder: Path = field(default_factory=lambda: user_cache_path("nlnet") / "features")
    limit: int = field(default_factory=lambda: open_user_cache().limit)
    began: float = field(default_factory=time.time)
    room: int = 0  # that this process may fill; negative once there is no more

    @property
    def keeps(self) -> bool:
        return self.limit > 0 and self.room >= 0

    def within(self, *sources: object) -> "FeatureCache":
        return replace(self, sources=(self.key(*sources),))

    def key(self, *sources: object) -> str:
        """`sources` are plain values, whose `repr` is the same in every process."""
        return hashlib.sha256(ascii((self.sources, sources)).encode()).hexdigest()

    def get(self, key: str) -> dict[str, Tensor] | None:
        try:
            entry = load_file(self.folder / key)
        except (OSError, RuntimeError, SafetensorError):
            return None
        with suppress(OSError):
            os.utime(self.folder / key)  # which marks it as in use
        return entry

    def put(self, key: str, entry: dict[str, Tensor]) -> None:
        if not self.keeps:
            return
        contents = save({name: tensor.cpu().contiguous() for name, tensor in entry.items()})
        try:
            if self.room < len(contents):
                self.room = self._make_room(max(len(contents), min(CHUNK, self.limit // 8)))
            self.room -= len(contents)
            if self.room >= 0:
                # Under a name of its own first, since another run may be writing the same entry.
                write_whole(draft := self.folder / uuid.uuid4().hex, contents)
                draft.replace(self.folder / key)
            else:
                log.warning(
                    "%s has no room for more features, so the rest are computed in each epoch. To "
                    "be faster, raise %s from %g, or set XDG_CACHE_HOME to a larger disk.",
                    *(self.folder, LIMIT_VARIABLE, self.limit / 2**30),
                )
        except OSError as error:
            self.room = -1
            log.warning(
                "%s cannot be written (%s), so features are computed in each epoch. To be faster, "
                "set XDG_CACHE_HOME to another folder.",
                *(self.folder, error.strerror),
            )

    def _make_room(self, wanted: int) -> int:
        """Delete the entries that have gone unused the longest, but none that this run has used."""
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        entries = []
        for path in self.folder.iterdir():
            with suppress(FileNotFoundError):  # another run has deleted it
                status = path.stat()
                entries.append((status.st_mtime, status.st_size, path))
        held = sum(size for _, size, _ in entries)
        # At most half of what the disk has for it: checkpoints need the rest.
        room = min(self.limit, (held + shutil.disk_usage(self.folder).free) // 2) - held
        for used, size, path in sorted(entries):
            if room >= wanted or used >= self.began - 1:  # a file's clock is coarse
                break
            path.unlink(missing_ok=True)
            room += size
        return min(room, wanted)
