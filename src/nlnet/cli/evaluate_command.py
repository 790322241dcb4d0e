"""`nlnet evaluate`: score a checkpoint."""

from nlnet.cli.arguments import add_checkpoint, add_config_arguments, importing, parser_for

_ABOUT = """Score a trained network, and write its predictions to a new run folder.
With no options, this repeats the run's own score: the same videos, clips and crops."""
_EXAMPLES = """common options:
  data=folder data.root=DIR   score other videos, which have a folder for each class
  data.score_on=val           score this split: val, test or train
  recipe.test_clips=10        average this many clips of each video
  recipe.test_crops=3         and 1 or 3 crops of each clip
  run_dir=DIR                 write the results here

examples:
  nlnet evaluate runs/mine
  nlnet evaluate runs/mine data=folder data.root=more_videos/ recipe.test_clips=10"""


def main(arguments: list[str]) -> None:
    parser = parser_for("evaluate", _ABOUT, _EXAMPLES)
    add_checkpoint(parser)
    views = "frames, stride, fps, sampling, test_size, test_clips and test_crops"
    add_config_arguments(parser, f"data, data.*, trainer.*, run_dir, and the recipe's {views}")
    given = parser.parse_intermixed_args(arguments)

    with importing():
        from nlnet.api import evaluate
        from nlnet.options.compose import check_evaluation_keys

        check_evaluation_keys(given.overrides)  # so that a misspelt option does not wait for torch
        import nlnet.training.train  # noqa: F401

    overrides = list(given.overrides)
    if given.plugins:
        overrides.append(f"plugins={given.plugins}")
    evaluate(given.checkpoint, *overrides, config_dir=given.config_dir)
