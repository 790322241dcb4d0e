"""Types and kernels. In half precision, the features are large enough to overflow."""

from functools import partial

import pytest
import torch

from blocks import awake_block, devices, each_kind, error, errors, large_case
from flash import flash_attention
from nlnet import non_local
from nlnet.nn import equations, padding
from nlnet.nn.fast import operation, precision


@pytest.mark.parametrize("device", devices)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("width", [20, 300])
@each_kind
def test_the_operation_is_right_in_half_precision_with_large_features(kind, width, dtype, device):
    torch.manual_seed(0)
    # Scores pass 65,504 and differ by about 1, so that rounding them would change every weight.
    query, key, value = torch.randn(3, 1, 400, width) * torch.tensor([0.2, 0.2, 30]).view(
        3, 1, 1, 1
    )
    query[..., -1] = key[..., -1] = 300
    tensors = [t.to(device, dtype).requires_grad_() for t in (query, key, value)]
    w_f = torch.ones(2 * width, device=device) if kind == "concatenation" else None
    with torch.autocast(device, dtype):
        y = non_local(*tensors, kind, w_f=w_f)
    exact = [t.double() for t in tensors]
    expected = equations.plain_non_local(*exact, kind, w_f=w_f if w_f is None else w_f.double())
    assert error(y, expected) < 0.05
    direction = torch.randn_like(y) / y.detach().abs().max().sqrt()
    gradients = [torch.autograd.grad(out, tensors[2], direction)[0] for out in (y, expected)]
    assert error(*gradients) < 0.05


def test_bfloat16_takes_float32_kernels_on_an_old_gpu(monkeypatch):
    monkeypatch.setattr(operation, "_before_ampere", lambda _: True)
    tensors = torch.randn(3, 2, 9, 4).bfloat16()
    expected = non_local(*tensors.float(), "gaussian").bfloat16()
    torch.testing.assert_close(non_local(*tensors, "gaussian"), expected, rtol=0, atol=0)


@pytest.mark.parametrize("device", devices)
@each_kind
def test_float16_weights_run_under_autocast(kind, device):
    block, x = awake_block(kind, 8, std=0.3), torch.randn(2, 8, 12).half().to(device)
    expected = block.to(device)(x.double()) - x
    with torch.autocast(device, torch.float16):
        assert error(block.half()(x) - x, expected) < 0.02


@pytest.mark.parametrize("device", devices)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("channels", [16, 272])
@each_kind
def test_the_block_is_right_under_autocast_with_large_features(kind, channels, dtype, device):
    assert errors(*large_case(kind, channels), device, dtype).max() < 0.1


@pytest.mark.parametrize("device", devices)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@each_kind
def test_large_logits_stay_finite_under_autocast(kind, dtype, device):
    block = awake_block(kind, 64).float().to(device)
    x = (60 * torch.randn(2, 64, 2, 4, 4, device=device)).requires_grad_()  # xᵀx is over 65,504
    with torch.autocast(device, dtype):
        z = block(x)
    z.backward(torch.randn_like(z))
    assert all(t.isfinite().all() for t in (z, x.grad, *(p.grad for p in block.parameters())))
    assert block.g.weight.grad.any()


@pytest.mark.parametrize("rows", [0, 1000])
@pytest.mark.parametrize("shape", [(1, 32, 1, 4, 4), (2, 8, 4, 6, 6)])
@each_kind
def test_products_as_convolutions_change_nothing(kind, shape, rows, monkeypatch):
    monkeypatch.setattr(precision, "LARGE", 0)
    monkeypatch.setattr(precision, "MANY_ROWS", rows)
    monkeypatch.setattr(precision, "HAS_AVX512", True)
    monkeypatch.setitem(operation.FUSED_WIDTH, "cpu", 0)
    block = awake_block(kind, shape[1], std=0.2, subsample="before", norm="none")
    assert errors(block, torch.randn(shape)).max() < 1e-4


