import random
import shutil
import signal
import time

import pytest
import torch

from nlnet.runs import folder as run_folder
from nlnet.training.callbacks import checkpoint
from nlnet.training.callbacks.metrics_logger import MetricsLogger
from runs import (
    GATE,
    assert_same_run,
    assert_sigterm_saves,
    error_of,
    nlnet,
    result_of,
    start,
    steps_logged,
    steps_saved,
    stop_in,
    train,
    training,
    wait_for,
    write_classes,
)
from systems import needs_dev_full, needs_links, needs_process_groups

# Everything that has a state or draws random numbers. An epoch is three steps.
STATEFUL = (
    "model.nl=concatenation",
    "model.dropout=0.5",
    "recipe.short_side=[32,48]",
    "recipe.precise_bn_batches=2",
    "trainer.log_every_n_steps=1",
)


@pytest.mark.parametrize(
    ("options", "steps"),
    [
        ("data.workers=1", 6),
        ("trainer.max_steps=5 recipe.clips_per_device=2 trainer.val_check_interval=3", 5),
    ],
)
def test_a_run_stopped_after_every_step_ends_as_an_unbroken_one(
    videos, tmp_path, monkeypatch, options, steps
):
    options = (*STATEFUL, *options.split())
    train(videos, tmp_path / "unbroken", *options)

    def signal_in_mid_step(*arguments, original=MetricsLogger.on_train_batch_start):
        signal.raise_signal(signal.SIGTERM)
        original(*arguments)

    monkeypatch.setattr(MetricsLogger, "on_train_batch_start", signal_in_mid_step)
    for step in range(1, steps + 1):
        assert error_of(*training(videos, "broken", *options)) == "143"
        assert steps_saved(tmp_path / "broken") == step
        assert not (tmp_path / "broken/result.json").exists()
    train(videos, tmp_path / "broken", *options)
    assert_same_run(tmp_path / "broken", tmp_path / "unbroken")


@needs_process_groups
@pytest.mark.parametrize("devices", [1, 2])
def test_sigkill_and_sigterm_to_real_processes(videos, tmp_path, monkeypatch, devices):
    options = (*STATEFUL, GATE, "data.workers=1", "recipe.epochs=6", f"trainer.devices={devices}")
    train(videos, tmp_path / "unbroken", *options)
    folder, rng = tmp_path / "broken", random.Random(0)

    monkeypatch.setenv("HOLD", "8")
    process = start(*training(videos, folder, *options, "checkpoint_minutes=0"))
    wait_for(lambda: steps_logged(folder) >= 2, process)
    time.sleep(rng.uniform(0, 0.05))
    process.kill()  # and not its children, which must not go on without it
    process.join()

    beyond_the_first_try = max(steps_logged(folder) + 2, 7)
    monkeypatch.setenv("HOLD", "13")
    process = start(*training(videos, folder, *options))
    assert_sigterm_saves(process, folder, after=beyond_the_first_try)

    monkeypatch.delenv("HOLD")
    train(videos, folder, *options)
    assert_same_run(folder, tmp_path / "unbroken")


def test_where_saving_is_costly_only_a_stop_and_the_end_still_save(videos, monkeypatch):
    monkeypatch.setattr(checkpoint, "SAVING_SECONDS", 0)
    monkeypatch.setattr(checkpoint, "SAVING_SHARE", 1e-9)
    saved, write = [], checkpoint.write_weights

    def note(contents, path):
        saved.append(contents["global_step"])
        write(contents, path)

    def stop_in_validation(self, trainer, *rest, original=MetricsLogger.on_validation_start):
        if trainer.global_step == 6:
            signal.raise_signal(signal.SIGTERM)
        original(self, trainer, *rest)

    monkeypatch.setattr(checkpoint, "write_weights", note)
    monkeypatch.setattr(MetricsLogger, "on_validation_start", stop_in_validation)
    command = training(videos, "a", "recipe.epochs=5")
    assert error_of(*command) == "143"
    nlnet(*command)
    assert saved == [3, 7, 9, 15]  # Each start saves once, and so learns the cost.


