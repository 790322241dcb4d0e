"""What every command starts with: its arguments, and its imports."""

import gc
import os
import sys
from argparse import ArgumentParser, RawDescriptionHelpFormatter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from nlnet.version import __version__


def parser_for(command: str, description: str, examples: str) -> ArgumentParser:
    parser = ArgumentParser(
        prog=f"nlnet {command}".strip(),
        description=description,
        epilog=examples,
        formatter_class=RawDescriptionHelpFormatter,
        allow_abbrev=command != "train",
    )
    parser.add_argument("--version", action="version", version=f"nlnet {__version__}")
    return parser


def user_path(text: str) -> Path:
    """A shell leaves the ~ in --out=~/a.png as it is."""
    return Path(os.path.expanduser(text))  # Path's own fails on a name such as ~old.png


def add_config_arguments(parser: ArgumentParser, overrides_help: str) -> None:
    parser.add_argument("overrides", nargs="*", metavar="key=value", help=overrides_help)
    parser.add_argument(
        "--config-dir", type=user_path, metavar="DIR", help="a folder of your own configs"
    )


def add_checkpoint(parser: ArgumentParser) -> None:
    kinds = "a run folder, a checkpoint, an exported .safetensors file, or hf:owner/name"
    parser.add_argument("checkpoint", metavar="CKPT", help=kinds)
    add_plugins(parser)


def add_plugins(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--plugins",
        type=lambda names: names.split(","),
        action="extend",
        default=[],
        metavar="MODULE",
        help="import these first, for a block or backbone of your own",
    )


@contextmanager
def importing() -> Iterator[None]:
    """For a command's imports of torch, whose million objects are never garbage.

    Searching them for cycles, as they are made and again at exit, is a fifth of a short command.
    """
    if "torch" in sys.modules:  # we are part of a program, which may have garbage of its own
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
