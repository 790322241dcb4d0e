"""The arguments that commands share."""

from argparse import ArgumentParser, RawDescriptionHelpFormatter
from importlib.metadata import version
from pathlib import Path


def parser_for(command: str, description: str, examples: str) -> ArgumentParser:
    parser = ArgumentParser(
        prog=f"nlnet {command}".strip(),
        description=description,
        epilog=examples,
        formatter_class=RawDescriptionHelpFormatter,
        allow_abbrev=command != "train",  # where Hydra's own flags pass through
    )
    parser.add_argument("--version", action="version", version=f"nlnet {version('nlnet')}")
    return parser


def add_config_arguments(parser: ArgumentParser, overrides_help: str) -> None:
    parser.add_argument("overrides", nargs="*", metavar="key=value", help=overrides_help)
    parser.add_argument(
        "--config-dir", type=Path, metavar="DIR", help="a folder of your own configs"
    )


def add_checkpoint(parser: ArgumentParser) -> None:
    parser.add_argument("checkpoint", metavar="CKPT", help="a checkpoint file or a run folder")
    parser.add_argument(
        "--plugins",
        type=lambda names: names.split(","),
        action="extend",
        default=[],
        metavar="MODULE",
        help="import these first, for a block or backbone of your own",
    )
