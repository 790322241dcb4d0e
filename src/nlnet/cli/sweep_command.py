"""`nlnet sweep`: run an ablation, or what is left of it, and print its table."""

import sys

from nlnet.cli.arguments import add_config_arguments, parser_for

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
    where = parser.add_mutually_exclusive_group()
    where.add_argument(
        "--jobs",
        type=int,
        metavar="N",
        help="jobs to run at once (default: as many as have GPUs of their own, or 1)",
    )
    where.add_argument("--slurm", action="store_true", help="submit the jobs to Slurm")
    parser.add_argument(
        "--dry-run", action="store_true", help="check the options and list the jobs"
    )
    given = parser.parse_intermixed_args(arguments)
    if given.jobs is not None and given.jobs < 1:
        parser.error("--jobs must be at least 1")

    from nlnet.sweep.plan import plan_sweep

    plan = plan_sweep(given.name, given.overrides, given.config_dir, slurm=given.slurm)
    folder = plan.folder
    if given.dry_run:
        print(f"{plan.title}: {len(plan.jobs)} jobs in {folder}")
        for job in plan.jobs:
            print(f"{job.name}{' (finished)' * job.is_finished}: {job.plan.model}")
        return

    # Imported late, so that a misspelt option does not wait for torch and Lightning.
    from nlnet.sweep.local import LocalPool
    from nlnet.sweep.run import run_sweep
    from nlnet.sweep.slurm import Slurm
    from nlnet.tables.files import write_tables

    engine = Slurm(folder, plan.slurm) if given.slurm else LocalPool(given.jobs)
    run_sweep(folder, given.name, plan.title, plan.jobs, engine)
    print(write_tables(folder))
    if failed := [job for job in plan.jobs if not job.is_finished]:
        sys.exit(
            f"Error: {len(failed)} of {len(plan.jobs)} jobs did not finish. Each one's folder has "
            "its log.txt. The same command tries them again."
        )
