import shlex

import pytest

from nlnet.errors import InputError
from nlnet.options.compose import compose_values
from nlnet.options.objects import make


def loss_of(*overrides):
    values = compose_values(["recipe.loss._target_=torch.nn.CrossEntropyLoss", *overrides])
    return make("recipe.loss", values["recipe"]["loss"])


def test_class_weights_as_a_list_are_refused_with_an_option_that_works():
    with pytest.raises(InputError, match="must be a tensor") as refusal:
        loss_of("recipe.loss.weight=[1,3]")
    option = shlex.split(str(refusal.value).partition("Write ")[2])[0]
    weight = loss_of(option).weight
    assert (weight.tolist(), weight.is_floating_point()) == ([1, 3], True)
