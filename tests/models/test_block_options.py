import pytest

from nlnet import build_model
from nlnet.models.block_options import fold_block_options
from nlnet.models.spec import ModelSpec


def test_stated_options_come_before_the_checkpoints_and_those_before_the_defaults():
    start = ModelSpec(nl="gaussian", nl_extent="space", nl_norm="none", nl_options={"a": 1, "b": 1})
    stated = {"nl_extent": "time", "nl_scale": False, "nl_norm": None, "nl_options": {"b": 2}}
    assert fold_block_options("gaussian", stated, start) == {
        "nl_extent": "time",
        "nl_subsample": "before",
        "nl_scale": False,
        "nl_norm": "none",
        "nl_position": "none",
        "nl_options": {"a": 1, "b": 2},
    }


def test_another_block_gets_only_what_was_stated():
    fields = fold_block_options("mine", {"nl_extent": "far", "nl_options": {"a": 1}}, ModelSpec())
    assert fields.pop("nl_options") == {"a": 1, "extent": "far"}
    assert set(fields.values()) == {None}


def test_an_option_has_one_spelling_so_that_the_spec_says_what_the_block_does():
    with pytest.raises(ValueError, match=r"set model\.nl_extent"):
        build_model(depth=10, width=4, nl="gaussian", nl_options={"extent": "time"})
