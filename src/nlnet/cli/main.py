"""`nlnet COMMAND`."""

import os
import sys
from collections.abc import Callable
from importlib import import_module

from nlnet.cli.arguments import parser_for
from nlnet.console import configure_console, discard_output
from nlnet.errors import InputError

# Each is a module of this package with a `main(arguments)`, imported only when it runs.
COMMANDS = {
    "train": "train a network and score it",
    "evaluate": "score a checkpoint",
    "sweep": "run an ablation and print its table",
    "table": "turn finished runs into a table and plots",
    "predict": "classify videos",
    "attention": "draw what a non-local block attends to",
    "explain": "measure what each block does for the score",
    "features": "save a feature vector for each video",
    "export": "write a network as a file to share, or as ONNX",
    "summary": "print a network's shapes, parameters and multiply-adds",
    "check-data": "find missing, broken and duplicated videos",
    "prepare": "write a copy of a data set that is quick to train from",
    "import": "convert another codebase's checkpoint",
}


def main(arguments: list[str] | None = None) -> None:
    arguments = sys.argv[1:] if arguments is None else arguments
    parser = parser_for(
        "",
        "Video classification with Non-local Neural Networks.",
        "Example: nlnet train model.nl=embedded_gaussian",
    )
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        commands.add_parser(name, help=summary)
    command = parser.parse_args(arguments[:1]).command

    run(import_module(f"nlnet.cli.{command.replace('-', '_')}_command").main, arguments[1:])


def run(command: Callable[[list[str]], None], arguments: list[str]) -> None:
    """Run a command, and end without a traceback where a user can do without one."""
    # Torch reads both when it loads. Huge pages spare a CPU most of its page faults, and threads
    # that sleep between operations leave their cores to the video decoders.
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    configure_console()
    try:
        command(arguments)
    except InputError as error:
        sys.exit(f"Error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
    except BrokenPipeError:  # as after `| head`
        discard_output(sys.stdout)
        sys.exit(141)
