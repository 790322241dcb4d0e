"""Lightning's Trainer from the `trainer.*` options, and how a batch is spread over its devices."""

import inspect
import math
from typing import Any, NamedTuple

from lightning_fabric.utilities.exceptions import MisconfigurationException
from pytorch_lightning import Trainer
from pytorch_lightning.callbacks import TQDMProgressBar
from pytorch_lightning.plugins.environments import LightningEnvironment

from nlnet.errors import InputError
from nlnet.options.schema import Recipe, unknown_option
from nlnet.training.processes.launch import launched_processes
from nlnet.training.processes.sync_bn import SyncBatchNormAnywhere

# Lightning's arguments that would undo a guarantee, and what to use in their place.
_RESERVED = {
    "accumulate_grad_batches": "Set recipe.batch_size and recipe.clips_per_device.",
    "barebones": "Set trainer.enable_progress_bar=false.",
    "callbacks": "Callbacks are code: see nlnet/training/fitting.py.",
    "default_root_dir": "Set run_dir.",
    "enable_checkpointing": "Every run keeps checkpoints/last.ckpt.",
    "fast_dev_run": "Set trainer.max_steps=1 trainer.limit_test_batches=1.",
    "logger": "Set logger.",
    "overfit_batches": "Give a short list of videos with data=list.",
    "plugins": "Plugins are code: see nlnet/training/fitting.py.",
    "reload_dataloaders_every_n_epochs": "Each epoch has its own order and clips already.",
    "use_distributed_sampler": "nlnet shares out the videos so that each counts once.",
}
_CHOICES = {
    "strategy": ("auto", "ddp"),
    "precision": ("32-true", 32, "32", "bf16-mixed", "16-mixed"),
}
_REFUSALS = (MisconfigurationException, AttributeError, RuntimeError, TypeError, ValueError)


class BatchPlan(NamedTuple):
    """batch_size = devices × clips_per_pass × passes, with one optimiser step after the passes."""

    devices: int
    clips_per_pass: int
    passes: int


def build_trainer(options: dict[str, Any], **ours: Any) -> Trainer:
    """`ours` are the arguments that a run sets itself."""
    valid = [key for key in inspect.signature(Trainer).parameters if key not in _RESERVED]
    for key, value in options.items():
        if key in _RESERVED:
            raise InputError(f"trainer.{key} cannot be set. {_RESERVED[key]}")
        if key not in valid:
            raise InputError(unknown_option("trainer.", key, valid))
        if key in _CHOICES and value not in _CHOICES[key]:
            names = ", ".join(dict.fromkeys(map(str, _CHOICES[key])))
            raise InputError(f"trainer.{key}={value} is not valid. Choose from: {names}.")

    callbacks = ours.pop("callbacks", [])
    if options.get("enable_progress_bar", True):
        callbacks = [TQDMProgressBar(), *callbacks]
    fixed: dict[str, Any] = {
        "logger": False,
        "enable_checkpointing": False,
        "use_distributed_sampler": False,
    }
    if type(options.get("val_check_interval")) is int:
        fixed["check_val_every_n_epoch"] = None  # so that the interval may span epochs
    plugins = ours.pop("plugins", [])
    if options.get("sync_batchnorm"):
        plugins = [*plugins, SyncBatchNormAnywhere()]
    launched = launched_processes()
    if not launched:  # or Lightning would take a lone Slurm task for all the processes
        plugins = [*plugins, LightningEnvironment()]
    try:
        trainer = Trainer(**fixed | ours | options, callbacks=callbacks, plugins=plugins)
    except _REFUSALS as error:
        given = " ".join(f"trainer.{key}={value}" for key, value in options.items())
        raise InputError(f"Lightning refuses these options: {error}\nThey are: {given}") from None
    # Lightning's handler of SIGTERM does not save, and would act in the middle of a step.
    trainer._signal_connector.register_signal_handlers = lambda: None  # type: ignore[method-assign]

    wanted = trainer.num_devices * options.get("num_nodes", 1)
    if launched and launched != wanted:
        raise InputError(
            f"torchrun or srun started {launched} processes, but trainer.devices × "
            f"trainer.num_nodes is {wanted}. Set trainer.devices to the processes on each node."
        )
    if not launched and options.get("num_nodes", 1) > 1:
        raise InputError("trainer.num_nodes above 1 needs a launcher. Use torchrun or srun.")
    return trainer


def run_length(options: dict[str, Any], recipe: Recipe, videos: int) -> dict[str, int]:
    """The recipe's length, unless `trainer.max_epochs` or `trainer.max_steps` replaces it."""
    if "max_epochs" not in options and "max_steps" not in options:
        if recipe.steps:
            return {"max_epochs": -1, "max_steps": recipe.steps}
        # Left open, it is 6 epochs, or up to 30 where those would give a small set too few steps.
        for_500_steps = math.ceil(500 / math.ceil(videos / recipe.batch_size))
        return {"max_epochs": recipe.epochs or min(max(for_500_steps, 6), 30), "max_steps": -1}
    length = {key: options.get(key, -1) for key in ("max_epochs", "max_steps")}
    limits = [value for value in length.values() if value != -1]
    if not limits or any(type(value) is not int or value < 1 for value in limits):
        raise InputError("trainer.max_epochs and trainer.max_steps must be whole numbers from 1.")
    return length


def plan_batch(recipe: Recipe, devices: int) -> BatchPlan:
    share, left_over = divmod(recipe.batch_size, devices)
    if left_over:
        counts = [n for n in range(1, recipe.batch_size + 1) if recipe.batch_size % n == 0]
        raise InputError(
            f"recipe.batch_size={recipe.batch_size} does not divide over {devices} devices. "
            f"Change it, or choose a number of devices from: {', '.join(map(str, counts))}."
        )
    clips = max(n for n in range(1, recipe.clips_per_device + 1) if share % n == 0)
    return BatchPlan(devices, clips, share // clips)
