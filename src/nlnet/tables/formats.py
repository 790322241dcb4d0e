"""Tables as terminal text, Markdown, CSV and LaTeX."""

import textwrap
from collections.abc import Callable, Sequence

from nlnet import files
from nlnet.console import format_table
from nlnet.tables import escaping
from nlnet.tables.captions import caption, notes
from nlnet.tables.cells import Column, columns, record
from nlnet.tables.grouping import Table

_CAPTION_WIDTH = 100


def as_text(tables: Sequence[Table]) -> str:
    parts = []
    for table in tables:
        shown = columns(table)
        left = [number for number, column in enumerate(shown) if column.is_text]
        parts.append(_wrap(caption(table)))
        parts.append(format_table(_lines(shown, escaping.one_line), left=left))
        parts.append("\n".join(_wrap(note, indent="  ") for note in notes(table, tables)))
    return "\n\n".join(filter(None, parts)) + "\n"


def as_markdown(tables: Sequence[Table]) -> str:
    parts = []
    for table in tables:
        shown = columns(table)
        header, *body = _lines(shown, escaping.markdown)
        rule = [":--" if column.is_text else "--:" for column in shown]
        parts.append(escaping.markdown(caption(table)))
        parts.append("\n".join(f"| {' | '.join(line)} |" for line in [header, rule, *body]))
        parts.append("\n".join(f"- {escaping.markdown(note)}" for note in notes(table, tables)))
    return "\n\n".join(filter(None, parts)) + "\n"


def as_csv(tables: Sequence[Table]) -> str:
    """One sheet, in which `table` numbers the tables."""
    lines: list[dict[str, object]] = []
    for number, table in enumerate(tables, 1):
        words = {"caption": caption(table), "notes": " ".join(notes(table, tables))}
        lines += [{"table": number, **record(row, table), **words} for row in table.rows]
    rows = [list(lines[0]), *(line.values() for line in lines)]
    return files.as_csv(
        [escaping.one_line(cell) if isinstance(cell, str) else cell for cell in row] for row in rows
    ).replace("\r\n", "\n")


def as_latex(tables: Sequence[Table]) -> str:
    parts = ["% Needs \\usepackage{booktabs,graphicx}."]
    for table in tables:
        shown = [_with_minus_signs(column) for column in columns(table)]
        header, *body = [f"    {' & '.join(line)} \\\\" for line in _lines(shown, escaping.latex)]
        lines = [
            r"\begin{table}[tbp]",
            r"  \centering",
            rf"  \caption{{{escaping.latex(caption(table))}}}",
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
        if remarks := notes(table, tables):
            lines.append(r"  \par\smallskip\raggedright\footnotesize")
            lines += [rf"  {escaping.latex(note)}\par" for note in remarks]
        parts.append("\n".join([*lines, r"\end{table}"]))
    return "\n\n".join(parts) + "\n"


FORMATS = {"text": as_text, "markdown": as_markdown, "csv": as_csv, "latex": as_latex}


def _lines(shown: list[Column], escape: Callable[[str], str]) -> list[list[str]]:
    cells = [[escape(cell) for cell in (column.header, *column.cells)] for column in shown]
    return [list(line) for line in zip(*cells, strict=True)]


def _with_minus_signs(column: Column) -> Column:
    if not column.header.startswith("Δ"):
        return column
    return column._replace(cells=[cell.replace("-", "−") for cell in column.cells])


def _wrap(text: str, indent: str = "") -> str:
    return textwrap.fill(
        escaping.one_line(text),
        _CAPTION_WIDTH,
        subsequent_indent=indent,
        break_long_words=False,
        break_on_hyphens=False,
    )
