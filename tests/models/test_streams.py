"""A side that travels beside the map: it goes round blocks, and reaches the head."""

import copy

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from nlnet import Streams, VideoModel, build_model
from nlnet.inference.attention.positions import layer_axes
from nlnet.inference.interventions import IntervenedNetwork
from nlnet.models.build import BACKBONES, summarise
from nlnet.models.head import Head, motion_statistics
from nlnet.preprocessing import Preprocessing
from nlnet.training.frozen import FeatureExtractor, OnFeatures


class Split(nn.Module):
    def __init__(self):
        super().__init__()
        self.slow, self.fast = nn.Conv3d(3, 8, 2, 2), nn.Conv3d(3, 2, (1, 2, 2), (1, 2, 2))

    def forward(self, clips):
        return Streams(self.slow(clips), self.fast(clips))


class Exchange(nn.Module):
    def __init__(self):
        super().__init__()
        self.to_map, self.to_side = nn.Conv3d(2, 8, (2, 1, 1), (2, 1, 1)), nn.Conv3d(8, 2, 1)

    def forward(self, x):
        side = x.side + self.to_side(x.map).repeat_interleave(2, 2).tanh()
        return Streams(x.map + self.to_map(x.side).tanh(), side)


class TwoStreams(VideoModel):
    def __init__(self):
        super().__init__()
        self.stem, self.early, self.late = Split(), Exchange(), Exchange()

    def layers(self):
        return [("stem", self.stem), ("early", self.early), ("late", self.late)]


@pytest.fixture
def model(monkeypatch):
    monkeypatch.setitem(BACKBONES, "two", TwoStreams)

    def make(**options):
        torch.manual_seed(0)
        model = build_model("two", nl="embedded_gaussian", num_classes=3, train_crop=8, **options)
        nn.init.ones_(model.non_local["early"].norm.weight)
        nn.init.normal_(model.head.fc.weight)
        model.preprocessing = Preprocessing(
            frames=4, stride=1, fps=None, test_size=12, test_clips=1, test_crops=1
        )
        return model.eval()

    return make


def by_hand(model, clips, block):
    main, side = model.early(model.stem(clips))
    return model.late(Streams(block(main), side))


def test_the_side_goes_round_a_block_and_into_each_head(model):
    mean, motion, clips = model(), model(head="motion"), torch.randn(2, 3, 4, 8, 8)
    main, side = by_hand(mean, clips, mean.non_local["early"])
    assert_close(mean(clips), mean.head.fc(torch.cat([x.mean((2, 3, 4)) for x in (main, side)], 1)))
    main, side = by_hand(motion, clips, motion.non_local["early"])
    read = torch.cat([motion_statistics(main).flatten(1), side.mean((2, 3, 4))], 1)
    assert_close(motion(clips), motion.head.fc(motion.head.norm(read)))


def test_a_sliding_head_classifies_each_window_of_both_streams(model):
    head = Head(model().spec, window=2).eval()
    main, side = torch.randn(1, 8, 2, 2, 3), torch.randn(1, 2, 4, 2, 3)
    each = [head(Streams(main[..., k : k + 2], side[..., k : k + 2])).softmax(1) for k in (0, 1)]
    assert_close(head(Streams(main, side)).exp(), sum(each) / 2)


def test_both_streams_are_measured(model):
    net = model()
    rows = summarise(net.spec, 4, 8)
    assert {(row.shape, row.side_shape) for row in rows[:-1]} == {((8, 2, 4, 4), (2, 4, 4, 4))}
    assert [axis.length for axis in layer_axes(net, "early", (4, 8, 8))] == [2, 4, 4]


def test_recomputed_activations_give_the_same_gradients(model):
    kept, clips = model(dropout=0).train(), torch.randn(2, 3, 4, 8, 8)
    recomputed = copy.deepcopy(kept)
    recomputed.checkpoint_activations = True
    for net in (kept, recomputed):
        net(clips).square().sum().backward()
    assert_close(*([p.grad for p in net.parameters()] for net in (kept, recomputed)))


@pytest.mark.parametrize("size", [8, 12])
@torch.no_grad()
def test_cached_features_hold_both_streams(model, size):
    net = model()
    net.freeze(["stem", "early"])
    pixels = torch.randint(256, (2, 4, size, size, 3), dtype=torch.uint8)
    features = FeatureExtractor(net, torch.device("cpu"), torch.float32)(pixels)
    rest = OnFeatures(net)
    assert_close(rest.logits(rest.prepare(features)), net(net.preprocessing.normalise(pixels)))


@torch.no_grad()
def test_turning_a_block_off_keeps_the_side(model):
    net, clips = model(), torch.randn(1, 3, 4, 12, 12)
    network = IntervenedNetwork(net)
    assert network.rows[1].intervention == "off"
    as_trained, off, *_ = network.logits(clips, ["a"])[0]
    assert_close(off, net.head(by_hand(net, clips, nn.Identity()))[0])
    assert not torch.allclose(off, as_trained)
