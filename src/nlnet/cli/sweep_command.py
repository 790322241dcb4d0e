"""`nlnet sweep`: run an ablation, or what is left of it, and print its table."""

import logging
import re
import sys
from argparse import ArgumentParser, ArgumentTypeError, Namespace

from nlnet.cli.arguments import add_config_arguments, parser_for
from nlnet.container import limit_threads
from nlnet.errors import InputError
from nlnet.options.compose import key_of
from nlnet.sweep.plan import Sweep, SweepPlan
from nlnet.training.processes.children import job_context

log = logging.getLogger(__name__)

_INSTEAD_OF_HYDRA = {
    "launcher": "Add --jobs N to run a sweep's jobs at once, or --slurm for a cluster.",
    "sweeper": "List the values after -m, or call nlnet.train() from your search library.",
    "sweep": "Set run_dir for the sweep's folder.",
    "run": "Set run_dir for the run's folder.",
    "searchpath": "Give your folder of configs as --config-dir DIR.",
    "mode": "Add -m for a sweep.",
}

_DESCRIPTION = """Train several networks with several seeds, and print a table that compares them.
The same command again does only what is left.

The sweeps, with the paper's table that each repeats:
  variants     2a  one block of each kind
  stages       2b  one block in each stage of a ResNet
  blocks       2c  one block, a few, or many
  extents      2d  blocks over space, time or both
  versus_3d    2e  blocks against 3D convolutions
  i3d          2f  I3D with and without blocks
  long_clips   2g  the same, fine-tuned on longer clips
  relatives        the non-local block and four later ones
  controls         the block in model.nl, beside the baseline and two controls

The network is the one that `nlnet train` would use. All but variants, relatives and
controls need a ResNet, so on your own videos they train model=c2d_r18 unless you set one.

Every option of `nlnet train --help` applies, and may have comma-separated values:
  data=folder data.root=DIR   your videos, in a folder for each class
  model=NAME                  the network
  seed=0,1,2                  the seeds; these three unless you set others
  data.folds=N                cross-validate, so that every video is scored
  run_dir=DIR                 where the jobs and the table go"""

_EPILOG = """examples:
  nlnet sweep variants
  nlnet sweep variants data=folder data.root=videos/ --jobs 2
  nlnet sweep variants data=folder data.root=videos/ --tune recipe.lr=0.0003,0.001,0.003
  nlnet sweep stages data=folder data.root=videos/ seed=0,1,2,3,4 --dry-run
  nlnet sweep blocks data=kinetics400 data.root=k400/ --slurm slurm.partition=gpu

To choose the rows yourself, use `nlnet train -m`. The guide is docs/sweeps.md."""


def main(arguments: list[str]) -> None:
    parser = parser_for("sweep", _DESCRIPTION, _EPILOG)
    parser.usage = "nlnet sweep NAME [key=value ...]"
    parser.add_argument("name", metavar="NAME", help="a sweep above, or one in --config-dir")
    add_config_arguments(parser, "options for every job")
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
        help="run N jobs at once (default: one for each GPU; on a CPU 1, or more if small)",
    )
    where.add_argument("--slurm", action="store_true", help="submit the jobs to Slurm")
    flags.add_argument(
        "--tune",
        action="append",
        metavar="KEY=A,B",
        help="let every row choose among these values first, on val; may be repeated",
    )
    flags.add_argument(
        "--dry-run", action="store_true", help="list the jobs, estimate their time, and stop"
    )


def _job_count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise ArgumentTypeError("give a number from 1")
    return int(text)


def refuse_hydra_options(overrides: list[str]) -> None:
    """Hydra only composes the options, so it would accept these and they would do nothing."""
    for item in overrides:
        key = key_of(item)
        if not key.startswith(("hydra.", "hydra/")):
            continue
        section = re.split(r"[./]", key)[1]
        remedy = _INSTEAD_OF_HYDRA.get(section, "Leave it out.")
        raise InputError(f"{key} is an option of Hydra's that nlnet does not use. {remedy}")


def sweep(name: str | None, given: Namespace) -> None:
    """Run the sweep in the file `name`, or with None that of `nlnet train -m`."""
    asked = Sweep.read(name, given.overrides, given.config_dir, slurm=given.slurm)
    if not given.slurm:
        job_context()  # whose server loads torch for the jobs while this process does

    # Imported late, so that a misspelt option does not wait for torch and Lightning.
    from nlnet.sweep.estimate import expected_intervals, expected_time
    from nlnet.sweep.local import LocalPool
    from nlnet.sweep.run import check_sweep, run_sweep, store_costs
    from nlnet.sweep.slurm import Slurm
    from nlnet.sweep.tuning import Tuner
    from nlnet.tables.files import write_tables

    tuner = Tuner(asked, given.tune) if given.tune else None
    plan = tuner.with_best_so_far() if tuner else asked.plan(asked.points)
    plans = [tuner.plan, plan] if tuner else [plan]
    pool = LocalPool(given.jobs)
    on_slurm = asked.slurm is not None and not given.dry_run
    engine = Slurm(plan.folder, asked.slurm or {}) if on_slurm else pool
    for each in plans:
        check_sweep(each)
    if given.dry_run:
        _list_jobs(plans)

    if plan.jobs_left and (intervals := expected_intervals(plan)):
        log.info("%s", intervals)
    if not given.slurm:  # whose nodes cannot be timed from here
        limit_threads()  # which the jobs share out
        if time := expected_time(plans, pool):
            log.info("%s", time)
    if given.dry_run:
        return

    if tuner:
        run_sweep(tuner.plan, engine)
        plan = tuner.choose()
    run_sweep(plan, engine)
    if not given.slurm:
        store_costs(plan)
    print(write_tables(plan.folder))
    failed = [job for job in plan.jobs if not job.is_finished]
    if failed:
        sys.exit(
            f"Error: {len(failed)} of {len(plan.jobs)} jobs did not finish. The first one's output "
            f"is in {failed[0].log_file}. The same command tries them again."
        )


def _list_jobs(plans: list[SweepPlan]) -> None:
    for plan in plans:
        print(plan.summary())
        if plan is not plans[0] and plans[0].jobs_left:
            print("These get the values that the trials choose.")
            return
        for job in plan.jobs:
            state = " (finished)" if plan.is_finished(job) else ""
            print(f"{job.name}{state}: {job.plan.model}")
