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
        parts.append(format_table(_lines(shown, one_line, bold="**{}**"), left=left))
        parts.append("\n".join(_wrap(note, indent="  ") for note in notes(table, tables)))
    return "\n\n".join(filter(None, parts)) + "\n"


def as_markdown(tables: Sequence[ResultTable]) -> str:
    parts = []
    for table in tables:
        shown = columns(table)
        header, *body = _lines(shown, escape_markdown, bold="**{}**")
        rule = [":--" if column.is_text else "--:" for column in shown]
        parts.append(escape_markdown(caption(table)))
        parts.append("\n".join(f"| {' | '.join(line)} |" for line in [header, rule, *body]))
        parts.append("\n".join(f"- {escape_markdown(note)}" for note in notes(table, tables)))
    return "\n\n".join(filter(None, parts)) + "\n"


def as_csv(tables: Sequence[ResultTable]) -> str:
    """One sheet, in which `table` numbers the tables."""
    lines: list[Sequence[object]] = []
    for number, table in enumerate(tables, 1):
        words = {"caption": caption(table), "notes": " ".join(notes(table, tables))}
        for row in table.rows:
            values = {"table": number, **record(row, table), **words}
            if not lines:
                lines.append(list(values))  # the header
            lines.append([one_line(v) if isinstance(v, str) else v for v in values.values()])
    return files.as_csv(lines).replace("\r\n", "\n")


def as_latex(tables: Sequence[ResultTable]) -> str:
    parts = ["% Needs \\usepackage{booktabs,graphicx}."]
    for number, table in enumerate(tables, 1):
        lines = [r"\begin{table}[tbp]", r"  \centering"]
        lines.append(rf"  \caption{{{escape_latex(caption(table))}}}")
        if table.layout.label:
            label = table.layout.label if number == 1 else f"{table.layout.label}-{number}"
            lines.append(rf"  \label{{{label}}}")
        lines += [r"  \smallskip", *_tabular(columns(table)), r"\end{table}"]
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
    if character in _LATEX:
        return _LATEX[character]
    if character.isascii() or character in _LATEX_LETTERS:
        return character
    letter, *accents = list(unicodedata.normalize("NFD", character))
    is_latin = letter.isascii() and ord(character) < 0x180
    if is_latin and len(accents) == 1 and accents[0] in _LATEX_ACCENTS:
        return character
    return rf"\textless{{}}U+{ord(character):04X}\textgreater{{}}"


def _tabular(shown: list[Column]) -> list[str]:
    """It shrinks to the width of the page if it has to."""
    for column in shown:
        if not column.is_text:  # a hyphen is no minus sign
            column.cells = [re.sub(r"(?<!\w)-(?=\d)", "−", cell) for cell in column.cells]
    cells = _lines(shown, escape_latex, bold=r"\textbf{{{}}}")
    header, *body = [f"    {' & '.join(line)} \\\\" for line in cells]
    alignment = "".join("l" if column.is_text else "r" for column in shown)
    return [
        r"  \resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"  \begin{{tabular}}{{{alignment}}}",
        r"    \toprule",
        header,
        r"    \midrule",
        *body,
        r"    \bottomrule",
        r"  \end{tabular}}",
    ]


def _lines(shown: list[Column], escape: Callable[[str], str], bold: str) -> list[list[str]]:
    """The header and then each row, as escaped cells. `bold` is a format for one cell."""
    by_column = []
    for column in shown:
        cells = [escape(cell) for cell in column.cells]
        for number in column.bold:
            cells[number] = bold.format(cells[number])
        by_column.append([escape(column.header), *cells])
    return [list(line) for line in zip(*by_column, strict=True)]


def _wrap(text: str, indent: str = "") -> str:
    lines = textwrap.wrap(one_line(text), 100, break_long_words=False, break_on_hyphens=False)
    return f"\n{indent}".join(lines)