@pytest.mark.parametrize("kind", ["dot_product", "concatenation"])
@pytest.mark.slow
def test_compiling_keeps_float32_where_float16_would_overflow(kind):
    torch.compiler.reset()
    block, x = large_case(kind, 8)
    assert errors(block, 16 * x, "cpu", torch.float16, "aot_eager").max() < 0.01


@pytest.mark.parametrize("width", [32, 256])  # fused, and in chunks
def test_the_querys_gradient_survives_bfloat16_when_keys_and_values_have_a_mean(width):
    torch.manual_seed(0)
    *inputs, d_y = ((torch.randn(2, 128, width) + mean).bfloat16() for mean in (0, 3, 3, 0))

    def gradient(form, dtype):
        query, key, value = (each.to(dtype).requires_grad_() for each in inputs)
        y = form(query, key, value, "embedded_gaussian", scale=width**-0.5)
        return torch.autograd.grad(y, query, d_y.to(dtype))[0].double()

    expected = gradient(equations.plain_non_local, torch.float64)
    assert error(gradient(operation.non_local, torch.bfloat16), expected) < 0.03


@pytest.mark.parametrize("keys", [128, 1200])  # whose weights are kept, and computed again
@pytest.mark.parametrize(("sharpness", "offset"), [(1, 0), (8, 0), (64, 0), (1, 30), (1, -100)])
def test_chunks_in_bfloat16_are_accurate_however_large_the_scores(sharpness, offset, keys):
    torch.manual_seed(0)
    query, d_y = torch.randn(2, 2, 100, 128)
    key, value = torch.randn(2, 2, keys, 128) + 1
    query *= sharpness / 11
    # Each query's scores move by another amount, of up to 10,000, which no softmax can see.
    query[..., 0], key[..., 0] = offset * torch.rand(2, 100), abs(offset)

    def results(form, dtype):
        tensors = [each.bfloat16().to(dtype).requires_grad_() for each in (query, key, value)]
        y = form(*tensors, "gaussian")
        d_query, *others = torch.autograd.grad(y, tensors, d_y.bfloat16().to(dtype))
        return y, d_query[..., 1:], *others

    expected = results(equations.plain_non_local, torch.float64)
    assert max(map(error, results(non_local, torch.bfloat16), expected)) < 0.015


def flash_errors(form, means, sharpness=1, dtype=torch.bfloat16, valid=256):
    """Of y and its three gradients, beside float64. The keys after `valid` are masked."""
    torch.manual_seed(0)
    *inputs, d_y = ((torch.randn(2, 256, 63) + mean).to(dtype) for mean in (*means, 0))
    scale, mask = sharpness / 8, (torch.arange(256) < valid).expand(2, -1)[..., None]

    def results(operation, dtype):
        tensors = [each.to(dtype).requires_grad_() for each in inputs]
        y = operation(*tensors)
        return y, *torch.autograd.grad(y, tensors, d_y.to(dtype))

    def exact(query, key, value):
        return (scale * query @ key[:, :valid].mT).softmax(-1) @ value[:, :valid]

    def fused(*tensors):
        kernel = partial(form, scale=scale, width=64)
        return padding.over_valid_keys(kernel, "gaussian", *tensors, mask)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.nn.functional, "scaled_dot_product_attention", flash_attention)
        return max(map(error, results(fused, dtype), results(exact, torch.float64)))


@pytest.mark.parametrize(
    ("means", "dtype", "valid"),
    [
        ((0, 3, 3), torch.bfloat16, 256),
        ((0, 3, 3), torch.bfloat16, 30),
        ((0, 30, 0), torch.bfloat16, 256),
        ((0, 1.5, 10), torch.bfloat16, 256),
        ((0, 10, 10), torch.float16, 256),
    ],
)
def test_a_gpus_fused_attention_is_accurate_only_about_the_means(means, dtype, valid):
    assert flash_errors(operation._fused, means, dtype=dtype, valid=valid) > 0.03
    assert flash_errors(operation._fused_about_means, means, dtype=dtype, valid=valid) < 0.015


def test_taking_out_the_means_does_not_blur_sharp_attention():
    assert flash_errors(operation._fused_about_means, (1, 1, 1), sharpness=30) < 0.02
