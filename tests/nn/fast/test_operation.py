import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import reference
from blocks import awake_block, devices, each_kind, errors, needs_gpu
from nlnet import non_local
from nlnet.nn.equations import KINDS, plain_non_local
from nlnet.nn.fast import operation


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


@pytest.mark.parametrize("scale", [1.0, -0.5, 0.0])
@each_kind
def test_tied_scores_match_the_loop(kind, scale):
    torch.manual_seed(0)
    # Small whole numbers: many keys score alike, and many pairs lie exactly on ReLU's corner.
    shapes = [(2, 9, 2), (2, 12, 2), (2, 12, 3)]
    tensors = [torch.randint(-1, 2, shape).double().requires_grad_() for shape in shapes]
    w_f = torch.tensor([1.0, -1, 1, 2]).double() if kind == "concatenation" else None
    reference.assert_same_values_and_gradients(
        non_local(*tensors, kind, w_f=w_f, scale=scale),
        reference.operation(*tensors, kind, w_f, scale),
        tensors,
    )


@pytest.mark.parametrize("device", devices)
@pytest.mark.parametrize("layer", ["theta", "phi", "g"])
def test_sorting_does_not_hide_broken_weights(layer, device):
    block = awake_block("concatenation", norm="none").to(device)
    getattr(block, layer).weight.data[0, 0] = torch.nan
    assert block(torch.randn(1, 4, 9, dtype=torch.float64, device=device)).isnan().any()


@needs_gpu
@pytest.mark.parametrize("autocast", [None, torch.bfloat16])
@each_kind
def test_more_groups_than_one_cuda_call_takes(kind, autocast):
    block = awake_block(kind, 16, std=0.2, extent="time", norm="none")
    assert errors(block, torch.randn(2, 16, 3, 190, 190), "cuda", autocast).max() < 0.1


@pytest.mark.parametrize("keys", [16, 17])  # 4 chunks, whose weights are kept, and 5
def test_chunks_give_the_same_gradients_twice_whether_or_not_they_keep_weights(keys, monkeypatch):
    monkeypatch.setitem(operation.FUSED_WIDTH, "cpu", 0)
    torch.manual_seed(0)
    tensors = [torch.randn(2, n, 4, dtype=torch.float64).requires_grad_() for n in (20, keys, keys)]
    y = non_local(*tensors, "gaussian")
    assert len(y.grad_fn.saved_tensors) == (7 if keys == 16 else 3)
    direction = torch.randn_like(y)
    expected = torch.autograd.grad(plain_non_local(*tensors, "gaussian"), tensors, direction)
    for _ in range(2):
        actual = torch.autograd.grad(y, tensors, direction, retain_graph=True)
        torch.testing.assert_close(actual, expected)
