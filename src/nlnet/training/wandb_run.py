"""A job's run in Weights & Biases."""

import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import wandb

from nlnet.errors import InputError
from nlnet.files import write_whole
from nlnet.options.schema import Options
from nlnet.runs.identity import digest, experiment
from nlnet.training.processes.stopping import Stopped, stop_request


@contextmanager
def wandb_run(options: Options, folder: Path, earlier_rows: list[dict[str, Any]]) -> Iterator[Any]:
    """Ends with the job's true exit status. A job that resumes keeps its run."""
    logger = options.logger
    run_id = _run_id(options, folder / "wandb")
    earlier_tries = list(folder.glob(f"wandb/offline-run-*-{run_id}"))
    try:
        run = wandb.init(
            id=run_id,
            resume="allow",
            dir=folder,
            config=options.model_dump(),
            name=logger.run_name or folder.name,
            **logger.model_dump(include={"project", "entity", "group", "mode"}),
        )
    except wandb.Error as error:
        wandb.teardown()
        raise InputError(
            f"wandb could not start: {error}\nRun `wandb login`, or set logger.mode=offline."
        ) from None

    exit_code = 1
    try:
        # wandb's own step cannot go back, as ours does when a run resumes from its checkpoint.
        run.define_metric("*", step_metric="step")
        if not run.resumed:  # offline, wandb cannot append: this file takes the earlier one's place
            for row in earlier_rows:
                run.log(row)
            for earlier in earlier_tries:
                if run.offline and earlier != Path(run.dir).parent:
                    shutil.rmtree(earlier)
        yield run
        exit_code = 0
    finally:
        with service_may_have_stopped():
            run.finish(stop_request.exit_code if exit_code and stop_request.received else exit_code)
        with service_may_have_stopped():
            wandb.teardown()  # or the next job in this process would inherit these settings


@contextmanager
def service_may_have_stopped() -> Iterator[None]:
    """A scheduler's SIGTERM ends wandb's own process too, which must not keep a run from saving."""
    try:
        yield
    except Stopped:
        raise
    except (Exception, SystemExit):  # wandb exits with the status of that process
        if not stop_request.received:
            raise


def _run_id(options: Options, wandb_folder: Path) -> str:
    """Kept with the run, so that deleting its folder makes a new wandb run too."""
    path = wandb_folder / f"id-{digest(experiment(options.model_dump()))}"
    if not path.exists():
        write_whole(path, uuid.uuid4().hex[:12])
    return path.read_text("utf-8")
