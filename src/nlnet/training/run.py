"""One training run, from checked options to a finished run folder."""

import logging
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from pytorch_lightning.loggers import CSVLogger

from nlnet.data.catalog import Catalog
from nlnet.data.datasets import EvaluationViews, TrainingClips
from nlnet.errors import InputError
from nlnet.models.resnet import ModelSpec
from nlnet.report.curves import plot_curves
from nlnet.report.run_folder import check_unused, claim
from nlnet.training.callbacks import AtomicCheckpointIO, SaveLast, Stopwatch
from nlnet.training.datamodule import VideoData
from nlnet.training.failures import WatchFailures, open_a_few
from nlnet.training.launch import launch, launched_processes
from nlnet.training.module import Learner
from nlnet.training.network import (
    Network,
    build_network,
    describe_model,
    describe_preprocessing,
    measure,
    starting_checkpoint,
)
from nlnet.training.optimiser import freeze_early_layers
from nlnet.training.options import Options
from nlnet.training.outcome import Exam, report
from nlnet.training.precise_bn import PreciseBatchNorm
from nlnet.training.seen_videos import exclude_trained, record_hold_out
from nlnet.training.trainer import BatchPlan, build_trainer, plan_batch, run_length
from nlnet.training.videos import describe_augmentation, list_videos, make_split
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


def train(options: Options) -> None:
    spec, start, plan = check(options)
    trainer = build_trainer(options.trainer)
    if options.run_dir is None and launched_processes():
        raise InputError("Under torchrun or srun, set run_dir, so that all processes share it.")
    if options.run_dir is not None and trainer.is_global_zero:
        check_unused(Path(options.run_dir))

    catalog = list_videos(options.data, "train")
    exclude_trained(catalog, start.origin.get("hold_out") if start else None)
    exam = Exam.of(catalog, options.data, catalog.class_names)
    open_a_few(exam.split, exam.name)
    spec = replace(spec, num_classes=len(catalog.class_names), multi_label=catalog.multi_label)
    network = build_network(options, spec, start, catalog.class_names)
    freeze_early_layers(network, options.recipe.train_from)

    label = f"{options.data.name}-{options.model.name}-{spec.nl}"
    with claim(options.run_dir, label, options.model_dump(), trainer.is_global_zero) as folder:
        _announce(options, spec, catalog, plan, trainer.strategy.root_device.type)
        launch(Job(options, folder, catalog, exam, network, plan), trainer)


@dataclass
class Job:
    """What each process does."""

    options: Options
    folder: Path
    catalog: Catalog
    exam: Exam
    network: Network
    plan: BatchPlan

    def __call__(self) -> None:
        options, recipe = self.options, self.options.recipe
        data = self._data()
        trained = len(self.catalog.splits["train"])
        watch = WatchFailures(trained, self.plan.clips_per_pass)
        stopwatch = Stopwatch()
        precise_bn = PreciseBatchNorm(data, recipe.precise_bn_batches)
        trainer = build_trainer(
            options.trainer,
            **run_length(options.trainer, recipe, trained),
            accumulate_grad_batches=self.plan.passes,
            limit_val_batches=None if data.val else 0,
            callbacks=[watch, stopwatch, precise_bn, SaveLast(self.folder / LAST_CHECKPOINT)],
            plugins=[AtomicCheckpointIO()],
            logger=CSVLogger(self.folder, name="", version=""),
        )
        # The record looks at every training file, and only the first process writes it.
        hold_out = record_hold_out(self.catalog) if trainer.is_global_zero else None
        origin = {"options": options.model_dump(), "hold_out": hold_out}
        learner = Learner(self.network, recipe, data.val.split if data.val else None, origin)

        torch.manual_seed(options.seed + (trainer.global_rank << 16))  # for dropout
        trainer.fit(learner, datamodule=data)
        if trainer.global_step == 0:
            raise InputError("No training step ran. Raise trainer.limit_train_batches.")
        failures = {"train": watch.failures}
        if data.val:
            videos = data.val.split.videos
            failures["val"] = {
                videos[i].name: why for i, why in learner.val_scores.failures.items()
            }
        trainer.test(learner, datamodule=data, verbose=False)

        if trainer.is_global_zero:
            plot_curves(self.folder / "metrics.csv", self.folder / "curves.png")
            details = {
                "seed": options.seed,
                "training": {
                    "videos": trained,
                    "videos_unreadable": len(watch.failures),
                    "steps": trainer.global_step,
                    "seconds": stopwatch.seconds,
                    "clips_per_second": trainer.global_step * recipe.batch_size / stopwatch.seconds,
                    **self.plan._asdict(),
                },
                "options": options.model_dump(),
            }
            report(self.folder, learner.model, self.exam, learner.scores, details, failures)

    def _data(self) -> VideoData:
        options, recipe, catalog = self.options, self.options.recipe, self.catalog
        preprocessing = self.network.model.preprocessing
        splits = {
            name: make_split(catalog, name, catalog.class_names, options.data)
            for name in catalog.splits
        }
        one_view = replace(preprocessing, test_clips=1, test_crops=1)
        return VideoData(
            train=TrainingClips(
                splits["train"], preprocessing, describe_augmentation(recipe), options.seed
            ),
            val=EvaluationViews(splits["val"], one_view) if "val" in splits else None,
            test=EvaluationViews(self.exam.split, preprocessing),
            batch_size=recipe.batch_size,
            clips_per_pass=self.plan.clips_per_pass,
            workers=options.data.workers,
        )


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
