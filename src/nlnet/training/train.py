"""Training a network and scoring it, from the plan to the finished folder."""

import logging
from contextlib import AbstractContextManager, nullcontext
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

from pytorch_lightning import Trainer

from nlnet.data.catalog.choose import check_kind_of_labels, list_videos
from nlnet.data.catalog.stored import StoredSplit, splits_of_checkpoint
from nlnet.data.levels import with_levels
from nlnet.data.recordings import with_window
from nlnet.devices import check_batch_norm
from nlnet.errors import InputError
from nlnet.models.base import VideoModel
from nlnet.options.precision import choose_precision
from nlnet.options.resolve import RunPlan, add_videos, check_views
from nlnet.options.schema import EvaluationOptions
from nlnet.plugins import load_plugins
from nlnet.provenance.commits import commits
from nlnet.provenance.digests import code_digests, weights_digest
from nlnet.runs.folder import check_unused, claim, new_folder, write_record
from nlnet.runs.records import Record, Result
from nlnet.training.callbacks.checkpoint import ResumePoint
from nlnet.training.callbacks.failures import open_a_few
from nlnet.training.describe import announce, describe_run
from nlnet.training.fit import fit_and_test, test
from nlnet.training.pitfalls import check_evaluation, check_run
from nlnet.training.processes.launch import check_shared_folder, launch
from nlnet.training.processes.stopping import saying_how_to_resume
from nlnet.training.resuming import code_history, run_to_continue, stored_run, stored_split
from nlnet.training.trainer import build_trainer
from nlnet.weights.checkpoint import Checkpoint
from nlnet.weights.libraries import fetch

log = logging.getLogger(__name__)


def train(
    plan: RunPlan, sweep: Path | None = None, split: StoredSplit | None = None
) -> Result | None:
    """Start the run, or go on with the one in `run_dir`.

    `sweep` is the folder of a job's sweep, and `split` the one that the sweep has for the job.
    """
    run_dir = plan.options.run_dir
    check_shared_folder(run_dir)
    stored = stored_run(Path(run_dir)) if run_dir else None
    options = choose_precision(plan.options, stored)
    trainer = build_trainer(options.trainer)
    if trainer.strategy.root_device.type == "mps":
        check_batch_norm(trainer.strategy.root_device)

    splits = [split] if split else []
    if run_dir and stored:
        splits.append(stored_split(Path(run_dir), stored))
    catalog = list_videos(options.data, "train", plan.origin, splits)
    plan = replace(plan, options=options).for_data(catalog)
    if stored:
        stored = run_to_continue(stored, plan, catalog, is_first_process=trainer.is_global_zero)
    if isinstance(stored, Result):
        log.info("This run has finished already.")
        return announce(stored.folder)
    if stored:
        plan = replace(plan, model=plan.model.going_on_from(stored.model))

    # A run that has begun may finish, and a sweep has checked its jobs.
    caveats = check_run(plan, catalog, refuse=stored is None and sweep is None)
    protocol = stored.protocol if stored else None
    preprocessing = with_levels(plan.preprocessing, catalog, protocol)
    preprocessing = with_window(preprocessing, catalog, options.recipe.window, protocol)
    plan = replace(plan, preprocessing=preprocessing)
    open_a_few(catalog, options.data.folder_fps)
    if plan.pretrained:
        fetch(plan.pretrained, plan.model.arch)  # once, and not in each process

    label = "-".join([options.data.name, options.model.name, *(plan.model.kinds or ["none"])])
    folder = Path(run_dir) if run_dir else new_folder(label)
    record = plan.record(catalog)
    record.commits = commits(plan.plugins)
    record.caveats += caveats
    with _claim(folder, trainer, is_new=stored is None):
        resume = ResumePoint(folder if stored else None, record.data_digests)
        if stored:
            record.earlier_code = code_history(stored, plan.code, resume.steps)
        if trainer.is_global_zero:
            write_record(folder, record)
        describe_run(plan, catalog, trainer)
        for findings in plan.block_findings:
            log.log(logging.WARNING if findings.warnings else logging.INFO, "%s", findings)
        with saying_how_to_resume(folder, sweep):
            work = partial(fit_and_test, plan, record, catalog, folder, resume)
            launch(work, trainer, options.plugins)
    return announce(folder) if trainer.is_global_zero else None


def evaluate(
    checkpoint: Checkpoint, options: EvaluationOptions, plugin_folders: tuple[str, ...]
) -> Result | None:
    """Score a checkpoint into a new run folder."""
    trainer = build_trainer(options.trainer)
    if options.run_dir is not None and trainer.is_global_zero:
        check_unused(Path(options.run_dir))
    plugins = load_plugins(options.plugins, plugin_folders)
    trained, spec = checkpoint.record(), checkpoint.spec
    views = replace(checkpoint.preprocessing, **options.recipe.model_dump())
    if options.data.background:
        if not checkpoint.window:
            raise InputError(
                "The checkpoint does not say how long its training videos were, so it has no "
                "window for whole recordings. Set data.background=null, or train it again."
            )
        views = replace(views, window=checkpoint.window, background=options.data.background)
    checkpoint = replace(checkpoint, preprocessing=views)
    model: VideoModel | None = checkpoint.build()
    if trainer.world_size > 1:  # each process builds its own, since not every network pickles
        model = None
    check_views(spec, views)

    splits = splits_of_checkpoint(checkpoint.origin, options.checkpoint)
    catalog = list_videos(options.data, "evaluate", checkpoint.origin, splits)
    check_kind_of_labels(catalog, options.data, spec.multi_label)
    record = Record(
        options=options.model_dump(),
        model=spec,
        protocol=asdict(views),
        seed=trained.seed if trained else None,
        trained=trained,
        weights_digest=None if trained else weights_digest(options.checkpoint),
        code=code_digests(spec, plugins, {}),
        commits=commits(spec.plugins),
    )
    add_videos(record, catalog)
    caveats = check_evaluation(views.test_size, catalog, trained)
    record.caveats = list(dict.fromkeys(record.caveats + caveats))

    folder = Path(options.run_dir or "")  # only the first process writes
    if trainer.is_global_zero and not options.run_dir:
        folder = new_folder(f"{options.data.name}-evaluation")
    with _claim(folder, trainer, is_new=True):
        if trainer.is_global_zero:
            write_record(folder, record)
        launch(partial(test, checkpoint, model, options, catalog, folder, record), trainer, plugins)
    return announce(folder) if trainer.is_global_zero else None


def _claim(folder: Path, trainer: Trainer, *, is_new: bool) -> AbstractContextManager[None]:
    """Under torchrun or srun every process comes here, and the first one holds the folder."""
    return claim(folder, is_new=is_new) if trainer.is_global_zero else nullcontext()
