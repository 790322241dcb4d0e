"""Every route against the float64 loop. Limits are lowered, so that small shapes reach them all."""

import copy
import pickle
import random

import pytest
import torch
from torch import nn
from torch.nn.utils import prune

import reference
from blocks import awake_block, devices, error, needs_gpu
from nlnet import NonLocalBlock, non_local
from nlnet.nn import block as block_module
from nlnet.nn import equations
from nlnet.nn.block import EXTENTS, SUBSAMPLES, use_plain_form
from nlnet.nn.fast import folding, operation, products

KINDS = ("gaussian", "embedded_gaussian", "dot_product", "concatenation")
each_kind = pytest.mark.parametrize("kind", KINDS)


def random_case(rng):
    rank = rng.choice([1, 2, 3, 3])
    sizes = [[rng.randint(1, 12)], [rng.randint(1, 4), 4], [2, rng.randint(1, 3), 3]][rank - 1]
    options = {
        "extent": rng.choice(EXTENTS if rank == 3 else EXTENTS[:2]),
        "subsample": rng.choice(SUBSAMPLES),
        "scale": rng.random() < 0.5,
    }
    return rng.choice([2, 3, 9]), rng.choice([None, 1, 2, 8]), sizes, options


@each_kind
def test_random_blocks_match_the_loop_by_every_route(kind, monkeypatch):
    routes = set()

    def record(module, name, route):
        original = getattr(module, name)

        def recording(*arguments, **options):
            result = original(*arguments, **options)
            routes.add(route(result))
            return result

        monkeypatch.setattr(module, name, recording)

    record(folding, "cheaper_at_keys", lambda at_keys: "at keys" if at_keys else "at queries")
    for name in ("_fused", "_in_chunks", "checkpoint"):
        record(operation, name, lambda _, name=name: name)
    monkeypatch.setattr(operation, "MOST_GROUPS", 3)

    rng = random.Random(kind)
    for _ in range(24):
        channels, inner, sizes, options = random_case(rng)
        monkeypatch.setitem(operation.FUSED_WIDTH, "cpu", rng.choice([0, 64]))
        block = awake_block(kind, channels, inner_channels=inner, norm="none", **options)
        x = torch.randn(rng.randint(1, 2), channels, *sizes, dtype=torch.float64)
        if len(sizes) == 3 and rng.random() < 0.5:
            x = x.contiguous(memory_format=torch.channels_last_3d)
        x.requires_grad_()
        expected = x + reference.block(x, dict(block.named_parameters()), kind, **options)
        reference.assert_same_values_and_gradients(block(x), expected, [x, *block.parameters()])

    softmax_routes = {"_fused", "_in_chunks", "checkpoint"} if "gaussian" in kind else set()
    assert routes == {"at keys", "at queries", *softmax_routes}


@pytest.mark.parametrize("options", [{"subsample": "after", "scale": True}, {"extent": "time"}])
@each_kind
def test_the_plain_form_matches_the_loop(kind, options):
    block = awake_block(kind, norm="none", **options)
    use_plain_form(torch.nn.Sequential(block))
    x = torch.randn(2, 4, 2, 2, 3, dtype=torch.float64, requires_grad=True)
    expected = x + reference.block(x, dict(block.named_parameters()), kind, **options)
    reference.assert_same_values_and_gradients(block(x), expected, [x, *block.parameters()])


def hook(block):
    block.theta.register_forward_hook(lambda _, __, y: 2 * y)


def prune_and_change(block):
    prune.l1_unstructured(block.g, "weight", 0.5).weight_orig.data *= 2


def wrap(block):
    block.phi = nn.Sequential(block.phi, nn.Tanh())


def drop_a_bias(block):
    block.w_z.bias = None


@pytest.mark.parametrize("change", [hook, prune_and_change, wrap, drop_a_bias])
@each_kind
def test_a_change_to_a_layer_is_not_lost(kind, change):
    fast, plain = (awake_block(kind, subsample="before", norm="none") for _ in range(2))
    use_plain_form(plain)
    change(fast)
    change(plain)
    x = torch.randn(2, 4, 2, 4, 6, dtype=torch.float64, requires_grad=True)
    reference.assert_same_values_and_gradients(fast(x), plain(x), [x])


@each_kind
def test_the_plain_form_has_second_derivatives(kind):
    block = awake_block(kind, norm="none")
    use_plain_form(block)
    assert torch.autograd.gradgradcheck(block, torch.randn(1, 4, 3).double().requires_grad_())


def outputs(block, x, autocast=None, run=None):
    """What the block adds to x, and its gradients for x and for g's weights."""
    x = x.to(block.g.weight).requires_grad_()
    direction = torch.randn(x.shape, generator=torch.Generator().manual_seed(1)).to(x)
    with torch.autocast(x.device.type, autocast, enabled=autocast is not None):
        z = (block if run is None else run)(x) - x
    return z, *torch.autograd.grad(z, [x, block.g.weight], direction)


def errors(block, x, device="cpu", autocast=None, backend=None):
    """Of a float32 copy of the block, beside the plain form in float64."""
    fast, plain = copy.deepcopy(block).float().to(device), block.to(device)
    use_plain_form(plain)
    run = torch.compile(fast, fullgraph=True, backend=backend) if backend else None
    found = map(error, outputs(fast, x, autocast, run), outputs(plain, x))
    return torch.tensor(list(found))


