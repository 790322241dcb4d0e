"""A name for each row of a table: the sweep's label, or else the options that differ."""

from collections.abc import Sequence
from typing import Any

from nlnet.runs.identity import Key

NETWORK = ["model.arch", "model.nl"]


def name_rows(variants: Sequence[Key], labels: Sequence[str | None]) -> list[str]:
    """No two names are the same. `labels` are a sweep's, and count only if every row has one."""
    rows = [variant.options for variant in variants]
    if all(labels):
        names = [str(label) for label in labels]
        keys = []
        for namesakes in _namesakes(names):
            keys += differing_options([rows[number] for number in namesakes])
    else:
        names = [""] * len(rows)
        keys = differing_options(rows)
        if any(row.keys().isdisjoint(keys) for row in rows):  # it would have no name
            keys = NETWORK + keys
    for number, row in enumerate(rows):
        options = [_assignment(key, row[key]) for key in dict.fromkeys(keys) if key in row]
        names[number] = " ".join([names[number], *options]).strip()
    names = _add_facts(names, [variant.facts for variant in variants])
    return _number_repeats(names)


def differing_options(rows: Sequence[dict[str, Any]]) -> list[str]:
    """The keys that have several values, or that some row does without."""
    differing = []
    for key in dict.fromkeys(key for row in rows for key in row):
        having = [row for row in rows if key in row]
        values = {as_option(row[key]) for row in having}
        is_left_out = any(key not in row and _could_have(row, key, having) for row in rows)
        if len(values) > 1 or is_left_out:
            differing.append(key)
    return differing


def as_option(value: object) -> str:
    """As on the command line."""
    if value is None:
        return "null"
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):
        return repr(value).removesuffix(".0")
    if isinstance(value, list):
        return f"[{','.join(map(as_option, value))}]"
    if isinstance(value, dict):  # an object, as in MixUp(alpha=0.2)
        name = value.get("_target_", "").rpartition(".")[2]
        given = [f"{key}={as_option(item)}" for key, item in value.items() if key != "_target_"]
        return f"{name}({','.join(given)})"
    return str(value)


def _assignment(key: str, value: object) -> str:
    return f"{key.removeprefix('model.')}={as_option(value)}"


def _could_have(row: dict[str, Any], key: str, having: Sequence[dict[str, Any]]) -> bool:
    if "checkpoint" in row:  # an imported checkpoint does not say how it was trained
        return False
    if key.startswith("model."):  # each backbone and kind of block has options of its own
        return any(all(row.get(k) == other.get(k) for k in NETWORK) for other in having)
    return True


def _add_facts(names: list[str], facts: list[dict[str, Any]]) -> list[str]:
    """Tell namesakes apart by the first facts that do so. Not every row has every fact."""
    names = list(names)
    for key in dict.fromkeys(key for row in facts for key in row):
        for namesakes in _namesakes(names):
            values = {n: as_option(facts[n][key]) for n in namesakes if key in facts[n]}
            if len(set(values.values())) > 1:
                for number, value in values.items():
                    names[number] += f" ({key}: {value})"
    return names


def _namesakes(names: list[str]) -> list[list[int]]:
    """The numbers of the rows that have each name."""
    numbers: dict[str, list[int]] = {}
    for number, name in enumerate(names):
        numbers.setdefault(name, []).append(number)
    return list(numbers.values())


def _number_repeats(names: list[str]) -> list[str]:
    unique: list[str] = []
    for name in names:
        numbered, count = name, 1
        while numbered in unique:
            count += 1
            numbered = f"{name} ({count})"
        unique.append(numbered)
    return unique
