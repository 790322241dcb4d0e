"""Training a network and scoring it, from the plan to the finished folder."""

import logging
from dataclasses import replace
from functools import partial
from pathlib import Path

from nlnet.data.catalog.choose import check_kind_of_labels, list_videos
from nlnet.data.prepare.record import warn_if_scaled_below
from nlnet.models.base import VideoModel
from nlnet.options.resolve import RunPlan, measure
from nlnet.options.schema import EvaluationOptions
from nlnet.options.settle import jobs_of, settle
from nlnet.plugins import code_digests, commits, load_plugins
from nlnet.runs.folder import check_same_experiment, check_unused, claim, finished_result
from nlnet.runs.identity import weights_digest
from nlnet.runs.records import Plan, Result
from nlnet.training.callbacks.checkpoint import ResumePoint
from nlnet.training.callbacks.failures import open_a_few
from nlnet.training.fit import fit_and_test, test
from nlnet.training.processes.launch import check_shared_folder, launch
from nlnet.training.processes.stopping import saying_how_to_resume
from nlnet.training.report import announce, describe_run
from nlnet.training.trainer import build_trainer
from nlnet.weights.checkpoint import Checkpoint
from nlnet.weights.libraries import fetch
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
            launch(partial(fit_and_test, plan, catalog, folder, resume), trainer, options.plugins)
    return announce(folder) if trainer.is_global_zero else None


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
        launch(partial(test, checkpoint, model, options, catalog, folder, facts), trainer, plugins)
    return announce(folder) if trainer.is_global_zero else None
