"""Class names in pictures, whatever their script."""

from collections.abc import Mapping
from typing import Any

from matplotlib.font_manager import FontProperties, findfont, fontManager, get_font

USUAL = "DejaVu Sans"  # comes with matplotlib
LONGEST = 32  # characters


def legible(names: Mapping[str, str]) -> tuple[list[str], dict[str, Any]]:
    """A label for each name, and the text properties to draw them with.

    Letters that the usual font lacks come from any installed font. A name that no font can show
    gives way to its key, such as "class 3", which says more than a row of boxes.
    """
    labels = {key: " ".join(name.split()) for key, name in names.items()}
    missing, families = set("".join(labels.values())), []
    for font in sorted(fontManager.ttflist, key=lambda font: (font.name != USUAL, font.name)):
        plain = (font.style, font.weight) == ("normal", 400) and "Last Resort" not in font.name
        if missing and plain and font.name not in families:
            letters = get_font(findfont(FontProperties(family=[font.name])))
            if shown := {letter for letter in missing if letters.get_char_index(ord(letter))}:
                missing -= shown
                families.append(font.name)
    for key, label in labels.items():
        if missing & set(label):
            labels[key] = f"{key} (no font)"
        elif len(label) > LONGEST:  # names often differ only at their ends
            labels[key] = f"{label[: LONGEST // 2]}…{label[1 - LONGEST // 2 :]}"
    return list(labels.values()), {"family": [USUAL, *families], "parse_math": False}
