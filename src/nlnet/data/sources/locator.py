"""Finding the paths of a user's list on disk, at the cost of one listing for each folder."""

import os
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from unicodedata import normalize

from nlnet.data.sources.disk import has_video_suffix, is_frame_folder, stem_of


class Locator:
    """Looks for a relative path under the root, then under each of the other bases."""

    def __init__(self, root: Path, other_bases: Sequence[Path]) -> None:
        self._root = root
        self._bases = list(dict.fromkeys([root, *other_bases]))
        self._folders: dict[str, list[Folder]] = {}

    def find(self, path: str) -> str | None:
        """The name that the catalog gives this file or frame folder, if it is on disk."""
        path = path.replace("\\", "/").rstrip("/")
        cut = path.rfind("/") + 1
        parent, last = path[:cut], path[cut:]
        if parent not in self._folders:
            # macOS and Linux spell accented names differently.
            spellings = [parent, normalize("NFC", parent), normalize("NFD", parent)]
            places = dict.fromkeys(
                base / os.path.expanduser(spelling)
                for base in self._bases
                for spelling in spellings
            )
            self._folders[parent] = [Folder(place, self._root) for place in places]
        for folder in self._folders[parent]:
            if name := folder.find(last):
                return folder.prefix + name
        return None


class Folder:
    def __init__(self, path: Path, root: Path) -> None:
        self._path = path
        shown = path.relative_to(root) if path.is_relative_to(root) else path
        self.prefix = f"{shown.as_posix().rstrip('/')}/" if shown.parts else ""

    def find(self, name: str) -> str | None:
        if name in self._files:
            return name
        if not self._exists or name in ("", ".", ".."):
            return None
        path = os.path.join(self._path, name)
        # A file that the listing lacks may still open, where letter case is ignored.
        if is_frame_folder(path) or os.path.isfile(path):
            return name
        return self._by_other_spelling.get(normalize("NFC", name))

    @cached_property
    def _exists(self) -> bool:
        return os.path.isdir(self._path)

    @cached_property
    def _files(self) -> set[str]:
        try:
            with os.scandir(self._path) as entries:
                return {
                    entry.name
                    for entry in entries
                    if (os.path.isfile(entry) if entry.is_symlink() else entry.is_file())
                }
        except OSError:
            return set()

    @cached_property
    def _by_other_spelling(self) -> dict[str, str | None]:
        """Videos by name with composed accents, and without the suffix. None if several match."""
        matches: dict[str, str | None] = {}
        for name in filter(has_video_suffix, self._files):
            composed = normalize("NFC", name)
            for spelling in (composed, stem_of(composed)):
                matches[spelling] = None if spelling in matches else name
        return matches
