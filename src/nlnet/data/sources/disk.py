"""Finding videos by listing folders. No video is opened."""

import logging
import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path

from nlnet.data.prepare.record import UNFINISHED, check_finished
from nlnet.data.samples import Catalog
from nlnet.data.video import VIDEO_SUFFIXES
from nlnet.data.video.folder import IMAGE_SUFFIXES, is_frame_name
from nlnet.errors import InputError

log = logging.getLogger(__name__)

# What Linux, macOS, Windows and file servers add to a disk. Most of these cannot be listed.
SYSTEM_FOLDERS = frozenset(
    {"lost+found", "__MACOSX", "System Volume Information", "$RECYCLE.BIN", "$Recycle.Bin"}
    | {"RECYCLER", "@eaDir", "@Recycle", "#recycle", "#snapshot", "~snapshot"}
)
THUMBNAIL_FOLDERS = frozenset({"thumbnails", "thumbs", "previews", "posters", "covers"})
MAX_DEPTH = 100
UNLISTABLE = "folders that cannot be listed"
# These are left out without a warning.
NOT_VIDEO_SUFFIXES = frozenset(
    {".csv", ".tsv", ".txt", ".json", ".jsonl", ".xml", ".yaml", ".yml", ".xls", ".xlsx", ".md"}
    | {".pdf", ".doc", ".docx", ".html", ".log", ".ini", ".db", ".py", ".sh", ".ipynb", ".srt"}
    | {".vtt", ".wav", ".mp3", ".flac", ".m4a", ".aac", ".thm", ".xmp", ".md5"}
)


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name in SYSTEM_FOLDERS


def is_hidden_video(name: str) -> bool:
    """As in "...and then.mp4". macOS keeps a file's attributes in ._ and its name."""
    return name[:1] == "." and name[:2] != "._" and has_video_suffix(name)


# Names are plain strings throughout: pathlib is several times slower on millions of them.
def suffix_of(name: str) -> str:
    return name[name.rfind(".") :].lower()


def has_video_suffix(name: str) -> bool:
    return suffix_of(name) in VIDEO_SUFFIXES


def without_suffix(name: str) -> str:
    """A frame folder keeps its dots."""
    dot = name.rfind(".")
    return name[:dot] if name[dot:].lower() in VIDEO_SUFFIXES else name


def stem_of(name: str) -> str:
    return without_suffix(name[name.rfind("/") + 1 :])


def walk_videos(
    root: Path, others: list[str] | None = None, *, skip_unlistable: bool = False
) -> Iterator[tuple[str, bool]]:
    """Each video file and frame folder under root, and False if it is a dangling link.

    At the end it names whatever else could be a video. Given `others`, it adds the files that are
    neither videos nor images to that instead. A folder that cannot be listed may be a whole class,
    so it is an error, unless the caller knows which videos to expect and can `skip_unlistable`.
    """
    skipped: dict[str, list[str]] = defaultdict(list)
    yield from _walk(str(root), "", (os.path.realpath(root),), skipped, others)
    if UNLISTABLE in skipped and not skip_unlistable:
        first, *more = sorted(skipped[UNLISTABLE])
        also = f", nor can {len(more)} more" if more else ""
        raise InputError(
            f"The folder {root / first} cannot be listed{also}, so any videos in it would be left "
            "out. Get permission to read it, or move it away. For training, data=list reads only "
            "the videos that you list."
        )
    for what, names in sorted(skipped.items()):
        log.warning("Leaving out %d %s, such as %s.", len(names), what, root / min(names))


def _walk(
    folder: str,
    prefix: str,
    real_parents: tuple[str, ...],
    skipped: dict[str, list[str]],
    others: list[str] | None,
) -> Iterator[tuple[str, bool]]:
    if len(real_parents) > MAX_DEPTH:
        raise InputError(
            f"{real_parents[0]} has folders over {MAX_DEPTH} deep, under "
            f"{'/'.join(prefix.split('/')[:3])}/. Remove them, or give a folder without them."
        )
    subfolders, files, images = [], [], []
    try:
        with os.scandir(folder) as entries:
            for entry in entries:
                name = entry.name
                if is_hidden(name):
                    if name == UNFINISHED:
                        check_finished(folder)
                    if is_hidden_video(name):
                        skipped["videos whose names start with a dot"].append(prefix + name)
                    continue
                suffix = suffix_of(name)
                is_folder = os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()
                if is_folder:
                    subfolders.append(entry)
                elif suffix in VIDEO_SUFFIXES:
                    files.append(name)
                    yield prefix + name, not entry.is_symlink() or os.path.exists(entry)
                elif suffix in IMAGE_SUFFIXES:
                    images.append(name)
                elif others is not None:
                    others.append(prefix + name)
                elif suffix not in NOT_VIDEO_SUFFIXES and name.lower() not in ("readme", "license"):
                    kind = f"the unknown suffix {suffix}" if "." in name else "no suffix"
                    skipped[f"files with {kind} (data=list takes any file)"].append(prefix + name)
    except OSError:
        skipped[UNLISTABLE].append(prefix)

    has_videos = bool(files)
    stems = {stem_of(name) for name in files} if subfolders or images else set()
    for entry in subfolders:
        real = os.path.join(real_parents[-1], entry.name)
        if entry.is_symlink():
            real = os.path.realpath(real)
        if real not in real_parents:  # a link to a parent would never end
            inside = _walk(
                entry.path, f"{prefix}{entry.name}/", (*real_parents, real), skipped, others
            )
            for found in inside:
                if stems and found[0] == prefix + entry.name and _holds_thumbnails(entry, stems):
                    log.warning("Taking the images in %s for thumbnails, not a video.", entry.path)
                    continue
                has_videos = True
                yield found

    if not has_videos and prefix and any(map(is_frame_name, images)):
        yield prefix.removesuffix("/"), True
    elif prefix or has_videos:  # The root itself may be the frame folder that a caller wants.
        # One image is a cover, and those named after videos are their thumbnails.
        loose = [name for name in images if stem_of(os.path.splitext(name)[0]) not in stems]
        if len(loose) > 1:
            where = "beside or above videos" if has_videos else "with no number in their names"
            skipped[f"images {where}"] += [prefix + n for n in loose]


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


def announce_unlisted(index: dict[str, str], catalog: Catalog) -> None:
    """An incomplete annotation file would otherwise shrink a benchmark silently."""
    listed = {video.name for videos in catalog.splits.values() for video in videos}
    unlisted = [name for name in index.values() if name not in listed]
    if unlisted:
        folders = Counter(
            name.partition("/")[0] + "/" if "/" in name else "./" for name in unlisted
        )
        where = ", ".join(f"{count:,} in {folder}" for folder, count in folders.most_common(3))
        problem = f"{len(unlisted):,} videos on disk are in no split that is read ({where})"
        log.warning("%s, such as %s.", problem, catalog.root / min(unlisted))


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
    for name, on_disk in walk_videos(root, skip_unlistable=True):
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
