"""Lightning's Trainer from the `trainer.*` options, and the user's callbacks."""

import os
import sys
from pathlib import Path
from typing import Any

from lightning_fabric.utilities.exceptions import MisconfigurationException
from pytorch_lightning import Callback, Trainer
from pytorch_lightning.callbacks import (
    ModelCheckpoint,
    ProgressBar,
    StochasticWeightAveraging,
    TQDMProgressBar,
    WeightAveraging,
)

from nlnet.console import warn_once
from nlnet.devices import cuda_problem
from nlnet.errors import InputError
from nlnet.options.objects import make
from nlnet.options.resolve import accelerator, cards_asked_for
from nlnet.training.callbacks.checkpoint import AtomicCheckpointIO
from nlnet.training.callbacks.progress import ProgressLines
from nlnet.training.pitfalls import refuse_takeover
from nlnet.training.processes.launch import cluster_environment, launcher
from nlnet.training.processes.sync_bn import SyncBatchNormAnywhere

_REFUSALS = (MisconfigurationException, AttributeError, RuntimeError, TypeError, ValueError)


def build_trainer(options: dict[str, Any], **ours: Any) -> Trainer:
    """`ours` are the arguments that a run sets itself."""
    _check_gpu(options)
    callbacks = ours.pop("callbacks", [])
    bars = any(isinstance(callback, ProgressBar) for callback in callbacks)
    if not bars:
        bars = options.get("enable_progress_bar", sys.stdout.isatty())
        callbacks = [*callbacks, TQDMProgressBar() if bars else ProgressLines()]
    defaults: dict[str, Any] = {"logger": False, "use_distributed_sampler": False}
    if type(options.get("val_check_interval")) is int:
        defaults["check_val_every_n_epoch"] = None  # so that the interval may span epochs
    fixed: dict[str, Any] = {
        "accelerator": accelerator(options),
        "callbacks": callbacks,
        "enable_checkpointing": any(isinstance(each, ModelCheckpoint) for each in callbacks),
        "enable_progress_bar": bars,
        "plugins": [AtomicCheckpointIO(), cluster_environment()],
    }
    if options.get("precision") == "auto":  # left open only while the options are being checked
        fixed["precision"] = "32-true"
    if options.get("sync_batchnorm"):
        fixed["plugins"].append(SyncBatchNormAnywhere(on_gpu=fixed["accelerator"] != "cpu"))
    try:
        trainer = Trainer(**defaults | ours | options | fixed)
    except _REFUSALS as error:
        given = " ".join(f"trainer.{key}={value}" for key, value in options.items())
        raise InputError(f"Lightning refuses these options: {error}\nThey are: {given}") from None
    # Lightning's handler of SIGTERM does not save, and would act in the middle of a step.
    trainer._signal_connector.register_signal_handlers = lambda: None  # type: ignore[method-assign]

    wanted = trainer.num_devices * options.get("num_nodes", 1)
    started = cluster_environment().world_size()
    if launcher() and started != wanted:
        raise InputError(
            f"{launcher()} started {started} processes, but trainer.devices × "
            f"trainer.num_nodes is {wanted}. Set trainer.devices to the processes on each node."
        )
    if not launcher() and options.get("num_nodes", 1) > 1:
        raise InputError("trainer.num_nodes above 1 needs a launcher. Use torchrun or srun.")
    return trainer


def _check_gpu(options: dict[str, Any]) -> None:
    """Lightning only counts the cards, and would fail on the first one that torch cannot use."""
    if options["accelerator"] not in ("auto", "gpu", "cuda"):
        return
    problem = cuda_problem(cards_asked_for(options))
    if problem and options["accelerator"] != "auto":
        raise InputError(f"{problem}\nOr set trainer.accelerator=cpu.")
    is_our_child = "LOCAL_RANK" in os.environ and not launcher()  # whose parent has said it
    if problem and not is_our_child:
        warn_once(f"{problem}\nGoing on with the CPU. trainer.accelerator=cpu hides this note.")


def user_callbacks(configs: dict[str, Any], folder: Path) -> list[Callback]:
    callbacks = []
    for name, config in configs.items():
        callback = make(f"callbacks.{name}", config)
        if not isinstance(callback, Callback):
            raise InputError(f"callbacks.{name} must be a subclass of pytorch_lightning.Callback.")
        if isinstance(callback, WeightAveraging | StochasticWeightAveraging):
            raise InputError(f"callbacks.{name} averages weights, which nlnet cannot save.")
        refuse_takeover(name, callback)
        if isinstance(callback, ModelCheckpoint) and callback.dirpath is None:
            callback.dirpath = str(folder.resolve() / "checkpoints" / name)
        callbacks.append(callback)
    return callbacks