def test_a_limit_that_leaves_no_batch_is_explained(videos):
    options = training(videos, "a", "trainer.limit_train_batches=0.01")
    assert "limit_train_batches" in error_of(*options)


@needs_dev_full
@needs_links
def test_a_full_disk_leaves_the_checkpoint_good(videos, tmp_path, monkeypatch):
    train(videos, tmp_path / "unbroken", *STATEFUL)
    folder = tmp_path / "a"

    def fill_the_disk(journal, trainer, *rest, original=MetricsLogger.on_train_batch_start):
        if trainer.global_step == 4:
            (folder / "checkpoints/.last.ckpt.partial").symlink_to("/dev/full")
        original(journal, trainer, *rest)

    with monkeypatch.context() as patch:
        patch.setattr(MetricsLogger, "on_train_batch_start", fill_the_disk)
        assert "No space left on device" in error_of(*training(videos, folder, *STATEFUL))
    assert steps_saved(folder) == 3
    train(videos, folder, *STATEFUL)
    assert_same_run(folder, tmp_path / "unbroken")


def contents_of(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_finished_run_is_not_repeated_and_another_is_refused(videos, tmp_path, capsys):
    root, folder = shutil.copytree(videos, tmp_path / "videos"), tmp_path / "a"
    train(root, folder)
    before = contents_of(folder)

    train(root, folder, "data.workers=1", "trainer.log_every_n_steps=2")
    assert "finished already" in capsys.readouterr().out
    assert "recipe.lr=0.003" in error_of(*training(root, folder, "recipe.lr=0.1"))
    assert "seed=0" in error_of(*training(root, folder, "seed=1"))
    assert "never overwrites" in error_of("evaluate", folder, f"run_dir={folder}")
    (root / "ant/ant0.mp4").rename(root / "bee/ant0.mp4")
    assert "have changed" in error_of(*training(root, folder))
    assert contents_of(folder) == before

    (folder / "result.json").unlink()  # an unfinished run is guarded as well
    assert "have changed" in error_of(*training(root, folder))
    (tmp_path / "b").mkdir()
    (tmp_path / "b/config.yaml").write_text("- someone's own notes")
    assert "never overwrites" in error_of(*training(root, "b"))


def test_a_stopped_run_goes_on_after_its_videos_have_moved(videos, tmp_path):
    train(videos, tmp_path / "unbroken", *STATEFUL)
    stop_in(2, *training(shutil.copytree(videos, tmp_path / "here"), "a", *STATEFUL))
    moved = (tmp_path / "here").rename(tmp_path / "there")
    other = write_classes(tmp_path / "other", first=5)
    assert "have changed" in error_of(*training(other, "a", *STATEFUL))
    train(moved, tmp_path / "a", *STATEFUL)
    assert_same_run(tmp_path / "a", tmp_path / "unbroken")


@needs_process_groups
def test_two_commands_never_share_a_folder(videos, tmp_path, monkeypatch):
    process = start(*training(videos, "a", "recipe.epochs=9999"))
    try:
        wait_for((tmp_path / "a/checkpoints/last.ckpt").exists, process)
        monkeypatch.setattr(run_folder, "LOCK_SECONDS", 0)
        assert "Another command" in error_of(*training(videos, "a", "recipe.epochs=9999"))
        assert process.is_alive()
    finally:
        process.kill()


def test_a_checkpoint_without_a_position_still_loads_but_is_not_resumed(videos, tmp_path):
    folder = tmp_path / "a"
    train(videos, folder)
    contents = torch.load(folder / "checkpoints/last.ckpt", weights_only=True)
    del contents["position"], contents["origin"]["data_digests"]
    torch.save(contents, folder / "checkpoints/last.ckpt")
    (folder / "result.json").unlink()
    assert "model.pretrained" in error_of(*training(videos, folder))
    nlnet("evaluate", folder, "run_dir=b", "data.workers=0")
    assert result_of(tmp_path / "b")["videos_scored"] == 3
