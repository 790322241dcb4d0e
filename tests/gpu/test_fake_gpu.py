"""The stand-in refuses what CUDA refuses, or the tests on it would show nothing."""

import pytest
import torch

from fake_gpu import needs_cuda_build, on_gpu

pytestmark = [needs_cuda_build, pytest.mark.slow]

CPU_INDEX = torch.tensor([0, 1])
ALLOWED = {
    "a number": lambda x: x + torch.tensor(1.0),
    "brackets": lambda x: x[CPU_INDEX],
    "a copy": lambda x: torch.ones(2).copy_(x),
}
REFUSED = {
    "a sum": lambda x: x + torch.ones(2),
    "index_select": lambda x: x.index_select(0, CPU_INDEX),
    "brackets on the CPU": lambda x: torch.ones(2)[x.long()],
    "a sum into the CPU": lambda x: torch.tensor(1.0).add_(x[0]),
    "a generator": lambda x: x.normal_(generator=torch.Generator()),
    "numpy": lambda x: x.numpy(),
    "a layer": lambda x: torch.nn.Linear(2, 2)(x),
}


def test_which_mixtures_of_devices_are_refused():
    def refused():
        names = []
        for name, operation in (ALLOWED | REFUSED).items():
            try:
                operation(torch.ones(2, device="cuda"))
            except (RuntimeError, TypeError):
                names.append(name)
        return names

    assert on_gpu(refused) == list(REFUSED)


def test_an_error_there_fails_the_test_here():
    with pytest.raises(AssertionError, match="ZeroDivisionError"):
        on_gpu(lambda: 1 / 0)
