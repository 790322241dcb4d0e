"""`nlnet report`: a run or a sweep as one HTML file."""

from argparse import ArgumentParser

from nlnet.cli.arguments import importing, parser_for, user_path
from nlnet.errors import InputError
from nlnet.files import check_output, save_output

_DESCRIPTION = """\
Write a run or a sweep as one web page: the scores and their caveats, the
curves, the confusion matrix, and the most confident mistakes as clips that
play. It opens with no server and no network, so you can mail it.

The page holds pictures of your videos, unless you add --no-clips."""
_EXAMPLES = """\
examples:
  nlnet report runs/first
  nlnet report runs/variants --no-clips --out for_review.html
  nlnet report runs/first --videos /new/place/of/videos"""


def main(arguments: list[str]) -> None:
    given = _parser().parse_args(arguments)
    if not given.folder.is_dir():
        raise InputError(f"{given.folder} is not a folder. Give the folder of a run or of a sweep.")
    if given.videos and not given.videos.is_dir():
        raise InputError(
            f"--videos {given.videos} is not a folder. Give the one that was data.root."
        )
    out = given.out or given.folder / "report.html"
    check_output(out, "--out", [".html"], overwrite=given.overwrite or not given.out)

    with importing():
        from nlnet.report.page import make_page

    page = make_page(given.folder, given.baseline, given.videos, with_clips=not given.no_clips)
    save_output(out, page.html)
    print(f"Report: {out} ({out.stat().st_size / 1e6:.1f} MB)")
    if page.clips:
        print(f"It holds {page.clips} clips of your videos. --no-clips leaves them out.")


def _parser() -> ArgumentParser:
    parser = parser_for("report", _DESCRIPTION, _EXAMPLES)
    add = parser.add_argument
    add("folder", type=user_path, metavar="FOLDER", help="a run, a sweep, or a row's folder in it")
    add("--out", type=user_path, metavar="FILE", help="the page (default: report.html in FOLDER)")
    add("--overwrite", action="store_true", help="replace --out if it exists")
    clips = parser.add_mutually_exclusive_group().add_argument
    clips("--no-clips", action="store_true", help="leave out every picture of your videos")
    clips("--videos", type=user_path, metavar="DIR", help="where data.root is now, if it has moved")
    add("--baseline", metavar="ROW", help="compare with this row: its name, or a run's folder")
    return parser
