"""`nlnet train`: one run, or with -m one for each combination of comma-separated values."""

import re
from importlib.resources import files
from pathlib import Path

from nlnet.cli.arguments import parser_for

_EXAMPLES = """examples:
  nlnet train model.nl=embedded_gaussian
  nlnet train data=folder data.root=videos/ model.nl=dot_product
  nlnet train -m model.nl=none,gaussian seed=0,1,2    # every combination, then their table
  nlnet train recipe=small --cfg job                  # print the options, and stop"""


def main(arguments: list[str]) -> None:
    parser = parser_for("train", "Train a network and score it.", f"{_options()}\n{_EXAMPLES}")
    parser.usage = "nlnet train [-m] [--config-dir DIR] [key=value ...]"
    parser.add_argument("--config-dir", "-cd", type=Path, metavar="DIR", help="your own configs")
    given, rest = parser.parse_known_args(arguments)
    pairs = [item for item in rest if "=" in item and not item.startswith("-")]
    flags = [item for item in rest if item not in pairs]  # Hydra's, such as -m and --cfg job

    if any(re.match(r"-|[+~]*hydra[./]", item) for item in rest):
        from nlnet.sweep.multirun import run_with_hydra

        return run_with_hydra(flags, pairs, given.config_dir)

    from nlnet.api import train

    train(*pairs, *flags, config_dir=given.config_dir)


def _options() -> str:
    """The choices of each group, and the commented file of options."""
    configs, lines = files("nlnet.configs"), ["configs:"]
    for group in ("data", "model", "recipe", "logger"):
        names = [file.name for file in configs.joinpath(group).iterdir()]
        names = sorted(name.removesuffix(".yaml") for name in names if name.endswith(".yaml"))
        lines.append(f"  {group}={', '.join(names)}")
    text = configs.joinpath("train.yaml").read_text("utf-8")
    options = text[text.index("seed:") : text.index("\nhydra:")].replace("%", "%%")
    return "\n".join([*lines, "\noptions, which those configs may change:", options])
