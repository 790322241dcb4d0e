"""Callbacks, transforms, losses and loggers that the options name."""

import struct
from collections import Counter
from dataclasses import replace
from itertools import count
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from pytorch_lightning import Callback
from tensorboardX import event_file_writer
from tensorboardX.proto.event_pb2 import Event

from nlnet import build_model, load_model
from nlnet.data.datasets import Split
from nlnet.data.order import TrainingOrder
from nlnet.data.samples import Sample
from nlnet.options.compose import compose_options
from nlnet.options.resolve import resolve
from nlnet.training.module import VideoClassifier
from runs import assert_same_run, error_of, nlnet, rows_of, stop_in, train, training, weights_of
from systems import needs_two_devices

EACH_STEP = "trainer.log_every_n_steps=1"
V2, LIGHTNING = "torchvision.transforms.v2", "pytorch_lightning.callbacks"
AUGMENTED = (
    f"recipe.transforms={{_target_:{V2}.RandAugment}}",
    f"recipe.batch_transforms=[{{_target_:{V2}.MixUp}},{{_target_:{V2}.CutMix}}]",
)


class Tempered(torch.nn.Module):
    """A loss that learns."""

    def __init__(self):
        super().__init__()
        self.scale = torch.nn.Parameter(torch.ones(()))

    def forward(self, logits, targets):
        return torch.nn.functional.cross_entropy(self.scale * logits, targets)


class KeepsAnArray(Callback):
    def state_dict(self):
        return {"array": np.zeros(1)}


class Meddles(Callback):
    def on_after_backward(self, trainer, module):
        module.model.head.fc.bias.grad += torch.randn(3) + np.random.rand()

    def on_train_end(self, trainer, module):
        module.model.head.fc.bias.data += torch.tensor([0, 1, 2])


def column(folder, name):
    return [(row["step"], row[name]) for row in rows_of(folder / "metrics.csv") if row[name]]


def test_lightnings_callbacks_work_across_a_resume(videos, tmp_path, capsys):
    options = (
        *("recipe.epochs=9", "recipe.clips_per_device=2", "recipe.precise_bn_batches=1", EACH_STEP),
        # No loss improves by 9, so patience runs out after the third epoch.
        f"callbacks.stop={{_target_:{LIGHTNING}.EarlyStopping,monitor:val_loss,min_delta:9}}",
        "callbacks.stop.patience=2",
        f"callbacks.best={{_target_:{LIGHTNING}.ModelCheckpoint,monitor:val_loss}}",
        f"callbacks.rate._target_={LIGHTNING}.LearningRateMonitor",
        "data.score_on=val",
    )
    unbroken, broken = tmp_path / "unbroken", tmp_path / "broken"
    assert train(videos, unbroken, *options)["training"]["steps"] == 9
    assert "callbacks.best picks checkpoints by the scored videos" in capsys.readouterr().out
    for step in (2, 3, 6, 7, 9):
        stop_in(step, *training(videos, broken, *options))
    train(videos, broken, *options)

    assert_same_run(broken, unbroken)
    for name in ("val_loss", "lr-AdamW/pg1"):
        assert column(broken, name) == column(unbroken, name)
    assert dict(column(broken, "lr-AdamW/pg1")) == dict(column(broken, "lr"))
    losses = [float(loss) for _, loss in column(broken, "val_loss")]
    (best,) = (broken / "checkpoints/best").iterdir()
    assert (len(losses), best.name[:7]) == (3, f"epoch={np.argmin(losses)}")
    assert load_model(best).class_names == ["ant", "bee", "cow"]
    nlnet("evaluate", best, "data.workers=0")


@needs_two_devices
def test_early_stopping_on_two_processes(videos, tmp_path):
    stop = f"callbacks.stop={{_target_:{LIGHTNING}.EarlyStopping,monitor:train_loss,min_delta:9}}"
    options = (stop, "callbacks.stop.patience=1", "recipe.epochs=9", "trainer.devices=2")
    assert train(videos, tmp_path / "a", *options)["training"]["steps"] == 6


def test_transforms_and_a_loss_that_learns_resume_exactly(videos, tmp_path):
    loss = f"recipe.loss._target_={__name__}.Tempered"
    options = (*AUGMENTED, loss, "recipe.balance_classes=true", "model.dropout=0.5", EACH_STEP)
    train(videos, tmp_path / "unbroken", *options)
    for step in (2, 4):
        stop_in(step, *training(videos, "broken", *options))
    train(videos, tmp_path / "broken", *options, "data.workers=1")
    assert_same_run(tmp_path / "broken", tmp_path / "unbroken")
    assert torch.load("broken/checkpoints/last.ckpt")["loss_state"]["own_loss.scale"] != 1
    assert all(not key.startswith("own_loss") for key in weights_of(tmp_path / "broken"))


