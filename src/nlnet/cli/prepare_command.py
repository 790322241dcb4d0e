"""`nlnet prepare`: write a copy of a data set that is quick to train from."""

import multiprocessing
import os
import sys
from collections.abc import Callable, Generator
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from contextlib import closing
from itertools import islice
from pathlib import Path

from nlnet.cli.arguments import parser_for
from nlnet.console import progress
from nlnet.errors import InputError

SMALLEST_SIZE = 16


def main(arguments: list[str]) -> None:
    parser = parser_for(
        "prepare",
        "Write a copy of a data set that is quick to train from, with the same names, frames and\n"
        "times. Lists are copied, and sound is left out. Every file is H.264 in MP4, whatever its\n"
        "suffix. Run it again to resume, or to follow changes to the originals. Outdated copies\n"
        "are moved to OUT/.nlnet-set-aside/. Exits with 1 if a video could not be read, and\n"
        "links to it instead. To move the copy, use rsync -a --copy-unsafe-links.",
        "Example: nlnet prepare videos/ prepared/\n"
        "         nlnet train data=folder data.root=prepared/",
    )
    parser.add_argument("videos", type=Path, metavar="VIDEOS", help="the folder of originals")
    parser.add_argument("out", type=Path, metavar="OUT", help="a new folder, outside VIDEOS")
    parser.add_argument(
        "--size",
        type=int,
        default=256,
        metavar="PIXELS",
        help="scale the short side down to this; at least recipe.test_size (default: 256)",
    )
    parser.add_argument(
        "--workers", type=int, metavar="N", help="videos at a time (default: one for each core)"
    )
    given = parser.parse_args(arguments)
    if given.size < SMALLEST_SIZE or given.size % 2:
        parser.error(f"--size must be an even number of {SMALLEST_SIZE} or more")
    if given.workers is not None and given.workers < 1:
        parser.error("--workers must be 1 or more")

    from nlnet.data.check.report import printable
    from nlnet.data.prepare.mirror import Mirror
    from nlnet.training.processes.children import usable_cores

    mirror, workers = Mirror(given.videos, given.out, given.size), given.workers or usable_cores()
    try:
        with (
            mirror.updating() as changes,
            closing(_in_parallel(mirror.prepare, changes.todo, workers)) as done,
        ):
            results = progress(done, len(changes.todo), "Preparing")
            broken = {name: reason for name, reason in results if reason}
    except KeyboardInterrupt:
        print("Stopped. Run the same command to go on.", file=sys.stderr)
        raise

    lines = [f"{given.videos / name}: {reason}" for name, reason in sorted(broken.items())]
    if changes.gone:
        lines.append(
            f"{len(changes.gone):,} copies have no original now, such as {min(changes.gone)}."
        )
    if mirror.aside.exists():
        lines.append(f"What was out of date is in {mirror.aside}, which you may delete.")
    new, old = len(changes.todo) - len(broken), len(changes.videos) - len(changes.todo)
    lines.append(f"Prepared {new:,} videos" + (f", and {old:,} were up to date." if old else "."))
    print(*map(printable, [*lines, f"Train with data.root={given.out}"]), sep="\n")
    if broken:
        sys.exit(f"{len(broken):,} video(s) could not be read. The copy links to them.")


def _in_parallel(
    prepare: Callable[[str], str | None], names: list[str], workers: int
) -> Generator[tuple[str, str | None], None, None]:
    """Each name with what `prepare` returns for it, as it finishes."""
    from nlnet.training.processes.children import enter_child

    waiting, others = iter(names), set(multiprocessing.active_children())
    running: dict[Future[str | None], str] = {}
    workers = max(min(workers, len(names)), 1)
    with ProcessPoolExecutor(workers, None, enter_child, (dict(os.environ), 1)) as pool:
        try:
            while True:
                for name in islice(waiting, 2 * workers - len(running)):
                    running[pool.submit(prepare, name)] = name
                if not running:
                    return
                for future in wait(running, return_when=FIRST_COMPLETED).done:
                    yield running[future], future.result()
                    del running[future]
        except BrokenProcessPool:
            raise InputError(
                f"A process died while preparing one of {', '.join(running.values())}. Lower "
                "--workers if memory ran out; otherwise find that video and move it away."
            ) from None
        finally:
            if running:  # One long video could keep Ctrl-C waiting for an hour.
                for child in set(multiprocessing.active_children()) - others:
                    child.kill()
