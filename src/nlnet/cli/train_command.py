"""`nlnet train`: one run, or with -m one for each combination of comma-separated values."""

from argparse import SUPPRESS
from pathlib import Path

import yaml

from nlnet.cli.arguments import parser_for, user_path
from nlnet.cli.sweep_command import add_sweep_flags, refuse_hydra_options, sweep
from nlnet.options.compose import CONFIG_DIR, compose_options

_DESCRIPTION = """Train a network on videos, score it, and write a run folder.

The options that most people need:
  data=folder data.root=DIR   your videos, in a folder for each class. With no data,
                              a small generated task runs.
  data=list data.list=FILE    or a CSV of path,label, whose paths start at data.root
  data.group=COLUMN           what must not be both trained on and scored, such as a person
  model.nl=KIND               the non-local block: none, embedded_gaussian, gaussian,
                              dot_product or concatenation
  model.nl_at=PLACE           where blocks go in a ResNet: res2 to res5, sparse or dense
  model=NAME                  the network, such as xclip, c2d_r18, i3d_r50 or tiny.
                              The data chooses one: xclip for your videos.
  recipe=NAME                 how to train, such as frozen, finetune, small or scratch.
                              The network chooses one.
  recipe.lr=X                 the learning rate
  recipe.batch_size=N         clips in each step
  recipe.frames=N             frames in each clip
  trainer.max_epochs=N        how long to train
  trainer.devices=N           how many GPUs to use
  seed=N                      the random seed
  run_dir=DIR                 where the results go. A stopped run there goes on."""

_EPILOG = f"""examples:
  nlnet train model.nl=embedded_gaussian
  nlnet train data=folder data.root=videos/ model.nl=embedded_gaussian
  nlnet train data=folder data.root=videos/ model=c2d_r18 model.nl=dot_product model.nl_at=res3
  nlnet train -m data=folder data.root=videos/ model.nl=none,embedded_gaussian seed=0,1,2

For the other options, add --cfg job to any command without -m. Each is explained in
  {CONFIG_DIR / "train.yaml"}
and the folders beside that file hold every data set, network and recipe.
The guides are docs/tutorial.md and docs/training.md."""


def main(arguments: list[str]) -> None:
    parser = parser_for("train", _DESCRIPTION, _EPILOG)
    parser.usage = "nlnet train [-m] [key=value ...]"
    parser.add_argument("overrides", nargs="*", help=SUPPRESS)
    parser.add_argument(
        "--config-dir", "-cd", type=user_path, metavar="DIR", help="a folder of your own configs"
    )
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument(
        "--cfg", "-c", choices=["job"], metavar="job", help="print every option's value, and stop"
    )
    mode.add_argument(
        "-m",
        "--multirun",
        action="store_true",
        help="a sweep: train each combination of comma-separated values, and print their table",
    )
    parser.add_argument("--resolve", action="store_true", help=SUPPRESS)  # --cfg always resolves
    add_sweep_flags(parser)

    given, unknown = parser.parse_known_intermixed_args(arguments)
    if unknown:
        parser.error(
            f"there is no flag {unknown[0]}. Options are written key=value. Of Hydra's flags, "
            "nlnet has -m, --config-dir, and --cfg job, which prints every option."
        )
    refuse_hydra_options(given.overrides)

    if given.multirun:
        sweep(None, given)
    elif given.jobs or given.slurm or given.tune or given.dry_run:
        parser.error("--jobs, --slurm, --tune and --dry-run are for a sweep. Add -m.")
    elif given.cfg:
        _print_options(given.overrides, given.config_dir)
    else:
        from nlnet.api import train

        train(*given.overrides, config_dir=given.config_dir)


def _print_options(overrides: list[str], config_dir: Path | None) -> None:
    values = compose_options(overrides, config_dir).model_dump()
    print(yaml.safe_dump(values, sort_keys=False, allow_unicode=True), end="")
