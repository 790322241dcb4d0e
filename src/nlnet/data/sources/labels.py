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
# NumPy writes lists without commas. Quoted text is one match, so that it stays as it is.
ITEM = re.compile(r"""('(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|[\d.]+)(\s+(?=['"\d]))?""")
SEPARATOR_NAMES = {"|": "|", ";": ";", ",": "comma", " ": "space"}


def clean(value: str) -> str:
    """One spelling for a value, however a program saved it."""
    value = " ".join(normalize("NFC", value).split())
    return f"{float(value.replace(',', '.')):.15g}" if DECORATED_NUMBER.fullmatch(value) else value


def read_labels(places: Mapping[str, str], separator: str | None) -> dict[str, list[str]]:
    """The labels in each cell. `places` has every different cell, and where it first stands."""
    in_brackets, texts = {}, {}
    for cell, place in places.items():
        items = _items(cell, place)
        if items is None:
            texts[cell] = [" ".join(cell.split())]
        else:
            in_brackets[cell] = items
    if separator is None:
        for mark in SEPARATOR_NAMES:
            if _separates(mark, texts, places):
                texts = _split(texts, mark)
    elif separator != "none":
        texts = _split(texts, {"comma": ",", "space": " "}.get(separator, separator))

    labels = {}
    for cell in places:
        found = texts[cell] if cell in texts else in_brackets[cell]
        labels[cell] = [clean(label) for label in found]
    _check_not_vectors(labels, places)
    _check_spellings(labels, places)
    return {cell: list(dict.fromkeys(found)) for cell, found in labels.items()}


def _check_not_vectors(labels: dict[str, list[str]], places: Mapping[str, str]) -> None:
    lengths = {len(found) for found in labels.values()}
    values = {label for found in labels.values() for label in found}
    if len(lengths) == 1 and lengths != {1} and values == {"0", "1"}:
        cell, place = next(iter(places.items()))
        raise InputError(
            f"{place}: {cell!r} looks like a 0 or 1 for each class. Give each class a column "
            "under its name, or list the classes that the video shows, as in dog|ball."
        )


def _check_spellings(labels: dict[str, list[str]], places: Mapping[str, str]) -> None:
    """Cat and cat, or 01 and 1, may be one class or two."""
    first_alike: dict[str, tuple[str, str]] = {}
    for cell, place in places.items():
        for label in labels[cell]:
            alike = normalize("NFKC", label).casefold().rstrip(".")
            if alike.isdecimal():
                alike = alike.lstrip("0")
            first, first_place = first_alike.setdefault(alike, (label, place))
            if first != label:
                raise InputError(
                    f"{place}: the label {label!r} may or may not be {first!r} ({first_place}). "
                    "Spell them alike, or give them clearly different names."
                )


def _items(cell: str, place: str) -> list[str] | None:
    """The items of a list as JSON, Python or NumPy write it, if the cell is one."""
    if cell[:1] + cell[-1:] not in ("[]", "()", "{}"):
        return None
    if re.match(r"""{\s*["']choices["']\s*:""", cell):
        raise InputError(
            f"{place}: {cell[:80]} is how Label Studio writes several choices. Keep only the list "
            'in it, as ["dog", "ball"], or write dog|ball.'
        )
    try:
        items = ast.literal_eval(ITEM.sub(_with_comma, cell))
    except (ValueError, SyntaxError, TypeError):
        if cell[0] == "[" and cell.count("[") == 1 and "{" not in cell:  # as in [dog, ball]
            return [item for item in cell[1:-1].split(",") if item.strip()]
        if not re.match(r'\[?\s*{\s*"', cell):
            return None
        items = {}  # JSON with true or null in it
    if not isinstance(items, list | tuple | set | dict):
        return None
    if isinstance(items, dict) or any(isinstance(item, list | tuple | dict) for item in items):
        raise InputError(
            f"{place}: {cell[:80]} is not a label or a list of labels. Give each video or segment "
            "a row of its own, with its classes' names or numbers."
        )
    names = [str(item) for item in items]
    return sorted(names) if isinstance(items, set) else names


def _with_comma(item: re.Match[str]) -> str:
    return f"{item[1]}," if item[2] else item[1]


def _parts(label: str, mark: str) -> list[str]:
    return [part.strip() for part in label.split(mark) if part.strip()]


def _split(labels: dict[str, list[str]], mark: str) -> dict[str, list[str]]:
    return {
        cell: [part for label in found for part in _parts(label, mark)]
        for cell, found in labels.items()
    }


def _separates(mark: str, labels: dict[str, list[str]], places: Mapping[str, str]) -> bool:
    """Whether this mark stands between labels or within names. Raises where it could be either.

    | and ; separate if a part is in another cell too, and a comma if most parts also stand alone.
    """
    texts = {label for found in labels.values() for label in found}
    marked = {text for text in texts if mark in clean(text)}
    if not marked:
        return False
    parts = {part for text in marked for part in _parts(text, mark)}
    texts_with = Counter(part for text in texts for part in set(_parts(text, mark)))
    recur = any(texts_with[part] > 1 for part in parts)
    alone = len(parts & texts) / max(len(parts), 1)  # the share of parts that are also a cell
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
