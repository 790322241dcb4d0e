"""What the commands that use a trained network have in common."""

import argparse
import math
import os
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from nlnet.cli import arguments
from nlnet.console import configure_console
from nlnet.files import check_output

if TYPE_CHECKING:
    from nlnet.inference.predictor import Predictor


def parser_for(command: str, description: str, examples: str) -> argparse.ArgumentParser:
    arguments.add_checkpoint(parser := arguments.parser_for(command, description, examples))
    return parser


def add_videos(parser: argparse.ArgumentParser) -> None:
    kinds = "a video file, a folder of frames, or a folder with videos at any depth"
    parser.add_argument("videos", nargs="+", metavar="VIDEO", help=kinds)


def add_output(parser: argparse.ArgumentParser, description: str) -> None:
    parser.add_argument("--out", required=True, type=_path, metavar="FILE", help=description)
    parser.add_argument("--overwrite", action="store_true", help="replace FILE if it exists")


def add_predictor_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", help="such as cpu or cuda:1 (default: CUDA if there is any)")
    rate = "the frame rate of folders of frames (default: the run's data.folder_fps)"
    parser.add_argument("--folder-fps", type=_rate, metavar="FPS", help=rate)


def parse(
    parser: argparse.ArgumentParser, words: list[str], suffixes: Sequence[str] = ()
) -> argparse.Namespace:
    """Also check --out, import the plugins, and leave stdout to the results."""
    given = parser.parse_intermixed_args(words)
    with redirect_stdout(sys.stderr):
        configure_console()
        if suffixes:
            inputs = [given.checkpoint, *getattr(given, "videos", [])]
            check_output(given.out, "--out", suffixes, inputs=inputs, overwrite=given.overwrite)
        if given.plugins:
            from nlnet.plugins import load_plugins

            load_plugins(given.plugins)
    return given


def load_predictor(given: argparse.Namespace) -> "Predictor":
    from nlnet.inference.predictor import Predictor

    return Predictor(given.checkpoint, device=given.device, folder_fps=given.folder_fps)


def count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is not a whole number from 1")
    return int(text)


def say(text: str) -> None:
    """A file's name may hold bytes that are not UTF-8, on which `print` would fail."""
    print(text.encode(errors="backslashreplace").decode(), flush=True)


def _path(text: str) -> Path:
    return Path(os.path.expanduser(text))  # Path's own fails on a name such as ~old.png


def _rate(text: str) -> float:
    with suppress(ValueError):
        if 0 < float(text) < math.inf:
            return float(text)
    raise argparse.ArgumentTypeError(f"{text} is not a number above 0")
