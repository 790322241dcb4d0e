"""What a checkpoint was trained on, and recognising those videos again.

A checkpoint has a record for each run that led to it. A video is known by its bytes anywhere, and
by its name in the same folder or in a copy of that folder that was encoded again. A prepared
video goes by its original's bytes.
"""

import os
import zlib
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import torch

from nlnet.data.prepare.record import original_of
from nlnet.data.samples import Catalog, Sample
from nlnet.data.sources.disk import without_suffix
from nlnet.data.video import open_video
from nlnet.errors import VideoError

Record = dict[str, Any]

PICTURED_PAIRS, PICTURE_SIZE = 4, 8
SAME_PICTURE = 8  # the mean difference of 255 that scaling and encoding stay under


class Known(NamedTuple):
    trained: set[Sample]
    held_out: set[Sample]  # by a run that was trained on some of these videos
    gone: list[Sample]  # the last run held them out, and they are not there now


def records_in(origin: dict[str, Any]) -> list[Record]:
    if old := origin.get("hold_out"):  # 0.2.0 wrote names and sizes, and only with a hold-out
        names, sizes = [*old["trained"], *old["held_out"]], list(old["trained"].values())
        record = {"root": old["root"], "names": _packed(names), "trained": len(sizes)}
        return [record | {"sizes": torch.tensor(sizes)}]
    return list(origin.get("trained_on", []))


def record_of(catalog: Catalog) -> Record:
    """A row for each training video, and then for each that was held out from them."""
    trained = catalog.splits["train"]
    videos = trained + (catalog.splits["val"] if catalog.held_out else [])
    names = [video.name for video in videos]
    fingerprints = catalog.fingerprints.lasting(names)
    # Neighbours are often alike, so telling them apart shows that two pictures are of one video.
    files = list(dict(zip(fingerprints, range(len(trained)), strict=False)).values())
    firsts = range(0, len(files), len(files) // PICTURED_PAIRS + 1)
    pictures = {r: _picture(catalog.root / names[r]) for n in firsts for r in files[n : n + 2]}
    record = {
        "root": str(catalog.root),
        "names": _packed(names),
        "trained": len(trained),
        "fingerprints": torch.tensor(fingerprints),
        "pictures": {row: picture for row, picture in pictures.items() if picture is not None},
    }
    if any(video.segment for video in videos):
        record["segments"] = torch.tensor([video.span for video in videos], dtype=torch.float64)
    return record


def recognise(catalog: Catalog, videos: list[Sample]) -> Known:
    """Which of these videos the records in `catalog.trained_before` know."""
    known = Known(set(), set(), [])
    ours = list(dict.fromkeys(video.name for video in videos))
    for record in catalog.trained_before:
        names = os.fsdecode(zlib.decompress(record["names"].numpy().tobytes())).split("\0")
        spans = record["segments"].tolist() if "segments" in record else None
        rows_of = defaultdict(set)
        for name, rows in _matches(catalog, record, names, ours):
            rows_of[name].update(rows)
        trained, held_out, found = set(), set(), set()
        for video in videos:
            for row in rows_of.get(video.name, ()):
                if row < record["trained"]:
                    if spans is None or video.overlaps(*spans[row]):
                        trained.add(video)
                elif spans is None or list(video.span) == spans[row]:
                    held_out.add(video)
                    found.add(row)
        known.gone.clear()
        if trained:  # else this is other data altogether
            known.trained.update(trained)
            known.held_out.update(held_out)
            for row in sorted(set(range(record["trained"], len(names))) - found):
                segment = (spans[row][0], spans[row][1]) if spans else None
                known.gone.append(Sample(names[row], None, segment=segment))
    return known


def _matches(
    catalog: Catalog, record: Record, theirs: list[str], ours: list[str]
) -> Iterator[tuple[str, list[int]]]:
    """Each of our names that is in the record, with its rows. A name may come several times."""
    if "fingerprints" in record:
        by_bytes = _rows_by(record["fingerprints"].tolist())
        for name, fingerprint in catalog.fingerprints.among(ours, by_bytes).items():
            yield name, by_bytes[fingerprint]

    by_name = _rows_by([without_suffix(name) for name in theirs])
    root, their_root = os.path.join(catalog.root, ""), os.path.join(record["root"], "")
    if "sizes" in record and (original := original_of(catalog.root)):  # no fingerprints to go by
        root, their_root = (os.path.join(os.path.realpath(p), "") for p in (original, their_root))
    for name in ours:
        key = without_suffix(name)
        # In the same place the name is enough, since the file may have been encoded again.
        if rows := by_name.get((key if key[:1] == "/" else root + key).removeprefix(their_root)):
            yield name, rows
        elif "sizes" in record and (rows := by_name.get(key)):
            path, sizes = catalog.root / name, record["sizes"]
            size = (max(path.iterdir()) if path.is_dir() else path).stat().st_size
            if origin := catalog.fingerprints.origins([name]).get(name):
                size = origin.size
            yield name, [row for row in rows if row >= len(sizes) or sizes[row] == size]

    # Elsewhere, other videos can have the same names, so a few pictures must agree too.
    for parts in (0, 2, 1) if record.get("pictures") and root != their_root else ():
        keys = ["/".join(without_suffix(name).split("/")[-parts:]) for name in theirs + ours]
        our_keys = keys[len(theirs) :]
        rows_of, name_of = _rows_by(keys[: len(theirs)]), dict(zip(our_keys, ours, strict=True))
        if parts and (len(name_of) < len(ours) or len(rows_of) < len(set(theirs))):
            return  # the ends of the paths no longer tell the videos apart
        pictured = {
            name_of[keys[r]]: p for r, p in record["pictures"].items() if keys[r] in name_of
        }
        if _look_alike(catalog.root, pictured):
            pairs = zip(ours, our_keys, strict=True)
            yield from ((name, rows_of[key]) for name, key in pairs if key in rows_of)
            return


def _look_alike(root: Path, then: dict[str, torch.Tensor]) -> bool:
    """Whether most of these videos look as they did, and more so than like each other."""
    now = {name: picture for name in then if (picture := _picture(root / name)) is not None}
    if len(now) < 2:
        return False
    ours, theirs = (torch.stack([p[n] for n in now], 1).flatten(2).float() for p in (now, then))
    distances = torch.cdist(ours, theirs, p=1) / ours.shape[2]  # [2, videos now, videos then]
    own, next_nearest = distances.diagonal(0, 1, 2), distances.sort().values[..., 1]
    return ((own < SAME_PICTURE) & (own < next_nearest)).any(0).float().mean().item() > 0.7


def _picture(path: Path) -> torch.Tensor | None:
    """Two frames, as uint8 [2, 3, PICTURE_SIZE, PICTURE_SIZE].

    The first may be black, and the middle one may differ at another frame rate.
    """
    try:
        with open_video(path) as video:
            frames = video.gather([0, video.frames // 2]).permute(0, 3, 1, 2).float()
    except VideoError:
        return None
    return torch.nn.functional.adaptive_avg_pool2d(frames, PICTURE_SIZE).round().byte()


def _packed(names: list[str]) -> torch.Tensor:
    packed = zlib.compress(os.fsencode("\0".join(names)), level=1)
    return torch.frombuffer(bytearray(packed), dtype=torch.uint8)


def _rows_by(keys: list[Any]) -> dict[Any, list[int]]:
    rows = defaultdict(list)
    for row, key in enumerate(keys):
        rows[key].append(row)
    return dict(rows)
