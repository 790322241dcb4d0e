"""What a worker of `nlnet prepare` does for one video. It writes only under `UNFINISHED`."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from nlnet.data import old_formats
from nlnet.data.content import Content, content_hash, extent_of, probe_of
from nlnet.data.prepare.encode import encode_video, scale_frames
from nlnet.data.prepare.manifest import Entry
from nlnet.data.prepare.record import UNFINISHED
from nlnet.errors import InputError, VideoError
from nlnet.runs.identity import digest


class CopyJob(NamedTuple):
    name: str
    source: Path  # the folder of originals
    out: Path
    size: int
    entry: Entry | None  # of the copy that is there now
    original: Content | None  # of a source that is a prepared copy itself


class CopyOutcome(NamedTuple):
    name: str
    entry: Entry | None = None  # for the manifest
    partial: Path | None = None  # the new copy; None if the old one is still right
    problem: str | None = None  # with the original


def make_copy(job: CopyJob) -> CopyOutcome:
    source, copy = job.source / job.name, job.out / job.name
    stamp = stamp_of(source)  # before the hash, so that a change meanwhile shows next time
    try:
        with writing_to(job.out):
            content = _content_of(source)
            if job.entry and job.entry.source_hash == content.hash:
                return CopyOutcome(job.name, job.entry._replace(source_stamp=stamp))
            partial = None
            if not old_formats.is_current_copy(copy, source):
                partial = new_partial(job.out)
                write = scale_frames if source.is_dir() else encode_video
                write(str(source), partial, job.size)
                flush_to_disk(partial)
            original = job.original or content
            entry = Entry(job.name, _content_of(partial or copy), original, content.hash, stamp)
            return CopyOutcome(job.name, entry, partial)
    except VideoError as error:
        return CopyOutcome(job.name, problem=error.reason)


def stamp_of(video: Path) -> str:
    """A digest of a video's probe, and of the names, sizes and dates of its files."""
    facts: list[object] = [probe_of(extent_of(str(video)))]
    with suppress(OSError):  # Hashing it then says what is wrong.
        frames = sorted(video.iterdir()) if video.is_dir() else []
        for path in [video, *frames]:
            status = path.stat()
            facts.append((path.name, status.st_size, status.st_mtime_ns))
    return digest(facts)


def new_partial(out: Path) -> Path:
    return out / UNFINISHED / uuid.uuid4().hex


def flush_to_disk(partial: Path) -> None:
    """After a power cut, a file that is in its place must be complete."""
    for path in partial.iterdir() if partial.is_dir() else [partial]:
        with path.open("rb+") as file:
            os.fsync(file.fileno())


@contextmanager
def writing_to(out: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(
            f"{out} cannot be written ({error.strerror}). Fix that and run the command "
            "again, which keeps the finished videos, or choose another OUT."
        ) from None


def _content_of(video: Path) -> Content:
    extent = extent_of(str(video))
    return Content(extent.size, probe_of(extent), content_hash(video))
