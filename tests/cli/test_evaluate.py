import shutil

import pytest

from runs import error_of, nlnet, result_of, rows_of, train, write_classes
from systems import needs_two_devices
from videos import write_video

QUIET = ("data.workers=0", "trainer.accelerator=cpu", "trainer.enable_progress_bar=false")


def evaluate(checkpoint, folder, *overrides):
    nlnet("evaluate", checkpoint, f"run_dir={folder}", *QUIET, *overrides)
    return rows_of(folder / "predictions.csv")


def test_a_checkpoint_alone_repeats_its_runs_score(run, tmp_path):
    shutil.copy(run / "checkpoints/last.ckpt", "alone.ckpt")
    rows = evaluate("alone.ckpt", tmp_path / "a")
    assert len(rows) == 6
    assert rows == rows_of(run / "predictions.csv")
    for key in ("video_top1", "videos_expected", "protocol", "seed"):
        assert result_of(tmp_path / "a")[key] == result_of(run)[key]


def names(rows):
    return {row["video"] for row in rows}


def test_a_moved_and_grown_folder_is_scored_without_the_training_videos(run, videos, tmp_path):
    write_classes(shutil.copytree(videos, tmp_path / "moved"), videos=1, first=5)
    held_out = sorted(names(rows_of(run / "predictions.csv")))
    (tmp_path / "moved" / held_out.pop()).unlink()
    rows = evaluate(run, tmp_path / "a", "data=folder", "data.root=moved")
    assert names(rows) == {*held_out, "ant/ant5.mp4", "bee/bee5.mp4", "cow/cow5.mp4"}
    assert result_of(tmp_path / "a")["videos_expected"] == len(rows) + 1


def test_a_given_split_is_scored_without_the_training_videos(run, videos, tmp_path):
    held_out = sorted(names(rows_of(run / "predictions.csv")))
    trained = next(f"ant/ant{n}.mp4" for n in range(5) if f"ant/ant{n}.mp4" not in held_out)
    data = ("data=list", f"data.root={videos}", "data.val=val.txt")
    (tmp_path / "val.txt").write_text(f"{held_out[0]} ant")
    assert names(evaluate(run, tmp_path / "a", *data)) == {held_out[0]}
    (tmp_path / "val.txt").write_text(f"{held_out[0]} ant\n{trained} ant")
    assert names(evaluate(run, tmp_path / "b", *data)) == {held_out[0]}
    (tmp_path / "val.txt").write_text(f"{trained} ant")
    assert f"1 of the 1 val videos, such as {trained}" in error_of("evaluate", run, *data)


def test_the_training_videos_are_scored_only_on_request(run, videos, tmp_path):
    everything = {path.relative_to(videos).as_posix() for path in videos.glob("*/*")}
    trained = everything - names(rows_of(run / "predictions.csv"))
    assert names(evaluate(run, tmp_path / "a", "data.score_on=train")) == trained
    assert result_of(tmp_path / "a")["protocol"]["split"] == "train"


def test_a_folds_run_is_scored_on_its_fold(videos, tmp_path):
    train(videos, tmp_path / "fold", "data.folds=5", "data.fold=3", "trainer.max_steps=1")
    rows = evaluate(tmp_path / "fold", tmp_path / "a")
    assert len(rows) == 3
    assert rows == rows_of(tmp_path / "fold/predictions.csv")
    assert "leave none for val" in error_of("evaluate", tmp_path / "fold", "data.fold=2")


def test_other_videos_under_the_training_videos_names_are_all_scored(run, videos, tmp_path):
    for number, path in enumerate(shutil.copytree(videos, tmp_path / "other").glob("*/*")):
        write_video(path, 20, first=20 * number)
    assert len(evaluate(run, tmp_path / "a", "data=folder", "data.root=other")) == 15


def test_labels_go_by_name_in_a_folder_with_fewer_classes(run, tmp_path):
    write_classes(tmp_path / "new", videos=3, first=5)
    everything = evaluate(run, tmp_path / "all", "data=folder", "data.root=new")
    assert len(everything) == 9

    shutil.rmtree("new/ant")
    rows = evaluate(run, tmp_path / "some", "data=folder", "data.root=new")
    for row in rows + everything:
        del row["group"]  # which depends on what the other videos look like
    assert rows == everything[3:]
    right = sum(row["label"] == row["predicted"] for row in rows)
    assert result_of(tmp_path / "some")["video_top1"] == pytest.approx(100 * right / 6)

    shutil.move("new/bee", "new/wasp")
    assert "'wasp'" in error_of("evaluate", run, "data=folder", "data.root=new")


@needs_two_devices
def test_uneven_shares_of_videos_give_the_same_predictions(run, tmp_path):
    write_classes(tmp_path / "new", videos=1, first=5)
    data = ("data=folder", "data.root=new")
    alone = evaluate(run, tmp_path / "one", *data)
    assert len(alone) == 3
    assert evaluate(run, tmp_path / "two", *data, "trainer.devices=2") == alone


def test_the_views_can_change_but_not_the_model(run, tmp_path):
    rows = evaluate(run, tmp_path / "a", "recipe.test_clips=1", "recipe.test_size=40")
    protocol = result_of(tmp_path / "a")["protocol"]
    assert (protocol["test_clips"], protocol["test_crops"], protocol["test_size"]) == (1, 3, 40)
    assert names(rows) == names(rows_of(run / "predictions.csv"))
    assert rows != rows_of(run / "predictions.csv")
    assert "recipe.test_clips" in error_of("evaluate", run, "model.nl=none")
    assert "never overwrites" in error_of("evaluate", run, f"run_dir={run}")
