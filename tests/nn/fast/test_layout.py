"""The way to channels-last and back changes only where the numbers lie."""

import pytest
import torch

from nlnet.nn.fast.layout import channels_last, laid_out_as


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16])
@pytest.mark.parametrize(
    "shape", [(1, 6, 5), (2, 1, 3, 3), (2, 6, 1, 1), (3, 20, 2, 3, 7), (2, 32, 6, 8)]
)
def test_values_and_gradients_are_the_same_in_the_other_layout(shape, dtype):
    x, direction = torch.randn(shape, dtype=dtype, requires_grad=True), torch.randn(shape).to(dtype)
    last = channels_last(x)
    first = laid_out_as(x, last)
    inner, outer = torch.autograd.grad(first, [last, x], direction)
    assert all(map(torch.equal, (last, first, inner, outer), (x, x, direction, direction)))
    assert all(t.movedim(1, -1).is_contiguous() for t in (last, inner))
    assert all(t.is_contiguous() for t in (first, outer))
