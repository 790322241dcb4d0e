"""Folded batch norm, skipped frames, checkpointing and compiling leave every result as it was."""

import copy

import pytest
import torch
from torch import nn
from torch.nn.utils import prune
from torch.utils.flop_counter import FlopCounterMode

from blocks import awaken, devices, error, peak_bytes, quick_for
from nlnet import build_model, insert_non_local
from nlnet.models import speedups
from nlnet.nn.norm import BATCH_NORMS, FrozenBatchNorm
from nlnet.preprocessing import Preprocessing


def awake_model(arch="i3d", depth=10, **options):
    torch.manual_seed(0)
    model = build_model(arch, depth, width=2, num_classes=3, dropout=0, **options).double()
    for module in model.modules():
        if isinstance(module, (*BATCH_NORMS, FrozenBatchNorm)):
            awaken(module)
    return model


def clips(frames=8):
    return torch.randn(2, 3, frames, 33, 33, dtype=torch.float64)


def step(model, x, run=None):
    """The logits, gradients and state after one forward and backward pass."""
    model.zero_grad()
    logits = (model if run is None else run)(x)
    logits.square().sum().backward()
    gradients = {name: p.grad for name, p in model.named_parameters() if p.requires_grad}
    return logits, gradients, copy.deepcopy(model.state_dict())


@pytest.mark.parametrize(("cast", "autocast"), [(False, True), (True, False), (True, True)])
@pytest.mark.parametrize(
    ("geometry", "frames", "size"),
    [("slowfast", 4, 64), ("mmaction2", 8, 64), ("paper", 3, 64), ("slowfast", 8, 16)],
)
def test_bfloat16_gradients_are_right_where_a_kernel_is_larger_than_its_input(
    geometry, frames, size, cast, autocast
):
    torch.manual_seed(0)
    model = build_model("i3d", 10, width=16, geometry=geometry, frozen_bn=True, dropout=0)
    x = torch.randn(2, 3, frames, size, size)
    expected = step(copy.deepcopy(model), x)[1]
    if cast:
        model, x = model.bfloat16(), x.bfloat16()
    actual = step(model, x, torch.autocast("cpu", torch.bfloat16, autocast)(model.forward))[1]
    assert all(error(actual[name], expected[name]) < 0.4 for name in expected)


@pytest.mark.slow
def test_a_layers_own_padding_is_kept_in_bfloat16_and_compiles_whole():
    torch.compiler.reset()
    torch.manual_seed(0)
    layer = nn.Conv3d(4, 4, 3, padding=2, padding_mode="replicate")
    x = torch.randn(2, 4, 2, 5, 5)
    compiled = torch.compile(speedups.conv_norm, fullgraph=True, backend="aot_eager")
    for run in (speedups.conv_norm, compiled):
        with torch.autocast("cpu", torch.bfloat16):
            actual = run(layer, nn.Identity(), x)
        assert actual.dtype == torch.bfloat16
        assert error(actual, layer(x)) < 0.01


@pytest.mark.parametrize(
    ("checkpointed", "compiled"), quick_for([(0, 0), (1, 0), (0, 1), (1, 1)], (0, 0), (1, 0))
)
def test_a_users_own_layer_gets_the_right_gradients_in_bfloat16(checkpointed, compiled):
    torch.compiler.reset()
    torch.manual_seed(0)
    model = build_model("c2d", 10, width=2)
    layer, x = nn.Conv3d(16, 32, 3, padding=1), torch.randn(2, 16, 2, 8, 8)
    model.checkpoint_activations = checkpointed

    def forward(x):
        return model.run([("mine", layer)], x)

    run = torch.compile(forward, fullgraph=True, backend="aot_eager") if compiled else forward
    with torch.autocast("cpu"):
        y = run(x)
    gradients = [torch.autograd.grad(z.square().sum(), layer.weight)[0] for z in (y, layer(x))]
    assert error(*gradients) < 0.02


def without_folding(monkeypatch):
    monkeypatch.setattr(speedups, "is_fixed", lambda _: False)


@pytest.mark.parametrize(
    ("options", "frames"),
    [
        ({"depth": 50}, 8),
        ({"arch": "c2d", "frozen_bn": True}, 8),
        ({"geometry": "mmaction2"}, 9),
        ({"geometry": "mmaction2", "frozen_bn": True}, 8),
    ],
)
def test_folding_changes_no_value_gradient_or_state(options, frames, monkeypatch):
    model, x = awake_model(**options), clips(frames)
    model.train(model.spec.frozen_bn)
    folded = step(model, x)
    without_folding(monkeypatch)
    torch.testing.assert_close(folded, step(model, x), rtol=1e-9, atol=1e-9)


def test_evaluation_runs_no_norm_and_follows_new_weights(monkeypatch):
    model, x = awake_model().eval(), clips()
    calls, batch_norm = [], torch.batch_norm
    monkeypatch.setattr(torch, "batch_norm", lambda *given: calls.append(1) or batch_norm(*given))
    with torch.no_grad():
        before = model(x)
        model.res5[0].bn1.running_mean.data += 1  # which no version counter sees
        model.res5[0].downsample[0].weight.data *= 2
        after = model(x)
        assert not calls
        without_folding(monkeypatch)
        torch.testing.assert_close(after, model(x))
    assert calls
    assert not torch.allclose(before, after)


def double_the_output(name):
    return lambda model: model.get_submodule(name).register_forward_hook(lambda _, __, y: 2 * y)


