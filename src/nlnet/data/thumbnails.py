"""The thumbnails of many videos: decoded on threads, and kept in the user's cache."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch

from nlnet.console import progress
from nlnet.container import allowed_cores
from nlnet.data import content
from nlnet.data.cache import open_user_cache
from nlnet.data.cache_keys import DECODER_CODE, code_key, make_key
from nlnet.data.samples import Catalog
from nlnet.data.video.memo import size_and_time
from nlnet.errors import VideoError

THUMBNAIL_CODE = make_key(DECODER_CODE, code_key([Path(content.__file__)]))
MAX_THREADS = 16
BATCH = 256  # videos that are handed to the threads at once


def read_thumbnails(
    catalog: Catalog, names: Sequence[str], workers: int | None
) -> Iterator[np.ndarray | None]:
    """Each video's `thumbnail_frames`, in order. None for one that cannot be read."""
    if workers is None:
        workers = min(allowed_cores(), MAX_THREADS)
    return progress(_read_all(catalog, names, max(workers, 1)), len(names), "Finding groups")


def _read_all(catalog: Catalog, names: Sequence[str], threads: int) -> Iterator[np.ndarray | None]:
    cache = open_user_cache(quiet=True)
    pool = ThreadPoolExecutor(threads)
    try:
        for start in range(0, len(names), BATCH):
            batch = names[start : start + BATCH]
            keys = _cache_keys(catalog, batch)
            entries = [cache.get(key) for key in keys]
            absent = [name for name, entry in zip(batch, entries, strict=True) if entry is None]
            decoded = pool.map(_decode, [catalog.root / name for name in absent])
            for key, entry in zip(keys, entries, strict=True):
                if entry is not None:
                    yield entry.tensor.numpy()
                    continue
                frames = next(decoded)
                if frames is not None:
                    cache.put(key, torch.from_numpy(frames), {})
                yield frames
    finally:
        pool.shutdown(cancel_futures=True)  # so that Ctrl-C does not wait for the rest


def _cache_keys(catalog: Catalog, names: Sequence[str]) -> list[str]:
    """Hashing every byte would slow each job. So a key has a probe, the place and the times."""
    extents, probes = catalog.hashes.extents(names), catalog.hashes.probes(names)
    keys = []
    for name, extent, probe in zip(names, extents, probes, strict=True):
        times = size_and_time(catalog.root / name), size_and_time(extent.file)
        keys.append(make_key(THUMBNAIL_CODE, extent.file, extent.files, probe, times))
    return keys


def _decode(path: Path) -> np.ndarray | None:
    try:
        return content.thumbnail_frames(path)
    except VideoError:
        return None  # The run or the check says why, when it opens the video.
