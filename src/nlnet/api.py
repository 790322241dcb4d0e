"""`nlnet.train` and `nlnet.evaluate`, which the commands of the same names call."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from nlnet.console import configure_console
from nlnet.container import ensure_writable_cache, limit_threads
from nlnet.options.compose import compose_evaluation, compose_options, plugin_folders
from nlnet.options.early import check_block_names
from nlnet.runs.records import Result


def train(*overrides: str, config_dir: str | Path | None = None) -> Result | None:
    """Train and score a network, or go on with the run in `run_dir`.

    `overrides` are the command's, such as "model.nl=gaussian". Under torchrun or srun, only the
    first process gets the result. Bad input raises `nlnet.errors.InputError`.
    """
    ensure_writable_cache()
    options = check_block_names(compose_options(overrides, config_dir))

    # Imported late, so that a misspelt option does not wait for torch and Lightning.
    from nlnet.options.resolve import resolve
    from nlnet.provenance.digests import check_imported_source_is_current

    check_imported_source_is_current()
    plan = resolve(options, plugin_folders(config_dir))

    from nlnet.training.train import train

    with _as_a_function():
        return train(plan)


def evaluate(
    checkpoint: str | Path, *overrides: str, config_dir: str | Path | None = None
) -> Result | None:
    """Score a checkpoint file or a run folder, by default on the videos that its run scored."""
    ensure_writable_cache()  # before the libraries are imported

    from nlnet.training.train import evaluate
    from nlnet.weights.checkpoint import read_checkpoint
    from nlnet.weights.files import pinned

    source = pinned(str(checkpoint))
    stored = read_checkpoint(source)
    options = compose_evaluation(source, stored.to_dict(), overrides, config_dir)
    with _as_a_function():
        return evaluate(stored, options, plugin_folders(config_dir))


@contextmanager
def _as_a_function() -> Iterator[None]:
    """Print as the command does. After Ctrl-C has saved the run, raise what Python would."""
    configure_console(level=None)
    limit_threads()
    try:
        yield
    except SystemExit as stop:
        if stop.code == 128 + signal.SIGINT:
            raise KeyboardInterrupt from None
        raise
