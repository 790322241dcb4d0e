"""What the commands that use a trained network have in common."""

import argparse
import math
import os
import sys
from contextlib import redirect_stdout, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from nlnet.cli import arguments
from nlnet.console import configure_console

if TYPE_CHECKING:
    from nlnet.inference.predictor import Predictor


def parser_for(command: str, description: str, examples: str) -> argparse.ArgumentParser:
    arguments.add_checkpoint(parser := arguments.parser_for(command, description, examples))
    return parser


def add_videos(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "videos",
        nargs="+",
        metavar="VIDEO",
        help="a video file, a folder of frames, or a folder with videos at any depth",
    )


def add_output(parser: argparse.ArgumentParser, description: str) -> None:
    parser.add_argument("--out", required=True, type=_path, metavar="FILE", help=description)
    parser.add_argument("--overwrite", action="store_true", help="replace FILE if it exists")


def add_predictor_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", help="such as cpu or cuda:1 (default: a GPU if there is one)")
    parser.add_argument(
        "--folder-fps",
        type=_rate,
        metavar="FPS",
        help="the frame rate of folders of frames (default: the run's data.folder_fps)",
    )


def load_predictor(given: argparse.Namespace) -> "Predictor":
    from nlnet.inference.predictor import Predictor
    from nlnet.plugins import load_plugins

    load_plugins(given.plugins)
    return Predictor(given.checkpoint, device=given.device, folder_fps=given.folder_fps)


def count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is not a whole number from 1")
    return int(text)


def log_to_stderr() -> None:
    """Leave stdout to the results."""
    with redirect_stdout(sys.stderr):
        configure_console()


def printable(text: object) -> str:
    """A file's name may hold bytes that are not UTF-8, on which `print` would fail."""
    return str(text).encode(errors="backslashreplace").decode()


def _path(text: str) -> Path:
    return Path(os.path.expanduser(text))  # Path's own fails on a name such as ~old.png


def _rate(text: str) -> float:
    with suppress(ValueError):
        if 0 < float(text) < math.inf:
            return float(text)
    raise argparse.ArgumentTypeError(f"{text} is not a number above 0")
