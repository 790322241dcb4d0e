"""Tables as terminal text, Markdown, CSV and LaTeX, with any name escaped."""

import re
import textwrap
import unicodedata
from collections.abc import Callable, Sequence

from nlnet import files
from nlnet.console import format_table
from nlnet.tables.captions import caption
from nlnet.tables.cells import Column, columns, record
from nlnet.tables.grouping import ResultTable
from nlnet.tables.notes import notes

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
_LATEX_LETTERS = "çÇßæÆœŒøØłŁ–—‘’…°µ"
_LATEX_ACCENTS = "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c"


def as_text(tables: Sequence[ResultTable]) -> str:
    parts = []
    for table in tables:
        shown = columns(table)
        left = [number for number, column in enumerate(shown) if column.is_text]
        parts.append(_wrap(caption(table)))
        parts.append(format_table(_lines(shown, one_line, "**{}**"), left=left))
        parts.append("\n".join(_wrap(note, indent="  ") for note in notes(table, tables)))
    return "\n\n".join(filter(None, parts)) + "\n"


def as_markdown(tables: Sequence[ResultTable]) -> str:
    parts = []
    for table in tables:
        shown = columns(table)
        header, *body = _lines(shown, escape_markdown, "**{}**")
        rule = [":--" if column.is_text else "--:" for column in shown]
        parts.append(escape_markdown(caption(table)))
        parts.append("\n".join(f"| {' | '.join(line)} |" for line in [header, rule, *body]))
        parts.append("\n".join(f"- {escape_markdown(note)}" for note in notes(table, tables)))
    return "\n\n".join(filter(None, parts)) + "\n"


def as_csv(tables: Sequence[ResultTable]) -> str:
    """One sheet, in which `table` numbers the tables."""
    lines: list[dict[str, object]] = []
    for number, table in enumerate(tables, 1):
        words = {"caption": caption(table), "notes": " ".join(notes(table, tables))}
        lines += [{"table": number, **record(row, table), **words} for row in table.rows]
    keys = list(lines[0])
    cells: list[Sequence[object]] = [keys, *([line[key] for key in keys] for line in lines)]
    rows = [[one_line(cell) if isinstance(cell, str) else cell for cell in row] for row in cells]
    return files.as_csv(rows).replace("\r\n", "\n")


def as_latex(tables: Sequence[ResultTable]) -> str:
    parts = ["% Needs \\usepackage{booktabs,graphicx}."]
    for number, table in enumerate(tables, 1):
        shown = columns(table)
        for column in shown:
            if not column.is_text:  # a hyphen is no minus sign
                column.cells[:] = [re.sub(r"(?<!\w)-(?=\d)", "−", cell) for cell in column.cells]
        cells = _lines(shown, escape_latex, r"\textbf{{{}}}")
        header, *body = [f"    {' & '.join(line)} \\\\" for line in cells]
        label = table.layout.label and table.layout.label + f"-{number}" * (number > 1)
        lines = [
            r"\begin{table}[tbp]",
            r"  \centering",
            rf"  \caption{{{escape_latex(caption(table))}}}",
            *([rf"  \label{{{label}}}"] if label else []),
            r"  \smallskip",
            r"  \resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"  \begin{{tabular}}{{{''.join('l' if c.is_text else 'r' for c in shown)}}}",
            r"    \toprule",
            header,
            r"    \midrule",
            *body,
            r"    \bottomrule",
            r"  \end{tabular}}",
        ]
        lines.append(r"\end{table}")
        # The notes are for the paper's author, and not for its readers.
        lines += [f"% {one_line(note)}" for note in notes(table, tables)]
        parts.append("\n".join(lines))
    return "\n\n".join(parts) + "\n"


FORMATS = {"text": as_text, "markdown": as_markdown, "csv": as_csv, "latex": as_latex}


def one_line(text: str) -> str:
    """With line breaks, terminal codes and undecodable bytes spelt out."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def escape_markdown(text: str) -> str:
    # Brackets stay bare unless they would make a link, since some viewers take \[ for a formula.
    escaped = re.sub(r"([\\`*_<>|~&$#]|\](?=[(\[:]))", r"\\\1", one_line(text))
    return re.sub(r"^(\d+(?=[.)]\s)|(?=[-+]\s))", r"\1\\", escaped)  # or it would start a list


def escape_latex(text: str) -> str:
    """A character that plain pdflatex cannot set appears as its code, such as <U+4E2D>."""
    escaped = "".join(map(_latex_character, unicodedata.normalize("NFC", one_line(text))))
    return re.sub(r"-(?=-)", "-{}", escaped)  # two hyphens would become a dash


def _latex_character(character: str) -> str:
    letter, *accents = list(unicodedata.normalize("NFD", character))
    is_accented = letter.isascii() and len(accents) == 1 and accents[0] in _LATEX_ACCENTS
    is_plain = character.isascii() or character in _LATEX_LETTERS
    code = rf"\textless{{}}U+{ord(character):04X}\textgreater{{}}"
    can_be_set = is_plain or (is_accented and ord(character) < 0x180)
    return _LATEX.get(character, character if can_be_set else code)


def _lines(shown: list[Column], escape: Callable[[str], str], bold: str) -> list[list[str]]:
    cells = [[escape(cell) for cell in (column.header, *column.cells)] for column in shown]
    for column, texts in zip(shown, cells, strict=True):
        for number in column.bold:
            texts[number + 1] = bold.format(texts[number + 1])
    return [list(line) for line in zip(*cells, strict=True)]


def _wrap(text: str, indent: str = "") -> str:
    lines = textwrap.wrap(one_line(text), 100, break_long_words=False, break_on_hyphens=False)
    return f"\n{indent}".join(lines)
