"""`nlnet evaluate`: score a checkpoint."""

from nlnet.cli.arguments import add_checkpoint, add_config_arguments, importing, parser_for

_EXAMPLES = """examples:
  nlnet evaluate runs/mine/checkpoints/last.ckpt
  nlnet evaluate runs/mine data=folder data.root=more_videos/ recipe.test_clips=10"""


def main(arguments: list[str]) -> None:
    description = "Score a checkpoint, by default on the videos and views that its run scored."
    parser = parser_for("evaluate", description, _EXAMPLES)
    add_checkpoint(parser)
    views = "frames, stride, fps, sampling, test_size, test_clips and test_crops"
    add_config_arguments(parser, f"data, data.*, trainer.*, run_dir, and the recipe's {views}")
    given = parser.parse_intermixed_args(arguments)

    with importing():
        from nlnet.api import evaluate
        from nlnet.options.compose import check_evaluation

        if given.overrides:  # so that a misspelt option does not wait for torch
            check_evaluation(given.overrides, given.config_dir)
        import nlnet.training.train  # noqa: F401

    plugins = [f"plugins={given.plugins}"] if given.plugins else []
    evaluate(given.checkpoint, *given.overrides, *plugins, config_dir=given.config_dir)
