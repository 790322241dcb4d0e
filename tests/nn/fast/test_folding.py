"""Every route against the float64 loop. Limits are lowered, so that small shapes reach them all."""

import random

import pytest
import torch
from torch import nn
from torch.nn.utils import prune

import reference
from blocks import awake_block, each_kind, errors, large_case, needs_gpu
from nlnet.nn import block as block_module
from nlnet.nn import equations
from nlnet.nn.block import EXTENTS, SUBSAMPLES, use_plain_form
from nlnet.nn.equations import KINDS
from nlnet.nn.fast import folding, operation, precision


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
    record(operation, "_fused", lambda _: "fused")
    record(operation, "_chunks", lambda chunks: "chunks" if len(chunks) > 1 else "whole")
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

    softmax_routes = {"fused", "chunks", "whole"} if "gaussian" in kind else set()
    assert routes == {"at keys", "at queries", *softmax_routes}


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
@pytest.mark.slow
def test_compiling_needs_no_graph_break(kind, monkeypatch):
    torch.compiler.reset()
    monkeypatch.setitem(operation.FUSED_WIDTH, "cpu", 0)
    monkeypatch.setattr(precision, "LARGE", 0)
    # The Gaussian's scores are near 100,000, where the fused kernel's gradient has three digits.
    limit = 1e-2 if kind == "gaussian" else 1e-3
    assert errors(*large_case(kind, 8), backend="aot_eager").max() < limit


@needs_gpu
@pytest.mark.parametrize(
    ("kind", "channels"), [("gaussian", 272), *((kind, 16) for kind in KINDS[1:])]
)
def test_inductor_is_right_on_a_gpu(kind, channels):
    torch.compiler.reset()
    assert errors(*large_case(kind, channels), "cuda", torch.bfloat16, "inductor").max() < 0.1


@needs_gpu
@pytest.mark.parametrize("channels", [100, 301, 512, 1024])
@pytest.mark.parametrize("autocast", [None, torch.bfloat16])
@each_kind
def test_wide_and_long_inputs_are_right_on_a_gpu(kind, autocast, channels):
    block = awake_block(kind, channels, std=channels**-0.5, subsample="before", scale=True)
    block.norm.weight.data.fill_(1)
    x = (torch.randn(2, channels, 8, 28, 28) / 4).bfloat16()
    assert errors(block, x, "cuda", autocast).max() < (0.1 if autocast else 2e-3)


@pytest.mark.parametrize("subsample", ["none", "before"])
def test_a_fifth_kind_needs_only_its_equation(subsample, monkeypatch):
    def laplacian(query, key, *_, **__):
        return torch.softmax(-(query[:, :, None] - key[:, None]).abs().sum(-1), dim=-1)

    monkeypatch.setattr(equations, "pair_weights", laplacian)
    monkeypatch.setattr(block_module, "KINDS", (*KINDS, "laplacian"))
    block, x = awake_block("laplacian", 8, subsample=subsample, norm="none"), torch.randn(2, 8, 6)
    x_i = x.double().mT
    x_j = x_i.unflatten(1, (3, 2)).amax(2) if subsample == "before" else x_i
    y = laplacian(block.theta(x_i), block.phi(x_j)) @ block.g(x_j)
    torch.testing.assert_close(block(x.double()), x + block.w_z(y).mT)
