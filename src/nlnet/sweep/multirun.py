"""`nlnet train` through Hydra's own command line, for -m and its other flags.

Under torchrun or srun, -m needs a run_dir, and a failed job ends the sweep.

Whatever needs torch is imported late, so that a misspelt option does not wait for it.
"""

import gc
import logging
import os
import sys
import traceback
from argparse import ArgumentParser
from pathlib import Path
from typing import Any
from unittest.mock import patch

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.experimental.callback import Callback
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from nlnet.console import configure_console
from nlnet.errors import InputError
from nlnet.options import compose
from nlnet.options.early import check_block
from nlnet.options.schema import Options, parse
from nlnet.runs.folder import locked, new_folder

log = logging.getLogger(__name__)

OmegaConf.register_new_resolver(
    "sweep_folder",
    lambda run_dir: os.path.expanduser(str(run_dir or new_folder("sweep"))),
    use_cache=True,
)


def run_with_hydra(flags: list[str], overrides: list[str], config_dir: Path | None) -> None:
    if config_dir is not None:
        compose.check_config_dir(config_dir)
        flags = [*flags, f"--config-dir={config_dir}"]
    ours = [item for item in overrides if not compose.key_of(item).startswith("hydra")]
    is_sweep = bool({"-m", "--multirun"} & set(flags))
    jobs = compose.combinations(ours) if is_sweep else [ours]
    if jobs:
        chosen = {tuple(compose.settle_auto(job, config_dir)[0]) for job in jobs}
        if len(chosen) > 1:
            raise InputError(
                "These jobs would get different defaults: "
                f"{' or '.join(sorted(map(' '.join, chosen)))}. Set model and recipe, or run "
                "them apart."
            )
        overrides = [*overrides, *chosen.pop()]
    if jobs and is_sweep:
        data = compose.compose_options(jobs[0], config_dir).data
        if data.folds and data.fold is None:
            overrides = [*overrides, f"data.fold=range({data.folds})"]
    if "job" in flags or "--cfg=job" in flags:
        flags = [*flags, "--resolve"]  # to print values, and not the rules that give them
    sys.argv[1:] = [*flags, *map(compose.prepare_override, overrides)]  # where Hydra reads them
    os.environ["HYDRA_FULL_ERROR"] = "1"  # errors then reach us, and we print them
    CheckSweep.folder = None
    try:
        # Python 3.14 checks each flag's help, and refuses one that Hydra makes lazily.
        with patch.object(ArgumentParser, "_check_help", lambda *_: None, create=True):
            _run()
    except compose.CONFIG_ERRORS as error:
        raise InputError(compose.explain(error)) from None
    finally:
        if (folder := CheckSweep.folder) and any(folder.glob("*/result.json")):
            from nlnet.tables.files import write_tables

            print(write_tables(folder))


@hydra.main(f"pkg://{compose.CONFIG_MODULE}", "train", version_base="1.3")
def _run(config: DictConfig) -> None:
    hydra_config = HydraConfig.get()
    if hydra_config.mode != RunMode.MULTIRUN:
        try:
            options = _options(config)

            from nlnet.options.resolve import resolve
            from nlnet.training.train import train

            train(resolve(options, _plugin_folders(hydra_config)))
        except InputError as error:
            sys.exit(f"Error: {error}")  # before Hydra adds a line of its own
    elif reason := _run_job(config, hydra_config):
        # Hydra keeps this through the other jobs, and then raises it again. The first error would
        # have kept the job's frames, and with them its activations.
        gc.collect()
        raise InputError(reason)


def _run_job(config: DictConfig, hydra_config: Any) -> str | None:
    """Why the job failed, if it did."""
    from nlnet.sweep.folder import in_sweep
    from nlnet.sweep.run import record_failure, train_unchanged
    from nlnet.training.processes.children import forget_start_method
    from nlnet.training.processes.launch import launcher

    # A launcher may have moved this job to a new process.
    configure_console()
    forget_start_method()
    overrides = " ".join(item.removeprefix("++") for item in hydra_config.overrides.task)
    log.info("\nJob %d: %s", hydra_config.job.num, overrides)
    folder = Path(hydra_config.runtime.output_dir)
    try:
        options = _options(config)
        options = options.changed(**in_sweep(options, folder.parent, folder.name))
        train_unchanged(options, _plugin_folders(hydra_config), folder.parent)
    except Exception as error:
        reason = record_failure(folder, error)
        if launcher():  # the others may be in mid-step, and would mix two jobs' gradients
            sys.exit("Error: Under torchrun or srun, a failed job ends the sweep.")
        return reason
    return None


def _options(config: DictConfig) -> Options:
    return check_block(parse(Options, compose.to_values(config)))


def _plugin_folders(hydra_config: Any) -> tuple[str, ...]:
    sources = hydra_config.runtime.config_sources
    return compose.plugin_folders(next((s.path for s in sources if s.schema == "file"), None))


class CheckSweep(Callback):
    """Checks every job of a sweep before the first one starts, and lists them for the table."""

    folder: Path | None = None  # of a sweep whose table this process is to write

    def on_multirun_start(self, config: DictConfig, config_name: str, **_: Any) -> None:  # type: ignore[override]
        away = "slurm" in config.hydra.runtime.choices["hydra/launcher"]
        folders = _plugin_folders(config.hydra)
        # Hydra turns a callback's exceptions into warnings, so this one has to exit.
        try:
            every = compose.combinations(list(config.hydra.overrides.task))
            composed = [_options(hydra.compose(config_name, overrides)) for overrides in every]

            from nlnet.sweep import folder as sweep
            from nlnet.sweep.jobs import Job, plan_job, shared_run_dir
            from nlnet.training.processes.launch import check_shared_folder, launcher

            jobs: list[Job] = []
            for options in composed:
                check_shared_folder(options.run_dir)
                jobs.append(plan_job(f"{len(jobs)}", None, options, folders, elsewhere=away))
            shared_run_dir(jobs)
            digests = sweep.data_digests(jobs)

            folder = Path(config.hydra.sweep.dir).absolute()
            jobs = sweep.place(jobs, folder, elsewhere=away)
            sweep.check_folders(folder, None, jobs, digests)
            if not launcher() or os.environ.get("RANK", os.environ.get("SLURM_PROCID")) == "0":
                with locked(folder):
                    sweep.write_sweep_file(folder, None, None, jobs)
                CheckSweep.folder = folder
        except (*compose.CONFIG_ERRORS, InputError) as error:
            sys.exit(f"Error: {compose.explain(error)}")
        except Exception:  # as from a plugin
            sys.exit(traceback.format_exc())
