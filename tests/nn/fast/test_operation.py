import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import reference
from nlnet import non_local
from nlnet.nn.equations import KINDS, plain_non_local


def arguments(kind, n, m, d, d_value, dtype=torch.float64):
    torch.manual_seed(n + m)
    shapes = [(2, n, d), (2, m, d), (2, m, d_value)] + [(2 * d,)] * (kind == "concatenation")
    tensors = [torch.randn(shape, dtype=dtype, requires_grad=True) for shape in shapes]
    return tensors, tensors[3] if kind == "concatenation" else None


# The shapes reach both orders of the dot product, and values narrower and wider than the keys.
@pytest.mark.parametrize("shape", [(1, 1, 1, 1), (9, 7, 2, 3), (3, 2, 8, 5), (4, 6, 4, 4)])
@pytest.mark.parametrize("scale", [1.0, 0.3])
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("form", [non_local, plain_non_local])
def test_values_and_gradients_match_the_loop(form, kind, scale, shape):
    tensors, w_f = arguments(kind, *shape)
    reference.assert_same_values_and_gradients(
        form(*tensors[:3], kind, w_f=w_f, scale=scale),
        reference.operation(*tensors[:3], kind, w_f, scale),
        tensors,
    )


class LargestTensor(TorchDispatchMode):
    elements = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        sizes = [leaf.numel() for leaf in tree_leaves(result) if isinstance(leaf, torch.Tensor)]
        self.elements = max([self.elements, *sizes])
        return result


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("form", [non_local, plain_non_local])
def test_no_tensor_has_a_channel_for_each_pair(form, kind):
    n, m = 200, 100
    tensors, w_f = arguments(kind, n, m, 16, 8, torch.float32)
    with LargestTensor() as largest:
        form(*tensors[:3], kind, w_f=w_f).sum().backward()
    assert largest.elements == 2 * n * (m if form is plain_non_local else 16)


@pytest.mark.parametrize(
    ("kind", "shapes", "w_f", "message"),
    [
        ("gausian", [(1, 2, 4)] * 3, None, "gaussian, embedded_gaussian, dot_product"),
        ("gaussian", [(2, 4)] * 3, None, r"must be \[B, N, D\]"),
        ("gaussian", [(1, 2, 4), (1, 2, 3), (1, 2, 4)], None, r"must be \[B, N, D\]"),
        ("gaussian", [(2, 2, 4), (1, 2, 4), (1, 2, 4)], None, r"must be \[B, N, D\]"),
        ("concatenation", [(1, 2, 4)] * 3, None, r"w_f of shape \[8\]"),
        ("dot_product", [(1, 2, 4)] * 3, torch.zeros(8), "leave it out"),
    ],
)
def test_bad_arguments_are_explained(kind, shapes, w_f, message):
    with pytest.raises(ValueError, match=message):
        non_local(*map(torch.zeros, shapes), kind, w_f=w_f)
