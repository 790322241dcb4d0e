"""`nlnet summary`: a network's shapes, parameters and multiply-adds."""

import argparse
from dataclasses import replace
from itertools import groupby
from typing import TYPE_CHECKING

from nlnet.cli.arguments import add_config_arguments
from nlnet.console import format_table

if TYPE_CHECKING:
    from nlnet.models.summary import Layer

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
    from nlnet.options import resolve as network
    from nlnet.options.compose import compose_values
    from nlnet.options.schema import Options, parse

    options = parse(Options, compose_values(given.overrides, given.config_dir))
    start = network.starting_checkpoint(options)
    spec = network.describe_model(options, start)
    if options.data.root is not None:
        spec = replace(spec, num_classes=len(list_videos(options.data, "check").class_names))
    else:
        spec = replace(spec, num_classes=_CLASSES.get(options.data.name, spec.num_classes))
    frames, crop = network.describe_preprocessing(options, start).frames, options.recipe.crop
    layers = network.measure(spec, frames, crop)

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
    return layer.name.partition(".")[0] if layer.name.startswith("res") else layer.name


def _row(layers: "list[Layer]") -> list[object]:
    first, last = layers[0], layers[-1]
    return [
        first.name if first is last else f"{first.name} to {last.name}",
        "×".join(map(str, last.shape)),
        sum(layer.parameters for layer in layers),
        sum(layer.multiply_adds for layer in layers),
    ]
