"""`nlnet table`: finished runs as a table and plots."""

import argparse
import re
from pathlib import Path
from typing import TYPE_CHECKING

from nlnet.cli.arguments import add_plugins, importing, parser_for, user_path
from nlnet.errors import InputError
from nlnet.files import check_output, save_output

if TYPE_CHECKING:
    from nlnet.tables.grouping import ResultTable

_FORMATS = {".txt": "text", ".md": "markdown", ".csv": "csv", ".tex": "latex"}
_PICTURES = (".png", ".pdf", ".svg")
_METRICS = ("top1", "top5", "mean_class")
_COLUMNS = [
    "blocks",
    "seeds",
    *_METRICS,
    "map",
    "interval",
    "difference",
    "time_right",
    "event_f1",
    "time_error",
    "params",
    "mult_adds",
    "time",
    "memory",
]
_DESCRIPTION = """\
Compare runs in a table. Runs that differ only in their seed or fold share a
row, which gives their mean score and its difference from the same network
without blocks. Runs on other data go into another table."""
_EXAMPLES = """\
examples:
  nlnet table runs/
  nlnet table runs/variants --out table.tex --bold --plot scores.pdf
  nlnet table runs/tuning --grid model.nl,recipe.lr"""


def main(arguments: list[str]) -> None:
    given = _parser().parse_intermixed_args(arguments)
    _check_files(given)
    columns, grid = _listed(given.columns), _listed(given.grid)
    if unknown := [name for name in columns if name not in _COLUMNS]:
        raise InputError(f"There is no column {unknown[0]}. Choose from: {', '.join(_COLUMNS)}.")
    if given.grid and (len(grid) != 2 or grid[0] == grid[1]):
        raise InputError("--grid takes two options, as in --grid model.nl,recipe.lr.")
    groups = [] if given.groups is None else [name.strip() for name in given.groups.split(",")]
    if groups and given.curves:
        raise InputError("The curves are of all groups, so --curves cannot go with --groups.")
    if given.label and not re.fullmatch(r"[\w:./-]+", given.label, re.ASCII):
        raise InputError("--label takes ASCII letters, digits and : . / - _, as in tab:blocks.")

    from nlnet.tables.files import read_tables
    from nlnet.tables.formats import FORMATS
    from nlnet.tables.grouping import TableLayout
    from nlnet.tables.pooled import pooled_predictions

    layout = TableLayout(given.metric, columns, grid, given.bold, given.label)
    tables = read_tables(given.folders, given.baseline, layout, given.by_fold, groups)
    if given.measure:
        _measure(tables, given.plugins)
    printed = FORMATS[given.format](tables)
    contents = {}  # all are made before any is saved, so that an error leaves no file
    for path in given.out:
        as_format = FORMATS[_FORMATS[path.suffix.lower()]]
        contents[path] = as_format(tables).encode()
    if given.predictions:
        contents[given.predictions] = pooled_predictions(tables).encode()
    if given.plot or given.cost or given.curves:
        from nlnet.tables.plots import plot_cost, plot_curves, plot_scores

        plots = (given.plot, plot_scores), (given.cost, plot_cost), (given.curves, plot_curves)
        for path, plot in plots:
            if path:
                contents[path] = plot(tables, path.suffix[1:].lower())
    for path, data in contents.items():
        save_output(path, data)
    print(printed, end="")


def _check_files(given: argparse.Namespace) -> None:
    for path in given.out:
        check_output(path, "--out", _FORMATS, overwrite=given.overwrite)
    if given.predictions:
        check_output(given.predictions, "--predictions", [".csv"], overwrite=given.overwrite)
        if given.predictions.resolve() in [path.resolve() for path in given.out]:
            raise InputError(f"--out and --predictions both name {given.predictions}.")
    options: dict[Path, str] = {}
    for option in ("--plot", "--cost", "--curves"):
        if path := getattr(given, option[2:]):
            check_output(path, option, _PICTURES, overwrite=given.overwrite)
            if (first := options.setdefault(path.resolve(), option)) != option:
                raise InputError(f"{first} and {option} both name {path}. Give each its own file.")


def _measure(tables: "list[ResultTable]", plugins: list[str]) -> None:
    with importing():
        import torch

        from nlnet.container import limit_threads
        from nlnet.inference.costs import measure_costs
        from nlnet.options.resolve import accelerator
        from nlnet.plugins import load_plugins

    limit_threads()
    load_plugins(plugins)
    device = torch.device(accelerator({"accelerator": "auto"}))
    costs = measure_costs([run.result for t in tables for run in t.runs if run.result], device)
    for table in tables:
        table.costs = costs


def _listed(text: str | None) -> list[str]:
    return (text or "").replace(",", " ").split()


def _parser() -> argparse.ArgumentParser:
    parser = parser_for("table", _DESCRIPTION, _EXAMPLES)
    parser.usage = "%(prog)s FOLDER [FOLDER ...] [options]"
    parser.add_argument(
        "folders",
        nargs="+",
        type=user_path,
        metavar="FOLDER",
        help="a run, a sweep, or a folder of them",
    )

    add = parser.add_argument_group("saving").add_argument
    add(
        "--out",
        action="append",
        default=[],
        type=user_path,
        metavar="FILE",
        help="save the table as .tex, .md, .csv or .txt; may be repeated",
    )
    add("--plot", type=user_path, metavar="FILE", help="draw the scores, as .png, .pdf or .svg")
    add("--cost", type=user_path, metavar="FILE", help="draw the scores against their cost")
    add("--curves", type=user_path, metavar="FILE", help="draw the training and validation error")
    add(
        "--predictions",
        type=user_path,
        metavar="FILE",
        help="pool the predictions in one .csv",
    )
    add("--overwrite", action="store_true", help="replace files that exist")

    add = parser.add_argument_group("what is compared").add_argument
    add("--baseline", metavar="ROW", help="compare with this row: its name, or a run's folder")
    add(
        "--metric",
        choices=_METRICS,
        metavar="NAME",
        help="top1 (the default), top5 or mean_class; data with several labels a video uses mAP",
    )
    add("--groups", metavar="A,B", help="score only these groups of videos, such as people")
    add("--by-fold", action="store_true", help="give each fold or official split its own table")
    add("--measure", action="store_true", help="time the rows' networks now, on this machine")
    add_plugins(parser)

    add = parser.add_argument_group("how it looks").add_argument
    add("--columns", metavar="A,B", help=f"show only these, from: {', '.join(_COLUMNS)}")
    add("--grid", metavar="A,B", help="put option A down the side, and B along the top")
    add("--bold", action="store_true", help="set the best scores in bold")
    add("--label", metavar="KEY", help="give the LaTeX table this \\label")
    add(
        "--format",
        choices=_FORMATS.values(),
        default="text",
        metavar="NAME",
        help="print as text (the default), markdown, csv or latex",
    )
    return parser
