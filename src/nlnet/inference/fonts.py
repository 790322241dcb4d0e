"""Class names in pictures, whatever their script."""

from collections.abc import Mapping
from typing import Any

from matplotlib.font_manager import FontProperties, findfont, fontManager, get_font

USUAL = "DejaVu Sans"  # comes with matplotlib
LONGEST = 32  # characters


def legible(names: Mapping[int, str]) -> tuple[list[str], dict[str, Any]]:
    """A label for each numbered class, and the text properties to draw them with.

    Letters that the usual font lacks come from any installed font. A name that no font can show
    becomes its number, which says more than a row of boxes.
    """
    labels = {number: " ".join(name.split()) for number, name in names.items()}
    missing, families = set("".join(labels.values())), []
    for font in sorted(fontManager.ttflist, key=lambda font: (font.name != USUAL, font.name)):
        plain = (font.style, font.weight) == ("normal", 400) and "Last Resort" not in font.name
        if missing and plain and font.name not in families:
            letters = get_font(findfont(FontProperties(family=[font.name])))
            if shown := {letter for letter in missing if letters.get_char_index(ord(letter))}:
                missing -= shown
                families.append(font.name)
    for number, label in labels.items():
        if missing & set(label):
            labels[number] = f"class {number} (no font)"
        elif len(label) > LONGEST:  # names often differ only at their ends
            labels[number] = f"{label[: LONGEST // 2]}…{label[1 - LONGEST // 2 :]}"
    return list(labels.values()), {"family": [USUAL, *families], "parse_math": False}
