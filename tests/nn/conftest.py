import pytest
import torch

from inserted import Net, wake
from nlnet import insert_non_local


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


@pytest.fixture
def x(seed):
    return torch.randn(4, 2, 9)


@pytest.fixture
def model(x):
    """With blocks that do something, after a layer, a module and a Sequential."""
    return wake(insert_non_local(Net(), ["stem", "body.0", "body"], example_input=x)).eval()
