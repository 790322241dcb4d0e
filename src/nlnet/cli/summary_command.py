"""`nlnet summary`: a network's shapes, parameters and multiply-adds."""

import os
import re
from dataclasses import replace
from itertools import groupby
from typing import TYPE_CHECKING

from nlnet.cli.arguments import add_config_arguments, add_plugins, importing, parser_for
from nlnet.console import format_table
from nlnet.errors import InputError

if TYPE_CHECKING:
    from nlnet.models.build import Layer

_ABOUT = """Print the output shapes, parameters and multiply-adds of the network that
`nlnet train` would build, or of a trained one, for one training clip."""
_EXAMPLES = """examples:
  nlnet summary model=i3d_r50 recipe=kinetics_32x2 model.nl=dot_product
  nlnet summary data=folder data.root=videos/    # the default network for your videos
  nlnet summary runs/mine                        # a trained network"""
# The number of classes, so that a summary needs no download.
_CLASSES = {
    "builtin": 2,
    "charades": 157,
    "hmdb51": 51,
    "kinetics400": 400,
    "kinetics600": 600,
    "kinetics700": 700,
    "ssv2": 174,
    "ucf101": 101,
}


def main(arguments: list[str]) -> None:
    parser = parser_for("summary", _ABOUT, _EXAMPLES)
    add_config_arguments(parser, "options as for `nlnet train`, or one run folder or checkpoint")
    add_plugins(parser)
    given = parser.parse_intermixed_args(arguments)
    named = [word for word in given.overrides if _names_a_network(word)]
    if named and len(given.overrides) > 1:
        raise InputError(
            f"{named[0]} is not an option. Write key=value, or give a trained network alone. "
            "To change one, use model=checkpoint model.pretrained=CKPT."
        )

    with importing():
        from nlnet.data.catalog.choose import list_videos
        from nlnet.options.compose import compose_options, plugin_folders
        from nlnet.options.resolve import measure, resolve
        from nlnet.plugins import load_plugins
        from nlnet.weights.checkpoint import load_model

    load_plugins(given.plugins, plugin_folders(given.config_dir))
    if named:
        model = load_model(named[0])
        spec, frames, source = model.spec, model.preprocessing.frames, "from the checkpoint"
        crop = spec.train_crop or model.preprocessing.test_size
    else:
        options = compose_options(given.overrides, given.config_dir)
        plan = resolve(options, plugin_folders(given.config_dir))
        classes = _CLASSES.get(options.data.name, plan.model.num_classes)
        spec = replace(plan.model, num_classes=classes)
        if options.data.root is not None:
            # Only the classes matter here, and finding groups would decode the videos.
            data = options.data.model_copy(update={"group": "none", "group_pattern": None})
            spec = plan.for_data(list_videos(data, "check")).model
        frames, crop = plan.preprocessing.frames, options.recipe.crop
        source = f"recipe {options.recipe.name}"
    layers = measure(spec, frames, crop)

    rows = [_row(list(run)) for _, run in groupby(layers, key=_stage)]
    total = ["total", "", *_row(layers)[2:]]
    clip = f"{frames}×{crop}×{crop} ({source})"
    print(f"Model: {spec}\nInput: {clip}, {spec.num_classes} classes.\n")
    print(format_table([["layer", "output", "parameters", "multiply-adds"], *rows, total]))


def _names_a_network(word: str) -> bool:
    """As opposed to key=value, or Hydra's ~key. A sweep's folders have = in their names too."""
    is_option = "=" in word or re.match(r"~\w", word)
    return os.path.exists(word) or not is_option


def _stage(layer: "Layer") -> str:
    """Residual blocks share a row until a non-local block or the next stage comes."""
    return layer.name if layer.name.startswith("non_local.") else layer.name.partition(".")[0]


def _row(layers: "list[Layer]") -> list[object]:
    first, last = layers[0], layers[-1]
    name = first.name if first is last else f"{first.name} to {last.name}"
    costs = sum(each.parameters for each in layers), sum(each.multiply_adds for each in layers)
    return [name, "×".join(map(str, last.shape)), *costs]
