"""`nlnet sweep`: run an ablation, or what is left of it, and print its table."""

import re
import sys
from argparse import ArgumentParser, ArgumentTypeError, Namespace

from nlnet.cli.arguments import add_config_arguments, parser_for
from nlnet.errors import InputError

_INSTEAD_OF_HYDRA = {
    "launcher": "Add --jobs N to run a sweep's jobs at once, or --slurm for a cluster.",
    "sweeper": "List the values after -m, or call nlnet.train() from your search library.",
    "sweep": "Set run_dir for the sweep's folder.",
    "run": "Set run_dir for the run's folder.",
    "searchpath": "Give your folder of configs as --config-dir DIR.",
    "mode": "Add -m for a sweep.",
}

_EXAMPLES = """the paper's tables:
  variants (2a)  stages (2b)  blocks (2c)  extents (2d)  versus_3d (2e)  i3d (2f)  long_clips (2g)
and `relatives`, for four later blocks

On your own videos a sweep trains model=c2d_r18, not the DINOv2 of a single run.

examples:
  nlnet sweep variants
  nlnet sweep stages data=folder data.root=videos/ seed=0,1,2,3,4
  nlnet sweep blocks data=kinetics400 data.root=k400/ --slurm slurm.partition=gpu"""


def main(arguments: list[str]) -> None:
    description = (
        "Train each row of an ablation with each seed, and print the table.\n"
        "The same command again does only what is left."
    )
    parser = parser_for("sweep", description, _EXAMPLES)
    parser.add_argument("name", help="a file in configs/sweep/, without .yaml")
    add_config_arguments(parser, "as for `nlnet train -m`; seed is 0,1,2 unless set")
    add_sweep_flags(parser)
    given = parser.parse_intermixed_args(arguments)
    refuse_hydra_options(given.overrides)
    sweep(given.name, given)


def add_sweep_flags(parser: ArgumentParser) -> None:
    """`nlnet train -m` has them too."""
    flags = parser.add_argument_group("running a sweep")
    where = flags.add_mutually_exclusive_group()
    where.add_argument(
        "--jobs",
        type=_job_count,
        metavar="N",
        help="run N jobs at once (default: one for each GPU, or 1)",
    )
    where.add_argument("--slurm", action="store_true", help="submit the jobs to Slurm")
    flags.add_argument("--dry-run", action="store_true", help="check and list the jobs, and stop")


def _job_count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise ArgumentTypeError("give a number from 1")
    return int(text)


def refuse_hydra_options(overrides: list[str]) -> None:
    """Hydra only composes the options, so it would accept these and they would do nothing."""
    for item in overrides:
        key = item.lstrip("+~").partition("=")[0]
        if not key.startswith(("hydra.", "hydra/")):
            continue
        section = re.split(r"[./]", key)[1]
        remedy = _INSTEAD_OF_HYDRA.get(section, "Leave it out.")
        raise InputError(f"{key} is an option of Hydra's that nlnet does not use. {remedy}")


def sweep(name: str | None, given: Namespace) -> None:
    """Run the sweep in the file `name`, or with None that of `nlnet train -m`."""
    from nlnet.sweep.plan import plan_sweep

    plan = plan_sweep(name, given.overrides, given.config_dir, slurm=given.slurm)
    if given.dry_run:
        print(plan.summary())
        for job in plan.jobs:
            state = " (finished)" if job.is_finished else ""
            print(f"{job.name}{state}: {job.plan.model}")
        return

    # Imported late, so that a misspelt option does not wait for torch and Lightning.
    from nlnet.sweep.local import LocalPool
    from nlnet.sweep.run import run_sweep
    from nlnet.sweep.slurm import Slurm
    from nlnet.tables.files import write_tables

    engine = Slurm(plan.folder, plan.slurm) if given.slurm else LocalPool(given.jobs)
    run_sweep(plan, engine)
    print(write_tables(plan.folder))
    failed = [job for job in plan.jobs if not job.is_finished]
    if failed:
        sys.exit(
            f"Error: {len(failed)} of {len(plan.jobs)} jobs did not finish. The first one's output "
            f"is in {failed[0].log_file}. The same command tries them again."
        )
