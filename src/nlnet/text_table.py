"""Aligned columns for a terminal."""

from collections.abc import Collection, Sequence


def format_table(rows: Sequence[Sequence[object]], left: Collection[int] = (0,)) -> str:
    """The first row is the header. The columns in `left` are aligned left, and the others right."""
    cells = [[f"{cell:,}" if isinstance(cell, int) else str(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join(
        "  ".join(
            cell.ljust(widths[column]) if column in left else cell.rjust(widths[column])
            for column, cell in enumerate(row)
        ).rstrip()
        for row in cells
    )
