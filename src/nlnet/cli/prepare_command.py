"""`nlnet prepare`: write a copy of a data set that is quick to train from."""

import multiprocessing
import os
import sys
from collections.abc import Callable, Generator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from concurrent.futures.process import BrokenProcessPool
from contextlib import closing
from itertools import islice
from typing import TYPE_CHECKING

from nlnet.cli.arguments import parser_for, user_path
from nlnet.console import progress
from nlnet.errors import InputError

if TYPE_CHECKING:
    from nlnet.data.prepare.copying import CopyJob, CopyOutcome

SMALLEST_SIZE = 16


def main(arguments: list[str]) -> None:
    parser = parser_for(
        "prepare",
        "Write a copy of a data set that is quick to train from, with the same names, frames and\n"
        "times. Lists are copied, and sound is left out. Every file is H.264 in MP4, whatever its\n"
        "suffix. Run it again to resume, or to follow changes to the originals. Outdated copies\n"
        "are moved to OUT/.nlnet-set-aside/. Exits with 1 if a video could not be read, and\n"
        "keeps it as it is. To move the copy, use rsync -a --copy-unsafe-links.",
        "Example: nlnet prepare videos/ prepared/\n"
        "         nlnet train data=folder data.root=prepared/",
    )
    parser.add_argument("videos", type=user_path, metavar="VIDEOS", help="the folder of originals")
    parser.add_argument("out", type=user_path, metavar="OUT", help="a new folder, outside VIDEOS")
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
    from nlnet.data.prepare.copying import make_copy
    from nlnet.data.prepare.mirror import Mirror
    from nlnet.training.processes.children import usable_cores

    mirror, workers = Mirror(given.videos, given.out, given.size), given.workers or usable_cores()
    broken, new = {}, 0
    try:
        with (
            mirror.updating() as changes,
            closing(_in_parallel(make_copy, changes.todo, workers)) as outcomes,
        ):
            for outcome in progress(outcomes, len(changes.todo), "Preparing"):
                mirror.put_in_place(outcome)
                if outcome.problem:
                    broken[outcome.name] = outcome.problem
                elif outcome.partial:
                    new += 1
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
    old = len(changes.videos) - len(broken) - new
    lines.append(f"Prepared {new:,} videos" + (f", and {old:,} were up to date." if old else "."))
    print(*map(printable, [*lines, f"Train with data.root={given.out}"]), sep="\n")
    if broken:
        sys.exit(f"{len(broken):,} video(s) could not be read. The copy has them as they are.")


def _in_parallel(
    make_copy: Callable[["CopyJob"], "CopyOutcome"], jobs: list["CopyJob"], workers: int
) -> Generator["CopyOutcome", None, None]:
    """The outcome of each job, as it finishes."""
    from nlnet.spawning import worker_pool
    from nlnet.training.processes.children import enter_child

    waiting, others = iter(jobs), set(multiprocessing.active_children())
    running: dict[Future[CopyOutcome], str] = {}
    workers = max(min(workers, len(jobs)), 1)
    with worker_pool(workers, enter_child, dict(os.environ), 1) as pool:
        try:
            while True:
                for job in islice(waiting, 2 * workers - len(running)):
                    running[pool.submit(make_copy, job)] = job.name
                if not running:
                    return
                # On Windows, Ctrl-C acts only once a wait has ended.
                for future in wait(running, timeout=0.5, return_when=FIRST_COMPLETED).done:
                    yield future.result()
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
