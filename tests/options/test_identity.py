"""Which options make another experiment. A new option must not turn an old run into one."""

from pathlib import Path

import pytest
import yaml

from nlnet.options.compose import compose_options
from nlnet.options.resolve import resolve
from nlnet.runs.identity import flatten, setting, variant
from nlnet.runs.upgrade import ADDED_OPTIONS

OLDEST = Path(__file__).parents[1] / "released/0.1.0/dot_product/config.yaml"


def test_each_later_option_says_which_value_is_the_earlier_behaviour():
    then, now = (
        flatten(yaml.safe_load(OLDEST.read_text())),
        flatten(compose_options([]).model_dump()),
    )
    # The stored network and protocol have defaults of their own.
    elsewhere = ("model.", "recipe.sampling", "recipe.whole_frame")
    later = {key for key in now if key not in then and not key.startswith(elsewhere)}
    assert later == set(ADDED_OPTIONS)


def differences(ours, theirs):
    a, b = (resolve(compose_options(command.split())).record() for command in (ours, theirs))
    return setting(a).differences(setting(b)), variant(a).differences(variant(b))


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ("", "model.nl=none seed=3 data.workers=1 after_edit=keep trainer.num_nodes=1"),
        ("model.nl=gaussian", "model.nl=gaussian model.nl_at=[res3.0] model.nl_scale=false"),
        ("trainer.precision=32", "trainer.precision=32-true recipe.frozen_eval=false"),
        ("data.folds=3 data.fold=0", "data.folds=3 data.fold=2"),
        ("data=folder model=tiny data.root=a", "data=folder model=tiny data.root=b"),
    ],
)
def test_two_spellings_of_one_experiment(ours, theirs):
    assert differences(ours, theirs) == ([], [])


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ("recipe.label_smoothing=0.1", ([], ["recipe.label_smoothing"])),
        ("trainer.max_steps=5", ([], ["trainer.max_steps"])),
        ("trainer.devices=2", ([], ["devices", "clips per pass"])),
        ("recipe.test_clips=2", (["test_clips"], [])),
        ("data.holdout_seed=1", (["data.holdout_seed"], [])),
    ],
)
def test_an_option_changes_the_setting_or_the_variant(change, expected):
    assert differences("", change) == expected
