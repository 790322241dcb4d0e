"""Finding on disk the videos that a list names."""

import os
from functools import cached_property
from pathlib import Path
from unicodedata import normalize

from nlnet.data.prepare.record import original_of
from nlnet.data.sources.disk import has_video_suffix, is_frame_folder, stem_of
from nlnet.data.sources.folder import SPLIT_OF_FOLDER


class Locator:
    """Finds the videos of one list and split, listing each folder once.

    It looks in the root, in the working folder, beside the list, and in the split's folder.
    """

    def __init__(self, root: Path, file: Path, split: str) -> None:
        self._root, self._original = root, original_of(root)
        self._bases = [root, Path.cwd(), file.absolute().parent]
        # Bare names lie in their split's folder. A val list is often cut from the training list.
        split_folders = {}
        for folder in sorted(root.glob("[TtVvDdEe]*/")):
            split_folders[SPLIT_OF_FOLDER.get(folder.name.lower())] = folder
        wanted = ["val", "train"] if split == "val" else [split]
        self._bases += [split_folders[name] for name in wanted if name in split_folders]
        self._folders: dict[str, list[ListedFolder]] = {}

    def has(self, path: str) -> bool:
        return self.find(path) is not None

    def find(self, path: str) -> str | None:
        """The name that the catalog gives this file or frame folder, if it is on disk."""
        path = path.replace("\\", "/").rstrip("/")
        cut = path.rfind("/") + 1
        parent, last = path[:cut], path[cut:]
        if parent not in self._folders:
            self._folders[parent] = self._folders_called(parent)
        for folder in self._folders[parent]:
            if name := folder.find(last):
                return folder.prefix + name
        return None

    def _folders_called(self, name: str) -> "list[ListedFolder]":
        name = os.path.expanduser(name)
        # macOS and Linux spell accented names differently.
        spellings = [name, normalize("NFC", name), normalize("NFD", name)]
        spellings += [spelling.lstrip("/") for spelling in spellings]  # /clips/ can mean the root's
        paths = []
        for base in self._bases:
            for spelling in dict.fromkeys(spellings):
                paths += self._prepared_copies(base / spelling)
                paths.append(base / spelling)
        return [ListedFolder(p, self._root) for p in dict.fromkeys(paths) if os.path.isdir(p)]

    def _prepared_copies(self, folder: Path) -> list[Path]:
        """A list may hold absolute paths to the originals, while the root is their copy."""
        if self._original is None:
            return []
        copies = []
        for path in (Path(os.path.abspath(folder)), Path(os.path.realpath(folder))):
            if path.is_relative_to(self._original):
                copies.append(self._root / path.relative_to(self._original))
        return copies


class ListedFolder:
    def __init__(self, path: Path, root: Path) -> None:
        self._path = path
        shown = path.relative_to(root) if path.is_relative_to(root) else path
        self.prefix = f"{shown.as_posix().rstrip('/')}/" if shown.parts else ""

    def find(self, name: str) -> str | None:
        if name in self._files:
            return name
        if name in ("", ".", ".."):
            return None
        path = os.path.join(self._path, name)
        # A file that the listing lacks may still open, where letter case is ignored.
        if is_frame_folder(path) or os.path.isfile(path):
            return name
        return self._by_other_spelling.get(normalize("NFC", name))

    @cached_property
    def _files(self) -> set[str]:
        try:
            with os.scandir(self._path) as entries:
                return {
                    e.name
                    for e in entries
                    if (os.path.isfile(e) if e.is_symlink() else e.is_file())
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