def test_a_callback_that_draws_numbers_and_changes_weights_is_exact(videos, tmp_path):
    options = (f"callbacks.a._target_={__name__}.Meddles", EACH_STEP)
    train(videos, tmp_path / "unbroken", *options)
    stop_in(4, *training(videos, "broken", *options))
    train(videos, tmp_path / "broken", *options)
    assert_same_run(tmp_path / "broken", tmp_path / "unbroken")
    nlnet("evaluate", "broken", "run_dir=again", "data.workers=0")
    assert rows_of(tmp_path / "again/predictions.csv") == rows_of(
        tmp_path / "broken/predictions.csv"
    )


def test_variants_see_the_same_transformed_clips(videos, tmp_path):
    # At so low a rate a block stays the identity, and each loss depends on the data alone.
    runs = {"none": AUGMENTED, "gaussian": AUGMENTED, "clips": AUGMENTED[:1], "plain": ()}
    for name, options in runs.items():
        block = ["model.nl=gaussian"] * (name == "gaussian")
        train(videos, tmp_path / name, "recipe.lr=1e-30", EACH_STEP, *options, *block)
    none, gaussian, clips, plain = (column(tmp_path / name, "batch_loss") for name in runs)
    assert none == gaussian != clips != plain


@pytest.mark.parametrize("multi_label", [False, True])
def test_label_smoothing_mixes_the_target_with_a_uniform_one(multi_label):
    plan = resolve(compose_options(["recipe.label_smoothing=0.2"]))
    model = build_model(depth=10, width=2, num_classes=2, multi_label=multi_label)
    logits = torch.tensor([[2.0, -1.0]])
    p = logits.sigmoid()[0] if multi_label else logits.softmax(1)[0]
    expected = -(0.9 * p[0].log() + 0.1 * p[1].log())
    if multi_label:
        expected = (expected - 0.1 * (1 - p[0]).log() - 0.9 * (1 - p[1]).log()) / 2
    targets = torch.tensor([[1.0, 0.0]] if multi_label else [0])
    torch.testing.assert_close(VideoClassifier(model, plan).loss(logits, targets), expected)


def test_balancing_draws_each_class_equally_often(tmp_path):
    videos = [Sample(str(n), "rare" if n < 100 else "common") for n in range(1000)]
    chances = Split(tmp_path, videos, {}, 30).balanced_chances()
    order = TrainingOrder(1000, 10, seed=0, chances=chances)
    assert Counter(videos[draw.video].label for draw in order)["rare"] == pytest.approx(500, abs=50)
    assert list(order) != list(replace(order, epoch=1))


def test_tensorboard_gets_the_rows_and_the_score(videos, tmp_path, monkeypatch):
    # Its files are named by the second, and this whole run may take less.
    monkeypatch.setattr(event_file_writer, "time", SimpleNamespace(time=count(10**9).__next__))
    result = train(videos, tmp_path / "a", "logger=tensorboard", "logger.comment=secret", EACH_STEP)
    assert not any(b"secret" in path.read_bytes() for path in tmp_path.rglob("*.*"))
    scalars = []
    for path in sorted((tmp_path / "a/tensorboard").rglob("events.*")):
        data = path.read_bytes()
        while data:  # each record has its length and a checksum before it, and a checksum after
            (length,) = struct.unpack_from("<Q", data)
            event, data = Event.FromString(data[12 : 12 + length]), data[16 + length :]
            scalars += [(value.tag, value.simple_value) for value in event.summary.value]
    losses = [float(loss) for _, loss in column(tmp_path / "a", "batch_loss")]
    assert [value for tag, value in scalars if tag == "batch_loss"] == pytest.approx(losses)
    assert dict(scalars)["video_top1"] == pytest.approx(result["video_top1"])


@pytest.mark.parametrize(
    ("override", "expected"),
    [
        ("callbacks.a.patience=1", "needs a _target_"),
        (f"callbacks.a._target_={LIGHTNING}.EMAWeightAveraging", "averages weights"),
        ("logger._target_=no.Such", "logger cannot be made"),
        ("logger._target_=builtins.dict", "must be a subclass"),
        ("recipe.loss._target_=torch.nn.BCEWithLogitsLoss", "logits [4, 3] and targets [4]"),
        ("callbacks.a._target_=no.Such", "callbacks.a cannot be made"),
        ("callbacks.a._target_=torch.nn.ReLU", "must be a subclass"),
        (f"callbacks.a={{_target_:{LIGHTNING}.EarlyStopping,monitor:acc}}", "val_clip_top1"),
        (f"callbacks.a._target_={__name__}.KeepsAnArray", "only tensors and plain"),
        (f"recipe.transforms={{_target_:{V2}.Resize,size:8}}", "resize to recipe.crop"),
        ("recipe.batch_transforms._target_=torch.nn.ReLU", "recipe.batch_transforms fails"),
        ("recipe.loss={_target_:torch.nn.CrossEntropyLoss,smoothing:1}", "recipe.loss cannot"),
    ],
)
def test_a_bad_part_is_named(videos, override, expected):
    assert expected in error_of(*training(videos, "a", override))
