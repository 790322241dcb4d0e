"""`nlnet explain`: what a network's blocks do, and whether it uses the order of frames."""

import os
from dataclasses import replace
from pathlib import Path

from nlnet.cli import using
from nlnet.cli.arguments import add_config_arguments, importing
from nlnet.container import limit_threads
from nlnet.errors import InputError
from nlnet.files import check_output, save_output

_ABOUT = """Score a run's held-out videos again with each block switched off, with its weights made
uniform and with its reach cut to the frame, and with the frames reversed and shuffled."""
_EXAMPLES = """examples:
  nlnet explain runs/mine
  nlnet explain runs/mine data=folder data.root=more_videos/ --out more.pdf

With several blocks, each is changed alone and then all together. Intervals are paired by video,
and cover the choice of test groups but not of the seed. A block's frame is one time step of its
input, into which earlier layers may have pooled several video frames. That pooling is also why a
C2D can lose from a shuffle. Pairs of frames are shuffled whole.

The second table gives each block's means over the test views and random queries:
  share of output   ‖z − x‖ / ‖z‖, for the block's input x and output z
  entropy           of a query's weights: 1 if they are uniform, 0 if all is on one position
  queries differ    the total variation distance of two queries' weights: 0 if equal, 1 if disjoint
  on other frames   the share of a query's weight outside its own frame, beside that share if the
                    weights were uniform"""


def main(arguments: list[str]) -> None:
    parser = using.parser_for("explain", _ABOUT, _EXAMPLES)
    add_config_arguments(parser, "data, data.*, and the recipe's clip and test options")
    add = parser.add_argument
    where = "a .png or .pdf, and a .csv beside it (default: explain.png in the run folder)"
    add("--out", type=os.path.expanduser, metavar="FILE", help=where)
    add("--overwrite", action="store_true", help="replace those two files if they exist")
    using.add_device(parser)
    given = parser.parse_intermixed_args(arguments)

    from nlnet.options.compose import compose_evaluation, key_of, plugin_folders

    for key in map(key_of, given.overrides):
        if key.partition(".")[0] not in ("data", "recipe", "plugins"):
            raise InputError(
                f"nlnet explain takes no {key}. Choose from data, data.*, the recipe's clip and "
                "test options, --out and --device."
            )

    with importing():
        from nlnet.inference import explain_report as report
        from nlnet.inference.explain import explain
        from nlnet.inference.predictor import Predictor
        from nlnet.options.resolve import check_views
        from nlnet.plugins import load_plugins
        from nlnet.weights.checkpoint import read_checkpoint

    limit_threads()
    stored = read_checkpoint(given.checkpoint)
    options = compose_evaluation(
        given.checkpoint, stored.to_dict(), given.overrides, given.config_dir
    )
    picture = Path(given.out or _default_picture(Path(given.checkpoint).expanduser()))
    check_output(picture, "--out", [".png", ".pdf"], overwrite=given.overwrite)
    table = picture.with_suffix(".csv")
    lists = [getattr(options.data, key, None) for key in ("list", "train", "val", "test")]
    check_output(table, "--out", [], inputs=filter(None, lists), overwrite=given.overwrite)

    load_plugins([*given.plugins, *options.plugins], plugin_folders(given.config_dir))
    model = Predictor(stored, device=given.device).model
    views = replace(model.preprocessing, **options.recipe.model_dump())
    if views != model.preprocessing:
        check_views(model.spec, views)
        model.preprocessing = views
    explanation = explain(model, options.data, stored.origin)

    using.say(report.as_text(explanation))
    save_output(table, report.as_table(explanation))
    save_output(picture, report.as_picture(explanation, picture.suffix[1:].lower()))
    using.say(f"\nWrote {table} and {picture}.")


def _default_picture(checkpoint: Path) -> Path:
    if checkpoint.is_dir():
        return checkpoint / "explain.png"
    if not checkpoint.exists():  # it is on Hugging Face
        return Path("explain.png")
    return checkpoint.with_name(f"{checkpoint.stem}-explain.png")
