"""The user's own code: importing it, and recording which version of it made a run."""

import ast
import importlib
import inspect
import os
import shutil
import subprocess
import sys
from collections.abc import Iterable
from importlib.util import decode_source, resolve_name
from pathlib import Path
from typing import Any

from nlnet.errors import InputError
from nlnet.runs.identity import digest

_imported: dict[str, tuple[Path, str]] = {}  # the file and source of each module of the user's


def load_plugins(names: Iterable[str], folders: Iterable[str | Path] = ()) -> list[str]:
    """Import modules, or .py files, from the working folder, `folders` or the Python path.

    Only a user may give these names. Nothing that a file names is ever imported.
    """
    files = {name: Path(os.path.expanduser(name)) for name in names if name.endswith(".py")}
    places = map(os.path.abspath, [".", *folders, *(path.parent for path in files.values())])
    sys.path[:0] = [place for place in dict.fromkeys(places) if place not in sys.path]
    importlib.invalidate_caches()
    _import_edits()

    modules = [files[name].stem if name in files else name for name in names]
    for name in modules:
        try:
            importlib.import_module(name)
        except ModuleNotFoundError as error:
            if not f"{name}.".startswith(f"{error.name}."):
                raise  # of an import inside the plugin
            raise InputError(
                f"There is no plugin {name}. Put {name}.py in the working folder, in --config-dir "
                "or on the Python path."
            ) from None
    return modules


def _import_edits() -> None:
    """A notebook lives on while its plugin is edited, and must not run the old code as the new."""
    if any(not file.exists() or _read(file) != source for file, source in _imported.values()):
        again = [name for name, (file, _) in _imported.items() if file.exists()]
        while _imported:
            sys.modules.pop(_imported.popitem()[0], None)
        for name in again:
            importlib.import_module(name)


def source_digest(thing: Any, plugins: list[str]) -> str | None:
    """A short name for the user's code behind a module, class or function. None for a library's.

    It covers the module, and those of the user's that the module imports at its top.
    """
    thing = getattr(thing, "func", thing)
    home = thing.__name__ if inspect.ismodule(thing) else thing.__module__
    if home == "__main__":  # a script or a notebook, where only the thing itself counts
        parts = vars(thing).values() if inspect.isclass(thing) else [thing]
        return digest([_lines_of(part) for part in parts if inspect.isfunction(part)])

    sources, waiting = {}, [home]
    while waiting:
        name = waiting.pop()
        if name in sources or (file := _users_file(name, plugins)) is None:
            continue
        sources[name] = _imported.setdefault(name, (file, _read(file)))[1]
        for node in ast.parse(sources[name]).body:
            if isinstance(node, ast.Import):
                waiting += [alias.name for alias in node.names]
            elif isinstance(node, ast.ImportFrom):
                relative = "." * node.level + (node.module or "")
                parent = resolve_name(relative, sys.modules[name].__package__)
                waiting += [parent, *(f"{parent}.{alias.name}" for alias in node.names)]
    return digest(sources) if sources else None


def _lines_of(function: Any) -> str:
    try:
        return inspect.getsource(function)
    except OSError:  # typed at a prompt that keeps no source
        return function.__code__.co_code.hex()


def _users_file(module: str, plugins: list[str]) -> Path | None:
    package = module.partition(".")[0]
    file = Path(getattr(sys.modules.get(module), "__file__", None) or "")
    if file.suffix != ".py" or package == "nlnet":
        return None
    installed = {"site-packages", "dist-packages"} & set(file.parts)
    is_named = any(package == name.partition(".")[0] for name in plugins)
    return file if is_named or not (installed or package in sys.stdlib_module_names) else None


def _read(file: Path) -> str:
    return decode_source(file.read_bytes())


def commits(modules: Iterable[str]) -> dict[str, str | None]:
    """The git commit of nlnet, of the working folder and of each module. None outside git."""
    files = {name: getattr(sys.modules.get(name), "__file__", None) for name in ("nlnet", *modules)}
    found = {name: _commit(*os.path.split(file)) if file else None for name, file in files.items()}
    return found | {"working folder": _commit(".", ".")}


def _commit(folder: str, name: str) -> str | None:
    """Ends in -dirty if there are edits. A .venv lies in a repository without being part of it."""
    git = ["git", "--no-optional-locks", "-C", folder]
    tracked = [*git, "ls-files", "--error-unmatch", name]
    if not shutil.which("git") or subprocess.run(tracked, capture_output=True).returncode:
        return None
    describe = [*git, "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
    return subprocess.run(describe, capture_output=True, text=True).stdout.strip() or None