def prune_and_change(model):
    prune.l1_unstructured(model.res3[0].conv1, "weight", 0.5).weight_orig.data *= 2


def replace_conv1(**options):
    layer = nn.Conv3d(3, 2, 3, padding=2, dtype=torch.float64, **{"bias": False} | options)
    return lambda model: setattr(model, "conv1", layer)


def insert_after_a_norm(model):
    insert_non_local(model, "res3.0.bn2", example_input=clips())
    awaken(model.res3[0].bn2)


@pytest.mark.parametrize(
    "change",
    [
        *map(double_the_output, ["conv1", "pool1", "res3.0.bn2", "res4.0.downsample.0"]),
        prune_and_change,
        replace_conv1(bias=True),
        replace_conv1(dilation=2),
        replace_conv1(padding_mode="reflect"),
        insert_after_a_norm,
    ],
)
def test_folding_loses_no_change_to_a_layer(change, monkeypatch):
    model, x = awake_model(geometry="mmaction2").eval(), clips()
    change(model)
    folded = model.features(x)
    without_folding(monkeypatch)
    torch.testing.assert_close(folded, model.features(x))


def test_conv1_skips_the_frames_that_pool1_drops():
    model, counts = awake_model(geometry="mmaction2"), []
    for training in (True, False):
        with FlopCounterMode(display=False) as counter:
            model.train(training)(clips())
        counts.append(counter.get_total_flops())
    two_frames = 2 * 2 * 17 * 17 * 2 * model.conv1.weight.numel()
    assert counts[0] - counts[1] == two_frames


@pytest.mark.parametrize("frozen_bn", [False, True])
def test_checkpointing_gives_the_same_bits_and_calls_each_block_once(frozen_bn):
    model, x = awake_model(nl="embedded_gaussian", frozen_bn=frozen_bn), clips()
    checkpointed, calls = copy.deepcopy(model), []
    checkpointed.checkpoint_activations = True
    checkpointed.non_local["res4_0"].register_forward_hook(lambda *_: calls.append(1))
    for _ in range(2):
        torch.testing.assert_close(step(checkpointed, x), step(model, x), rtol=0, atol=0)
    assert len(calls) == 2


def test_dropout_in_a_recomputed_layer_gets_the_gradients_of_its_own_mask():
    model, x, results = awake_model(), clips(), []
    model.res3[0].bn1 = nn.Sequential(model.res3[0].bn1, nn.Dropout())
    model.res3[0].bn1.register_forward_hook(lambda _, __, y: masks.append(y == 0))
    for checkpoint_activations in (False, True):
        twin, masks = copy.deepcopy(model), []
        twin.checkpoint_activations = checkpoint_activations
        torch.manual_seed(1)
        results.append((step(twin, x), torch.get_rng_state()))
    assert len(masks) == 2  # it did run again
    assert masks[0].any()
    torch.testing.assert_close(*results, rtol=0, atol=0)


@pytest.mark.parametrize("device", devices)
def test_checkpointing_halves_the_memory_of_a_long_clip(device):
    model = build_model("c2d", 50, width=8, nl="embedded_gaussian", nl_at=5).to(device)
    x = torch.randn(1, 128, 48, 48, 3, device=device).movedim(-1, 1)
    peaks = []
    for model.checkpoint_activations in (False, True):
        peaks.append(peak_bytes(lambda: model(x).sum().backward(), device))
    assert peaks[1] < peaks[0] / 2


@pytest.mark.slow
def test_a_checkpointed_network_with_a_hook_compiles_whole():
    torch.compiler.reset()
    model, x, seen = awake_model(nl="concatenation"), clips(), {}
    twin = copy.deepcopy(model)
    twin.checkpoint_activations = True
    twin.non_local["res4_0"].register_forward_hook(
        lambda _, inputs, z: seen.update(change=(z - inputs[0]).detach().norm())
    )
    compiled = torch.compile(twin, fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(step(twin, x, compiled), step(model, x))
    assert seen["change"] > 0


@pytest.mark.slow
def test_a_folded_network_compiles_whole():
    torch.compiler.reset()
    model, x = awake_model(geometry="mmaction2").eval(), clips()
    torch.testing.assert_close(torch.compile(model, fullgraph=True, backend="eager")(x), model(x))


def test_normalising_gives_channels_last():
    sizes = {"frames": 2, "stride": 1, "test_size": 4, "test_clips": 1, "test_crops": 1}
    settings = Preprocessing(fps=None, mean=(0.1, 0.2, 0.3), std=(0.5, 0.25, 1.0), **sizes)
    pixels = torch.randint(256, (2, 2, 4, 5, 3), dtype=torch.uint8)
    x = settings.normalise(pixels)
    torch.testing.assert_close(x[:, 1], (pixels[..., 1] / 255 - 0.2) / 0.25)
    assert x.is_contiguous(memory_format=torch.channels_last_3d)


@pytest.mark.parametrize("geometry", ["slowfast", "mmaction2"])
@torch.no_grad()
def test_one_clip_in_float32_gets_the_features_of_float64(geometry, monkeypatch):
    monkeypatch.setattr("nlnet.nn.fast.convolution.LARGE", 1)
    model, x = awake_model(depth=50, geometry=geometry).eval(), clips()[:1]
    expected = model.features(x)
    actual = model.float().use_fastest_layout().features(x.float())
    assert (actual - expected).norm() / expected.norm() < 1e-5
