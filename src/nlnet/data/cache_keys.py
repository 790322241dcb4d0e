"""Names for the cache's entries. A name changes with anything that its entry was computed from."""

import hashlib
from collections.abc import Iterable
from pathlib import Path

import av
import numpy as np
import PIL
import torch

from nlnet.data.content import content_hash
from nlnet.data.video.memo import size_and_time


def make_key(*sources: object) -> str:
    """`sources` are plain values, whose `repr` is the same in every process."""
    return hashlib.sha256(ascii(sources).encode()).hexdigest()


def code_key(files: Iterable[Path]) -> str:
    """Changes when one of these source files is edited, or a library that they use is replaced."""
    sources = [hashlib.sha256(file.read_bytes()).hexdigest() for file in files]
    libraries = [av.__version__, av.library_versions, np.__version__, PIL.__version__]
    return make_key(sources, libraries, torch.__version__)


# These are read on import, since the files may be edited while a run goes on.
_DATA = Path(__file__).parent
_DECODER_FILES = [_DATA / "cache.py", _DATA / "decoded.py", *sorted(_DATA.glob("video/*.py"))]
_CLIP_FILES = ["clips.py", "datasets.py", "features.py", "sampling.py", "transforms.py"]
DECODER_CODE = code_key(_DECODER_FILES)
CLIP_CODE = code_key(_DATA / name for name in _CLIP_FILES)


class VideoKeys:
    """Names each video by its content. A run reads a video for that only once in each process."""

    def __init__(self) -> None:
        self.known: dict[str, tuple[object, str]] = {}  # each path's size and time, and its key
        self.listed: dict[str, tuple[object, str]] = {}  # the same, with the listing's hashes

    def __getitem__(self, path: Path) -> str:
        """Raises `VideoError` if the video cannot be read."""
        status = size_and_time(path)
        known = self.known.get(str(path))
        if known is not None and known[0] == status:
            return known[1]
        listed = self.listed.get(str(path))
        # A folder's time would not show that an image has been rewritten since the listing.
        if listed is not None and listed[0] == status and not path.is_dir():
            content = listed[1]
        else:
            content = content_hash(path)
        # A stream with no container is recognised by its suffix.
        key = make_key(DECODER_CODE, content, path.suffix.lower())
        self.known[str(path)] = status, key
        return key
