"""`nlnet train`: one run, or with -m one for each combination of comma-separated values."""

import argparse
import logging
import os
import sys
from pathlib import Path
from typing import Any

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.experimental.callback import Callback
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from nlnet.console import configure_console
from nlnet.errors import InputError
from nlnet.options.compose import (
    CONFIG_ERRORS,
    CONFIG_MODULE,
    check_config_dir,
    combinations,
    explain,
    prepare_override,
    to_values,
)
from nlnet.runs.folder import locked, new_folder, record_error

log = logging.getLogger(__name__)

OmegaConf.register_new_resolver(
    "sweep_folder",
    lambda run_dir: os.path.expanduser(str(run_dir or new_folder("sweep"))),
    use_cache=True,
)


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="nlnet train", add_help=False, allow_abbrev=False)
    parser.add_argument("--config-dir", "-cd", type=Path)
    given, rest = parser.parse_known_args(arguments)
    # Hydra reads its arguments from sys.argv, and wants its flags apart from the overrides.
    overrides = [prepare_override(item) for item in rest if "=" in item and item[0] != "-"]
    flags = [item for item in rest if "=" not in item or item[0] == "-"]
    if given.config_dir is not None:
        check_config_dir(given.config_dir)
        flags.append(f"--config-dir={given.config_dir}")
    sys.argv[1:] = [*flags, *overrides]
    os.environ["HYDRA_FULL_ERROR"] = "1"  # errors then reach us, and we print them
    try:
        _run()
    except CONFIG_ERRORS as error:
        raise InputError(explain(error)) from None


@hydra.main(f"pkg://{CONFIG_MODULE}", "train", version_base="1.3")
def _run(config: DictConfig) -> None:
    if HydraConfig.get().mode == RunMode.MULTIRUN:
        return _run_job_of_sweep(config, HydraConfig.get())
    try:
        from nlnet.options.schema import Options, parse

        options = parse(Options, to_values(config))  # before Lightning's seconds of importing

        from nlnet.training.train import train

        train(options)
    except InputError as error:
        sys.exit(f"Error: {error}")  # before Hydra adds a line of its own


def _run_job_of_sweep(config: DictConfig, hydra_config: Any) -> None:
    from nlnet.options.schema import Options, parse
    from nlnet.sweep.jobs import in_sweep
    from nlnet.training.processes.children import forget_start_method
    from nlnet.training.processes.launch import launched_processes
    from nlnet.training.train import train

    # A launcher may have moved this job to a new process.
    configure_console()
    forget_start_method()
    overrides = " ".join(item.removeprefix("++") for item in hydra_config.overrides.task)
    log.info("\nJob %d: %s", hydra_config.job.num, overrides)
    folder = Path(hydra_config.runtime.output_dir)
    try:
        options = in_sweep(parse(Options, to_values(config)), folder.parent, folder.name)
        train(options, sweep=folder.parent)
    except Exception as error:
        log.error("This job failed: %s", error)
        record_error(folder, str(error))
        if launched_processes():  # the others may be in mid-step, and would mix two jobs' gradients
            sys.exit("Error: Under torchrun or srun, a failed job ends the sweep.")
        raise  # Hydra runs the other jobs, and then raises the first error again


class CheckSweep(Callback):
    """Checks every job of a sweep before the first one starts, and lists them for the table."""

    def on_multirun_start(self, config: DictConfig, config_name: str, **_: Any) -> None:  # type: ignore[override]
        from nlnet.options.schema import Options, parse
        from nlnet.sweep.jobs import (
            check_data,
            check_folders,
            check_one_folder,
            plan_job,
            write_sweep_file,
        )
        from nlnet.training.train import check_shared_folder

        elsewhere = "slurm" in config.hydra.runtime.choices["hydra/launcher"]
        # Hydra turns a callback's exceptions into warnings, so this one has to exit.
        try:
            jobs = []
            for number, overrides in enumerate(combinations(list(config.hydra.overrides.task))):
                options = parse(Options, to_values(hydra.compose(config_name, overrides)))
                check_shared_folder(options)
                jobs.append(plan_job(str(number), None, options, elsewhere=elsewhere))
            check_one_folder(jobs)
            digests = check_data(jobs)

            folder = Path(config.hydra.sweep.dir).absolute()
            jobs = [job.placed(folder) for job in jobs]
            check_folders(folder, None, jobs, digests)
            if os.environ.get("RANK", os.environ.get("SLURM_PROCID", "0")) == "0":
                with locked(folder):
                    write_sweep_file(folder, None, None, jobs)
        except (*CONFIG_ERRORS, InputError) as error:
            sys.exit(f"Error: {explain(error)}")
