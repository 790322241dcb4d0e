"""A user's block and backbone, in every command that uses a trained network."""

import importlib
import json
import sys

import numpy as np
import onnxruntime
import pytest
import torch

from checkpoints import write_checkpoint
from nlnet import Predictor, load_model, read_frames
from nlnet.models.build import BACKBONES
from nlnet.nn.registry import BLOCKS
from runs import error_of, nlnet
from videos import write_video

PLUGIN = """
import nlnet
from torch import nn

@nlnet.register_block("gate")
class Gate(nn.Module):
    def __init__(self, channels, *, branches=False):
        super().__init__()
        self.score, self.branches = nn.Conv3d(channels, 1, 1), branches

    def forward(self, x):
        return -x if self.branches and x.sum() > 0 else x * self.score(x).sigmoid()

@nlnet.register_block("shown")
class Shown(Gate):
    def attention(self, x, queries):
        return self.score(x).sigmoid().expand(-1, len(queries), -1, -1, -1)

@nlnet.register_backbone("patches")
class Patches(nlnet.VideoModel):
    def __init__(self):
        super().__init__()
        self.cut = nn.Sequential(nn.Sequential(nn.Conv3d(3, 4, (2, 8, 8), (2, 8, 8))), nn.ReLU())
        self.mix = nn.Conv3d(4, 6, 3, padding=1)

    def layers(self):
        return [("cut_up", self.cut), ("mix", self.mix)]
"""
PLUGINS = ("--plugins", "using_lab")


def forget():
    sys.modules.pop("using_lab", None)
    BLOCKS.pop("gate", None), BLOCKS.pop("shown", None), BACKBONES.pop("patches", None)


@pytest.fixture
def checkpoint_of(tmp_path, monkeypatch):
    """Writes a.ckpt beside the plugin and a.mp4, and leaves the plugin not imported."""
    (tmp_path / "using_lab.py").write_text(PLUGIN)
    write_video(tmp_path / "a.mp4", 15, width=48)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)

    def write(nl, **options):
        importlib.import_module("using_lab")
        write_checkpoint(tmp_path / "a.ckpt", arch="patches", nl=nl, nl_at="cut_up", **options)
        forget()

    yield write
    forget()
    (tmp_path / "using_lab.py").unlink()  # or a later run would import it again


@pytest.mark.parametrize(
    "command",
    [
        "predict a.ckpt a.mp4",
        "features a.ckpt a.mp4 --out a.npz",
        "attention a.ckpt a.mp4 --out a.png",
        "export a.ckpt --out a.onnx",
    ],
)
def test_a_checkpoint_names_its_plugin_and_does_not_import_it(checkpoint_of, command):
    checkpoint_of("shown")
    assert "add --plugins using_lab" in error_of(*command.split())
    assert "using_lab" not in sys.modules


@pytest.mark.slow
def test_scores_features_and_onnx_are_the_networks(checkpoint_of, capsys):
    checkpoint_of("gate")
    nlnet("export", "a.ckpt", "--out", "a.onnx", *PLUGINS)
    nlnet("features", "a.ckpt", "a.mp4", "--out", "a.npz", "--device", "cpu", *PLUGINS)
    capsys.readouterr()
    nlnet("predict", "a.ckpt", "a.mp4", "--json", "--device", "cpu", *PLUGINS)

    model = load_model("a.ckpt").requires_grad_(False)
    clip = model.preprocessing.normalise(read_frames("a.mp4", range(0, 15, 2))[None])
    best = json.loads(capsys.readouterr().out)[0]["top"][0]["probability"]
    assert best == pytest.approx(model(clip).softmax(1).max().item(), abs=1e-6)
    vector = model.features(clip).mean((2, 3, 4))
    np.testing.assert_allclose(np.load("a.npz")["features"], vector, atol=1e-6)
    (logits,) = onnxruntime.InferenceSession("a.onnx").run(None, {"clips": clip.numpy()})
    np.testing.assert_allclose(logits, model(clip), atol=1e-4)
    assert "gate has no weights" in error_of("attention", "a.ckpt", "a.mp4", "--out", "a.png")


def test_a_block_that_offers_its_weights_is_drawn_at_its_patches(checkpoint_of, capsys):
    checkpoint_of("shown")
    nlnet("attention", "a.ckpt", "a.mp4", "--out", "a.png", "--point", 10, 30, *PLUGINS)
    assert "--point 11.5 27.5" in capsys.readouterr().out
    predictor = Predictor("a.ckpt", device="cpu")
    attention, model = predictor.attention("a.mp4"), predictor.model.requires_grad_(False)
    assert attention.xs.tolist() == attention.ys.tolist() == list(np.arange(3.5, 48, 8))
    assert attention.times.tolist() == [1, 5, 9, 13]
    clip = model.preprocessing.normalise(read_frames("a.mp4", range(0, 15, 2))[None])
    expected = model.non_local["cut_up"].score(model.cut(clip)).sigmoid()[0, 0]
    torch.testing.assert_close(torch.from_numpy(attention.weights), expected)


def test_a_block_that_says_its_extent_is_compared_with_uniform_weights_within_it(checkpoint_of):
    checkpoint_of("shown")
    importlib.import_module("using_lab")
    predictor, reach = Predictor("a.ckpt", device="cpu"), {}
    for extent in ("spacetime", "space", "time"):
        predictor.model.non_local["cut_up"].extent = extent
        reach[extent] = predictor.attention("a.mp4").reach
    assert reach == {"spacetime": 4 * 6 * 6, "space": 6 * 6, "time": 4}


@pytest.mark.slow
def test_a_block_that_cannot_be_exported_gets_a_short_error(checkpoint_of):
    checkpoint_of("gate", nl_options={"branches": True})
    error = error_of("export", "a.ckpt", "--out", "a.onnx", *PLUGINS)
    assert "cannot export" in error
    assert "data-dependent" in error


def test_the_summary_lists_the_plugins_layers(checkpoint_of, capsys):
    nlnet("summary", "data=ucf101", "plugins=[using_lab]", "model.arch=patches", "model.nl=gate")
    rows = [line.split() for line in capsys.readouterr().out.splitlines()[-5:-1]]
    sizes = [("cut_up", "1,540"), ("non_local.cut_up", "5"), ("mix", "654"), ("head", "707")]
    assert [(row[0], row[2]) for row in rows] == sizes
