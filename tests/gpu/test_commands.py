"""Every command gives on a GPU what it gives on the CPU. Without a GPU, they run on a fake one."""

import io
import json
import re
from contextlib import redirect_stdout
from functools import partial

import numpy as np
import pytest
import timm
import torch
from pytorch_lightning import LightningModule
from safetensors.torch import save_file

from blocks import each_kind
from checkpoints import write_checkpoint
from fake_gpu import needs_cuda_build, on_gpu
from nlnet import Predictor, load_model
from runs import nlnet, rows_of, train, write_charades, write_classes
from transformers_models import seeded
from videos import decode_straight, write_video

pytestmark = [needs_cuda_build, pytest.mark.slow]

GPU = "trainer.accelerator=auto"
V2 = "torchvision.transforms.v2"
# Small steps, so that rounding does not grow. Dropout would draw other numbers on a real GPU.
RUN = [
    *("model.nl=embedded_gaussian", "model.nl_at=res2", "model.dropout=0", "data.holdout=0.4"),
    *("recipe.optimiser=sgd", "recipe.lr=0.001", "recipe.precise_bn_batches=2"),
    *("recipe.test_clips=2", "recipe.test_crops=3", "trainer.log_every_n_steps=1"),
    "trainer.precision=32-true",
]
OPTIONS = {
    "plain": [],
    "mixed_batches": [
        f"recipe.batch_transforms=[{{_target_:{V2}.MixUp}},{{_target_:{V2}.CutMix}}]",
        *("recipe.label_smoothing=0.1", "trainer.gradient_clip_val=1"),
    ],
    "little_memory": [
        *("model.checkpoint_activations=true", "recipe.clips_per_device=2"),
        *("model.nl=concatenation", "data.workers=1"),
    ],
}


@pytest.fixture(scope="module")
def videos(tmp_path_factory):
    return write_classes(tmp_path_factory.mktemp("videos"))


@pytest.fixture(scope="module")
def run(videos, tmp_path_factory):
    """Trained on the CPU."""
    train(videos, folder := tmp_path_factory.mktemp("run"), *RUN)
    return folder


@pytest.fixture
def video(tmp_path):
    return write_video(tmp_path / "video.mp4", 30)


@pytest.fixture
def checkpoint(tmp_path):
    return write_checkpoint(tmp_path / "model.ckpt", clip={"test_clips": 2, "test_crops": 3})


def column(path, name):
    return [float(row[name]) for row in rows_of(path) if row[name]]


def assert_same_run(found, expected, tolerance):
    for name in ("batch_loss", "train_loss", "val_loss"):
        values = column(expected / "metrics.csv", name)
        assert values
        assert column(found / "metrics.csv", name) == pytest.approx(values, abs=tolerance)
    weights = [load_model(folder).state_dict() for folder in (found, expected)]
    torch.testing.assert_close(*weights, atol=tolerance, rtol=0.1)
    assert_same_predictions(found, expected, tolerance)


def assert_same_predictions(found, expected, tolerance):
    found, expected = (column(f / "predictions.csv", "probability") for f in (found, expected))
    assert found == pytest.approx(expected, abs=tolerance)


@pytest.mark.parametrize("options", OPTIONS.values(), ids=OPTIONS)
def test_train(options, videos, tmp_path):
    train(videos, tmp_path / "cpu", *RUN, *options)
    result = on_gpu(partial(train, videos, tmp_path / "gpu", *RUN, *options, GPU))
    assert result["device"] != "cpu"
    assert_same_run(tmp_path / "gpu", tmp_path / "cpu", 1e-3)
    place = "contribution_res2_0"
    shares = [column(tmp_path / name / "metrics.csv", place) for name in ("gpu", "cpu")]
    assert shares[0] == pytest.approx(shares[1], rel=0.1)


@pytest.mark.parametrize("precision", ["auto", "16-mixed"])
def test_train_in_mixed_precision(precision, videos, run, tmp_path):
    on_gpu(partial(train, videos, tmp_path, *RUN, GPU, f"trainer.precision={precision}"))
    assert_same_run(tmp_path, run, 0.1)


@pytest.mark.parametrize(("precision", "tolerance"), [("32-true", 1e-3), ("16-mixed", 0.1)])
def test_train_on_features(precision, tolerance, videos, tmp_path):
    torch.manual_seed(0)
    weights = tmp_path / "vit.safetensors"
    save_file(timm.create_model("test_vit").state_dict(), weights)
    options = f"""train data=folder data.root={videos} data.workers=0 model=dinov2
        model.pretrained={weights} model.arch_options.network=test_vit model.dropout=0
        recipe.crop=32 recipe.frames=4 recipe.batch_size=4 recipe.epochs=3 recipe.optimiser=sgd
        recipe.precise_bn_batches=1 trainer.log_every_n_steps=1""".split()
    cpu, gpu = tmp_path / "cpu", tmp_path / "gpu"
    nlnet(*options, "trainer.accelerator=cpu", "trainer.precision=32-true", f"run_dir={cpu}")
    on_gpu(partial(nlnet, *options, GPU, f"trainer.precision={precision}", f"run_dir={gpu}"))
    assert_same_run(gpu, cpu, tolerance)


def test_train_the_default_for_a_users_videos(videos, tmp_path):
    file = tmp_path / "xclip.safetensors"
    save_file((published := seeded("xclip")).state_dict(), file)
    published.config.to_json_file(tmp_path / "config.json", use_diff=False)
    options = f"""train data=folder data.root={videos} data.workers=0 model.pretrained={file}
        model.nl=embedded_gaussian recipe.crop=32 recipe.frames=4 recipe.batch_size=4
        recipe.epochs=2 recipe.optimiser=sgd trainer.precision=32-true
        trainer.log_every_n_steps=1""".split()
    nlnet(*options, "trainer.accelerator=cpu", f"run_dir={tmp_path / 'cpu'}")
    on_gpu(partial(nlnet, *options, GPU, f"run_dir={tmp_path / 'gpu'}"))
    assert_same_run(tmp_path / "gpu", tmp_path / "cpu", 1e-3)


