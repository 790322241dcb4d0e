"""The same as `nlnet train`."""

import sys

from nlnet.cli.main import main

if __name__ == "__main__":
    main(["train", *sys.argv[1:]])
