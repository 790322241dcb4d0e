import json
import re
import sys
from pathlib import Path

import onnxruntime
import pytest
import torch

from blocks import quick_for
from checkpoints import write_checkpoint
from nlnet import load_model
from nlnet.inference import export
from nlnet.inference.predictor import Predictor
from runs import error_of, nlnet
from videos import write_video

# Between them: every kind, extent and pooling, groups of frames, and each head.
MODELS = {
    "gaussian": {"nl_extent": "time", "geometry": "mmaction2_c2d", "nl_norm": "none"},
    "embedded_gaussian": {"nl_extent": "space", "nl_subsample": "after", "train_crop": 32},
    "dot_product": {"geometry": "caffe2_32x4", "frozen_bn": True, "clip": {"frames": 16}},
    "concatenation": {"arch": "i3d", "geometry": "slowfast", "multi_label": True, "train_crop": 32},
}


@pytest.mark.parametrize("kind", quick_for(MODELS, "embedded_gaussian"))
def test_each_kind_matches_pytorch_at_any_batch_size(tmp_path, kind, capfd, recwarn):
    checkpoint = write_checkpoint(tmp_path / "a.ckpt", nl=kind, **MODELS[kind])
    nlnet("export", checkpoint, "--out", "model.onnx")
    printed = capfd.readouterr()
    assert (len(printed.out.splitlines()), printed.err, recwarn.list) == (4, "", [])
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.ckpt", "model.onnx"]
    assert b"resnet.py" not in Path("model.onnx").read_bytes()

    model, session = load_model(checkpoint), onnxruntime.InferenceSession("model.onnx")
    frames = model.preprocessing.frames
    assert session.get_inputs()[0].shape == ["batch", 3, frames, 48, 48]
    assert json.loads(session.get_modelmeta().custom_metadata_map["model"])["nl"] == kind
    for batch in (1, 5):
        clips = torch.randn(batch, 3, frames, 48, 48)
        logits = torch.from_numpy(session.run(["logits"], {"clips": clips.numpy()})[0])
        with torch.no_grad():
            torch.testing.assert_close(logits, model(clips), rtol=0, atol=1e-4)
    model.non_local.clear()
    assert (model(clips) - logits).abs().max() > 1e-2  # so the block was part of the test

    if kind == "embedded_gaussian":
        check_the_docs_example(checkpoint, write_video(tmp_path / "kick.mp4", 15, width=48))


def check_the_docs_example(checkpoint, video):
    text = (Path(__file__).parents[2] / "docs/using.md").read_text("utf-8")
    predictor = Predictor(checkpoint, device="cpu")
    names = {"frames": next(predictor.read(video).cut()).numpy()}
    exec(re.search(r"```python\n(import json\n.*?)```", text, re.DOTALL)[1], names)
    scores = predictor.scores(video)
    torch.testing.assert_close(torch.from_numpy(names["logits"][0]).softmax(0), scores)
    assert names["best"] == predictor.class_names[scores.argmax()]


@pytest.mark.slow
def test_a_file_that_computes_something_else_is_not_kept(tmp_path, monkeypatch):
    monkeypatch.setattr(export, "use_plain_form", lambda model: model.non_local.clear())
    checkpoint = write_checkpoint(tmp_path / "a.ckpt")
    assert "differ from PyTorch's" in error_of("export", checkpoint, "--out", "model.onnx")
    assert list(tmp_path.iterdir()) == [checkpoint]


def test_the_checkpoint_is_never_overwritten(tmp_path):
    checkpoint = write_checkpoint(tmp_path / "a.onnx")
    assert "one of the inputs" in error_of("export", checkpoint, "--out", "a.onnx", "--overwrite")


def test_without_the_extra_onnx_names_it_and_sharing_still_works(tmp_path, monkeypatch):
    checkpoint = write_checkpoint(tmp_path / "a.ckpt")
    for name in ("onnx", "onnxscript"):
        monkeypatch.setitem(sys.modules, name, None)  # which Python takes for a missing package
    error = error_of("export", checkpoint, "--out", "model.onnx")
    assert "lacks onnx, onnxscript." in error
    assert error.endswith('pip install -e ".[onnx]"')
    nlnet("export", checkpoint, "--out", "model.safetensors")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.ckpt", "model.safetensors"]
