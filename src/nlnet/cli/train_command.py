"""`nlnet train`: one run, or with -m one for each combination of comma-separated values."""

from argparse import SUPPRESS
from importlib.resources import files
from pathlib import Path

from nlnet.cli.arguments import parser_for
from nlnet.cli.sweep_command import add_sweep_flags, refuse_hydra_options, sweep

_EXAMPLES = """examples:
  nlnet train model.nl=embedded_gaussian
  nlnet train data=folder data.root=videos/ model.nl=dot_product
  nlnet train -m model.nl=none,gaussian seed=0,1,2    # every combination, then their table
  nlnet train recipe=small --cfg job                  # print the options, and stop"""


def main(arguments: list[str]) -> None:
    parser = parser_for("train", "Train a network and score it.", f"{_options()}\n{_EXAMPLES}")
    parser.usage = "nlnet train [-m] [key=value ...]"
    parser.add_argument("overrides", nargs="*", help=SUPPRESS)
    parser.add_argument(
        "--config-dir", "-cd", type=Path, metavar="DIR", help="a folder of your own configs"
    )
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument(
        "--cfg", "-c", choices=["job"], metavar="job", help="print every option's value, and stop"
    )
    mode.add_argument(
        "-m",
        "--multirun",
        action="store_true",
        help="a sweep: train every combination of comma-separated values, and print a table",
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
    elif given.jobs or given.slurm or given.dry_run:
        parser.error("--jobs, --slurm and --dry-run are for a sweep. Add -m.")
    elif given.cfg:
        _print_options(given.overrides, given.config_dir)
    else:
        from nlnet.api import train

        train(*given.overrides, config_dir=given.config_dir)


def _print_options(overrides: list[str], config_dir: Path | None) -> None:
    import yaml

    from nlnet.options.compose import compose_options

    values = compose_options(overrides, config_dir).model_dump()
    print(yaml.safe_dump(values, sort_keys=False, allow_unicode=True), end="")


def _options() -> str:
    """The choices of each group, and the commented file of options."""
    configs, lines = files("nlnet.configs"), ["configs:"]
    for group in ("data", "model", "recipe", "logger"):
        names = [file.name for file in configs.joinpath(group).iterdir()]
        names = sorted(name.removesuffix(".yaml") for name in names if name.endswith(".yaml"))
        lines.append(f"  {group}={', '.join(names)}")
    text = configs.joinpath("train.yaml").read_text("utf-8")
    options = text[text.index("seed:") :].partition("\nhydra:")[0].replace("%", "%%")
    return "\n".join([*lines, "\noptions, which those configs may change:", options])
