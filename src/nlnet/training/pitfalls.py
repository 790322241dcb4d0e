"""Options that would spoil a score.

A new run is refused. One that has begun, perhaps under an earlier release, ends with a caveat.
"""

from contextlib import suppress
from typing import Any, NamedTuple

from pytorch_lightning import callbacks
from pytorch_lightning.callbacks import Callback, ModelCheckpoint

from nlnet.data.prepare.record import prepared_size
from nlnet.data.samples import Catalog, names_of
from nlnet.data.video import open_video
from nlnet.errors import InputError, VideoError
from nlnet.models.resnet import TOTAL_STRIDE
from nlnet.models.spec import RESNETS
from nlnet.options.resolve import RunPlan, callbacks_on_val
from nlnet.runs.records import Record

SIZE_CHECKS = 8  # videos that are opened to see whether a copy was scaled down
SET_THE_BATCH = "Set recipe.batch_size and recipe.clips_per_device instead."
SET_THE_LAYERS = "Set recipe.train_from and recipe.new_lr_factor instead."
# Lightning's callbacks that take over what a run plans and records, and what to do instead.
TAKE_OVER = {
    callbacks.GradientAccumulationScheduler: SET_THE_BATCH,
    callbacks.BatchSizeFinder: SET_THE_BATCH,
    callbacks.BackboneFinetuning: SET_THE_LAYERS,
    callbacks.LearningRateFinder: "Try several rates with `nlnet sweep --tune recipe.lr=…`.",
}


class Pitfall(NamedTuple):
    problem: str
    remedy: str | None  # None if it is never refused


def refuse_takeover(name: str, callback: Callback) -> None:
    for kind, remedy in TAKE_OVER.items():
        if isinstance(callback, kind):
            raise InputError(f"callbacks.{name} would change the recipe as it runs. {remedy}")


class KeepSchedule(Callback):
    """Stops a run when any callback before it changes the batch or adds to the optimiser."""

    def __init__(self, passes: int) -> None:
        self.passes = passes

    def on_train_batch_start(self, trainer: Any, *_: Any) -> None:
        if trainer.accumulate_grad_batches != self.passes:
            raise InputError(
                "A callback changes accumulate_grad_batches, which would spoil the schedule and "
                f"the recorded batch. {SET_THE_BATCH}"
            )
        schedule = trainer.lr_scheduler_configs[0].scheduler
        if len(schedule.optimizer.param_groups) != len(schedule.base_lrs):
            raise InputError(
                f"A callback adds parameters that the schedule does not cover. {SET_THE_LAYERS}"
            )


def check_run(plan: RunPlan, catalog: Catalog, *, refuse: bool) -> list[str]:
    """Returns the caveats of the run's score."""
    if not catalog.has_score:
        return []
    pitfalls = _choices_by_scored_videos(plan, catalog)
    pitfalls += _small_copy(catalog, plan.preprocessing.test_size)
    pitfalls += _untrained_kernels(plan)
    return _as_caveats(pitfalls, refuse=refuse)


def check_evaluation(test_size: int, catalog: Catalog, trained: Record | None) -> list[str]:
    """Returns the score's caveats. Repeating the test of the `trained` run is never refused."""
    pitfalls = _small_copy(catalog, test_size)
    if trained and catalog.is_split_kept and trained.protocol["test_size"] == test_size:
        is_same_split = trained.protocol.get("split") == catalog.scored
        inherited = trained.caveats if is_same_split else []
        return inherited + _as_caveats(pitfalls, refuse=False)
    return _as_caveats(pitfalls, refuse=True)


def _as_caveats(pitfalls: list[Pitfall], *, refuse: bool) -> list[str]:
    for problem, remedy in pitfalls:
        if refuse and remedy:
            raise InputError(f"{problem} {remedy}")
    return [pitfall.problem for pitfall in pitfalls]


def _choices_by_scored_videos(plan: RunPlan, catalog: Catalog) -> list[Pitfall]:
    if catalog.scored != "val":
        return []
    pitfalls = []
    for name, callback in callbacks_on_val(plan.options).items():
        if isinstance(callback, ModelCheckpoint):  # The run itself scores its last checkpoint.
            problem = (
                f"callbacks.{name} picks checkpoints by the scored videos, so the scores of those "
                "checkpoints are too high."
            )
            pitfalls.append(Pitfall(problem, None))
            continue
        problem = f"callbacks.{name} chooses by the videos that give the score, which flatters it."
        remedy = "Give a test split too. If this score is only for tuning, add data.score_on=val."
        is_accepted = plan.options.data.score_on == "val" or plan.options.data.tuning
        pitfalls.append(Pitfall(problem, None if is_accepted else remedy))
    return pitfalls


def _small_copy(catalog: Catalog, test_size: int) -> list[Pitfall]:
    size = prepared_size(catalog.root)
    if size is None or size >= test_size or not _any_reaches(catalog, size):
        return []
    problem = (
        f"The videos were prepared with --size {size}, below recipe.test_size={test_size}, so "
        "they have lost detail."
    )
    remedy = (
        f"Prepare another copy with --size {test_size + test_size % 2}, or set "
        f"recipe.test_size={size}."
    )
    return [Pitfall(problem, remedy)]


def _any_reaches(catalog: Catalog, size: int) -> bool:
    """A video with a shorter side than this was copied at its full size, and lost nothing."""
    names = names_of(catalog.splits[catalog.scored])
    for name in names[:: len(names) // SIZE_CHECKS + 1]:
        with suppress(VideoError), open_video(catalog.root / name) as video:
            if min(video.height, video.width) >= size:
                return True
    return False


def _untrained_kernels(plan: RunPlan) -> list[Pitfall]:
    crop, test_size = plan.options.recipe.crop, plan.preprocessing.test_size
    is_new_resnet = plan.model.arch in RESNETS and not plan.pretrained
    if not (is_new_resnet and crop <= TOTAL_STRIDE < test_size):
        return []
    problem = (
        f"On crops of {crop}, res5 has one position, so only the middle of its kernels is trained. "
        f"Test views of {test_size} use the untrained rest, and may score no better than chance."
    )
    remedy = f"Set recipe.test_size={crop}, or raise recipe.crop above {TOTAL_STRIDE}."
    return [Pitfall(problem, remedy)]
