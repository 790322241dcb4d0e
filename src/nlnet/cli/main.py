"""`nlnet COMMAND`."""

import gc
import os
import sys
from argparse import SUPPRESS
from collections.abc import Callable
from importlib import import_module

from nlnet.cli.arguments import parser_for
from nlnet.console import configure_console, discard_output, is_broken_pipe, use_utf8
from nlnet.container import ensure_writable_cache
from nlnet.errors import explained, is_gpu_full

# Each is a module of this package with a `main(arguments)`, imported only when it runs.
COMMANDS = {
    "check-data": "count your videos, and find missing, broken and duplicated ones",
    "train": "train a network and score it",
    "predict": "classify videos with a trained network",
    "evaluate": "score a trained network again, or on other videos",
    "sweep": "train several variants with several seeds, and print their table",
    "table": "turn finished runs into a table and plots",
    "report": "write a run or a sweep as one web page, with its mistakes as clips",
    "attention": "draw what a non-local block attends to",
    "explain": "measure what each block does for the score",
    "summary": "print a network's shapes, parameters and multiply-adds",
    "features": "save a feature vector for each video",
    "export": "write a network as a file to share, or as ONNX",
    "import": "convert another codebase's checkpoint",
    "prepare": "write a copy of a data set that is quick to train from",
}
_EXAMPLES = """examples, with a folder for each class in videos/:
  nlnet check-data data=folder data.root=videos/
  nlnet train data=folder data.root=videos/ model.nl=embedded_gaussian run_dir=runs/first
  nlnet predict runs/first new.mp4

With no videos at hand, `nlnet train model.nl=embedded_gaussian` generates some.
`nlnet COMMAND --help` explains a command, and docs/tutorial.md goes through them in order."""


def main(arguments: list[str] | None = None) -> None:
    arguments = sys.argv[1:] if arguments is None else arguments
    about = ["Video classification with Non-local Neural Networks.", "", "commands:"]
    about += [f"  {name:12}{summary}" for name, summary in COMMANDS.items()]
    parser = parser_for("", "\n".join(about), _EXAMPLES)
    parser.usage = "nlnet COMMAND [arguments]"
    parser.add_argument("command", choices=COMMANDS, metavar="COMMAND", help=SUPPRESS)
    command = parser.parse_args(arguments[:1] or ["--help"]).command

    module = import_module(f"nlnet.cli.{command.replace('-', '_')}_command")
    run(module.main, arguments[1:])


def run(command: Callable[[list[str]], None], arguments: list[str]) -> None:
    """Run a command, and end without a traceback where a user can do without one."""
    # Torch reads both when it loads. Huge pages spare a CPU most of its page faults, and threads
    # that sleep between operations leave their cores to the video decoders.
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    # Loading torch and Lightning would set off full collections that take a second or two.
    gc.set_threshold(*gc.get_threshold()[:2], 500)
    use_utf8()
    ensure_writable_cache()
    configure_console()
    try:
        command(arguments)
    except KeyboardInterrupt:
        sys.exit(130)
    except Exception as error:
        if isinstance(error, OSError) and is_broken_pipe(error) and not sys.stdout.isatty():
            discard_output(sys.stdout)  # as after `| head`
            sys.exit(141)
        if isinstance(error, RuntimeError) and is_gpu_full(error):
            sys.exit(
                "Error: The GPU is out of memory. Close other programs that use it, or add "
                "--device cpu."
            )
        if message := explained(error):
            sys.exit(f"Error: {message}")
        raise
