"""How versions 0.2.0 and 0.3.0 knew a video again. Nothing is written in these formats any more.

0.2.0 stored names and sizes as `hold_out`. 0.3.0 stored fingerprints, and a few pictures. Its
quick fingerprint is today's probe. Where two videos shared that, it stored a thorough one, which
is negative. Its prepared copies end in a trailer with both fingerprints of their original.
"""

import hashlib
import os
import struct
import zlib
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch

from nlnet.data.content import Content, Extent, extent_of, numbered_files, probe_of
from nlnet.data.prepare.record import original_of
from nlnet.data.video import VIDEO_SUFFIXES, open_video
from nlnet.runs.identity import digest

TrainedOn = dict[str, Any]  # one record of a checkpoint's `trained_on`

THOROUGH_BLOCKS = 64
THOROUGH_BLOCK_BYTES = 2**16
TRAILER = struct.Struct(">Qqq8s")  # the original's size and two fingerprints, then TRAILER_END
TRAILER_END = b"nlnet\0\0\1"
PADDED_TO = 251  # A file with a trailer is a multiple of this many bytes.
DIGEST_VIDEOS = 10_000
PICTURE_SIZE = 8
HASH_PREFIX = "0.3.0:"  # of a thorough fingerprint that stands in for a content hash


# Prepared folders of format 1


def read_trailer(extent: Extent) -> Content | None:
    """The original of a copy that 0.3.0 prepared. Its hash is an `old_hash`."""
    if not extent.size or extent.size % PADDED_TO:
        return None
    end = _read(extent.file, extent.size - TRAILER.size, TRAILER.size)
    if not end.endswith(TRAILER_END):
        return None
    size, quick, thorough, _ = TRAILER.unpack(end)
    return Content(size, quick, f"{HASH_PREFIX}{thorough}")


def is_old_hash(stored: str) -> bool:
    return stored.startswith(HASH_PREFIX)


def old_hash(path: str) -> str:
    """It can be compared only with another old hash."""
    return f"{HASH_PREFIX}{_thorough(path)}"


def is_current_copy(copy: Path, source: Path) -> bool:
    """Whether 0.3.0 prepared `copy` from `source` as it is now."""
    original = read_trailer(extent_of(str(copy)))
    if not original or copy.is_symlink():
        return False
    if original != read_trailer(extent_of(str(source))) and original.hash != old_hash(str(source)):
        return False
    # The fingerprint covers all of a small video. A larger one must also be older than its copy.
    files = list(source.iterdir()) if source.is_dir() else [source]
    limit = THOROUGH_BLOCK_BYTES if source.is_dir() else THOROUGH_BLOCK_BYTES * THOROUGH_BLOCKS
    statuses = [file.stat() for file in files]
    if len(files) < THOROUGH_BLOCKS and all(status.st_size <= limit for status in statuses):
        return True
    changed = max(status.st_mtime_ns for status in [source.stat(), *statuses])
    return changed <= copy.stat().st_mtime_ns


# Checkpoints


def records_of_0_2(origin: dict[str, Any]) -> list[TrainedOn]:
    """Its `hold_out` in the form of a record, as 0.3.0 also passed it on when fine-tuning."""
    hold_out = origin.get("hold_out")
    if not hold_out:
        return []
    names = os.fsencode("\0".join([*hold_out["trained"], *hold_out["held_out"]]))
    record = {
        "root": hold_out["root"],
        "names": torch.frombuffer(bytearray(zlib.compress(names, level=1)), dtype=torch.uint8),
        "trained": len(hold_out["trained"]),
        "sizes": torch.tensor(list(hold_out["trained"].values())),
    }
    return [record]


def is_old_record(record: TrainedOn) -> bool:
    return "sizes" in record or "fingerprints" in record


def match_record(
    record: TrainedOn,
    recorded_names: list[str],
    root: Path,
    extents: Mapping[str, Extent],
    originals: Mapping[str, Content],
) -> Iterator[tuple[str, list[int]]]:
    """Each name in `extents` whose bytes the record knows, with its rows there."""
    if "sizes" in record:
        yield from _match_sizes(record, recorded_names, root, list(extents), originals)
        return
    rows_of = defaultdict(list)
    for row, fingerprint in enumerate(record["fingerprints"].tolist()):
        rows_of[fingerprint].append(row)
    quick_sizes = {fingerprint >> 32 for fingerprint in rows_of if fingerprint > 0}
    thorough_sizes = {~fingerprint >> 32 for fingerprint in rows_of if fingerprint < 0}
    prepared_from = original_of(root)

    for name, extent in extents.items():
        fingerprints = []
        if extent.size % 2**31 in quick_sizes:
            fingerprints.append(probe_of(extent))
        if extent.size % 2**31 in thorough_sizes:
            fingerprints.append(_thorough(str(root / name)))
        original = originals.get(name)
        if original and original.size:
            fingerprints.append(original.probe)
            if original.size % 2**31 in thorough_sizes:
                trailer = read_trailer(extent)
                if trailer:
                    fingerprints.append(int(trailer.hash.removeprefix(HASH_PREFIX)))
                elif prepared_from:  # A manifest lacks this fingerprint, so ask the original.
                    fingerprints.append(_thorough(str(prepared_from / name)))
        for fingerprint in fingerprints:
            if fingerprint in rows_of:
                yield name, rows_of[fingerprint]


