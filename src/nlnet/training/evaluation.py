"""Scoring a checkpoint, on the data that its run scored or on other data."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from nlnet.data.catalog.choose import list_videos
from nlnet.data.datasets import EvaluationViews
from nlnet.errors import InputError
from nlnet.models.resnet import VideoResNet
from nlnet.options.resolve import measure
from nlnet.options.schema import Count, DataOptions, LocalPath, Positive, Section
from nlnet.runs.folder import check_unused, claim
from nlnet.training.datamodule import VideoData
from nlnet.training.module import Scorer
from nlnet.training.processes.launch import launch
from nlnet.training.results import Exam, conclude, device_name, write_outcome
from nlnet.training.trainer import build_trainer
from nlnet.weights.checkpoint import Checkpoint


class Protocol(Section):
    """The options of a recipe that still matter once a model is trained."""

    frames: Count
    stride: Count
    fps: Positive | None
    test_size: Count
    test_clips: Count
    test_crops: Literal[1, 3]


class EvaluationOptions(Section):
    checkpoint: LocalPath
    run_dir: LocalPath | None
    data: DataOptions
    recipe: Protocol
    trainer: dict[str, Any]


def evaluate(checkpoint: Checkpoint, options: EvaluationOptions) -> None:
    trainer = build_trainer(options.trainer)
    if options.run_dir is not None and trainer.is_global_zero:
        check_unused(Path(options.run_dir))
    model = checkpoint.build()
    model.preprocessing = replace(checkpoint.preprocessing, **options.recipe.model_dump())
    measure(model.spec, options.recipe.frames, options.recipe.test_size)

    catalog = list_videos(options.data, "evaluate", checkpoint.origin)
    if catalog.multi_label != model.spec.multi_label:
        raise InputError(
            f"One of the checkpoint and data={options.data.name} has several labels a video and "
            "the other has one. Evaluate on the kind of data that the model was trained on."
        )
    exam = Exam.of(catalog, options.data, model.class_names)

    seed = checkpoint.origin.get("options", {}).get("seed")
    label = f"{options.data.name}-evaluation"
    with claim(options.run_dir, label, options.model_dump(), trainer.is_global_zero) as folder:
        launch(EvaluationJob(options, folder, model, exam, seed), trainer)


@dataclass
class EvaluationJob:
    options: EvaluationOptions
    folder: Path
    model: VideoResNet
    exam: Exam
    seed: int | None  # of the run that made the checkpoint

    def __call__(self) -> None:
        views = EvaluationViews(
            self.exam.split, self.model.preprocessing, self.model.spec.frame_step
        )
        data = VideoData(test=views, workers=self.options.data.workers)
        scorer = Scorer(self.model)
        trainer = build_trainer(self.options.trainer)
        trainer.test(scorer, datamodule=data, verbose=False)
        if trainer.is_global_zero:
            details = {
                "seed": self.seed,
                "device": device_name(trainer.strategy.root_device),
                "training": None,
                "options": self.options.model_dump(),
            }
            result = write_outcome(self.folder, self.model, self.exam, scorer.scores, details, {})
            conclude(self.folder, result)
