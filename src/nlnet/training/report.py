"""What a run prints before it trains, and once it has finished."""

import logging
from pathlib import Path

from pytorch_lightning import Trainer

from nlnet.data.samples import Catalog
from nlnet.models.resnet import TOTAL_STRIDE
from nlnet.models.spec import RESNETS
from nlnet.options.objects import targets_in
from nlnet.options.resolve import RunPlan
from nlnet.runs.records import Result
from nlnet.training.datamodule import count_workers

log = logging.getLogger(__name__)

ABOUT_THE_DEFAULT = (
    "This is the default for your own videos: DINOv2 stays frozen, and only the blocks and the "
    "head learn. Its features are kept, so the first epochs are the slow ones.\n"
    "With a GPU or thousands of videos, try recipe=finetune. For the paper's networks, set "
    "model=c2d_r18 or model=i3d_r50. See docs/training.md."
)


def describe_run(plan: RunPlan, catalog: Catalog, trainer: Trainer) -> None:
    options, recipe, names = plan.options, plan.options.recipe, catalog.class_names
    classes = ", ".join(names[:8]) + (", …" if len(names) > 8 else "")
    sizes = ", ".join(f"{len(videos)} {name}" for name, videos in catalog.splits.items())
    log.info("Data: %s, %d classes (%s); %s videos.", options.data.name, len(names), classes, sizes)
    log.info("Model: %s", plan.model)
    is_frozen = plan.pretrained and recipe.train_from == "head" and recipe.clips_per_video
    if (options.model.name, recipe.name) == ("dinov2", "frozen") and is_frozen:
        log.info(ABOUT_THE_DEFAULT)
    clip = plan.preprocessing
    spacing = f"at stride {clip.stride}" if clip.sampling == "dense" else "spread over each video"
    log.info("Clips: %d frames %s (recipe.sampling=%s).", clip.frames, spacing, clip.sampling)
    changes = ["short side {} to {}".format(*recipe.short_side), f"random crop of {recipe.crop}"]
    if clip.whole_frame:
        is_cropped = recipe.short_side[1] > recipe.crop
        changes = ["whole frames, stretched to a square", *(changes if is_cropped else ["no crop"])]
    changes.append("mirroring" if recipe.flip else "no mirroring")
    jitter, own = recipe.colour_jitter, targets_in([recipe.transforms, recipe.batch_transforms])
    changes.append(f"colour jitter {jitter:g}" if jitter else "no colour jitter")
    changes += [target.rpartition(".")[2] for target in own]
    changes += [f"{recipe.clips_per_video} fixed clips a video"] if recipe.clips_per_video else []
    log.info("Augmentation: %s.", ", ".join(changes))
    log.info(
        "Recipe: %s. Batch of %d = %d %s device(s) × %d clip(s) × %d micro-batch(es). "
        "Precision %s, %d loader worker(s) a device.",
        *(recipe.name, recipe.batch_size, plan.batch.devices, trainer.strategy.root_device.type),
        *(*plan.batch[1:], trainer.precision, count_workers(options.data.workers, trainer)),
    )
    is_new_resnet = plan.model.arch in RESNETS and not plan.pretrained
    if is_new_resnet and recipe.crop <= TOTAL_STRIDE < clip.test_size:
        log.warning(
            "On crops of %d, res5 has one position, so only the middle of its kernels is trained. "
            "Test views of %d use the untrained rest, and may score no better than chance. "
            "Set recipe.test_size=%d, or raise recipe.crop above %d.",
            *(recipe.crop, clip.test_size, recipe.crop, TOTAL_STRIDE),
        )


def announce(folder: Path) -> Result | None:
    result = Result.read(folder)
    log.info("%s\nRun folder: %s", result, folder)
    return result
