"""From folders of runs to tables and plots on disk."""

import re
from collections.abc import Sequence
from pathlib import Path

from nlnet.files import save_output
from nlnet.tables.formats import as_csv, as_latex, as_markdown, as_text
from nlnet.tables.grouping import ResultTable, TableLayout, group
from nlnet.tables.pooled import pooled_predictions
from nlnet.tables.runs import find_runs
from nlnet.tables.subset import only_groups


def read_tables(
    folders: Sequence[Path],
    baseline: str | None = None,
    layout: TableLayout | None = None,
    by_fold: bool = False,
    groups: Sequence[str] = (),
) -> list[ResultTable]:
    runs = find_runs(folders)
    for run in runs:
        run.by_fold = by_fold
    tables = group(runs, baseline, layout or TableLayout())
    return only_groups(tables, groups) if groups else tables


def write_tables(folder: Path) -> str:
    """Write a sweep's table in every format, and its figures. Returns the text to print."""
    from nlnet.tables.plots import figures  # matplotlib is slow to load

    name = re.sub(r"[^A-Za-z0-9]+", "-", folder.resolve().name)
    tables = read_tables([folder], layout=TableLayout(label=f"tab:{name}"))
    for suffix, write in (("md", as_markdown), ("csv", as_csv), ("tex", as_latex)):
        save_output(folder / f"table.{suffix}", write(tables))
    if any(run.is_pooled and run.result for table in tables for run in table.runs):
        save_output(folder / "predictions.csv", pooled_predictions(tables))
    for stem, picture in figures(tables).items():
        save_output(folder / f"{stem}.png", picture)
    # For a paper. Apart from table.tex, since LaTeX would write over a table.pdf beside that.
    for stem, picture in figures(tables, "pdf", title=False).items():
        save_output(folder / "figures" / f"{stem}.pdf", picture)
    return f"\n{as_text(tables)}\nTables and plots: {folder}"
