"""A new option or a new release must not turn an old run into another experiment."""

from pathlib import Path

import pytest
import torch
import yaml

from nlnet.nn import block
from nlnet.nn.equations import KINDS
from nlnet.options.compose import compose_options
from nlnet.options.resolve import resolve
from nlnet.options.settle import settle
from nlnet.runs.identity import INCIDENTAL, LATER_OPTIONS, experiment

RELEASED = Path(__file__).parents[1] / "released/0.2.0/finished/config.yaml"


def dotted(options):
    sections = {key: value for key, value in options.items() if value and isinstance(value, dict)}
    flat = {f"{name}.{k}": v for name, section in sections.items() for k, v in section.items()}
    return flat | {key: value for key, value in options.items() if key not in sections}


def test_each_later_option_says_which_value_is_the_earlier_behaviour():
    then, now = (
        dotted(yaml.safe_load(RELEASED.read_text())),
        dotted(settle(compose_options([]), {}).model_dump()),
    )
    later = {key: value for key, value in now.items() if key not in then and key not in INCIDENTAL}
    assert later == LATER_OPTIONS


def test_a_later_option_counts_once_it_is_set():
    plain, smooth = (compose_options(o).model_dump() for o in ([], ["recipe.label_smoothing=0.1"]))
    assert experiment(smooth) == experiment(plain) | {"recipe.label_smoothing": 0.1}


@pytest.mark.parametrize("kind", KINDS)
def test_an_edit_of_one_of_our_blocks_makes_another_experiment(kind, monkeypatch):
    options = compose_options([f"model.nl={kind}"])
    assert resolve(options).code == {}
    forward = block.NonLocalBlock.forward
    monkeypatch.setattr(block.NonLocalBlock, "forward", lambda *given: torch.relu(forward(*given)))
    assert list(resolve(options).code) == ["model.nl"]
