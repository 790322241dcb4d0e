"""What only real GPUs can show: their kernels, their memory, their random numbers, and NCCL."""

import copy
from functools import partial

import pytest
import torch

from blocks import awaken, each_kind, error, needs_gpu
from fake_gpu import on_gpu
from nlnet import build_model
from runs import PATIENCE, assert_sigterm_saves, rows_of, start, train, training, write_classes

pytestmark = needs_gpu
two_gpus = pytest.mark.skipif(torch.cuda.device_count() < 2, reason="fewer than two GPUs")

RUN = [
    *("trainer.accelerator=cuda", "trainer.log_every_n_steps=1", "data.holdout=0.4"),
    *("model.nl=embedded_gaussian", "recipe.optimiser=sgd", "recipe.lr=0.001"),
    "trainer.precision=32-true",  # bfloat16 would round away the digits that are compared
]


@pytest.fixture(scope="module")
def videos(tmp_path_factory):
    return write_classes(tmp_path_factory.mktemp("videos"))


def losses(videos, folder, *options):
    on_gpu(partial(train, videos, folder, *RUN, *options))
    return [float(row["batch_loss"]) for row in rows_of(folder / "metrics.csv") if row["lr"]]


@each_kind
def test_cudnn_gives_the_cpus_gradients_in_our_memory_layout(kind):
    def errors():
        torch.manual_seed(0)
        model = build_model("i3d", 18, width=8, nl=kind, nl_at="res3", dropout=0)
        awaken(model.non_local, std=0.1)
        gpu, cpu = copy.deepcopy(model).use_fastest_layout().cuda(), model.double()
        clips = torch.randn(4, 3, 8, 64, 64)
        gradients = []
        for each in (gpu, cpu):
            each(clips.to(each.conv1.weight)).square().sum().backward()
            gradients.append([each.conv1.weight.grad, each.bn1.weight.grad])
        return list(map(error, *gradients))

    assert all(found < 0.05 for found in on_gpu(errors))


def test_dropout_follows_the_seed(videos, tmp_path):
    first, again = (losses(videos, tmp_path / name, "model.dropout=0.5") for name in "ab")
    assert again == pytest.approx(first, abs=1e-4)
    assert losses(videos, tmp_path / "without") != pytest.approx(first, abs=1e-4)


def test_workers_forked_after_cuda_has_started_give_the_same_batches(videos, tmp_path):
    options = ["recipe.precise_bn_batches=2"]  # which starts workers of its own
    alone = losses(videos, tmp_path / "alone", *options)
    forked = losses(videos, tmp_path / "forked", *options, "data.workers=2")
    assert forked == pytest.approx(alone, abs=1e-4)


@pytest.mark.parametrize("kind", ["embedded_gaussian", "concatenation"])
def test_a_deterministic_run_repeats_exactly(kind, videos, tmp_path):
    options = ["trainer.deterministic=true", "trainer.precision=auto", f"model.nl={kind}"]
    first, again = (losses(videos, tmp_path / name, *options) for name in "ab")
    assert first
    assert again == first


def test_compiling_changes_no_loss(videos, tmp_path):
    compiled = losses(videos, tmp_path / "compiled", "model.compile=true")
    assert compiled == pytest.approx(losses(videos, tmp_path / "eager"), abs=1e-3)


def test_running_out_of_memory_names_the_remedy(videos, tmp_path):
    def crowded():
        torch.cuda.set_per_process_memory_fraction(1e-6)
        train(videos, tmp_path, *RUN)

    with pytest.raises(AssertionError, match="SystemExit: Error: The GPU is out of memory"):
        on_gpu(crowded)


@two_gpus
def test_two_gpus_with_synchronised_batch_norm_train_as_one(videos, tmp_path):
    for devices in (1, 2):
        options = [f"trainer.devices={devices}", "trainer.sync_batchnorm=true"]
        losses(videos, tmp_path / str(devices), *options, "recipe.precise_bn_batches=2")
    one, two = (rows_of(tmp_path / name / "metrics.csv") for name in "12")
    for name in ("train_loss", "val_loss"):
        expected = [float(row[name]) for row in one if row[name]]
        assert [float(row[name]) for row in two if row[name]] == pytest.approx(expected, abs=0.01)


@two_gpus
def test_two_gpus_save_when_told_to_stop(videos, tmp_path):
    process = start(*training(videos, tmp_path, *RUN, "trainer.devices=2", "recipe.epochs=10000"))
    assert_sigterm_saves(process, tmp_path)


@two_gpus
def test_an_error_on_one_gpu_ends_the_run(videos, tmp_path, monkeypatch):
    (tmp_path / "failing.py").write_text(
        "from pytorch_lightning import Callback\n"
        "class Fail(Callback):\n"
        "    def on_train_batch_start(self, trainer, module, batch, index):\n"
        "        if (trainer.global_rank, index) == (1, 1):\n"
        "            open('failed', 'w').close()\n"
        "            raise ValueError\n"
    )
    monkeypatch.chdir(tmp_path)
    options = ["trainer.devices=2", "plugins=[failing]", "callbacks.fail._target_=failing.Fail"]
    process = start(*training(videos, tmp_path / "run", *RUN, *options))
    process.join(PATIENCE)
    process.kill()
    assert process.exitcode == 1
    assert (tmp_path / "failed").exists()
