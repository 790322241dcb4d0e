"""Which of nlnet's own files a run uses. Researchers edit them between runs."""

import ast
import inspect
from collections.abc import Iterable
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from nlnet.models.build import BACKBONES
from nlnet.nn import equations
from nlnet.nn.options import KINDS
from nlnet.provenance.syntax import Statement, digest_of, statements
from nlnet.version import __version__

Source = dict[str, bytes]  # by path within the package, such as "nn/block.py"

PACKAGE = Path(__file__).parents[1]
# A run of another release has other names for these parts, and so goes on after an upgrade.
RELEASE = f"nlnet {__version__}"

# The first pattern that fits a file says which runs use it. Every run uses any other file, but
# that of a backbone counts only for that backbone.
EVERY_RUN, BLOCKS, RELATIVES, NO_RUN = "every run", "blocks", "relatives", "no run"
USED_BY = {
    "nn/norm.py": EVERY_RUN,
    "nn/fast/channelwise.py": EVERY_RUN,
    "nn/fast/convolution.py": EVERY_RUN,
    "nn/fast/precision.py": EVERY_RUN,
    "nn/options.py": NO_RUN,  # only names
    "nn/attention.py": NO_RUN,  # only pictures
    "nn/relatives.py": RELATIVES,
    "nn/controls.py": RELATIVES,
    "nn/*": BLOCKS,
    "models/block_options.py": BLOCKS,
    "inference/block_statistics.py": BLOCKS,  # a result has their contributions
    "inference/events.py": EVERY_RUN,
    "inference/views.py": EVERY_RUN,
    "options/objects.py": EVERY_RUN,
    "runs/events.py": EVERY_RUN,
    "runs/scores.py": EVERY_RUN,
    "runs/intervals.py": EVERY_RUN,
    # These compute no part of a result, or only what the record then states.
    "block_check.py": NO_RUN,
    "cli/*": NO_RUN,
    "configs/*": NO_RUN,
    "console.py": NO_RUN,
    "container.py": NO_RUN,
    "data/animation.py": NO_RUN,
    "data/check/*": NO_RUN,
    "data/prepare/*": NO_RUN,
    "devices.py": NO_RUN,
    "inference/*": NO_RUN,
    "options/*": NO_RUN,
    "provenance/*": NO_RUN,
    "report/*": NO_RUN,
    "runs/*": NO_RUN,
    "sweep/*": NO_RUN,
    "tables/*": NO_RUN,
    "training/callbacks/progress.py": NO_RUN,
    "training/callbacks/stopwatch.py": NO_RUN,
    "training/describe.py": NO_RUN,
    "weights/peers/*": NO_RUN,
}


def read_source() -> Source:
    found = PACKAGE.rglob("[!.]*.py")  # editors leave hidden ones
    files = sorted(found, key=lambda file: file.parts)  # Windows' own order ignores case
    return {file.relative_to(PACKAGE).as_posix(): file.read_bytes() for file in files}


# Read on import, since the files may be edited while a run or a sweep goes on.
IMPORTED = read_source()


def used_by(file: str) -> str:
    for pattern, users in USED_BY.items():
        if fnmatchcase(file, pattern):
            return users
    return EVERY_RUN


def shared_part(source: Source) -> dict[str, str]:
    """What every run uses."""
    backbones = _backbone_files(source, BACKBONES.values())
    files = [file for file in _files(source, EVERY_RUN) if file not in backbones]
    return {RELEASE: digest_of(_statements(source, files))}


def backbone_parts(source: Source, arch: str) -> dict[str, str]:
    parts = {}
    for file in _backbone_files(source, [BACKBONES[arch]]):
        parts[f"{Path(file).name} of {RELEASE}"] = digest_of(statements(source[file]))
    return parts


def block_part(source: Source, kind: str) -> dict[str, str]:
    """One of the paper's blocks uses only its own f. Any other block may use them all."""
    if kind not in KINDS:
        files = _files(source, BLOCKS, RELATIVES)
        return {f"the blocks of {RELEASE}": digest_of(_statements(source, files))}
    files = [file for file in _files(source, BLOCKS) if file != "nn/equations.py"]
    equation = _OnlyKind(kind).visit(ast.parse(source["nn/equations.py"]))
    used = [*_statements(source, files), *statements(ast.unparse(equation))]
    return {f"the {kind} block of {RELEASE}": digest_of(used)}


def names_of_blocks(source: Source) -> set[str]:
    """The classes and functions that a user's code may build on."""
    every = _statements(source, _files(source, BLOCKS, RELATIVES))
    kinds = (ast.ClassDef, ast.FunctionDef)
    names = {statement.node.name for statement in every if isinstance(statement.node, kinds)}
    return {name for name in names if not name.startswith(("_", "register"))}


def _files(source: Source, *users: str) -> list[str]:
    return [file for file in source if used_by(file) in users]


def _statements(source: Source, files: Iterable[str]) -> list[Statement]:
    return [statement for file in files for statement in statements(source[file])]


def _backbone_files(source: Source, backbones: Iterable[Any]) -> list[str]:
    """Those that define these classes and their bases, but for `VideoModel`, which all use."""
    files = set()
    for backbone in filter(inspect.isclass, backbones):
        for base in backbone.__mro__:
            if base.__module__.startswith("nlnet.") and base.__name__ != "VideoModel":
                files.add(base.__module__.removeprefix("nlnet.").replace(".", "/") + ".py")
    return sorted(files & source.keys())


class _OnlyKind(ast.NodeTransformer):
    """Drops each `if kind == ...` or `if kind in ...` that is false for this kind."""

    def __init__(self, kind: str) -> None:
        self.kind = kind

    def visit_If(self, node: ast.If) -> Any:
        self.generic_visit(node)
        match node.test:
            case ast.Compare(ast.Name("kind"), [ast.Eq()], [ast.Constant(other)]):
                kinds = [other]
            case ast.Compare(ast.Name("kind"), [ast.In()], [ast.Name(name)]):
                kinds = getattr(equations, name, [self.kind])
            case _:
                return node
        return node if self.kind in kinds else node.orelse
