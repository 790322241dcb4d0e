"""`nlnet train`: one run, or with -m one for each combination of comma-separated values."""

import logging
import os
import sys
from itertools import product
from typing import Any

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException
from hydra.experimental.callback import Callback
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from nlnet.cli.config import CONFIG_MODULE, explain, prepare_override, to_values
from nlnet.errors import InputError
from nlnet.report.run_folder import new_folder

log = logging.getLogger(__name__)

OmegaConf.register_new_resolver(
    "sweep_folder",
    lambda run_dir: os.path.expanduser(str(run_dir or new_folder("sweep"))),
    use_cache=True,
)


def main(arguments: list[str]) -> None:
    # Hydra reads its arguments from sys.argv, and wants its flags apart from the overrides.
    overrides = [prepare_override(item) for item in arguments if "=" in item and item[0] != "-"]
    flags = [item for item in arguments if "=" not in item or item[0] == "-"]
    sys.argv[1:] = [*flags, *overrides]
    os.environ["HYDRA_FULL_ERROR"] = "1"  # errors then reach us, and we print them
    try:
        _run()
    except HydraException as error:
        raise InputError(explain(error)) from None


@hydra.main(f"pkg://{CONFIG_MODULE}", "train", version_base="1.3")
def _run(config: DictConfig) -> None:
    job = HydraConfig.get()
    in_sweep = job.mode == RunMode.MULTIRUN
    try:
        values = to_values(config)
        if in_sweep:
            values["run_dir"] = job.runtime.output_dir
            overrides = " ".join(item.removeprefix("++") for item in job.overrides.task)
            log.info("\nJob %d: %s", job.job.num, overrides)
        _train(values)
    except InputError as error:
        if not in_sweep:
            sys.exit(f"Error: {error}")  # before Hydra adds a line of its own
        log.error("This job failed: %s", error)
        raise  # Hydra runs the other jobs, and then raises the first error again


def _train(values: dict[str, Any]) -> None:
    from nlnet.training.options import Options, parse

    options = parse(Options, values)  # before the seconds that Lightning takes to import

    from nlnet.training.run import train

    train(options)


class CheckSweep(Callback):
    """Checks the options of every job of a sweep before the first one starts."""

    def on_multirun_start(self, config: DictConfig, config_name: str, **_: Any) -> None:  # type: ignore[override]
        from nlnet.training.options import Options, parse
        from nlnet.training.run import check
        from nlnet.training.videos import list_videos

        choices = [
            [f"{item.get_key_element()}={value}" for value in item.sweep_string_iterator()]
            if item.is_discrete_sweep()
            else [str(item.input_line)]
            for item in OverridesParser.create().parse_overrides(list(config.hydra.overrides.task))
        ]
        # Hydra turns a callback's exceptions into warnings, so this one has to exit.
        try:
            configs = (hydra.compose(config_name, list(job)) for job in product(*choices))
            jobs = [parse(Options, to_values(config)) for config in configs]
            for options in jobs:
                check(options)
            for data in {options.data for options in jobs}:
                list_videos(data, "train")
        except HydraException as error:
            sys.exit(f"Error: {explain(error)}")
        except InputError as error:
            sys.exit(f"Error: {error}")
