"""Python source as statements, so that comments, docstrings and layout are no edit."""

import ast
import hashlib
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import cache, cached_property


@dataclass(eq=False)
class Statement:
    """One at the top level of a module."""

    node: ast.stmt

    @cached_property
    def text(self) -> str:
        return " ".join(_tokens(self.node))

    @cached_property
    def defines(self) -> set[str]:
        """Empty for a statement that is there for its effect, such as a call."""
        match self.node:
            case ast.FunctionDef(name) | ast.AsyncFunctionDef(name) | ast.ClassDef(name):
                return {name}
            case ast.Import(aliases) | ast.ImportFrom(_, aliases):
                return {(alias.asname or alias.name).partition(".")[0] for alias in aliases}
            case ast.Assign([ast.Name(name)]) | ast.AnnAssign(ast.Name(name)):
                return {name}
            case ast.Assign([ast.Tuple(targets)]):
                return {target.id for target in targets if isinstance(target, ast.Name)}
        return set()

    @cached_property
    def mentions(self) -> set[str]:
        """Bare names, so it may take one thing for another of that name, but misses none."""
        names = set()
        for node in ast.walk(self.node):
            match node:
                case ast.Name(name) | ast.Attribute(_, name) | ast.alias(name):
                    names.add(name)
                case ast.Constant(str(name)):  # as in getattr
                    names.add(name)
        return names


@cache
def statements(source: str | bytes) -> tuple[Statement, ...]:
    """Those that run when the module is imported."""
    found = []
    for node in ast.parse(source).body:
        is_script = isinstance(node, ast.If) and ast.unparse(node.test) == "__name__ == '__main__'"
        if not is_script and not _is_docstring(node):
            found.append(Statement(node))
    return tuple(found)


def reached_from(roots: Iterable[Statement], pool: Collection[Statement]) -> list[Statement]:
    """The roots, and the definitions that they use at any remove, in the order of `pool`."""
    reached = set(roots)
    waiting = list(reached)
    while waiting:
        names = waiting.pop().mentions
        for statement in pool:
            if statement not in reached and statement.defines & names:
                reached.add(statement)
                waiting.append(statement)
    return [statement for statement in pool if statement in reached]


def digest_of(parts: Iterable[Statement]) -> str:
    text = "\n".join(statement.text for statement in parts)
    return hashlib.sha256(text.encode()).hexdigest()[:12]


def _tokens(node: object) -> Iterator[str]:
    """As `ast.dump`, but the same in every Python. Later ones add fields, which stay empty here."""
    if isinstance(node, ast.Constant):
        if node.value != "":  # Python 3.12 leaves these in f-strings
            yield ascii(node.value)
    elif isinstance(node, ast.AST):
        yield type(node).__name__
        for name, value in ast.iter_fields(node):
            if value not in (None, []):
                yield f"{name}("
                yield from _tokens(value)
                yield ")"
    elif isinstance(node, list):
        for item in node:
            if not _is_docstring(item):
                yield from _tokens(item)
    else:
        yield ascii(node)


def _is_docstring(node: object) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
