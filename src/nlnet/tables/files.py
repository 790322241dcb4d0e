"""From folders of runs to tables and plots on disk."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from nlnet.errors import InputError
from nlnet.tables.formats import as_csv, as_latex, as_markdown, as_text
from nlnet.tables.grouping import Table, group
from nlnet.tables.runs import find_runs


def read_tables(folders: Sequence[Path], baseline: str | None = None) -> list[Table]:
    return group(find_runs(folders), baseline)


def write_tables(folder: Path) -> str:
    """Write a sweep's table in every format and both plots. Returns the table for a terminal."""
    from nlnet.tables.plots import plot_curves, plot_scores  # matplotlib is slow to load

    tables = read_tables([folder])
    save(folder / "table.md", as_markdown(tables).encode())
    save(folder / "table.csv", as_csv(tables).encode())
    save(folder / "table.tex", as_latex(tables).encode())
    save(folder / "table.png", plot_scores(tables, "png"))
    save(folder / "curves.png", plot_curves(tables, "png"))
    return as_text(tables).rstrip("\n")


def save(path: Path, contents: bytes) -> None:
    """In one step, so that a full disk leaves the earlier file whole."""
    partial = path.with_name(f".{os.getpid()}.table.partial")
    try:
        partial.write_bytes(contents)
        partial.replace(path)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from None
    finally:
        with suppress(OSError):
            partial.unlink()
