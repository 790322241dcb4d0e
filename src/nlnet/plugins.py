"""Importing the user's own modules, and remembering the text that was imported."""

import ast
import importlib
import inspect
import os
import re
import sys
from collections.abc import Iterable, Iterator
from importlib.util import decode_source, resolve_name
from pathlib import Path
from typing import Any

from nlnet.errors import InputError
from nlnet.models.build import BACKBONES
from nlnet.nn.registry import BLOCKS

_imported: dict[str, tuple[Path, str]] = {}  # the file and text of each module of the user's


def load_plugins(names: Iterable[str], folders: Iterable[str | Path] = (".",)) -> list[str]:
    """Import modules, or .py files, from `folders` or the Python path.

    Only a user may give these names. Nothing that a file names is ever imported.
    """
    names = list(names)
    is_module = re.compile(r"\w+(\.\w+)*(?<!\.py)").fullmatch
    files = {name: Path(os.path.expanduser(name)) for name in names if not is_module(name)}
    for name, path in files.items():
        if not path.is_file():
            raise InputError(f"There is no plugin {name}. Give a .py file or a module's name.")
    if names:
        look_in([*(path.parent for path in files.values()), *folders])
    _import_edits()

    modules = [files[name].stem if name in files else name for name in names]
    for given, name in zip(names, modules, strict=True):
        try:
            module = importlib.import_module(name)
        except ModuleNotFoundError as error:
            if not f"{name}.".startswith(f"{error.name}."):
                raise  # of an import inside the plugin
            raise InputError(
                f"There is no plugin {name}. Put {name}.py in the working folder, in --config-dir "
                "or on the Python path."
            ) from None
        found = getattr(module, "__file__", None)
        if given in files and not (found and files[given].samefile(found)):
            raise InputError(f"The plugin {given} has the name of {found or name}. Rename it.")
        sources_of(module, modules)  # which remembers the text that was imported
    return modules


def imported_modules() -> list[str]:
    """The user's, for a process that does not inherit them."""
    return [name for name, (file, _) in _imported.items() if name in sys.modules and file.exists()]


def look_in(folders: Iterable[str | Path]) -> None:
    """Only for a command that names code of the user's, since any file there can then run."""
    places = dict.fromkeys(map(os.path.abspath, folders))
    sys.path[:0] = [place for place in places if place not in sys.path]
    importlib.invalidate_caches()


def _import_edits() -> None:
    """A notebook lives on while its plugin is edited, and must not run the old code as the new."""
    known = set(_imported)
    for registry in (BLOCKS, BACKBONES):
        for factory in registry.values():
            sources_of(factory, [])

    def is_edited(name: str) -> bool:
        file, text = _imported[name]
        if not file.exists():
            return True
        if name in known:
            return _read(file) != text
        # The user imported this one, at some time since the registry was made.
        return file.stat().st_mtime > BLOCKS.since

    if not any(is_edited(name) for name in _imported):
        return
    again = [name for name, (file, _) in _imported.items() if file.exists()]
    for registry in (BLOCKS, BACKBONES):
        for name in list(registry):
            if registry.module_of(name) in _imported:
                del registry[name]
    for name in _imported:
        sys.modules.pop(name, None)
    _imported.clear()
    for name in again:
        sources_of(importlib.import_module(name), again)


def module_of(thing: Any) -> str:
    """Where a module, a class, a function or a `partial` of one was written."""
    thing = getattr(thing, "func", thing)
    return thing.__name__ if inspect.ismodule(thing) else thing.__module__


def sources_of(thing: Any, plugins: list[str]) -> dict[str, str]:
    """The text of the module of `thing`, and of the user's modules that it imports as it loads.

    It is empty for a library's code, for nlnet's, and for a script's or a notebook's.
    """
    sources: dict[str, str] = {}
    waiting = [module_of(thing)]
    while waiting:
        name = waiting.pop()
        file = _users_file(name, plugins)
        if file is None or name in sources:
            continue
        if name not in _imported:
            _imported[name] = file, _read(file)
        sources[name] = _imported[name][1]
        waiting += _imports_in(ast.parse(sources[name]), sys.modules[name].__package__)
    return sources


def _imports_in(node: ast.AST, package: str | None) -> Iterator[str]:
    """The names that may be modules. Imports inside functions have not run yet."""
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        parent = resolve_name("." * node.level + (node.module or ""), package)
        yield parent
        yield from (f"{parent}.{alias.name}" for alias in node.names)
    elif not isinstance(node, ast.FunctionDef):
        for child in ast.iter_child_nodes(node):
            yield from _imports_in(child, package)


def _users_file(module: str, plugins: list[str]) -> Path | None:
    package = module.partition(".")[0]
    file = Path(getattr(sys.modules.get(module), "__file__", None) or "")
    if package in ("nlnet", "__main__") or file.suffix != ".py" or not file.exists():
        return None
    if any(package == name.partition(".")[0] for name in plugins):
        return file
    is_installed = "site-packages" in file.parts or "dist-packages" in file.parts
    return None if is_installed or package in sys.stdlib_module_names else file


def _read(file: Path) -> str:
    return decode_source(file.read_bytes())
