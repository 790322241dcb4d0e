"""Optical flow against known motion, and the default's sense of order and speed."""

import math
from functools import partial
from threading import Barrier, Lock
from types import SimpleNamespace

import pytest
import torch
from torch.testing import assert_close

from checkpoints import CLIP
from nlnet.inference.interventions import IntervenedNetwork
from nlnet.models.build import build_model
from nlnet.models.flow import DIRECTIONS, SIDE, TIMES, flow_histograms, optical_flow, pace
from nlnet.models.head import motion_statistics
from nlnet.models.packed import PackedWeights
from nlnet.models.tokens import FastLinear
from nlnet.preprocessing import Preprocessing
from nlnet.training.callbacks.contributions import MeasureContributions
from nlnet.training.frozen import FeatureExtractor
from transformers_models import SIZE

PIXELS = 160
GREY_LEVEL = 1 / 58  # of normalised clips


def waves(right, down):
    """A texture, moved by so many cells: [H, W]."""
    cells = (torch.arange(PIXELS) + 0.5) * SIDE / PIXELS
    y, x = cells[:, None] - down, cells - right
    return (0.4 * x).sin() + (0.35 * y + 1).sin() + (0.25 * (x - y)).cos()


def spot(step, start=-8.0):
    """4 pairs of a spot that goes right from `start`, 4 cells a pair and `step` within one."""
    cells = (torch.arange(PIXELS) + 0.5 - PIXELS / 2) * SIDE / PIXELS
    places = (start + 4 * torch.arange(4)[:, None] + torch.tensor([0, step])).view(8, 1, 1)
    frames = 2 * (-((cells - places).square() + cells[:, None].square()) / 8).exp()
    return frames.expand(1, 3, -1, -1, -1)


def halves(clips):
    return flow_histograms(clips).view(2, TIMES, DIRECTIONS, -1)


@pytest.fixture
def network():
    torch.manual_seed(0)
    options = SIZE | {"intermediate_size": 48}
    return build_model("xclip", head="flow", nl="gaussian", arch_options=options, num_classes=2)


def test_a_shuffle_keeps_the_flow_heads_pairs_together_in_dense_clips(network):
    network.preprocessing = Preprocessing(**CLIP | {"frames": 8, "sampling": "dense"})
    pairs = IntervenedNetwork(network.eval()).order("frames shuffled", "a").reshape(4, 2).tolist()
    assert sorted(pairs) == [[0, 1], [2, 3], [4, 5], [6, 7]] != pairs


@pytest.mark.parametrize(("right", "down"), [(0.5, 0), (0, -1), (-0.3, 0.8)])
def test_the_flow_is_the_true_shift(right, down):
    u, v = optical_flow(waves(0, 0), waves(right, down))
    inside = slice(4, -4), slice(4, -4)
    assert [u[inside].median(), v[inside].median()] == pytest.approx([right, down], abs=0.1)


def test_twice_the_pace_doubles_the_amounts_and_keeps_the_shares():
    (slow, slow_shares), (fast, fast_shares) = halves(spot(0.6)), halves(spot(1.2))
    # Somewhat more than twice, since both lose the same allowance for noise.
    assert 2 < (8 * fast).expm1().sum() / (8 * slow).expm1().sum() < 2.75
    assert torch.cosine_similarity(slow_shares.flatten(), fast_shares.flatten(), 0) > 0.99


def swinging(period, size, length):
    """8 pairs, each one unit of time apart, over a `length` in which a texture swings by `size`."""
    times = (torch.arange(8)[:, None] * length / 8 + torch.tensor([0, 1])).flatten()
    shifts = size * (2 * torch.pi * times / period).sin()
    return torch.stack([waves(shift, 0) for shift in shifts]).expand(1, 3, -1, -1, -1)


def test_the_pace_follows_the_period_and_not_the_size_or_the_clips_length():
    # For a sine, the change in one unit of time is 2 sin(π / period) of that about the mean.
    for period, size, length in [(10, 1, 10), (10, 2, 10), (10, 2, 30), (5, 1, 5), (5, 2, 15)]:
        expected = 2 * math.sin(math.pi / period)
        assert pace(swinging(period, size, length)).exp().item() == pytest.approx(expected, rel=0.1)


