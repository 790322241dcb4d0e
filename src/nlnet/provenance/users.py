"""Which of the user's statements a run uses."""

import ast
import inspect
import sys
import textwrap
from collections.abc import Iterable
from typing import Any

from nlnet.models.build import BACKBONES
from nlnet.nn.registry import BLOCKS
from nlnet.plugins import module_of, sources_of
from nlnet.provenance.syntax import Statement, reached_from, statements

_REGISTERS = {"register_block", "register_backbone"}


def statements_behind(thing: Any, name: str, plugins: list[str]) -> list[Statement]:
    """All in the modules of a class or function, but for what only other blocks or backbones use.

    `name` is the one that it is registered or imported by. A library's class has no statements.
    """
    thing = getattr(thing, "func", thing)
    if module_of(thing) == "__main__":
        return _typed_in_script(thing, set())
    pool = _pool([thing], plugins)
    names = {name, getattr(thing, "__name__", name)}
    registered = {*BLOCKS, *BACKBONES} - names
    others = []
    for statement in pool:
        is_another = statement.mentions & _REGISTERS and statement.mentions & registered
        if is_another and not names & (statement.defines | _strings_in(statement)):
            others.append(statement)
    theirs = set(reached_from(others, pool))
    # What nothing names is kept, since it may be found in ways that reading cannot follow.
    roots = [each for each in pool if each not in theirs or each.defines & names]
    return reached_from(roots, pool)


def effects_of(plugins: list[str]) -> list[Statement]:
    """What importing the plugins does beside defining things, such as patching a function."""
    pool = _pool([sys.modules[name] for name in sorted(plugins)], plugins)
    effects = []
    for statement in pool:
        if not statement.defines and not statement.mentions & _REGISTERS:
            effects.append(statement)
    return reached_from(effects, pool)


def _pool(things: Iterable[Any], plugins: list[str]) -> list[Statement]:
    sources: dict[str, str] = {}
    for thing in things:
        sources |= sources_of(thing, plugins)
    return [statement for name in sorted(sources) for statement in statements(sources[name])]


def _strings_in(statement: Statement) -> set[object]:
    return {node.value for node in ast.walk(statement.node) if isinstance(node, ast.Constant)}


def _typed_in_script(thing: Any, seen: set[int]) -> list[Statement]:
    """A notebook has no one text, so go from function to function by the names that they use."""
    if id(thing) in seen or getattr(thing, "__module__", None) != "__main__":
        return []
    seen.add(id(thing))
    found: list[Statement] = []
    used: dict[str, Any] = {}
    if inspect.isclass(thing):
        used = {base.__name__: base for base in thing.__bases__} | dict(vars(thing))
    elif inspect.isfunction(thing):
        found += statements(_text_of(thing))
        used = _values_used_by(thing)
    for name, value in used.items():
        if not _is_plain(value):
            found += _typed_in_script(getattr(value, "__func__", value), seen)
        elif not name.startswith("__"):
            found += statements(f"constant = {ascii((name, value))!r}")
    return found


def _values_used_by(function: Any) -> dict[str, Any]:
    """Its defaults, and what it reads from around it, also inside comprehensions."""
    used = dict(inspect.getclosurevars(function).nonlocals)
    codes = [function.__code__]
    for code in codes:
        codes += filter(inspect.iscode, code.co_consts)
        for name in code.co_names:
            if name in function.__globals__:
                used[name] = function.__globals__[name]
    used["its defaults"] = function.__defaults__, function.__kwdefaults__
    return used


def _is_plain(value: Any) -> bool:
    if isinstance(value, dict):
        return _is_plain(list(value.items()))
    if isinstance(value, list | tuple):
        return all(map(_is_plain, value))
    return value is None or isinstance(value, int | float | str)


def _text_of(function: Any) -> str:
    try:
        text = textwrap.dedent(inspect.getsource(function))
        ast.parse(text)
    except (OSError, SyntaxError):  # typed at a prompt that keeps no source, or part of a line
        code = function.__code__
        constants = [value for value in code.co_consts if not inspect.iscode(value)]
        return f"code = {ascii((code.co_code, code.co_names, constants))!r}"
    return text
