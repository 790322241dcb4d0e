"""A padded input with its mask gives what each sample gives alone."""

import copy

import pytest
import torch
from torch.testing import assert_close

import reference
from blocks import RELATIVES, awake_block, devices, each_block, each_kind, error, large_case
from nlnet import use_plain_form
from nlnet.nn.fast import operation

# Odd and even sizes, single rows, and a sample that is all padding.
SEQUENCES = [(8,), (5,), (1,), (0,)]
VIDEOS = [(3, 4, 5), (2, 3, 4), (3, 1, 3), (1, 4, 1)]


def padded(sizes, channels=4):
    """NaN in the padding, its mask, and the index of each sample's own part."""
    x = torch.randn(len(sizes), channels, *sizes[0], dtype=torch.float64)
    mask = torch.zeros_like(x[:, 0], dtype=torch.bool)
    parts = [(slice(n, n + 1), ..., *map(slice, size)) for n, size in enumerate(sizes)]
    for part in parts:
        mask[part] = True
    return x.where(mask[:, None], torch.nan).requires_grad_(), mask, parts


def check(block, sizes):
    x, mask, parts = padded(sizes)
    z, parts = block(x, mask=mask), [part for part in parts if x[part].numel()]
    assert torch.equal(z.isnan(), x.isnan())
    reference.assert_same_values_and_gradients(
        torch.cat([z[part].flatten() for part in parts]),
        torch.cat([block(x[part]).flatten() for part in parts]),
        [x, *block.parameters()],
    )


@pytest.mark.parametrize(
    ("sizes", "options"),
    [
        (SEQUENCES, {}),
        (SEQUENCES, {"subsample": "before", "scale": True}),
        (VIDEOS, {"subsample": "after", "position": "time"}),
        (VIDEOS, {"subsample": "before", "extent": "space"}),
        (VIDEOS, {"extent": "time"}),
    ],
)
@pytest.mark.parametrize("route", ["fast", "chunks", "hooked", "plain"])
@each_kind
def test_padding_changes_no_value_or_gradient(kind, route, sizes, options, monkeypatch):
    block = awake_block(kind, **options).eval()
    if route == "chunks":
        monkeypatch.setitem(operation.FUSED_WIDTH, "cpu", 0)
    elif route == "hooked":
        block.g.register_forward_hook(lambda _, __, y: 2 * y)
    elif route == "plain":
        use_plain_form(block)
    check(block, sizes)


@pytest.mark.parametrize("sizes", [SEQUENCES, VIDEOS])
@pytest.mark.parametrize("kind", RELATIVES)
def test_nor_in_a_relative(kind, sizes):
    check(awake_block(kind), sizes)


@each_kind
def test_batch_statistics_count_no_padding_wherever_it_lies(kind):
    block = awake_block(kind)
    twin, x = copy.deepcopy(block), torch.randn(2, 4, 7, dtype=torch.float64, requires_grad=True)
    mask = torch.tensor([[0, 0, 1, 1, 1, 1, 1], [1, 0, 1, 1, 0, 1, 1]]).bool()
    z = block(x, mask).mT
    expected = twin(x.mT[mask].view(2, 5, 4).mT).mT.flatten(0, 1)
    reference.assert_same_values_and_gradients(z[mask], expected, [x])
    assert torch.equal(z[~mask], x.mT[~mask])
    assert_close(block.state_dict(), twin.state_dict())


@pytest.mark.parametrize("device", devices)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("channels", [16, 272])
@each_kind
def test_a_mask_is_right_under_autocast_with_large_features(kind, channels, dtype, device):
    block, x = large_case(kind, channels)
    part, x = x[..., :4].double(), x.to(device).requires_grad_()
    expected = block(part) - part
    mask = (torch.arange(6, device=device) < 4).expand_as(x[:, 0])
    with torch.autocast(device, dtype):
        z = block.float().to(device)(x, mask) - x
    assert error(z[..., :4], expected) < 0.1
    assert torch.autograd.grad(z, x, torch.randn_like(z))[0].isfinite().all()


@pytest.mark.parametrize("mask", [torch.ones(2, 5), torch.ones(2, 1, 5, dtype=torch.bool)])
@each_block
def test_a_mask_of_another_type_or_shape_is_refused(kind, mask):
    with pytest.raises(ValueError, match=r"mask must be torch\.bool \[2, 5\], with False"):
        awake_block(kind)(torch.zeros(2, 4, 5), mask)
