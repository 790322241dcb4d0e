"""Each relative against timm's layer or a float64 loop, with random values in every weight."""

import copy
import itertools

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import reference
from blocks import RELATIVES, awake_block, devices, error, peak_bytes
from nlnet import build_model, insert_non_local, use_plain_form
from nlnet.models.build import summarise
from nlnet.nn.fast import operation, precision
from nlnet.nn.registry import build_block

each_relative = pytest.mark.parametrize("kind", RELATIVES)
each_rank = pytest.mark.parametrize("sizes", [(1,), (7,), (3, 2), (2, 2, 3)])


def features(sizes, channels=4):
    return torch.randn(2, channels, *sizes, dtype=torch.float64, requires_grad=True)


def timms(kind, block, x):
    """Its layer with our weights, on the positions as one row of an image."""
    layers = pytest.importorskip("timm.layers")
    if kind == "squeeze_excite":
        layer, names = layers.SEModule(4, rd_channels=8), {"w1": "fc1", "w2": "fc2"}
    else:
        layer = layers.get_attn("gca")(4, rd_channels=8)
        names = {"w": "conv_attn", "w1": "mlp_add.fc1", "norm": "mlp_add.norm", "w2": "mlp_add.fc2"}
        layer.mlp_add.norm.eps = 1e-5
    weights = {}
    for key, weight in block.named_parameters():
        ours, field = key.split(".")
        name = f"{names[ours]}.{field}"
        weights[name] = weight.view_as(layer.get_parameter(name))
    z = torch.func.functional_call(layer, weights, x.flatten(2)[:, :, None], strict=True).view_as(x)
    return 2 * z if kind == "squeeze_excite" else z


def loop_weights(kind, block, x):
    """What each position i of one sample gives to each j. `x` is a list of vectors."""
    if kind != "double_attention":
        u = torch.cat([block.w(x_j).exp() for x_j in x])
        u = u / u.sum()
    if kind == "global_context":
        return [u for _ in x]
    q, k = [block.theta(x_i) for x_i in x], [block.phi(x_j) for x_j in x]
    if kind == "disentangled":  # centred on both sides, as in its paper
        q, k = ([v - sum(vectors) / len(x) for v in vectors] for vectors in (q, k))
        scale = len(q[0]) ** -0.5 / 0.05
        f = [torch.stack([(scale * q_i @ k_j).exp() for k_j in k]) for q_i in q]
        return [f_i / f_i.sum() + u for f_i in f]
    k = [k_j.exp() / sum(other.exp() for other in k) for k_j in k]
    return [torch.stack([q_i.exp() / q_i.exp().sum() @ k_j for k_j in k]) for q_i in q]


def loop(kind, block, x):
    z = []
    for sample in map(list, x.flatten(2).mT):
        for x_i, weights in zip(sample, loop_weights(kind, block, sample), strict=True):
            y_i = sum(w * block.g(x_j) for w, x_j in zip(weights, sample, strict=True))
            z.append(x_i + block.w_z(y_i))
    return torch.stack(z).view(len(x), -1, x.shape[1]).mT.reshape(x.shape)


@each_rank
@each_relative
def test_values_and_gradients_match_the_reference(kind, sizes, monkeypatch):
    monkeypatch.setitem(operation.FUSED_WIDTH, "cpu", 64 * (len(sizes) % 2))
    block, x = awake_block(kind), features(sizes)
    expected = (timms if kind in RELATIVES[:2] else loop)(kind, block, x)
    assert (expected - x).abs().max() > 0.01
    reference.assert_same_values_and_gradients(block(x), expected, [x, *block.parameters()])


