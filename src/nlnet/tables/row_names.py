"""A name for each row of a table, from what sets it apart from the others."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from nlnet.tables.conditions import Conditions, is_about_blocks

Values = dict[str, Any]

_ARCHS = {"c2d": "C2D", "i3d": "I3D", "i3d_3x3x3": "I3D 3×3×3", "tsm": "TSM", "slow": "Slow-only"}
_ARCHS |= {"r3d_18": "R3D-18", "mc3_18": "MC3-18", "r2plus1d_18": "R(2+1)D-18"}
_KINDS = {
    "gaussian": "Gaussian",
    "embedded_gaussian": "embedded Gaussian",
    "dot_product": "dot product",
}
_IN_WORDS = {"model.arch", "model.depth", "model.nl", "model.nl_at", "model.nl_extent", "evaluated"}


def name_rows(
    variants: Sequence[Conditions], labels: Sequence[str | None]
) -> tuple[list[str], list[str]]:
    """Names that all differ, and the key=value that a row has unless its name says otherwise.

    `labels` are a sweep's own names, for every row or for none.
    """
    rows = [variant.asked for variant in variants]
    keys = list(dict.fromkeys(key for row in rows for key in row))
    if all(labels):
        # A label speaks for the blocks and the architecture. What else varies is added to it.
        depths = varies("model.depth", rows)
        parts = [[str(label)] for label in labels]
        for words, row in zip(parts, rows, strict=True):
            words += [f"R{row['model.depth']}"] if depths and "model.depth" in row else []
        said = _IN_WORDS | set(filter(is_about_blocks, keys))
    else:
        parts, said = [_network_words(row, rows) for row in rows], _IN_WORDS
    # A digest of code is added only where nothing else tells two rows apart.
    keys = [key for key in keys if key not in said and not key.startswith("code of")]
    usual = _add_options(parts, rows, keys)
    names = _tell_apart([", ".join(words) for words in parts], rows)
    return _tell_apart(names, [variant.measured for variant in variants]), usual


def backbone_name(row: Values) -> str:
    arch, depth = row["model.arch"], row.get("model.depth")
    return _ARCHS.get(arch, str(arch)) + (f" R{depth}" if depth else "")


def kind_name(row: Values) -> str:
    return _KINDS.get(row["model.nl"], str(row["model.nl"]))


def places_name(row: Values) -> str:
    return "+".join(row["model.nl_at"])


def assignment(key: str, value: object) -> str:
    """As on the command line, but without the section where that is plain."""
    return f"{key.removeprefix('recipe.').removeprefix('model.')}={as_option(value)}"


def as_option(value: object) -> str:
    if isinstance(value, list):
        return f"[{','.join(map(as_option, value))}]"
    if isinstance(value, float):
        return repr(value).removesuffix(".0")
    if isinstance(value, dict):  # an object, as in MixUp(alpha=0.2)
        given = [f"{key}={as_option(item)}" for key, item in value.items() if key != "_target_"]
        return f"{value.get('_target_', '').rpartition('.')[2]}({','.join(given)})"
    return "null" if value is None else str(value).lower() if type(value) is bool else str(value)


def varies(key: str, rows: Sequence[Values]) -> bool:
    return len({as_option(row[key]) for row in rows if key in row}) > 1


def is_optional(key: str, rows: Sequence[Values]) -> bool:
    """Whether some rows do without something, such as a callback, that they could have.

    A baseline has no block options, a user's backbone no width, and a lone checkpoint no recipe.
    """
    could_have_it = not key.startswith(("model.", "start."))
    return could_have_it and any(key not in row and "checkpoint" not in row for row in rows)


def _add_options(parts: list[list[str]], rows: list[Values], keys: list[str]) -> list[str]:
    """Add each value that varies to its row's `parts`. One that most rows have is returned."""
    usual = []
    for key in keys:
        shown = {n: as_option(row[key]) for n, row in enumerate(rows) if key in row}
        commonest, count = Counter(shown.values()).most_common(1)[0]
        if count > len(shown) / 2 and not is_optional(key, rows):
            shown = {n: value for n, value in shown.items() if value != commonest}
            usual += [assignment(key, commonest)] if shown else []
        for number, value in shown.items():
            parts[number].append(assignment(key, value))
    return usual


def _network_words(row: Values, rows: list[Values]) -> list[str]:
    words = []
    if varies("model.arch", rows) or varies("model.depth", rows):
        words.append(backbone_name(row))
    with_blocks = [other for other in rows if other["model.nl"] != "none"]
    if row["model.nl"] == "none":
        words += [] if words else ["baseline"]
    else:
        blocks = [kind_name(row)] if varies("model.nl", with_blocks) else []
        if varies("model.nl_at", with_blocks):
            blocks.append(_placement(row, with_blocks))
        if varies("model.nl_extent", with_blocks) and "model.nl_extent" in row:
            blocks.append(row["model.nl_extent"])
        words += blocks or [kind_name(row)]
    if "evaluated" in row and not all("evaluated" in other for other in rows):
        words.append("evaluated")
    if "evaluated" in row and varies("evaluated", rows):
        words.append(f"scored in {row['evaluated']}")
    return words


def _placement(row: Values, rows: list[Values]) -> str:
    """The number of blocks where that is enough to tell, or else the stage, or else each place."""
    places = row["model.nl_at"]
    backbones: dict[object, set[tuple[str, ...]]] = {}
    for other in rows:
        backbones.setdefault(_layout(other), set()).add(tuple(other["model.nl_at"]))
    if all(len({len(each) for each in used}) == len(used) for used in backbones.values()):
        return f"{len(places)} block{'s' if len(places) > 1 else ''}"
    stages = [each[0].partition(".")[0] for each in backbones[_layout(row)] if len(each) == 1]
    stage = places[0].partition(".")[0]
    return stage if len(places) == 1 and stages.count(stage) == 1 else places_name(row)


def _layout(row: Values) -> object:
    """ResNets of one depth have the same layers."""
    return row.get("model.depth", row["model.arch"])


def _tell_apart(names: list[str], rows: list[Values]) -> list[str]:
    longer = []
    for name, row in zip(names, rows, strict=True):
        namesakes = [other for same, other in zip(names, rows, strict=True) if same == name]
        differing = [k for k in row if any(other.get(k, other) != row[k] for other in namesakes)]
        longer.append(", ".join([name, *(assignment(key, row[key]) for key in differing)]))
    return longer
