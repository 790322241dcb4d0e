"""The git commits that a result records, so that its code can be found again."""

import os
import shutil
import subprocess
import sys
from collections.abc import Iterable


def commits(modules: Iterable[str]) -> dict[str, str | None]:
    """The commit of nlnet, of each module and of the working folder. None outside git."""
    found = {}
    for name in ("nlnet", *modules):
        file = getattr(sys.modules.get(name), "__file__", None)
        found[name] = _commit(*os.path.split(file)) if file else None
    found["working folder"] = _commit(".", ".")
    return found


def _commit(folder: str, name: str) -> str | None:
    """Ends in -dirty if there are edits. A .venv lies in a repository without being part of it."""
    git = ["git", "--no-optional-locks", "-C", folder]
    tracked = [*git, "ls-files", "--error-unmatch", name]
    if not shutil.which("git") or subprocess.run(tracked, capture_output=True).returncode:
        return None
    describe = [*git, "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
    return subprocess.run(describe, capture_output=True, text=True).stdout.strip() or None