@pytest.mark.parametrize("shape", [(1, 32, 1, 4, 4), (2, 8, 4, 6, 6)])
@each_kind
def test_products_as_convolutions_change_nothing(kind, shape, monkeypatch):
    monkeypatch.setattr(products, "LARGE", 0)
    monkeypatch.setitem(operation.FUSED_WIDTH, "cpu", 0)
    block = awake_block(kind, shape[1], std=0.2, subsample="before", norm="none")
    assert errors(block, torch.randn(shape)).max() < 1e-4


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


def large_case(kind, channels):
    block = awake_block(kind, channels, std=channels**-0.5, subsample="before", scale=True)
    if kind == "embedded_gaussian":  # or each query would see one key, which rounding could change
        block.theta.weight.data /= 100
        block.phi.weight.data /= 100
    if kind == "concatenation":  # or the pooled keys' mean could shut every ReLU
        block.phi.weight.data /= 4
    block.norm.weight.data.fill_(100)
    # Values that both half types hold exactly.
    return block, 8 * (12 * torch.randn(2, channels, 2, 4, 6)).round()


@pytest.mark.parametrize("device", devices)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("channels", [16, 272])
@each_kind
def test_the_block_is_right_under_autocast_with_large_features(kind, channels, dtype, device):
    assert errors(*large_case(kind, channels), device, dtype).max() < 0.1


@each_kind
def test_compiling_needs_no_graph_break(kind, monkeypatch):
    torch.compiler.reset()
    monkeypatch.setitem(operation.FUSED_WIDTH, "cpu", 0 if kind == "gaussian" else 64)
    monkeypatch.setattr(products, "LARGE", 0)
    assert errors(*large_case(kind, 8), backend="aot_eager").max() < 1e-3


@pytest.mark.parametrize("kind", ["dot_product", "concatenation"])
def test_compiling_keeps_float32_where_float16_would_overflow(kind):
    torch.compiler.reset()
    block, x = large_case(kind, 8)
    assert errors(block, 16 * x, "cpu", torch.float16, "aot_eager").max() < 0.01


@needs_gpu
@pytest.mark.parametrize(
    ("kind", "channels"), [("gaussian", 272), *((kind, 16) for kind in KINDS[1:])]
)
def test_inductor_is_right_on_a_gpu(kind, channels):
    torch.compiler.reset()
    assert errors(*large_case(kind, channels), "cuda", torch.bfloat16, "inductor").max() < 0.1


@needs_gpu
@pytest.mark.parametrize("autocast", [None, torch.bfloat16])
@each_kind
def test_more_groups_than_one_cuda_call_takes(kind, autocast):
    block = awake_block(kind, 16, std=0.2, extent="time", norm="none")
    assert errors(block, torch.randn(2, 16, 3, 190, 190), "cuda", autocast).max() < 0.1


@needs_gpu
@pytest.mark.parametrize("channels", [100, 301, 512, 1024])
@pytest.mark.parametrize("autocast", [None, torch.bfloat16])
@each_kind
def test_wide_and_long_inputs_are_right_on_a_gpu(kind, autocast, channels):
    block = awake_block(kind, channels, std=channels**-0.5, subsample="before", scale=True)
    block.norm.weight.data.fill_(1)
    x = (torch.randn(2, channels, 8, 28, 28) / 4).bfloat16()
    assert errors(block, x, "cuda", autocast).max() < (0.1 if autocast else 2e-3)


@pytest.mark.parametrize("extent", EXTENTS)
@each_kind
def test_an_empty_batch_gives_an_empty_batch(kind, extent):
    block = awake_block(kind, extent=extent, subsample="before")
    z = block(torch.zeros(0, 4, 2, 2, 3, dtype=torch.float64))
    z.sum().backward()
    assert z.shape == (0, 4, 2, 2, 3)
    assert not block.g.weight.grad.any()


@each_kind
def test_copies_give_the_same_bits(kind):
    block = awake_block(kind, 80, std=0.1, subsample="before").float()
    x = torch.randn(2, 80, 2, 16, 16).round()
    for twin in (copy.deepcopy(block), pickle.loads(pickle.dumps(block))):
        torch.testing.assert_close(outputs(twin, x), outputs(block, x), rtol=0, atol=0)


@pytest.mark.parametrize("subsample", ["none", "before"])
def test_a_fifth_kind_needs_only_its_equation(subsample, monkeypatch):
    def laplacian(query, key, *_, **__):
        return torch.softmax(-(query[:, :, None] - key[:, None]).abs().sum(-1), dim=-1)

    monkeypatch.setattr(equations, "pair_weights", laplacian)
    for module in (block_module, operation):
        monkeypatch.setattr(module, "KINDS", (*KINDS, "laplacian"))
    block, x = awake_block("laplacian", 8, subsample=subsample, norm="none"), torch.randn(2, 8, 6)
    x_i = x.double().mT
    x_j = x_i.unflatten(1, (3, 2)).amax(2) if subsample == "before" else x_i
    y = laplacian(block.theta(x_i), block.phi(x_j)) @ block.g(x_j)
    torch.testing.assert_close(block(x.double()), x + block.w_z(y).mT)


@each_kind
def test_shapes_can_be_found_without_computing(kind):
    with torch.device("meta"):
        assert NonLocalBlock(8, kind, subsample="after")(torch.empty(2, 8, 6, 6)).shape == (
            2,
            8,
            6,
            6,
        )