@pytest.mark.parametrize("kind", RELATIVES[1:])
def test_attention_gives_the_loops_weights_with_a_sum_of_1(kind):
    block, x = awake_block(kind), features((2, 2, 3))
    found = block.attention(x, list(itertools.product(range(2), range(2), range(3))))
    expected = torch.stack(loop_weights(kind, block, list(x[1].flatten(1).T)))
    assert_close(found[1], (expected / expected.sum(1, keepdim=True)).view(12, 2, 2, 3))
    with pytest.raises(ValueError, match="outside a map"):
        block.attention(x, [(0, 2, 0)])


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last_3d])
@each_relative
def test_a_new_one_is_the_identity_keeps_the_layout_and_learns(kind, layout):
    torch.manual_seed(0)
    block, x = build_block(kind, 8), torch.randn(2, 8, 2, 3, 3).contiguous(memory_format=layout)
    assert torch.equal(block(x), x)
    assert block(x).stride() == x.stride()
    optimiser = torch.optim.SGD(block.parameters(), lr=0.01)
    for _ in range(2):
        optimiser.zero_grad()
        block(x).square().sum().backward()
        optimiser.step()
    for name, parameter in block.named_parameters():
        assert name.endswith("bias") or parameter.grad.abs().max() > 0, name


@pytest.mark.parametrize(
    ("kind", "count"), list(zip(RELATIVES, [132_160, 133_313, 2_100_737, 2_099_712], strict=True))
)
def test_parameters_at_1024_channels(kind, count):
    assert sum(weight.numel() for weight in build_block(kind, 1024).parameters()) == count


@each_relative
def test_memory_is_linear_in_the_positions(kind):
    block, peaks = build_block(kind, 130), []
    for length in (250, 1000):
        x = torch.randn(1, 130, length, requires_grad=True)
        peaks.append(peak_bytes(lambda x=x: block(x).sum().backward(), "cpu"))
        block.zero_grad()
    assert peaks[1] < 4.5 * peaks[0]


@pytest.mark.parametrize("device", devices)
@pytest.mark.parametrize("autocast", [None, torch.bfloat16, torch.float16])
@each_relative
def test_float32_kernels_and_autocast_agree_with_float64(kind, autocast, device, monkeypatch):
    monkeypatch.setattr(precision, "LARGE", 0)
    block, x = awake_block(kind, 16, std=0.1), features((2, 4, 4), 16)
    expected = block(x) - x
    given = x.float().to(device)
    with torch.autocast(device, autocast, enabled=autocast is not None):
        z = copy.deepcopy(block).float().to(device)(given) - given
    gradients = [torch.autograd.grad(y.square().sum(), x)[0] for y in (z, expected)]
    assert max(error(z, expected), error(*gradients)) < (0.06 if autocast else 1e-4)


def test_disentangled_has_a_plain_form_with_second_derivatives():
    block, x = awake_block("disentangled", std=0.2), features((3,))
    fast = block(x)
    use_plain_form(block)
    assert_close(block(x), fast)
    assert torch.autograd.gradgradcheck(block, x)


@each_relative
def test_in_our_networks_and_in_others(kind):
    clips, logits = torch.randn(2, 3, 8, 32, 32), []
    for nl in ("none", kind):
        torch.manual_seed(0)
        model = build_model("c2d", 10, width=4, nl=nl).eval()
        logits.append(model(clips))
    assert_close(*logits)
    assert model.spec.plugins == []
    (row,) = [row for row in summarise(model.spec, 8, 64) if row.name == "non_local.res4_0"]
    assert row.multiply_adds > 0

    other, x = nn.Sequential(nn.Linear(3, 6)), torch.randn(2, 5, 3)
    before = other(x)
    insert_non_local(other, "0", example_input=x, kind=kind, channel_axis=-1)
    assert torch.equal(other(x), before)
    other[0].non_local = awake_block(kind, 6).float()
    other[0].non_local.host_channel_axis = -1
    assert_close(other(x), other[0].non_local(before.mT).mT)


@pytest.mark.parametrize(
    ("kind", "option"),
    list(zip(RELATIVES, ["ratio", "ratio", "temperature", "inner_channels"], strict=True)),
)
def test_an_option_of_zero_is_refused(kind, option):
    with pytest.raises(ValueError, match=f"^nl_options does not suit .*: {option} must be"):
        build_model("c2d", 10, width=4, nl=kind, nl_options={option: 0})


@pytest.mark.parametrize("option", [{"nl_position": "time"}, {"nl_extent": "space"}])
def test_an_option_of_the_papers_block_is_refused(option):
    with pytest.raises(ValueError, match="Its options are: ratio"):
        build_model("c2d", 10, width=4, nl="global_context", **option)
