"""What a run prints before it trains, and once it has finished."""

import logging
from pathlib import Path

from pytorch_lightning import Trainer

from nlnet.data.samples import Catalog
from nlnet.models.x3d import X3D_NETS
from nlnet.options.objects import targets_in
from nlnet.options.resolve import RunPlan
from nlnet.runs.records import Result
from nlnet.training.datamodule import count_workers

log = logging.getLogger(__name__)

ABOUT_THE_DEFAULT = (
    "This is the default for your own videos: X-CLIP, which has seen Kinetics-400, stays frozen, "
    "and only the blocks and the head learn. Its features are extracted first, which is the slow "
    "part.\n"
    "With a GPU or thousands of videos, try recipe=finetune. For the paper's networks, set "
    "model=c2d_r18 or model=i3d_r50. See docs/training.md."
)
RANDOM_WEIGHTS = (
    "%s starts from random weights, which need a data set of Kinetics' size. For a smaller one, "
    "convert PySlowFast's checkpoint with `nlnet import` and set model.pretrained to the result."
)
MOST_CLASSES = 8  # that are printed by name


def describe_run(plan: RunPlan, catalog: Catalog, trainer: Trainer) -> None:
    log.info("Data: %s.", _data(plan, catalog))
    log.info("Model: %s", plan.model)
    if _is_the_default(plan):
        log.info(ABOUT_THE_DEFAULT)
    if plan.model.arch in ("slowfast_r50", *X3D_NETS) and not plan.pretrained:
        log.warning(RANDOM_WEIGHTS, plan.model.arch)
    log.info("Clips: %s.", _clips(plan))
    log.info("Augmentation: %s.", _augmentation(plan))
    log.info("Recipe: %s. %s.", plan.options.recipe.name, _batch(plan, trainer))
    workers = _count(count_workers(plan.options.data.workers, trainer), "loader worker")
    log.info("Precision %s, %s for each device.", trainer.precision, workers)


def _data(plan: RunPlan, catalog: Catalog) -> str:
    names = catalog.class_names
    classes = ", ".join(names[:MOST_CLASSES])
    if len(names) > MOST_CLASSES:
        classes += ", …"
    sizes = ", ".join(f"{len(videos)} {split}" for split, videos in catalog.splits.items())
    return f"{plan.options.data.name}, {len(names)} classes ({classes}); {sizes} videos"


def _is_the_default(plan: RunPlan) -> bool:
    model, recipe = plan.options.model, plan.options.recipe
    is_frozen = bool(plan.pretrained and recipe.train_from == "head" and recipe.clips_per_video)
    return model.name == "xclip" and recipe.name == "frozen" and is_frozen and not plan.origin


def _clips(plan: RunPlan) -> str:
    clip, side = plan.preprocessing, plan.options.recipe.crop
    if clip.sampling == "uniform":
        spacing = "spread over each video"
    elif clip.fps is None:
        spacing = f"{_count(clip.stride, 'frame')} apart"
    else:
        spacing = f"{_count(clip.stride, 'frame')} apart at {clip.fps:g} fps"
    if clip.sampling == "pairs":
        spacing = f"in pairs that are spread over each video, each {spacing}"
    frames = _count(clip.frames, "frame")
    return f"{frames} of {side}×{side} pixels, {spacing} (recipe.sampling={clip.sampling})"


def _augmentation(plan: RunPlan) -> str:
    recipe = plan.options.recipe
    shortest, longest = recipe.short_side
    steps = []
    if plan.preprocessing.whole_frame:
        steps.append("each frame stretched to a square")
    if plan.preprocessing.whole_frame and longest == recipe.crop:
        steps.append("no crop")
    else:
        length = f"{shortest}" if shortest == longest else f"between {shortest} and {longest}"
        steps.append(f"short side scaled to {length} pixels, random crop")
    steps.append("mirroring" if recipe.flip else "no mirroring")
    jitter = recipe.colour_jitter
    steps.append(f"colour jitter {jitter:g}" if jitter else "no colour jitter")
    for target in targets_in([recipe.transforms, recipe.batch_transforms]):
        steps.append(target.rpartition(".")[2])
    if recipe.clips_per_video:
        steps.append(f"{_count(recipe.clips_per_video, 'fixed clip')} of each video")
    return ", ".join(steps)


def _batch(plan: RunPlan, trainer: Trainer) -> str:
    batch, device = plan.batch, trainer.strategy.root_device.type
    text = f"Each step trains on {_count(plan.options.recipe.batch_size, 'clip')}"
    text += f", on {_count(batch.devices, f'{device.upper()} device')}"
    if batch.devices > 1 or batch.passes > 1:
        text += f", in micro-batches of {batch.clips_per_pass}"
    return text


def _count(number: int, noun: str) -> str:
    return f"1 {noun}" if number == 1 else f"{number} {noun}s"


def announce(folder: Path) -> Result | None:
    result = Result.read(folder)
    log.info("%s\nRun folder: %s", result, folder)
    return result
