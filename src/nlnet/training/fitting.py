"""What each process of a training run does: fit, test, and write the results."""

import sys
from contextlib import redirect_stdout
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from nlnet.console import LastingOutput
from nlnet.data.catalog.choose import training_record
from nlnet.data.datasets import EvaluationViews, Split, TrainingClips
from nlnet.data.samples import Catalog
from nlnet.errors import InputError
from nlnet.options.resolve import Network, describe_augmentation
from nlnet.options.schema import Options
from nlnet.runs.curves import plot_curves
from nlnet.runs.metrics import MetricsFile
from nlnet.training.callbacks.checkpoint import AtomicCheckpointIO, SaveLast
from nlnet.training.callbacks.failures import WatchFailures
from nlnet.training.callbacks.metrics_logger import MetricsLogger, Writer, metrics_columns
from nlnet.training.callbacks.precise_bn import precise_batch_norm
from nlnet.training.datamodule import VideoData
from nlnet.training.module import Learner
from nlnet.training.results import Exam, conclude, device_name, write_outcome
from nlnet.training.resuming import CheckNodesAgree, Progress
from nlnet.training.trainer import BatchPlan, build_trainer, run_length
from nlnet.weights.checkpoint import LAST_CHECKPOINT


@dataclass
class Fitting:
    options: Options
    folder: Path
    catalog: Catalog
    exam: Exam
    network: Network
    plan: BatchPlan
    progress: Progress

    def __call__(self) -> None:
        if not build_trainer(self.options.trainer).is_global_zero:
            self._fit_and_test([])
            return
        columns = metrics_columns(self.network.model)
        metrics = MetricsFile(self.folder / "metrics.csv", columns, self.progress.steps)
        if self.options.logger.name == "wandb":
            # Importing wandb takes a second.
            from nlnet.training.wandb_run import service_may_have_stopped, wandb_run

            with wandb_run(self.options, self.folder, metrics.earlier_rows) as run:
                result = self._fit_and_test([metrics.write, service_may_have_stopped()(run.log)])
                run.summary.update({k: v for k, v in result.items() if k != "options"})
        else:
            result = self._fit_and_test([metrics.write])
        conclude(self.folder, result)

    def _fit_and_test(self, writers: list[Writer]) -> dict[str, Any]:
        """The contents of result.json on the first process, and nothing on the others."""
        options, recipe, model = self.options, self.options.recipe, self.network.model
        data = self._data()
        trained = len(self.catalog.splits["train"])
        watch = WatchFailures(trained, self.plan.clips_per_pass)
        journal = MetricsLogger(model, writers)
        checkpoint = self.folder / LAST_CHECKPOINT
        precise_bn = partial(precise_batch_norm, model, data, recipe.precise_bn_batches)
        trainer = build_trainer(
            options.trainer,
            **run_length(options.trainer, recipe, trained),
            accumulate_grad_batches=self.plan.passes,
            limit_val_batches=None if data.val else 0,
            callbacks=[
                CheckNodesAgree(self.progress, self.exam.data_digests),
                watch,
                journal,
                SaveLast(checkpoint, options.checkpoint_minutes, finish=precise_bn),
            ],
            default_root_dir=self.folder,
            plugins=[AtomicCheckpointIO()],
        )
        origin = {
            "options": options.model_dump(),
            # The record looks at every training file, and only the first process writes it.
            **(training_record(self.catalog) if trainer.is_global_zero else {}),
        }
        learner = Learner(self.network, options, data.val.split if data.val else None, origin)

        resume_from = checkpoint if self.progress.steps else None
        with redirect_stdout(LastingOutput(sys.stdout)):  # for the progress bars
            trainer.fit(learner, datamodule=data, ckpt_path=resume_from)
            if trainer.global_step == 0:
                raise InputError("No training step ran. Raise trainer.limit_train_batches.")
            trainer.test(learner, datamodule=data, verbose=False)
        if not trainer.is_global_zero:
            return {}

        plot_curves(self.folder / "metrics.csv", self.folder / "curves.png")
        val = self.catalog.splits.get("val", [])
        failures = {
            "train": watch.failures,
            "val": {val[i].name: why for i, why in learner.val_scores.failures.items()},
        }
        details = {
            "seed": options.seed,
            "device": device_name(trainer.strategy.root_device),
            "training": {
                "videos": trained,
                "videos_unreadable": len(watch.failures),
                "steps": trainer.global_step,
                "seconds": journal.seconds,
                "clips_per_second": trainer.global_step * recipe.batch_size / journal.seconds,
                "data_wait_share": journal.waited / journal.seconds,
                **self.plan._asdict(),
            },
            "options": options.model_dump(),
        }
        return write_outcome(self.folder, model, self.exam, learner.scores, details, failures)

    def _data(self) -> VideoData:
        options, recipe, catalog = self.options, self.options.recipe, self.catalog
        preprocessing, step = self.network.model.preprocessing, self.network.model.spec.frame_step
        splits = {
            name: Split.of(catalog, name, catalog.class_names, options.data.folder_fps)
            for name in catalog.splits
        }
        augmentation = describe_augmentation(recipe)
        one_view = replace(preprocessing, test_clips=1, test_crops=1)
        return VideoData(
            train=TrainingClips(splits["train"], preprocessing, augmentation, options.seed, step),
            val=EvaluationViews(splits["val"], one_view, step) if "val" in splits else None,
            test=EvaluationViews(self.exam.split, preprocessing, step),
            batch_size=recipe.batch_size,
            clips_per_pass=self.plan.clips_per_pass,
            workers=options.data.workers,
            start=self.progress.position,
        )
