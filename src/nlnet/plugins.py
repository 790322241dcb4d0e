"""The user's own code: importing it, and recording which version of it made a run."""

import ast
import importlib
import inspect
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterable
from importlib.util import decode_source, resolve_name
from pathlib import Path
from typing import Any

import torch

from nlnet.console import warn_once
from nlnet.errors import InputError
from nlnet.models.build import BACKBONES
from nlnet.models.spec import ModelSpec
from nlnet.nn.options import KINDS
from nlnet.nn.registry import BLOCKS, build_block
from nlnet.runs.identity import RELEASED_BLOCKS, digest

_imported: dict[str, tuple[Path, str]] = {}  # the file and source of each module of the user's


def load_plugins(names: Iterable[str], folders: Iterable[str | Path] = (".",)) -> list[str]:
    """Import modules, or .py files, from `folders` or the Python path.

    Only a user may give these names. Nothing that a file names is ever imported.
    """
    names = list(names)
    is_module = re.compile(r"\w+(\.\w+)*(?<!\.py)").fullmatch
    files = {name: Path(os.path.expanduser(name)) for name in names if not is_module(name)}
    if absent := [name for name, path in files.items() if not path.is_file()]:
        raise InputError(f"There is no plugin {absent[0]}. Give a .py file or a module's name.")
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
        source_digest(module, modules)  # which notes the source that was imported
    return modules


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
            source_digest(factory, [])
    # The user imported the others, at some time since the registry was made.
    if any(
        not file.exists()
        or (_read(file) != source if name in known else file.stat().st_mtime > BLOCKS.since)
        for name, (file, source) in _imported.items()
    ):
        again = [name for name, (file, _) in _imported.items() if file.exists()]
        for registry in (BLOCKS, BACKBONES):
            for name in [name for name in registry if registry.module_of(name) in _imported]:
                del registry[name]
        while _imported:
            sys.modules.pop(_imported.popitem()[0], None)
        for name in again:
            source_digest(importlib.import_module(name), again)


def code_digests(
    model: ModelSpec, plugins: list[str], objects: dict[str, list[Any]] | None = None
) -> dict[str, str]:
    """A digest of the user's source, by the option that names it."""
    named = {"model.arch": [BACKBONES[model.arch]], **(objects or {})}
    named |= {"model.nl": [BLOCKS[model.nl]]} if model.places else {}
    named |= {"plugins": list(map(importlib.import_module, sorted(plugins)))}
    digests = {key: [source_digest(part, plugins) for part in named[key]] for key in named}
    if digests.get("model.nl") == [None] and BLOCKS.module_of(model.nl).startswith("nlnet."):
        digests["model.nl"] = [*{response_digest(model.nl)} - RELEASED_BLOCKS]
    return {key: " ".join(filter(None, parts)) for key, parts in digests.items() if any(parts)}


@torch.no_grad()
def response_digest(name: str) -> str:
    """A digest of one of our blocks' output. Unlike its source, that outlasts a release."""
    with torch.random.fork_rng(devices=[]):
        options = {"subsample": "before", "scale": True} if name in KINDS else {}
        block = build_block(name, 16, **options).double()
        x = torch.empty(2, 16, 2, 4, 4, dtype=torch.float64)
        for number, tensor in enumerate([x, *dict(sorted(block.named_parameters())).values()]):
            angles = number + torch.arange(tensor.numel(), dtype=torch.float64) ** 2
            tensor.copy_(angles.sin().view(tensor.shape) / 2)
        return digest(f"{(block(x) * x.flip(1)).sum():.6g}")


def warn_of_edits(spec: ModelSpec, code: dict[str, str]) -> None:
    """`code` is a checkpoint's. Most edits leave a module's block alone, so none is refused."""
    parts = {"model.arch": BACKBONES.get(spec.arch), "model.nl": BLOCKS.get(spec.nl)}
    now = {key: source_digest(part, spec.plugins) for key, part in parts.items() if part}
    if any(key in code and now[key] not in (None, code[key]) for key in now):
        warn_once(
            f"{', '.join(spec.plugins)} has been edited since this checkpoint was trained. If the "
            "edit changed the network, its weights no longer fit it."
        )


def source_digest(thing: Any, plugins: list[str]) -> str | None:
    """A short name for the user's code behind a module, class or function. None for a library's.

    It covers the module, and those of the user's that the module imports as it loads.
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
        if name not in _imported:
            _imported[name] = file, _read(file)
        sources[name] = _imported[name][1]
        nodes: list[ast.AST] = [ast.parse(sources[name])]
        for node in nodes:
            if not isinstance(node, ast.FunctionDef):
                nodes += ast.iter_child_nodes(node)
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
    if file.suffix != ".py" or not file.exists() or package == "nlnet":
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