def pictures_in(record: TrainedOn) -> dict[int, torch.Tensor]:
    """What `picture` gave for a few of the record's rows."""
    return dict(record.get("pictures", {}))


def picture(path: Path) -> torch.Tensor:
    """The first and the middle frame, as uint8 [2, 3, 8, 8]."""
    with open_video(path) as video:
        frames = video.gather([0, video.frames // 2]).permute(0, 3, 1, 2).float()
    return torch.nn.functional.adaptive_avg_pool2d(frames, PICTURE_SIZE).round().byte()


def _match_sizes(
    record: TrainedOn,
    recorded_names: list[str],
    root: Path,
    names: list[str],
    originals: Mapping[str, Content],
) -> Iterator[tuple[str, list[int]]]:
    """0.2.0 knew a video by its name and size. A frame folder's size was that of its last file."""
    rows_of = defaultdict(list)
    for row, name in enumerate(recorded_names):
        rows_of[_without_suffix(name)].append(row)
    sizes = record["sizes"].tolist()  # Those that were held out have none.
    prepared_from = original_of(root)
    recorded_root = os.path.join(os.path.realpath(record["root"]), "")
    source_root = os.path.realpath(prepared_from) if prepared_from else None

    for name in names:
        key = _without_suffix(name)
        if source_root:  # A copy of the very folder that was trained on needs no sizes.
            recorded_key = os.path.join(source_root, key).removeprefix(recorded_root)
            recorded_key = recorded_key.replace(os.sep, "/")
            if recorded_key in rows_of:
                yield name, rows_of[recorded_key]
        if key not in rows_of:
            continue
        path = root / name
        if name in originals:
            size = originals[name].size
        else:
            size = (max(path.iterdir()) if path.is_dir() else path).stat().st_size
        yield name, [row for row in rows_of[key] if row >= len(sizes) or sizes[row] == size]


def _without_suffix(name: str) -> str:
    stem, suffix = os.path.splitext(name)
    return stem if suffix.lower() in VIDEO_SUFFIXES else name


# Runs


def split_digests(root: Path, splits: dict[str, list[str]], listed: list[str]) -> dict[str, str]:
    """The "<split> contents" of a run. `listed` also has the videos that the splits left out."""
    extents = {name: extent_of(str(root / name)) for name in listed}
    thorough = _thorough_where_needed(root, extents)
    digests = {}
    for split, names in splits.items():
        sample = names[:: len(names) // DIGEST_VIDEOS + 1]
        quick = {name: probe_of(extents[name]) for name in set(sample)}
        fingerprints = [thorough.get(name, quick[name]) for name in sample]
        sizes = [extents[name].size for name in names]
        digests[f"{split} contents"] = digest([sizes, fingerprints])
    return digests


def _thorough_where_needed(root: Path, extents: dict[str, Extent]) -> dict[str, int]:
    """The thorough fingerprints of videos that differ, though they share a quick one."""
    trailers = {name: read_trailer(extent) for name, extent in extents.items()}
    by_size = defaultdict(list)
    for name, extent in extents.items():
        by_size[(trailers[name] or extent).size].append(name)
    by_quick = defaultdict(list)
    for size, names in by_size.items():
        if size and len(names) > 1:
            for name in names:
                trailer = trailers[name]
                by_quick[trailer.probe if trailer else probe_of(extents[name])].append(name)

    needed = {}
    for names in by_quick.values():
        if len(names) < 2:
            continue
        thorough = {}
        for name in names:
            trailer = trailers[name]
            stored = trailer.hash if trailer else old_hash(str(root / name))
            thorough[name] = int(stored.removeprefix(HASH_PREFIX))
        if len(set(thorough.values())) > 1:
            needed.update(thorough)
    return needed


def _thorough(path: str) -> int:
    """From up to 4 MiB of a file, or the beginnings of up to 64 frames of a folder."""
    size = extent_of(path).size
    checksum = hashlib.blake2b(digest_size=4)
    frames = numbered_files(path)
    if frames:
        checksum.update(b"%d" % len(frames))
        for frame in frames[:: len(frames) // THOROUGH_BLOCKS + 1]:
            checksum.update(_read(os.path.join(path, frame), 0, THOROUGH_BLOCK_BYTES))
    else:
        for start in range(0, size, max(size // THOROUGH_BLOCKS, THOROUGH_BLOCK_BYTES)):
            checksum.update(_read(path, start, THOROUGH_BLOCK_BYTES))
    return ~((size % 2**31) << 32 | int.from_bytes(checksum.digest()))


def _read(path: str, start: int, length: int) -> bytes:
    """What cannot be read is like no other file."""
    if not os.path.isfile(path):  # Opening a pipe would wait for a writer.
        return os.fsencode(path)
    try:
        with open(path, "rb") as file:
            file.seek(start)
            return file.read(length)
    except OSError:
        return os.fsencode(path)
