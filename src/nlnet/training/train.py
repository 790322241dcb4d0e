"""Training a network and scoring it, from the plan to the finished folder."""

import logging
from dataclasses import replace
from functools import partial
from pathlib import Path

from pytorch_lightning.callbacks import LambdaCallback

from nlnet.data.catalog.choose import check_kind_of_labels, list_videos, start_training_record
from nlnet.data.prepare.record import warn_if_scaled_below
from nlnet.data.samples import Catalog
from nlnet.data.transforms import own_streams, seed_streams
from nlnet.errors import InputError
from nlnet.models.base import VideoModel
from nlnet.models.build import build
from nlnet.options.resolve import RunPlan, measure
from nlnet.options.schema import EvaluationOptions
from nlnet.options.settle import jobs_of, settle
from nlnet.plugins import code_digests, commits, load_plugins
from nlnet.runs.folder import check_same_experiment, check_unused, claim, finished_result
from nlnet.runs.identity import weights_digest
from nlnet.runs.records import Plan, Result, Training
from nlnet.training.callbacks.checkpoint import ResumePoint, SaveLast
from nlnet.training.callbacks.failures import WatchFailures, open_a_few
from nlnet.training.callbacks.metrics_logger import MetricsLogger
from nlnet.training.callbacks.precise_bn import precise_batch_norm
from nlnet.training.datamodule import VideoData
from nlnet.training.frozen import Speed
from nlnet.training.gpu import fast_kernels
from nlnet.training.loggers import Loggers
from nlnet.training.module import VideoClassifier
from nlnet.training.processes.launch import check_shared_folder, launch
from nlnet.training.processes.stopping import saying_how_to_resume
from nlnet.training.report import announce, describe_run
from nlnet.training.scoring import write_scores
from nlnet.training.trainer import build_trainer, user_callbacks
from nlnet.weights.checkpoint import Checkpoint
from nlnet.weights.libraries import fetch
from nlnet.weights.pretrained import load_pretrained
from nlnet.weights.sharing import shared_weights

log = logging.getLogger(__name__)


def train(plan: RunPlan, sweep: Path | None = None) -> Result | None:
    """Start the run, or go on with the one in `run_dir`. `sweep` is the folder of a job's sweep."""
    options = settle(plan.options, jobs_of(sweep))
    plan = replace(plan, options=options, commits=commits(plan.plugins))
    trainer = build_trainer(options.trainer)
    check_shared_folder(options.run_dir)
    if options.run_dir:
        check_same_experiment(Path(options.run_dir), plan.record())

    catalog = list_videos(options.data, "train", plan.origin)
    if options.run_dir and finished_result(Path(options.run_dir), catalog.digests()):
        log.info("This run has finished already.")
        return announce(Path(options.run_dir))
    plan = plan.for_data(catalog)
    warn_if_scaled_below(catalog.root, options.recipe.test_size)
    open_a_few(catalog, options.data.folder_fps)
    if plan.pretrained:
        fetch(plan.pretrained)  # once, and not in each process

    label = f"{options.data.name}-{options.model.name}-{plan.model.nl}"
    with claim(options.run_dir, label, plan.record(), trainer.is_global_zero) as folder:
        describe_run(plan, catalog, trainer)
        resume = ResumePoint(folder, catalog.digests())
        with saying_how_to_resume(folder, sweep):
            launch(partial(_fit_and_test, plan, catalog, folder, resume), trainer, options.plugins)
    return announce(folder) if trainer.is_global_zero else None


