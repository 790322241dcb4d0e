"""A page is mailed, so it should not give away the folders of the user's machine."""

import re
from collections.abc import Sequence
from functools import partial
from itertools import count

# The folders of an absolute path, on any system. Their names may have spaces inside.
_FOLDERS = re.compile(
    r"""
    (?<![^\s=(\[{'"“,])                                     # at the start of a word:
    (?:[A-Za-z]:|\\)? [/\\]                                 # a root, a drive or a server,
    (?: (?!\s) [^/\\=:\n]+ (?<!\s) (?<!\s[('"“]) [/\\]+ )+  # and names that reach no next path
    """,
    re.VERBOSE,
)


def without_folders(texts: Sequence[str]) -> list[str]:
    """An absolute path keeps its name, and only as many folders as tell the texts apart."""
    for kept in count():
        shorter = [_FOLDERS.sub(partial(_last_folders, kept), text) for text in texts]
        if len(set(shorter)) == len(set(texts)):
            break
    return shorter


def _last_folders(kept: int, folders: re.Match[str]) -> str:
    names = re.findall(r"[^/\\]+[/\\]+", folders[0])
    return folders[0] if kept > len(names) else "…/" + "".join(names[len(names) - kept :])