def test_train_with_several_labels_a_video(videos, tmp_path):
    root = write_charades(tmp_path / "charades", videos)
    options = [*RUN, "data=charades", "data.holdout=0", "recipe.label_smoothing=0.1"]
    train(root, tmp_path / "cpu", *options)
    result = on_gpu(partial(train, root, tmp_path / "gpu", *options, GPU))
    assert result["video_map"] is not None
    losses = [column(tmp_path / name / "metrics.csv", "batch_loss") for name in ("gpu", "cpu")]
    assert losses[0] == pytest.approx(losses[1], abs=1e-3)


def test_a_batch_transform_moves_to_the_gpu(videos, run, tmp_path, monkeypatch):
    (tmp_path / "tinting.py").write_text(
        "import torch\n"
        "class Tint(torch.nn.Module):\n"
        "    def __init__(self):\n"
        "        super().__init__()\n"
        "        self.register_buffer('tint', torch.ones(3, 1, 1))\n"
        "    def forward(self, clips, targets):\n"
        "        return clips * self.tint, targets\n"
    )
    monkeypatch.chdir(tmp_path)
    options = ["plugins=[tinting]", "recipe.batch_transforms=[{_target_:tinting.Tint}]"]
    on_gpu(partial(train, videos, tmp_path / "run", *RUN, *options, GPU))
    assert_same_run(tmp_path / "run", run, 1e-3)


def test_resume(videos, run, tmp_path):
    def crash_in_the_second_epoch():
        def crash(module):
            assert module.current_epoch == 0

        LightningModule.on_train_epoch_start = crash
        train(videos, tmp_path, *RUN, GPU)

    with pytest.raises(AssertionError, match="in crash\n"):
        on_gpu(crash_in_the_second_epoch)
    assert torch.load(tmp_path / "checkpoints/last.ckpt")["position"]["epoch"] == 1
    on_gpu(partial(train, videos, tmp_path, *RUN, GPU))
    assert_same_run(tmp_path, run, 1e-3)


def test_evaluate(run, tmp_path):
    on_gpu(partial(nlnet, "evaluate", run, f"run_dir={tmp_path}", GPU, "data.workers=0"))
    assert json.loads((tmp_path / "result.json").read_text())["device"] != "cpu"
    assert_same_predictions(tmp_path, run, 1e-3)


def test_predict(checkpoint, video):
    def predict(*options):
        with redirect_stdout(io.StringIO()) as printed:
            nlnet("predict", checkpoint, video, "--json", "--top=7", *options)
        return {
            top["class"]: top["probability"] for top in json.loads(printed.getvalue())[0]["top"]
        }

    assert on_gpu(predict) == pytest.approx(predict("--device=cpu"), abs=1e-3)


@pytest.mark.parametrize("options", [[], ["--every=0.5"]], ids=["whole", "windows"])
def test_features(options, checkpoint, video, tmp_path):
    def features(device):
        out = tmp_path / f"{device}.npz"
        nlnet("features", checkpoint, video, f"--out={out}", f"--device={device}", *options)
        return np.load(out)["features"]

    assert on_gpu(partial(features, "cuda")) == pytest.approx(features("cpu"), abs=1e-3)


def test_attention(checkpoint, video, tmp_path):
    def attention(*options):
        out = tmp_path / "attention.png"
        with redirect_stdout(io.StringIO()) as printed:
            nlnet("attention", checkpoint, video, f"--out={out}", "--overwrite", *options)
        return printed.getvalue()

    # Many places move about as much, so rounding may choose the query. The CPU gets the GPU's.
    found = on_gpu(partial(attention, "--device=cuda"))
    expected = attention("--device=cpu", *re.search("--frame.*", found)[0].split())
    figure = re.compile(r"(?<=entropy )[\d.]+|[\d.]+(?=[%×])")
    assert figure.sub("", found) == figure.sub("", expected)
    for ours, theirs in zip(figure.findall(found), figure.findall(expected), strict=True):
        last_digit = 0.1 ** len(theirs.partition(".")[2])
        assert float(ours) == pytest.approx(float(theirs), rel=0.01, abs=1.5 * last_digit)


def test_export(checkpoint, tmp_path):
    """It stays on the CPU, and checks its own file."""
    on_gpu(partial(nlnet, "export", checkpoint, "--out", tmp_path / "model.onnx"))
    assert (tmp_path / "model.onnx").exists()


@each_kind
def test_predictor_takes_the_gpu_and_answers_on_the_cpu(kind, video, tmp_path):
    checkpoint = write_checkpoint(tmp_path / "model.ckpt", nl=kind)

    def answers(device=None):
        predictor = Predictor(checkpoint, device=device)
        results = [predictor.scores(video).numpy(), predictor.features(video).numpy()]
        frames = torch.from_numpy(np.stack(decode_straight(video)))
        results.append(predictor.scores(frames.to(predictor.device)).numpy())
        results.append(predictor.attention(video, frame=9, point=(20, 20)).weights)
        return predictor.model.head.fc.weight.is_cuda, results

    (is_cuda, found), (_, expected) = on_gpu(answers), answers("cpu")
    assert is_cuda
    for pair in zip(found, expected, strict=True):
        np.testing.assert_allclose(*pair, rtol=0.01, atol=1e-4)
