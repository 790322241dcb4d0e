import shutil

import pytest

from runs import error_of, nlnet, result_of, rows_of, write_classes

QUIET = ("data.workers=0", "trainer.accelerator=cpu", "trainer.enable_progress_bar=false")


def evaluate(checkpoint, folder, *overrides):
    nlnet("evaluate", checkpoint, f"run_dir={folder}", *QUIET, *overrides)
    return rows_of(folder / "predictions.csv")


def test_a_checkpoint_alone_repeats_its_runs_score(run, tmp_path):
    shutil.copy(run / "checkpoints/last.ckpt", "alone.ckpt")
    assert evaluate("alone.ckpt", tmp_path / "a") == rows_of(run / "predictions.csv")
    for key in ("video_top1", "videos_expected", "protocol", "seed"):
        assert result_of(tmp_path / "a")[key] == result_of(run)[key]


def test_a_moved_and_grown_folder_is_scored_on_the_same_hold_out(run, videos, tmp_path):
    write_classes(shutil.copytree(videos, tmp_path / "moved"), first=5)
    rows = evaluate(run, tmp_path / "a", "data=folder", "data.root=moved")
    assert rows == rows_of(run / "predictions.csv")


def test_labels_go_by_name_in_a_folder_with_fewer_classes(run, tmp_path):
    write_classes(tmp_path / "new", videos=3, first=5)
    everything = evaluate(run, tmp_path / "all", "data=folder", "data.root=new")
    assert len(everything) == 9

    shutil.rmtree("new/ant")
    rows = evaluate(run, tmp_path / "some", "data=folder", "data.root=new")
    assert rows == everything[3:]
    right = sum(row["label"] == row["predicted"] for row in rows)
    assert result_of(tmp_path / "some")["video_top1"] == pytest.approx(100 * right / 6)

    shutil.move("new/bee", "new/wasp")
    assert "'wasp'" in error_of("evaluate", run, "data=folder", "data.root=new")


def test_uneven_shares_of_videos_give_the_same_predictions(run, tmp_path):
    write_classes(tmp_path / "new", videos=1, first=5)
    data = ("data=folder", "data.root=new")
    alone = evaluate(run, tmp_path / "one", *data)
    assert evaluate(run, tmp_path / "two", *data, "trainer.devices=2") == alone


def test_the_views_can_change_but_not_the_model(run, tmp_path):
    rows = evaluate(run, tmp_path / "a", "recipe.test_clips=1", "recipe.test_size=40")
    protocol = result_of(tmp_path / "a")["protocol"]
    assert (protocol["test_clips"], protocol["test_crops"], protocol["test_size"]) == (1, 3, 40)
    assert rows != rows_of(run / "predictions.csv")
    assert "recipe.test_clips" in error_of("evaluate", run, "model.nl=none")
    assert "never overwrites" in error_of("evaluate", run, f"run_dir={run}")
