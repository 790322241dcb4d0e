"""Downloading one part of a model on Hugging Face, such as X-CLIP's vision tower.

A safetensors file holds the length of its header, that header as JSON, and the tensors in the
order of their names. So those of one part lie in one stretch, which a server sends by itself.
"""

import json
import struct
from http import HTTPStatus
from pathlib import Path

from filelock import FileLock

from nlnet.console import progress
from nlnet.files import write_whole

FILE = "model.safetensors"
BYTES_AT_ONCE = 2**24


def part_file(name: str, commit: str, prefix: str) -> Path | None:
    """A safetensors file with the model's weights whose names begin so. It is downloaded once.

    None if the model has no safetensors file or no such part, or a mirror sends only whole files.
    """
    import huggingface_hub as hub

    path = hub.cached_assets_path("nlnet", name, commit) / f"{prefix}safetensors"
    if not path.is_file() and hub.file_exists(name, FILE, revision=commit):
        url = hub.hf_hub_url(name, FILE, revision=commit)
        with FileLock(path.with_suffix(".lock")):  # Of runs that start together, one downloads.
            if not path.is_file() and _sends_stretches(url):
                _download(url, prefix, path, name)
    return path if path.is_file() else None


def _download(url: str, prefix: str, path: Path, name: str) -> None:
    (header_size,) = struct.unpack("<Q", _read(url, 0, 8))
    header = json.loads(_read(url, 8, 8 + header_size))
    header.pop("__metadata__", None)
    # Whole numbers are positions, and no weights. The file keeps them elsewhere.
    wanted = [
        tensor["data_offsets"]
        for key, tensor in header.items()
        if key.startswith(prefix) and "F" in tensor["dtype"]
    ]
    if not wanted:
        return
    first, end = min(wanted)[0], max(wanted)[1]

    kept = {}
    for key, tensor in header.items():
        start, stop = tensor["data_offsets"]
        if first <= start and stop <= end:
            kept[key] = tensor | {"data_offsets": [start - first, stop - first]}
    text = json.dumps(kept).encode()
    text += b" " * (-len(text) % 8)  # so that the tensors are aligned
    contents = bytearray(struct.pack("<Q", len(text)) + text)

    first, end = 8 + header_size + first, 8 + header_size + end
    starts = range(first, end, BYTES_AT_ONCE)
    doing = f"Downloading {(end - first) / 10**6:.0f} MB of {name}"
    for start in progress(starts, len(starts), doing, "pieces"):
        contents += _read(url, start, min(start + BYTES_AT_ONCE, end))
    write_whole(path, memoryview(contents))


def _sends_stretches(url: str) -> bool:
    """It reads no answer, which could be the whole file."""
    from huggingface_hub.utils import hf_raise_for_status, http_stream_backoff

    with http_stream_backoff("GET", url, headers=_asking_for(0, 1), timeout=60) as response:
        hf_raise_for_status(response)
        return response.status_code == HTTPStatus.PARTIAL_CONTENT


def _read(url: str, start: int, end: int) -> bytes:
    from huggingface_hub.utils import hf_raise_for_status, http_backoff

    response = http_backoff("GET", url, headers=_asking_for(start, end), timeout=60)
    hf_raise_for_status(response)
    if len(response.content) != end - start:  # which would leave a damaged file in the cache
        raise ConnectionError(f"{len(response.content)} bytes came in place of {end - start}")
    return response.content


def _asking_for(start: int, end: int) -> dict[str, str]:
    from huggingface_hub.utils import build_hf_headers

    return build_hf_headers() | {"Range": f"bytes={start}-{end - 1}"}
