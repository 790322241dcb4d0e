"""From the cells of a list's label column to classes."""

import ast
import logging
import re
from collections import Counter
from collections.abc import Mapping
from unicodedata import normalize

from nlnet.errors import InputError

log = logging.getLogger(__name__)

# Spreadsheets, pandas and NumPy write 3 as 3.0, 3,00 or 3.000000e+00.
DECORATED_NUMBER = re.compile(r"-?\d+[.,]0{1,2}|-?\d(\.\d+)?[eE]\+0\d")
NO_VALUE = re.compile(r"|nan|#?n/a|#[a-z/0]+[!?]", re.IGNORECASE)
# NumPy writes lists without commas. Quoted text is matched whole, so that it stays as it is.
ITEM = re.compile(r"""('(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|[\d.]+)(\s+(?=['"\d]))?""")
SEPARATOR_NAMES = {"|": "|", ";": ";", ",": "comma", " ": "space"}


def clean(value: str) -> str:
    """One spelling for a value, however a program saved it."""
    value = " ".join(normalize("NFC", value).split())
    return f"{float(value.replace(',', '.')):.15g}" if DECORATED_NUMBER.fullmatch(value) else value


def read_labels(places: Mapping[str, str], separator: str | None) -> dict[str, list[str]]:
    """The labels in each cell. `places` has every different cell, and where it first stands."""
    labels = {cell: _items(cell, place) for cell, place in places.items()}
    plain = {cell: [" ".join(cell.split())] for cell, items in labels.items() if items is None}
    if separator is None:
        for mark in SEPARATOR_NAMES:
            plain = _split(plain, mark) if _separates(mark, plain, places) else plain
    elif separator != "none":
        plain = _split(plain, {"comma": ",", "space": " "}.get(separator, separator))

    found = {cell: list(map(clean, plain.get(cell) or labels[cell] or [])) for cell in places}
    lengths = set(map(len, found.values()))
    if len(lengths) == 1 and lengths != {1} and set().union(*found.values()) == {"0", "1"}:
        cell, place = next(iter(places.items()))
        raise InputError(
            f"{place}: {cell!r} looks like a 0 or 1 for each class. List the classes that the "
            "video shows instead, as in dog|ball."
        )

    result: dict[str, list[str]] = {}
    first_alike: dict[str, tuple[str, str]] = {}
    for cell, place in places.items():
        result[cell] = list(dict.fromkeys(found[cell]))
        for label in result[cell]:
            alike = normalize("NFKC", label).casefold().rstrip(".")
            alike = alike.lstrip("0") if alike.isdecimal() else alike
            first, first_place = first_alike.setdefault(alike, (label, place))
            if first != label:
                raise InputError(
                    f"{place}: the label {label!r} may or may not be {first!r} ({first_place}). "
                    "Spell them alike, or give them clearly different names."
                )
    return result


def _items(cell: str, place: str) -> list[str] | None:
    """The items of a list as JSON, Python or NumPy write it, if the cell is one."""
    if cell[:1] + cell[-1:] not in ("[]", "()", "{}"):
        return None
    try:
        items = ast.literal_eval(ITEM.sub(lambda item: item[1] + "," * bool(item[2]), cell))
    except (ValueError, SyntaxError, TypeError):  # as in [dog, ball]
        return (
            [item for item in cell[1:-1].split(",") if item.strip()]
            if cell[0] == "[" and cell.count("[") == 1
            else None
        )
    if not isinstance(items, list | tuple | set | dict):
        return None
    if isinstance(items, dict) or any(isinstance(item, list | tuple | dict) for item in items):
        raise InputError(
            f"{place}: {cell[:80]} is not a label or a list of labels. Give each video or segment "
            "a row of its own, with its classes' names or numbers."
        )
    return sorted(map(str, items)) if isinstance(items, set) else list(map(str, items))


def _split(labels: dict[str, list[str]], mark: str) -> dict[str, list[str]]:
    return {
        cell: [part.strip() for label in found for part in label.split(mark) if part.strip()]
        for cell, found in labels.items()
    }


def _separates(mark: str, labels: dict[str, list[str]], places: Mapping[str, str]) -> bool:
    """Whether this mark stands between labels or within names. Raises where it could be either.

    | and ; separate if a part is in another cell too, and a comma if most parts also stand alone.
    """
    whole = {label for found in labels.values() for label in found}
    marked = {label for label in whole if mark in clean(label)}
    if not marked:
        return False
    parts = {part for found in _split({"": list(marked)}, mark).values() for part in found}
    counts = Counter(
        p for found in _split({w: [w] for w in whole}, mark).values() for p in {*found}
    )
    recur, alone = any(counts[part] > 1 for part in parts), len(parts & whole) / max(len(parts), 1)
    if mark == " ":
        is_sure, is_possible = False, alone == 1
    elif mark == ",":
        is_sure, is_possible = alone > 0.5, recur
    else:
        is_sure, is_possible = recur, True
    cell = next(cell for cell, found in labels.items() if not marked.isdisjoint(found))
    is_fraction = mark == "," and not alone and all(label.count(",") == 1 for label in marked)
    if is_sure or (all(map(str.isdecimal, parts)) and not is_fraction):
        log.info("Taking %r for several labels, as in %r (data.label_separator).", mark, cell)
        return True
    if is_possible:
        raise InputError(
            f"{places[cell]}: {cell!r} could be one class or several labels. For one class set "
            f"data.label_separator=none; for several, data.label_separator="
            f"{SEPARATOR_NAMES[mark] if mark in ', ' else repr(mark)}."
        )
    return False
