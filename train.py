"""The same as `nlnet train`, but always with the code and the configs of this checkout."""

import os
import sys
from pathlib import Path


def use_this_checkout() -> None:
    """Put src/ before any installed nlnet, here and in the processes and Slurm jobs we start."""
    source = Path(__file__).resolve().parent / "src"
    if not (source / "nlnet").is_dir():  # this file was copied away, so it runs the installed one
        return
    sys.path.insert(0, str(source))
    paths = [str(source)]
    if os.environ.get("PYTHONPATH"):
        paths.append(os.environ["PYTHONPATH"])
    os.environ["PYTHONPATH"] = os.pathsep.join(paths)


if __name__ == "__main__":
    use_this_checkout()

    from nlnet.cli import train_command
    from nlnet.cli.main import run

    run(train_command.main, sys.argv[1:])
