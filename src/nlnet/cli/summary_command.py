"""`nlnet summary`: a network's shapes, parameters and multiply-adds."""

from dataclasses import replace
from itertools import groupby
from typing import TYPE_CHECKING

from nlnet.cli.arguments import add_config_arguments, parser_for
from nlnet.console import format_table

if TYPE_CHECKING:
    from nlnet.models.build import Layer

_ABOUT = """Print the output shapes, parameters and multiply-adds of the network that
`nlnet train` would build, for one training clip."""
_EXAMPLE = "Example: nlnet summary data=kinetics400 model=i3d_r50 model.nl=dot_product"
# So that a summary needs no download.
_CLASSES = {"builtin": 2, "charades": 157, "hmdb51": 51, "ssv2": 174, "ucf101": 101}
_CLASSES |= {f"kinetics{classes}": classes for classes in (400, 600, 700)}


def main(arguments: list[str]) -> None:
    parser = parser_for("summary", _ABOUT, _EXAMPLE)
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

    rows = [_row(list(run)) for _, run in groupby(layers, key=_stage)]
    total = ["total", "", *_row(layers)[2:]]
    clip = f"{frames}×{crop}×{crop} (recipe {options.recipe.name})"
    print(f"Model: {spec}\nInput: {clip}, {spec.num_classes} classes.\n")
    print(format_table([["layer", "output", "parameters", "multiply-adds"], *rows, total]))


def _stage(layer: "Layer") -> str:
    """Residual blocks share a row until a non-local block or the next stage comes."""
    return layer.name if layer.name.startswith("non_local.") else layer.name.partition(".")[0]


def _row(layers: "list[Layer]") -> list[object]:
    first, last = layers[0], layers[-1]
    name = first.name if first is last else f"{first.name} to {last.name}"
    costs = sum(each.parameters for each in layers), sum(each.multiply_adds for each in layers)
    return [name, "×".join(map(str, last.shape)), *costs]