def test_reversing_a_clip_reverses_time_and_direction():
    forwards, backwards = halves(spot(1)), halves(spot(1).flip(2))
    assert forwards[0, :, 0].sum() > 5 * forwards[0, :, 1].sum()
    assert_close(backwards, forwards.flip(1)[:, :, [1, 0, 3, 2]], atol=1e-3, rtol=0)


def test_the_shares_do_not_depend_on_where_the_motion_is():
    here, there = halves(spot(1)), halves(spot(1, start=-3))
    assert (here[0] - there[0]).abs().max() > 0.2
    assert_close(here[1], there[1], atol=0.02, rtol=0)


@torch.no_grad()
def test_a_network_that_learnt_from_still_clips_does_not_magnify_noise(network):
    still = torch.stack([waves(k, 2 * k) for k in range(16)])[:, None, None]
    still = still.expand(-1, 3, 4, -1, -1)
    noisy = still + 2 * GREY_LEVEL * torch.randn_like(still)
    inputs = []
    network.head.fc.register_forward_pre_hook(lambda _, given: inputs.append(given[0]))
    network(still)
    network.eval()(still)
    network(noisy)
    assert (inputs[2] - inputs[1]).norm() < 0.3 * inputs[1].norm()


@torch.no_grad()
def test_the_tower_reads_the_first_of_each_pair_and_the_head_reads_all(network, monkeypatch):
    plain = build_model("xclip", arch_options=network.spec.arch_options)
    plain.net.load_state_dict(network.net.state_dict())
    clips = torch.randn(2, 3, 8, 32, 32)
    x, tower = network.features(clips), plain.features(clips[:, :, ::2])
    assert_close(x.map, tower.map)

    monkeypatch.setattr("nlnet.models.head.STILL", 1e-5)  # the motion head's floor
    patches, mean, spread, flow, paces = network.head.statistics(*x)
    assert_close(patches, motion_statistics(tower.map)[:, [2, 6, 7]].flatten(1))
    token = tower.side.flatten(2)
    assert_close(mean, token.mean(2))
    assert_close(spread, token.std(2, correction=0).hypot(torch.tensor(0.05)))
    assert_close(flow, flow_histograms(clips))
    assert_close(paces, pace(clips).expand_as(paces))


@pytest.mark.parametrize("head", ["flow", "motion", "mean"])
@torch.no_grad()
def test_a_block_in_its_usual_place_can_change_the_answer(network, head):
    model = build_model("xclip", head=head, nl="gaussian", arch_options=network.spec.arch_options)
    model.eval().head.fc.weight.normal_()
    clips = torch.randn(2, 3, 4, 32, 32)
    before = model(clips)
    model.non_local["norm"].norm.weight.fill_(10)
    assert (model(clips) - before).abs().max() > 0.01


def test_a_frozen_block_takes_two_clips_side_by_side_while_a_run_scores(network):
    views = {"test_size": 32, "test_clips": 1, "test_crops": 1}
    network.preprocessing = Preprocessing(frames=4, stride=1, fps=30, **views)
    network.freeze(dict(network.with_blocks(network.layers())))
    extract = FeatureExtractor(network, torch.device("cpu"), torch.float32)
    clips = torch.randint(256, (2, 4, 32, 32, 3), dtype=torch.uint8)
    alone = torch.cat([extract(clip[None]) for clip in clips])

    MeasureContributions(network).on_test_start(None, SimpleNamespace(model=network))
    both_inside, one_leaves = Barrier(2, timeout=60), Lock()
    block = network.non_local["norm"]
    block.register_forward_hook(lambda *_: one_leaves.release())
    block.register_forward_hook(partial(leave_in_turn, both_inside, one_leaves), prepend=True)
    threads = torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        assert_close(extract(clips), alone)
    finally:
        torch.set_num_threads(threads)


def leave_in_turn(both_inside, one_leaves, *_):
    both_inside.wait()
    assert one_leaves.acquire(timeout=10)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.bfloat16, 0.05)])
@torch.no_grad()
def test_packed_weights_give_the_layers_output_and_leave_no_trace(dtype, tolerance):
    torch.manual_seed(0)
    layer, x = FastLinear(256, 300), torch.randn(3, 9, 256)[:, 1:]
    before = dict(vars(layer))
    with PackedWeights([layer], dtype).in_use():
        assert_close(layer(x).float(), x @ layer.weight.T + layer.bias, atol=tolerance, rtol=0)
    assert vars(layer).keys() == before.keys()
