"""`nlnet summary`: a network's shapes, parameters and multiply-adds."""

import argparse
from dataclasses import replace
from itertools import groupby
from typing import TYPE_CHECKING

from nlnet.cli.arguments import add_config_arguments
from nlnet.console import format_table

if TYPE_CHECKING:
    from nlnet.models.build import Layer

# So that a summary needs no download.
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
    parser = argparse.ArgumentParser(
        prog="nlnet summary",
        description="Print the output shapes, parameters and multiply-adds of the network that "
        "`nlnet train` would build, for one training clip.",
        epilog="Example: nlnet summary data=kinetics400 model=i3d_r50 model.nl=dot_product",
    )
    add_config_arguments(parser, "as for `nlnet train`")
    given = parser.parse_intermixed_args(arguments)

    from nlnet.data.catalog.choose import list_videos
    from nlnet.options.compose import compose_options, plugin_folders
    from nlnet.options.resolve import measure, resolve

    options = compose_options(given.overrides, given.config_dir)
    plan = resolve(options, plugin_folders(given.config_dir))
    spec = replace(plan.model, num_classes=_CLASSES.get(options.data.name, plan.model.num_classes))
    if options.data.root is not None:
        spec = plan.for_data(list_videos(options.data, "check")).model
    frames, crop = plan.preprocessing.frames, options.recipe.crop
    layers = measure(spec, frames, crop)

    print(f"Model: {spec}")
    print(
        f"Input: {frames}×{crop}×{crop} (recipe {options.recipe.name}), {spec.num_classes} classes."
    )
    rows = [_row(list(run)) for _, run in groupby(layers, key=_stage)]
    total = ["total", "", *_row(layers)[2:]]
    print(
        "",
        format_table([["layer", "output", "parameters", "multiply-adds"], *rows, total]),
        sep="\n",
    )


def _stage(layer: "Layer") -> str:
    """Residual blocks share a row until a non-local block or the next stage comes."""
    return layer.name if layer.name.startswith("non_local.") else layer.name.partition(".")[0]


def _row(layers: "list[Layer]") -> list[object]:
    first, last = layers[0], layers[-1]
    return [
        first.name if first is last else f"{first.name} to {last.name}",
        "×".join(map(str, last.shape)),
        sum(layer.parameters for layer in layers),
        sum(layer.multiply_adds for layer in layers),
    ]
