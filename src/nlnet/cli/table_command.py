"""`nlnet table`: finished runs as a table and plots."""

import argparse
from pathlib import Path

from nlnet.errors import InputError
from nlnet.files import check_output, save_output

_FORMATS = {".txt": "text", ".md": "markdown", ".csv": "csv", ".tex": "latex"}
_PICTURES = (".png", ".pdf", ".svg")


def main(arguments: list[str]) -> None:
    given = _parser().parse_args(arguments)
    files = [(path, "--out", _FORMATS) for path in given.out]
    pictures = [(given.plot, "--plot", _PICTURES), (given.curves, "--curves", _PICTURES)]
    targets = [target for target in (*files, *pictures) if target[0]]
    for path, option, suffixes in targets:
        check_output(path, option, suffixes, overwrite=given.overwrite)
    if given.plot and given.curves and given.plot.resolve() == given.curves.resolve():
        raise InputError(f"--plot and --curves both name {given.plot}. Give each its own file.")

    from nlnet.tables.files import read_tables
    from nlnet.tables.formats import FORMATS

    tables = read_tables(given.folders, given.baseline)
    contents = {path: FORMATS[_FORMATS[path.suffix.lower()]](tables).encode() for path in given.out}
    if given.plot or given.curves:
        from nlnet.tables.plots import plot_curves, plot_scores

        for path, plot in ((given.plot, plot_scores), (given.curves, plot_curves)):
            if path:
                contents[path] = plot(tables, path.suffix[1:].lower())
    for path, data in contents.items():
        save_output(path, data)
    print(FORMATS[given.format](tables), end="")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="nlnet table",
        description="Compare the runs under some folders: a row for each variant, with its mean "
        "over seeds and its difference from the baseline. Runs that differ in data or test "
        "protocol go into separate tables.",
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
    add("--overwrite", action="store_true", help="replace files that exist")
    return parser
