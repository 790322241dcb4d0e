"""`nlnet table`: finished runs as a table and plots."""

import argparse
import re
from pathlib import Path

from nlnet.errors import InputError
from nlnet.files import check_output, save_output

_FORMATS = {".txt": "text", ".md": "markdown", ".csv": "csv", ".tex": "latex"}
_PICTURES = (".png", ".pdf", ".svg")
_METRICS = ("top1", "top5", "mean_class")
_COLUMNS = (
    *("blocks", "seeds", *_METRICS, "map", "interval", "difference"),
    *("params", "mult_adds", "speed"),
)


def main(arguments: list[str]) -> None:
    given = _parser().parse_args(arguments)
    files = [(path, "--out", _FORMATS) for path in given.out]
    pictures = [(given.plot, "--plot", _PICTURES), (given.curves, "--curves", _PICTURES)]
    targets = [target for target in (*files, *pictures) if target[0]]
    for path, option, suffixes in targets:
        check_output(path, option, suffixes, overwrite=given.overwrite)
    if given.plot and given.curves and given.plot.resolve() == given.curves.resolve():
        raise InputError(f"--plot and --curves both name {given.plot}. Give each its own file.")
    columns, grid = _listed(given.columns), _listed(given.grid)
    if unknown := [name for name in columns if name not in _COLUMNS]:
        raise InputError(f"There is no column {unknown[0]}. Choose from: {', '.join(_COLUMNS)}.")
    if given.grid and not len(grid) == len(set(grid)) == 2:
        raise InputError("--grid takes two options, as in --grid model.nl,recipe.lr.")
    groups = [] if given.groups is None else [name.strip() for name in given.groups.split(",")]
    if groups and given.curves:
        raise InputError("The curves are of all groups, so --curves cannot go with --groups.")
    if given.label and not re.fullmatch(r"[\w:./-]+", given.label, re.ASCII):
        raise InputError("--label takes ASCII letters, digits and : . / - _, as in tab:blocks.")

    from nlnet.tables.files import read_tables
    from nlnet.tables.formats import FORMATS
    from nlnet.tables.grouping import TableLayout

    layout = TableLayout(given.metric, columns, grid, given.bold, given.label)
    tables = read_tables(given.folders, given.baseline, layout, given.by_fold, groups)
    printed = FORMATS[given.format](tables)  # any error comes before a file is written
    contents = {path: FORMATS[_FORMATS[path.suffix.lower()]](tables).encode() for path in given.out}
    if given.plot or given.curves:
        from nlnet.tables.plots import plot_curves, plot_scores

        for path, plot in ((given.plot, plot_scores), (given.curves, plot_curves)):
            if path:
                contents[path] = plot(tables, path.suffix[1:].lower())
    for path, data in contents.items():
        save_output(path, data)
    print(printed, end="")


def _listed(text: str | None) -> list[str]:
    return (text or "").replace(",", " ").split()


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="nlnet table",
        description="Compare the runs under some folders: a row for each variant, with its mean "
        "over seeds and its difference from the baseline. Folds are pooled, and official splits "
        "averaged. Runs that differ in data or test protocol go into separate tables.",
        epilog="Example: nlnet table runs/variants --out table.tex --curves curves.pdf",
    )
    add = parser.add_argument
    add("folders", nargs="+", type=Path, metavar="DIR", help="a run, a sweep, or a folder of them")
    add("--format", choices=_FORMATS.values(), default="text", help="of the printed table")
    add(
        "--out",
        action="append",
        default=[],
        type=Path,
        metavar="FILE",
        help="also save the table as .txt, .md, .csv or .tex; may be repeated",
    )
    add("--plot", type=Path, metavar="FILE", help="draw the scores, as .png, .pdf or .svg")
    add("--curves", type=Path, metavar="FILE", help="draw training and validation error likewise")
    add(
        "--baseline",
        metavar="ROW",
        help="compare every row with this one, given by its name or a run's folder "
        "(default: each with the same network without blocks)",
    )
    add("--metric", choices=_METRICS, help="what is compared (default: top1, or mAP)")
    add("--columns", metavar="A,B", help=f"show only these, from: {', '.join(_COLUMNS)}")
    add("--grid", metavar="A,B", help="lay two options out as a grid, such as model.nl,recipe.lr")
    add("--bold", action="store_true", help="set the best score of each metric in bold")
    add("--label", metavar="KEY", help="give the LaTeX table this \\label")
    add("--groups", metavar="A,B", help="score only the videos of these groups, such as people")
    add("--by-fold", action="store_true", help="give each fold or official split its own table")
    add("--overwrite", action="store_true", help="replace files that exist")
    return parser
