"""From folders of runs to tables and plots on disk."""

from collections.abc import Sequence
from pathlib import Path

from nlnet.files import save_output
from nlnet.tables.formats import as_csv, as_latex, as_markdown, as_text
from nlnet.tables.grouping import Table, group
from nlnet.tables.runs import find_runs


def read_tables(folders: Sequence[Path], baseline: str | None = None) -> list[Table]:
    return group(find_runs(folders), baseline)


def write_tables(folder: Path) -> str:
    """Write a sweep's table in every format and both plots. Returns the table for a terminal."""
    from nlnet.tables.plots import plot_curves, plot_scores  # matplotlib is slow to load

    tables = read_tables([folder])
    for suffix, write in (("md", as_markdown), ("csv", as_csv), ("tex", as_latex)):
        save_output(folder / f"table.{suffix}", write(tables))
    save_output(folder / "table.png", plot_scores(tables, "png"))
    save_output(folder / "curves.png", plot_curves(tables, "png"))
    return as_text(tables).rstrip("\n")
