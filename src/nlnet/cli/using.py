"""What the commands that use a trained network have in common."""

import argparse
import math
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout, suppress
from typing import TYPE_CHECKING, TextIO

from nlnet.cli import arguments
from nlnet.cli.arguments import user_path
from nlnet.console import configure_console
from nlnet.container import limit_threads
from nlnet.files import check_output

if TYPE_CHECKING:
    from nlnet.inference.predictor import Predictor


def parser_for(command: str, description: str, examples: str) -> argparse.ArgumentParser:
    arguments.add_checkpoint(parser := arguments.parser_for(command, description, examples))
    return parser


def add_videos(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    kinds = "a video file, a folder of frames, a folder with videos at any depth, or a list file"
    kinds += ", which options such as data.start_column=NAME may follow"
    add("videos", nargs="+", metavar="VIDEO", help=kinds)
    add(
        "--root",
        type=user_path,
        metavar="DIR",
        help="where a list's paths start (default: beside it)",
    )
    add("--every", type=positive, metavar="SECONDS", help="a result for each window this long")


def add_output(parser: argparse.ArgumentParser, description: str, flag: str = "--out") -> None:
    parser.set_defaults(out_flag=flag)
    parser.add_argument(
        flag, dest="out", required=flag == "--out", type=user_path, metavar="FILE", help=description
    )
    parser.add_argument("--overwrite", action="store_true", help="replace FILE if it exists")


def add_device(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", help="such as cpu or cuda:1 (default: CUDA if it works)")


def add_predictor_options(parser: argparse.ArgumentParser) -> None:
    add_device(parser)
    rate = "the frame rate of folders of frames (default: the run's data.folder_fps)"
    parser.add_argument("--folder-fps", type=positive, metavar="FPS", help=rate)


def parse(
    parser: argparse.ArgumentParser, words: list[str], suffixes: Sequence[str]
) -> argparse.Namespace:
    """Also check --out, import the plugins, and leave stdout to the results."""
    given = parser.parse_intermixed_args(words)
    with redirect_stdout(sys.stderr):
        configure_console()
        if given.out:
            inputs = [given.checkpoint, *getattr(given, "videos", [])]
            check_output(
                given.out, given.out_flag, suffixes, inputs=inputs, overwrite=given.overwrite
            )
        if given.plugins:
            from nlnet.plugins import load_plugins

            load_plugins(given.plugins)
    return given


def load_predictor(given: argparse.Namespace) -> "Predictor":
    from nlnet.inference.predictor import Predictor

    limit_threads()
    return Predictor(given.checkpoint, device=given.device, folder_fps=given.folder_fps)


def count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is not a whole number from 1")
    return int(text)


def say(text: str, stream: TextIO | None = None) -> None:
    """Print past any progress bar. A file's name may hold bytes on which `print` would fail."""
    if sys.stderr.isatty():
        print("\r\x1b[J", end="", file=sys.stderr, flush=True)  # the bar draws itself again
    print(text.encode(errors="backslashreplace").decode(), file=stream, flush=True)


def positive(text: str) -> float:
    with suppress(ValueError):
        if 0 < float(text) < math.inf:
            return float(text)
    raise argparse.ArgumentTypeError(f"{text} is not a number above 0")
