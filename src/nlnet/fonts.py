"""Fonts for users' names in pictures, whatever their script."""

from collections.abc import Mapping
from functools import cache
from typing import Any

USUAL = "DejaVu Sans"  # comes with matplotlib
LONGEST = 32  # characters


def can_draw(text: str) -> bool:
    return all(map(_family_with, text))


def families_for(text: str) -> list[str]:
    """The usual font, and then any installed ones that have the characters that it lacks."""
    return list(dict.fromkeys([USUAL, *filter(None, map(_family_with, text))]))


def legible(names: Mapping[str, str]) -> tuple[list[str], dict[str, Any]]:
    """A label for each name, and the text properties to draw them with.

    A name that no font can show gives way to its key, such as "class 3", which says more than a
    row of boxes.
    """
    labels = []
    for key, name in names.items():
        label = " ".join(name.split())
        if not can_draw(label):
            label = f"{key} (no font)"
        elif len(label) > LONGEST:  # names often differ only at their ends
            label = f"{label[: LONGEST // 2]}…{label[1 - LONGEST // 2 :]}"
        labels.append(label)
    return labels, {"family": families_for("".join(labels)), "parse_math": False}


@cache
def _family_with(character: str) -> str | None:
    from matplotlib.font_manager import fontManager  # which is slow to load

    for font in sorted(fontManager.ttflist, key=lambda font: (font.name != USUAL, font.name)):
        # Last Resort has every character, as a box.
        is_plain = (font.style, font.weight) == ("normal", 400) and "Last Resort" not in font.name
        if is_plain and ord(character) in _characters_in(font.fname):
            return font.name
    return None


@cache
def _characters_in(file: str) -> frozenset[int]:
    from matplotlib.font_manager import get_font

    try:
        return frozenset(get_font(file).get_charmap())
    except (OSError, RuntimeError):  # matplotlib's list outlives a deleted or damaged file
        return frozenset()
