"""Downloading one part of a model on Hugging Face, such as X-CLIP's vision tower.

A safetensors file holds the length of its header, that header as JSON, and the tensors in the
order of their names. So those of one part lie in one stretch, which a server sends by itself.
"""

import json
import struct
from pathlib import Path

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
    if path.is_file():
        return path
    if not hub.file_exists(name, FILE, revision=commit):
        return None
    url = hub.hf_hub_url(name, FILE, revision=commit)
    if len(size := _read(url, 0, 8)) != 8:
        return None
    (header_size,) = struct.unpack("<Q", size)
    header = json.loads(_read(url, 8, 8 + header_size))
    header.pop("__metadata__", None)
    # Whole numbers are positions, and no weights. The file keeps them elsewhere.
    wanted = [
        tensor["data_offsets"]
        for key, tensor in header.items()
        if key.startswith(prefix) and "F" in tensor["dtype"]
    ]
    if not wanted:
        return None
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
    return path


def _read(url: str, start: int, end: int) -> bytes:
    from huggingface_hub.utils import build_hf_headers, hf_raise_for_status, http_backoff

    headers = build_hf_headers() | {"Range": f"bytes={start}-{end - 1}"}
    response = http_backoff("GET", url, headers=headers, timeout=60)
    hf_raise_for_status(response)
    return response.content
