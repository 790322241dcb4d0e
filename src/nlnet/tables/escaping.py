"""Any name as plain text in each format."""

import re
import unicodedata

_LATEX = {
    **{character: f"\\{character}" for character in "#$%&_{}"},
    # Bare at the start of a row, these would be read as arguments of the \\ before them.
    **{character: f"{{{character}}}" for character in "[]*("},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    '"': r"\texttt{\char34}",
    "“": "``",
    "”": "''",
    "±": r"$\pm$",
    "×": r"$\times$",
    "Δ": r"$\Delta$",
    "θ": r"$\theta$",
    "φ": r"$\phi$",
    "−": "$-$",
}
# What pdflatex can set with no font package, besides ASCII.
_LATEX_LETTERS = "ßæÆœŒøØłŁ–—‘’…°µ"
_LATEX_ACCENTS = "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c"


def one_line(text: str) -> str:
    """With line breaks, terminal codes and undecodable bytes spelt out."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def markdown(text: str) -> str:
    # Brackets stay bare unless they would make a link, since some viewers take \[ for a formula.
    escaped = re.sub(r"([\\`*_<>|~&$#]|\](?=[(\[:]))", r"\\\1", one_line(text))
    return re.sub(r"^(\d+(?=[.)]\s)|(?=[-+]\s))", r"\1\\", escaped)  # or it would start a list


def latex(text: str) -> str:
    escaped = "".join(map(_latex_character, unicodedata.normalize("NFC", one_line(text))))
    return re.sub(r"-(?=-)", "-{}", escaped)  # two hyphens would become a dash


def _latex_character(character: str) -> str:
    if character in _LATEX:
        return _LATEX[character]
    if character.isascii() or character in _LATEX_LETTERS + "çÇ":
        return character
    letter, *accents = list(unicodedata.normalize("NFD", character))
    if (
        letter.isascii()
        and len(accents) == 1
        and accents[0] in _LATEX_ACCENTS
        and ord(character) < 0x180
    ):
        return character
    return rf"\textless{{}}U+{ord(character):04X}\textgreater{{}}"
