"""Where a run's rows go: metrics.csv, and wandb or any Lightning logger."""

import shutil
import threading
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from pytorch_lightning.loggers import Logger

from nlnet.errors import InputError
from nlnet.files import write_whole
from nlnet.options.objects import make
from nlnet.options.schema import Options
from nlnet.runs.metrics import MetricsFile, Row, plot_curves
from nlnet.runs.records import Record, Result
from nlnet.training.processes.stopping import Stopped, stop_request

FINISH_SECONDS = 30  # for wandb once a run is told to stop; Slurm leaves 90 to queue it again


class Rows(Logger):
    """Hands each row to a function."""

    name = version = ""
    save_dir: str = ""

    def __init__(self, folder: Path, write: Callable[[Row], object]) -> None:
        self.save_dir, self.write = str(folder), write

    def log_hyperparams(self, *_: Any, **__: Any) -> None:
        pass

    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        self.write({"step": step or 0, **metrics})


class Loggers(ExitStack):
    """A run's loggers, which end with its true status. All processes but one are `silent`."""

    def __init__(
        self,
        options: Options,
        record: Record,
        folder: Path,
        columns: list[str],
        steps_done: int,
        *,
        silent: bool,
    ) -> None:
        super().__init__()
        self.folder, self.wandb = folder, None
        self.all: list[Logger] = [Rows(folder, lambda row: None)]
        if silent:
            return
        file = MetricsFile(folder / "metrics.csv", columns, steps_done)
        self.all = [Rows(folder, file.write)]
        if "_target_" in options.logger:
            unset = [key for key, value in options.logger.items() if value is None]
            place = {"save_dir": str(folder)} if "save_dir" in unset else {}
            self.all.insert(0, make("logger", options.logger | place))  # as `trainer.logger`
            if not isinstance(self.all[0], Logger):
                raise InputError("logger must be a subclass of pytorch_lightning.loggers.Logger.")
            self.all[0].log_hyperparams(record.options)
        elif options.logger["name"] == "wandb":
            self.wandb = run = self.enter_context(_wandb_run(options, folder, file.earlier_rows))
            self.all.append(Rows(folder, _service_may_have_stopped()(run.log)))

    def conclude(self, result: Result) -> None:
        plot_curves(self.folder)
        figures = result.model_dump(exclude={"options"})
        if self.wandb:
            self.wandb.summary.update(figures)
        if not isinstance(logger := self.all[0], Rows):
            scores = {k: v for k, v in figures.items() if type(v) is float}
            logger.log_metrics(scores, figures["training"]["steps"] - 1)
            logger.finalize("success")


@contextmanager
def _wandb_run(options: Options, folder: Path, earlier_rows: list[Row]) -> Iterator[Any]:
    """A job that resumes keeps its run, and one whose folder was deleted gets a new one."""
    import wandb  # which takes a second

    # A run keeps its one id when its videos move, and so also from an earlier release.
    id_file = next(folder.glob("wandb/id-*"), folder / "wandb/id-run")
    if not id_file.exists():
        write_whole(id_file, uuid.uuid4().hex[:12])
    run_id = id_file.read_text("utf-8")
    earlier_tries = list(folder.glob(f"wandb/offline-run-*-{run_id}"))
    try:
        run = wandb.init(
            id=run_id,
            resume="allow",
            dir=folder,
            config=options.model_dump(),
            name=options.logger["run_name"] or folder.name,
            **{key: options.logger[key] for key in ("project", "entity", "group", "mode")},
        )
    except wandb.Error as error:
        wandb.teardown()
        raise InputError(
            f"wandb could not start: {error}\nRun `wandb login`, or set logger.mode=offline."
        ) from None

    def finish(exit_code: int) -> None:
        with _service_may_have_stopped():
            run.finish(exit_code)
        with _service_may_have_stopped():
            wandb.teardown()  # or the next job in this process would inherit these settings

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
        if exit_code and stop_request.received:
            upload = threading.Thread(target=finish, args=[stop_request.exit_code], daemon=True)
            upload.start()
            upload.join(FINISH_SECONDS)
        else:
            finish(exit_code)


@contextmanager
def _service_may_have_stopped() -> Iterator[None]:
    """A scheduler's SIGTERM ends wandb's own process too, which must not keep a run from saving."""
    try:
        yield
    except Stopped:
        raise
    except (Exception, SystemExit):  # wandb exits with the status of that process
        if not stop_request.received:
            raise
