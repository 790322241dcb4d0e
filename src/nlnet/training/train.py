"""One training run, from checked options to a finished run folder."""

import logging
from dataclasses import replace
from pathlib import Path

from nlnet.data.catalog.choose import list_videos
from nlnet.data.samples import Catalog
from nlnet.errors import InputError
from nlnet.models.resnet import ModelSpec
from nlnet.options.resolve import (
    build_network,
    describe_model,
    describe_preprocessing,
    measure,
    starting_checkpoint,
)
from nlnet.options.schema import Options
from nlnet.runs.folder import check_same_experiment, claim
from nlnet.training.callbacks.failures import open_a_few
from nlnet.training.fitting import Fitting
from nlnet.training.optimiser import freeze_early_layers
from nlnet.training.processes.launch import launch, launched_processes
from nlnet.training.processes.stopping import Stopped
from nlnet.training.results import Exam, announce
from nlnet.training.resuming import finished_result, read_progress
from nlnet.training.trainer import BatchPlan, build_trainer, plan_batch, run_length
from nlnet.weights.checkpoint import LAST_CHECKPOINT, Checkpoint

log = logging.getLogger(__name__)


def check(options: Options) -> tuple[ModelSpec, Checkpoint | None, BatchPlan]:
    """Find every fault that shows without the data, and keep what was worked out on the way."""
    recipe = options.recipe
    start = starting_checkpoint(options)
    spec = describe_model(options, start)
    trainer = build_trainer(options.trainer, **run_length(options.trainer, recipe, videos=1))
    plan = plan_batch(recipe, trainer.world_size)

    frames = describe_preprocessing(options, start).frames
    measure(spec, frames, recipe.test_size)
    last_map = measure(spec, frames, recipe.crop)[-2].shape[1:]
    if plan.clips_per_pass == 1 and last_map == (1, 1, 1) and not spec.frozen_bn:
        raise InputError(
            "Batch norm would see one value a channel. Raise recipe.batch_size, "
            "recipe.clips_per_device, recipe.frames or recipe.crop."
        )
    return spec, start, plan


def list_unseen_videos(options: Options, start: Checkpoint | None) -> Catalog:
    """The run's videos, with none to score that its starting checkpoint was trained on."""
    return list_videos(options.data, "train", start.origin if start else None)


def check_shared_folder(options: Options) -> None:
    if options.run_dir is None and launched_processes():
        raise InputError("Under torchrun or srun, set run_dir, so that all processes share it.")


def train(options: Options, sweep: Path | None = None) -> None:
    """Start the run, or go on with the one in `run_dir`. `sweep` is the folder of a job's sweep."""
    spec, start, plan = check(options)
    trainer = build_trainer(options.trainer)
    check_shared_folder(options)
    earlier = Path(options.run_dir) if options.run_dir else None
    if earlier:
        check_same_experiment(earlier, options.model_dump())

    catalog = list_unseen_videos(options, start)
    exam = Exam.of(catalog, options.data, catalog.class_names)
    if earlier and (result := finished_result(earlier, exam.data_digests)):
        log.info("This run has finished already.")
        return announce(earlier, result)
    open_a_few(exam.split, exam.name)
    spec = replace(spec, num_classes=len(catalog.class_names), multi_label=catalog.multi_label)
    network = build_network(options, spec, start, catalog.class_names)
    freeze_early_layers(network, options.recipe.train_from)

    label = f"{options.data.name}-{options.model.name}-{spec.nl}"
    with claim(options.run_dir, label, options.model_dump(), trainer.is_global_zero) as folder:
        _announce(options, spec, catalog, plan, trainer.strategy.root_device.type)
        progress = read_progress(folder, exam.data_digests)
        if progress.steps:
            log.info("Resuming after step %d.", progress.steps)
        try:
            launch(Fitting(options, folder, catalog, exam, network, plan, progress), trainer)
        except Stopped:
            if trainer.is_global_zero and (folder / LAST_CHECKPOINT).exists():
                log.warning(
                    "\nStopped. To go on from the checkpoint, run the same command with run_dir=%s",
                    sweep or folder,
                )
            raise


def _announce(
    options: Options, spec: ModelSpec, catalog: Catalog, plan: BatchPlan, device: str
) -> None:
    sizes = ", ".join(f"{len(videos)} {name}" for name, videos in catalog.splits.items())
    log.info("Data: %s, %d classes; %s videos.", options.data.name, spec.num_classes, sizes)
    log.info("Model: %s", spec)
    log.info(
        "Recipe: %s. Batch of %d = %d %s device(s) × %d clip(s) × %d pass(es).",
        *(options.recipe.name, options.recipe.batch_size, plan.devices, device, *plan[1:]),
    )
