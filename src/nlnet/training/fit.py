"""What the process of each device does: it builds the network, fits it and tests it."""

import math
from functools import partial
from pathlib import Path
from typing import Any

from pytorch_lightning.callbacks import Callback

from nlnet.data.cache import open_user_cache
from nlnet.data.catalog.choose import start_training_record
from nlnet.data.catalog.trained import lacks_users_videos
from nlnet.data.decoded import DecodedVideos
from nlnet.data.recordings import usual_seconds
from nlnet.data.samples import Catalog
from nlnet.data.transforms import seed_generators, temporary_seed
from nlnet.errors import InputError
from nlnet.models.base import VideoModel
from nlnet.models.build import build
from nlnet.options.resolve import RunPlan
from nlnet.options.schema import EvaluationOptions, Options
from nlnet.runs.records import Record, Training
from nlnet.training.callbacks.checkpoint import ResumePoint, SaveLast
from nlnet.training.callbacks.contributions import MeasureContributions
from nlnet.training.callbacks.failures import WatchFailures
from nlnet.training.callbacks.metrics_logger import MetricsLogger
from nlnet.training.callbacks.precise_bn import precise_batch_norm
from nlnet.training.datamodule import EvaluationData, TrainingData, watching_workers
from nlnet.training.extraction import ExtractFeatures, FeatureData
from nlnet.training.frozen import OnFeatures
from nlnet.training.gpu import fast_kernels
from nlnet.training.loggers import Loggers
from nlnet.training.module import VideoClassifier
from nlnet.training.pitfalls import KeepSchedule
from nlnet.training.scoring import write_scores
from nlnet.training.trainer import build_trainer, user_callbacks
from nlnet.weights.checkpoint import Checkpoint
from nlnet.weights.pretrained import load_pretrained


class SeedCallbacks(Callback):
    """Gives the user's callbacks, which follow it, random numbers that a resumed run repeats."""

    def on_train_batch_start(self, trainer: Any, module: Any, batch: Any, index: int) -> None:
        seed_generators(module.seeds(index).callbacks)


def run_length(options: Options, videos: int) -> dict[str, int]:
    """The recipe's length, unless `trainer.max_epochs` or `trainer.max_steps` replaces it."""
    recipe, trainer = options.recipe, options.trainer
    if "max_epochs" in trainer or "max_steps" in trainer:
        return {key: trainer.get(key, -1) for key in ("max_epochs", "max_steps")}
    if recipe.steps:
        return {"max_epochs": -1, "max_steps": recipe.steps}
    if recipe.epochs:
        return {"max_epochs": recipe.epochs, "max_steps": -1}
    # With neither, it is 6 epochs, or up to 30 where 6 would give a small set too few steps.
    steps_per_epoch = math.ceil(videos / recipe.batch_size)
    enough_epochs = math.ceil(recipe.enough_steps / steps_per_epoch)
    return {"max_epochs": min(max(enough_epochs, 6), 30), "max_steps": -1}


@watching_workers()
def fit_and_test(
    plan: RunPlan, record: Record, catalog: Catalog, folder: Path, resume: ResumePoint, rank: int
) -> None:
    """What the process of each device does."""
    options, recipe = plan.options, plan.options.recipe
    with temporary_seed(options.seed):
        model = build(plan.model)
    model.class_names, model.preprocessing = catalog.class_names, plan.preprocessing
    pretrained = load_pretrained(model, plan.pretrained) if plan.pretrained else frozenset()

    # Each checkpoint records how it was trained, so that it needs no run folder.
    origin = record.model_dump(exclude={"model"})
    if plan.origin and lacks_users_videos(plan.origin):  # so this checkpoint lacks them too
        origin["shared"] = True
    if rank == 0 and not (plan.preprocessing.window or plan.preprocessing.dense_seconds):
        origin["usual_seconds"] = usual_seconds(catalog, options.data.folder_fps)
    trained_on = start_training_record(catalog) if rank == 0 else dict
    module = VideoClassifier(model, plan, pretrained, lambda: origin | trained_on())

    cache = open_user_cache(quiet=rank > 0)
    on_features = isinstance(module.network, OnFeatures)
    before_training: list[Callback] = [resume]
    data: TrainingData
    if on_features:
        data = FeatureData(catalog, model, plan, resume.position, cache, folder)
        before_training.append(ExtractFeatures(data))
    else:
        data = TrainingData(catalog, model, plan, resume.position, DecodedVideos(cache))

    videos = len(data.splits["train"].videos)  # or the pieces of recordings
    users = user_callbacks(options.callbacks, folder)
    precise_bn = partial(precise_batch_norm, module.network, data, recipe.precise_bn_batches)
    watch = WatchFailures(videos, plan.batch.clips_per_pass)
    metrics = MetricsLogger(model, reads_videos=not on_features)
    save = SaveLast(folder, options.checkpoint_minutes, finish=precise_bn, late=bool(users))
    contributions = MeasureContributions(model)
    ours = [*before_training, watch, metrics, contributions, save, SeedCallbacks()]
    with Loggers(
        options, record, folder, metrics.columns, resume.steps, silent=rank > 0
    ) as loggers:
        trainer = build_trainer(
            options.trainer,
            **run_length(options, videos),
            accumulate_grad_batches=plan.batch.passes,
            limit_val_batches=None if "val" in catalog.splits else 0,
            callbacks=[*ours, *users, KeepSchedule(plan.batch.passes), save.last],
            logger=loggers.all,
            default_root_dir=folder,
        )
        with fast_kernels(options.trainer):
            trainer.fit(module, datamodule=data, ckpt_path=save.path if resume.steps else None)
        if trainer.global_step == 0:
            raise InputError("No training step ran. Raise trainer.limit_train_batches.")
        if catalog.has_score:
            trainer.test(module, datamodule=data, verbose=False)
        elif isinstance(data, FeatureData):  # whose temporary features go when a test ends
            data.store.overflow.clear()
        if rank > 0:
            return

        record.training = Training(
            videos=len(catalog.splits["train"]),
            videos_unreadable=len(watch.failures),
            steps=trainer.global_step,
            seconds=metrics.seconds,
            clips_per_second=trainer.global_step * recipe.batch_size / metrics.seconds,
            data_wait_share=metrics.waited / metrics.seconds,
            **plan.batch._asdict(),
        )
        result = write_scores(folder, module, catalog, record, watch.failures)
        result.contributions = contributions.means
        loggers.conclude(result)
    result.write(folder)


@watching_workers()
def test(
    checkpoint: Checkpoint,
    model: VideoModel | None,
    options: EvaluationOptions,
    catalog: Catalog,
    folder: Path,
    record: Record,
    rank: int,
) -> None:
    """`model` is the checkpoint's network, if it has been built already."""
    module = VideoClassifier(checkpoint.build() if model is None else model)
    data = EvaluationData(catalog, module.model, options.data)
    contributions = MeasureContributions(module.model)
    trainer = build_trainer(options.trainer, callbacks=[contributions])
    trainer.test(module, datamodule=data, verbose=False)
    if rank == 0:
        result = write_scores(folder, module, catalog, record)
        result.contributions = contributions.means
        result.write(folder)
