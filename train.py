"""The same as `nlnet train`."""

import sys

from nlnet.cli import train_command
from nlnet.cli.main import run

if __name__ == "__main__":
    run(train_command.main, sys.argv[1:])
