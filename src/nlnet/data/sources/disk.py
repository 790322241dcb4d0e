"""Finding videos by listing folders. No video is opened."""

import logging
import os
from collections.abc import Callable, Iterator
from pathlib import Path

from nlnet.data.video import VIDEO_SUFFIXES
from nlnet.data.video.folder import is_frame_name

log = logging.getLogger(__name__)

SYSTEM_FOLDERS = frozenset({"__MACOSX", "@eaDir"})  # macOS's archives, and Synology's previews
THUMBNAIL_FOLDERS = frozenset({"thumbnails", "thumbs", "previews", "posters", "covers"})


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name in SYSTEM_FOLDERS


# Names are plain strings throughout: pathlib is several times slower on millions of them.
def suffix_of(name: str) -> str:
    return name[name.rfind(".") :].lower()


def has_video_suffix(name: str) -> bool:
    return suffix_of(name) in VIDEO_SUFFIXES


def stem_of(name: str) -> str:
    """The last part of a path without its video suffix. A frame folder keeps its dots."""
    last = name[name.rfind("/") + 1 :]
    return last[: last.rfind(".")] if has_video_suffix(last) else last


def walk_videos(root: Path) -> Iterator[tuple[str, bool]]:
    """Each video file and frame folder under root, and False if it is a dangling link."""
    return _walk(str(root), "", (os.path.realpath(root),))


def _walk(folder: str, prefix: str, real_parents: tuple[str, ...]) -> Iterator[tuple[str, bool]]:
    subfolders, files = [], []
    has_videos = has_frames = False
    try:
        with os.scandir(folder) as entries:
            for entry in entries:
                if is_hidden(entry.name):
                    continue
                if os.path.isdir(entry) if entry.is_symlink() else entry.is_dir():
                    subfolders.append(entry)
                elif has_video_suffix(entry.name):
                    has_videos = True
                    files.append(entry.name)
                    yield prefix + entry.name, not entry.is_symlink() or os.path.exists(entry)
                elif not has_frames:
                    has_frames = is_frame_name(entry.name)
    except OSError as error:
        log.warning("Skipping %s, which cannot be listed: %s.", folder, error.strerror)

    stems = {stem_of(name) for name in files} if subfolders else set()
    for entry in subfolders:
        real = os.path.join(real_parents[-1], entry.name)
        if entry.is_symlink():
            real = os.path.realpath(real)
        if real not in real_parents:  # a link to a parent would never end
            for found in _walk(entry.path, f"{prefix}{entry.name}/", (*real_parents, real)):
                if stems and found[0] == prefix + entry.name and _holds_thumbnails(entry, stems):
                    log.warning("Taking the images in %s for thumbnails, not a video.", entry.path)
                    continue
                has_videos = True
                yield found

    # Images beside or above videos are thumbnails, not frames.
    if has_frames and not has_videos and prefix:
        yield prefix.removesuffix("/"), True


def _holds_thumbnails(folder: os.DirEntry[str], video_stems: set[str]) -> bool:
    """Whether a folder's images stand for the videos beside it, going by its name or theirs."""
    images = filter(is_frame_name, os.listdir(folder))
    return folder.name.lower() in THUMBNAIL_FOLDERS or all(
        stem_of(os.path.splitext(image)[0]) in video_stems for image in images
    )


def is_frame_folder(path: str) -> bool:
    try:
        with os.scandir(path) as entries:
            return any(is_frame_name(entry.name) for entry in entries)
    except (OSError, UnicodeEncodeError):  # the latter if the locale cannot spell the name
        return False


def index_videos(
    root: Path, official_suffix: str, key: Callable[[str], str] = str, preferred_folder: str = ""
) -> dict[str, str]:
    """The name of each video under root, by `key(stem)`.

    Official sets have unique stems, so this finds them re-encoded, as frames, flat or in folders.
    """

    def preference(name: str) -> tuple[bool, bool, bool, int, str]:
        elsewhere, frames = not name.startswith(preferred_folder), not has_video_suffix(name)
        return elsewhere, frames, suffix_of(name) != official_suffix, name.count("/"), name

    index: dict[str, str] = {}
    copies = []
    for name, on_disk in walk_videos(root):
        if not on_disk:
            continue
        stem = key(stem_of(name))
        if stem in index:
            index[stem], copy = sorted((index[stem], name), key=preference)
            copies.append((copy, stem))
        else:
            index[stem] = name
    if copies:
        copy, stem = min(copies)
        problem = f"{len(copies)} second copies of videos under {root}"
        log.warning("Ignoring %s, such as %s in favour of %s.", problem, copy, index[stem])
    return index
