"""`nlnet evaluate`: score a checkpoint."""

import argparse
from dataclasses import asdict
from typing import Any

from nlnet.cli.arguments import add_config_arguments
from nlnet.errors import InputError

_EXAMPLES = """examples:
  nlnet evaluate runs/mine/checkpoints/last.ckpt
  nlnet evaluate runs/mine data=folder data.root=more_videos/ recipe.test_clips=10"""


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(
        prog="nlnet evaluate",
        description="Score a checkpoint, by default on the videos and views that its run scored.",
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("checkpoint", help="a checkpoint file or a run folder")
    add_config_arguments(
        parser, "data, data.*, trainer.*, run_dir, and the recipe's clip and test options"
    )
    given = parser.parse_intermixed_args(arguments)

    from nlnet.options.compose import compose_values, key_of
    from nlnet.options.schema import parse, unknown_option
    from nlnet.training.evaluation import EvaluationOptions, Protocol, evaluate
    from nlnet.weights.checkpoint import read_checkpoint

    checkpoint = read_checkpoint(given.checkpoint)
    composed = compose_values(given.overrides, given.config_dir)
    keys = list(map(key_of, given.overrides))
    valid = ["data", "run_dir", *(f"recipe.{key}" for key in Protocol.model_fields)]
    for key in keys:
        if key not in valid and not key.startswith(("data.", "trainer.")):
            raise InputError(unknown_option("", key, [*valid, "data.*", "trainer.*"]))

    def typed(section: str) -> dict[str, Any]:
        """The values of a section that the command line sets."""
        return {k: v for k, v in composed[section].items() if f"{section}.{k}" in keys}

    if "data" in keys:
        data = composed["data"]
    elif "options" in checkpoint.origin:
        data = checkpoint.origin["options"]["data"] | {"workers": None} | typed("data")
    else:
        raise InputError(
            f"{given.checkpoint} was not trained here, so it names no data. "
            "Add some, such as data=folder data.root=videos/."
        )
    stored = {
        k: v for k, v in asdict(checkpoint.preprocessing).items() if k in Protocol.model_fields
    }
    values = {
        "checkpoint": given.checkpoint,
        "run_dir": composed["run_dir"],
        "data": data,
        "recipe": stored | typed("recipe"),
        "trainer": composed["trainer"],
    }
    evaluate(checkpoint, parse(EvaluationOptions, values))
