"""Real CPU processes over gloo."""

import subprocess
import sys

import pytest
import torch
from lightning_fabric.plugins.environments.lightning import find_free_network_port

from runs import (
    TRAIN_PY,
    error_of,
    nlnet,
    result_of,
    rows_of,
    train,
    training,
    weights_of,
    write_classes,
)

pytestmark = pytest.mark.slow

SGD = ("recipe.optimiser=sgd", "recipe.lr=0.1")
EXACT = "trainer.precision=32-true"  # bfloat16 rounds by how a batch is split


def test_accumulation_and_two_processes_give_one_devices_weights(videos, run, tmp_path):
    # Frozen batch norm, so that the split of a batch does not enter the result.
    splits = {
        "one": "trainer.devices=1",
        "passes": "recipe.clips_per_device=1",
        "two": "trainer.devices=2",
    }
    for name, split in splits.items():
        options = (f"model.pretrained={run}", *SGD, EXACT, "recipe.frozen_bn=true", split)
        train(videos, tmp_path / name, *options, "seed=1")
    before, after = weights_of(run), weights_of(tmp_path / "one")
    for name in ("passes", "two"):
        # A ReLU's input may lie within rounding of 0, and then falls on either side.
        torch.testing.assert_close(weights_of(tmp_path / name), after, atol=2e-4, rtol=0)
    assert rows_of(tmp_path / "two/predictions.csv")[-1]["video"].startswith("cow/")
    assert result_of(tmp_path / "two")["videos_scored"] == 6
    assert torch.equal(before["bn1.running_var"], after["bn1.running_var"])
    assert not torch.allclose(before["conv1.weight"], after["conv1.weight"], atol=5e-3)


def test_synchronised_batch_norm_gives_one_devices_weights(videos, tmp_path):
    options = ("recipe.optimiser=sgd", "model.nl=dot_product", "trainer.max_steps=2", EXACT)
    train(videos, tmp_path / "one", *options)
    train(videos, tmp_path / "apart", *options, "trainer.devices=2")
    train(videos, tmp_path / "synced", *options, "trainer.devices=2", "trainer.sync_batchnorm=true")
    one, apart, synced = (
        {key: t for key, t in weights_of(tmp_path / name).items() if t.is_floating_point()}
        for name in ("one", "apart", "synced")
    )
    torch.testing.assert_close(synced, one, rtol=1e-3, atol=1e-4)
    assert not torch.allclose(apart["conv1.weight"], one["conv1.weight"], rtol=1e-3, atol=1e-4)


def test_two_nodes_under_torchrun_train_one_model(videos, tmp_path):
    # With fixed weights, the first layer's precise statistics depend on the clips alone.
    options = ("recipe.lr=1e-30", "recipe.precise_bn_batches=2", EXACT)
    train(videos, tmp_path / "running", options[0])
    train(videos, tmp_path / "one", *options)
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nnodes=2"]
    torchrun += ["--master-addr=127.0.0.1", f"--master-port={find_free_network_port()}"]
    command = [TRAIN_PY, *training(videos, "two", *options, "trainer.num_nodes=2")[1:]]
    nodes = [subprocess.Popen([*torchrun, f"--node-rank={rank}", *command]) for rank in (0, 1)]
    assert [node.wait(timeout=300) for node in nodes] == [0, 0]

    running, one, two = (
        weights_of(tmp_path / n)["bn1.running_var"] for n in ("running", "one", "two")
    )
    torch.testing.assert_close(two, one)
    assert not torch.allclose(running, one, rtol=0.05)
    assert result_of(tmp_path / "two")["training"]["devices"] == 2


def test_one_process_failing_ends_them_all_with_its_reason(videos):
    options = ("recipe.optimiser=sgd", "recipe.lr=1e30", "trainer.devices=2")
    assert "Lower recipe.lr" in error_of(*training(videos, "a", *options))


def test_one_two_and_three_processes_predict_the_same(run, tmp_path):
    other = write_classes(tmp_path / "other", videos=3, first=5)
    for name in ("ant/ant5", "bee/bee5"):  # seven videos divide neither by two nor by three
        (other / f"{name}.mp4").unlink()
    for devices in (1, 2, 3):
        data = ("data=folder", f"data.root={other}", "data.workers=0", "trainer.accelerator=cpu")
        nlnet("evaluate", run, *data, f"run_dir=on{devices}", f"trainer.devices={devices}")
    one, two, three = (rows_of(tmp_path / f"on{n}/predictions.csv") for n in (1, 2, 3))
    assert len(one) == 7
    assert one == two == three