def _fit_and_test(
    plan: RunPlan, catalog: Catalog, folder: Path, resume: ResumePoint, rank: int
) -> None:
    """What the process of each device does."""
    options, recipe, videos = plan.options, plan.options.recipe, len(catalog.splits["train"])
    with own_streams(options.seed):
        model = build(plan.model)
    model.class_names, model.preprocessing = catalog.class_names, plan.preprocessing
    pretrained = load_pretrained(model, plan.pretrained) if plan.pretrained else frozenset()

    # Each checkpoint records how it was trained, so that it needs no run folder.
    origin = plan.record().model_dump(exclude={"model", "protocol"})
    origin |= {"start": plan.start and plan.start.model_dump(), "videos": videos}
    origin |= plan.batch._asdict()
    record = start_training_record(catalog) if rank == 0 else dict
    module = VideoClassifier(model, plan, pretrained, lambda: origin | record())
    data = VideoData(catalog, model, options.data, plan, resume.position, module.cache)

    users = user_callbacks(options.callbacks, folder, catalog.scored)
    precise_bn = partial(precise_batch_norm, model, data, recipe.precise_bn_batches)
    watch, metrics = WatchFailures(videos, plan.batch.clips_per_pass), MetricsLogger(model)
    save = SaveLast(folder, options.checkpoint_minutes, finish=precise_bn, late=bool(users))
    speed = Speed(metrics)
    reseed = LambdaCallback(  # for the user's callbacks
        on_train_batch_start=lambda _, __, batch, index: seed_streams(module.seeds(index).callbacks)
    )
    with Loggers(plan, folder, metrics.columns, resume.steps, silent=rank > 0) as loggers:
        trainer = build_trainer(
            options.trainer,
            **plan.length(videos),
            accumulate_grad_batches=plan.batch.passes,
            limit_val_batches=None if "val" in catalog.splits else 0,
            callbacks=[resume, watch, metrics, speed, save, reseed, *users, save.last],
            logger=loggers.all,
            default_root_dir=folder,
        )
        with fast_kernels(options.trainer):
            trainer.fit(module, datamodule=data, ckpt_path=save.path if resume.steps else None)
        if trainer.global_step == 0:
            raise InputError("No training step ran. Raise trainer.limit_train_batches.")
        trainer.test(module, datamodule=data, verbose=False)
        if rank > 0:
            return

        facts = dict(plan.record()) | {"seed": options.seed, "start": plan.start}
        facts["training"] = Training(
            videos=videos,
            videos_unreadable=len(watch.failures),
            steps=trainer.global_step,
            seconds=metrics.seconds,
            clips_per_second=speed.of(trainer.global_step * recipe.batch_size),
            data_wait_share=metrics.waited / metrics.seconds,
            **plan.batch._asdict(),
        )
        result = write_scores(folder, module, catalog, facts, watch.failures)
        loggers.conclude(result)
    result.write(folder)


def evaluate(
    checkpoint: Checkpoint, options: EvaluationOptions, plugin_folders: tuple[str, ...]
) -> Result | None:
    """Score a checkpoint into a new run folder."""
    trainer = build_trainer(options.trainer)
    if options.run_dir is not None and trainer.is_global_zero:
        check_unused(Path(options.run_dir))
    plugins = load_plugins(options.plugins, plugin_folders)
    trained, views = checkpoint.trained(), options.recipe.model_dump()
    checkpoint = replace(checkpoint, preprocessing=replace(checkpoint.preprocessing, **views))
    spec = checkpoint.spec
    model: VideoModel | None = checkpoint.build()
    if trainer.world_size > 1:  # each process builds its own, since not every network pickles
        model = None
    measure(spec, options.recipe.frames, options.recipe.test_size)

    catalog = list_videos(options.data, "evaluate", checkpoint.origin)
    check_kind_of_labels(catalog, options.data, spec.multi_label)
    warn_if_scaled_below(catalog.root, options.recipe.test_size)
    weights = {} if trained else weights_digest(options.checkpoint)
    plan = Plan(
        options=options.model_dump(),
        model=spec,
        code=code_digests(spec, plugins) | shared_weights(checkpoint.origin) | weights,
        commits=commits(spec.plugins),
    )
    facts = dict(plan) | {"seed": trained and trained.options.get("seed"), "trained": trained}
    label = f"{options.data.name}-evaluation"
    with claim(options.run_dir, label, plan, trainer.is_global_zero) as folder:

        def test(rank: int) -> None:
            module = VideoClassifier(checkpoint.build() if model is None else model)
            data = VideoData(catalog, module.model, options.data)
            build_trainer(options.trainer).test(module, datamodule=data, verbose=False)
            if rank == 0:
                write_scores(folder, module, catalog, facts).write(folder)

        launch(test, trainer, plugins)
    return announce(folder) if trainer.is_global_zero else None
