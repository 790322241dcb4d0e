import os

import numpy as np
import pytest
import torch
import yaml
from sklearn.metrics import average_precision_score

from nlnet import load_model
from runs import (
    QUICK,
    error_of,
    nlnet,
    result_of,
    rows_of,
    train,
    train_py,
    weights_of,
    write_charades,
    write_classes,
)
from systems import needs_links


def test_the_first_command_generates_the_task_and_solves_it(tmp_path):
    done = train_py(
        "model.nl=embedded_gaussian", env=os.environ | {"XDG_CACHE_HOME": str(tmp_path)}
    )
    assert done.returncode == 0, done.stderr
    (folder,) = (tmp_path / "runs").iterdir()
    result = result_of(folder)
    assert result["video_top1"] >= 95
    accuracy_line, folder_line = done.stdout.splitlines()[-2:]
    assert f"top-1 {result['video_top1']:.1f}% on 512 of 512 test videos" in accuracy_line
    assert folder_line.endswith(str(folder))
    assert "Warning" not in done.stderr


def test_the_run_folder(run):
    files = sorted((path for path in run.rglob("*") if path.is_file()), key=os.path.getmtime)
    assert {path.relative_to(run).as_posix() for path in files} == {
        *("config.yaml", "plan.json", "metrics.csv", "curves.png", "checkpoints/last.ckpt"),
        *("predictions.csv", "scores.npz", "classes.csv", "confusion.png", "result.json"),
    }
    assert os.path.getmtime(run / "result.json") == os.path.getmtime(files[-1])

    result, rows = result_of(run), rows_of(run / "predictions.csv")
    assert list(rows[0])[:3] == ["video", "label", "predicted"]
    assert all(row["video"].startswith(row["label"] + "/") for row in rows)
    assert result["videos_expected"] == result["videos_scored"] == len(rows) == 6
    right = sum(row["label"] == row["predicted"] for row in rows)
    assert result["video_top1"] == pytest.approx(100 * right / 6)
    assert result["video_interval"][0] <= result["video_top1"] <= result["video_interval"][1]
    assert result["groups"] == len({row["group"] for row in rows})
    assert (result["chance"], result["uneven_classes"]) == (pytest.approx(100 / 3), False)
    assert (result["format_version"], result["seed"], result["training"]["steps"]) == (2, 0, 6)
    assert (result["protocol"]["split"], result["protocol"]["test_crops"]) == ("val", 3)
    assert yaml.safe_load((run / "config.yaml").read_text("utf-8")) == result["options"]

    model = load_model(run / "checkpoints/last.ckpt")
    assert model.class_names == ["ant", "bee", "cow"]
    assert result["parameters"] == sum(parameter.numel() for parameter in model.parameters())
    assert model.non_local["res3_0"].norm.weight.abs().min() > 0


def test_a_seed_fixes_the_run_with_any_workers(videos, tmp_path):
    for name, option in [("a", "seed=0"), ("b", "data.workers=2"), ("c", "seed=1")]:
        train(videos, tmp_path / name, "model.dropout=0.5", option)
    a, b, c = (weights_of(tmp_path / name) for name in "abc")
    torch.testing.assert_close(a, b, rtol=0, atol=0)
    assert not torch.equal(a["conv1.weight"], c["conv1.weight"])
    held_out = [[row["video"] for row in rows_of(tmp_path / n / "predictions.csv")] for n in "ac"]
    assert held_out[0] == held_out[1]


def test_variants_see_the_same_clips_and_dropout(videos, tmp_path):
    # At so low a rate a block stays the identity, and each loss depends on the data alone.
    options = ("recipe.lr=1e-30", "model.dropout=0.5", "trainer.log_every_n_steps=1")
    losses = []
    for kind in ("none", "concatenation"):
        train(videos, tmp_path / kind, f"model.nl={kind}", *options)
        rows = rows_of(tmp_path / kind / "metrics.csv")
        losses.append([row["batch_loss"] for row in rows if row["batch_loss"]])
    assert losses[0] == losses[1]


def test_each_epoch_has_new_clips_and_each_step_its_rate(videos, tmp_path):
    options = ("recipe.lr=1e-30", "recipe.warmup=0", "trainer.log_every_n_steps=1")
    train(videos, tmp_path / "a", "data.workers=1", *options)
    rows = [row for row in rows_of(tmp_path / "a/metrics.csv") if row["batch_loss"]]
    assert len({row["batch_loss"] for row in rows}) == 6  # with fixed weights and no dropout
    cosine = [1, 0.933, 0.75, 0.5, 0.25, 0.067]
    assert [float(row["lr"]) * 1e30 for row in rows] == pytest.approx(cosine, abs=1e-3)


def test_validation_never_stands_in_for_a_test_that_did_not_run(videos, tmp_path):
    result = train(videos, tmp_path / "a", "trainer.limit_test_batches=0")
    assert (result["video_top1"], result["videos_scored"]) == (None, 0)


def test_going_on_from_a_checkpoint_scores_none_of_its_training_videos(videos, run, tmp_path):
    train(videos, tmp_path / "b", f"model.pretrained={run}", "data.holdout_seed=3")
    old, new = ([r["video"] for r in rows_of(f / "predictions.csv")] for f in (run, tmp_path / "b"))
    assert new == old


def test_starting_from_a_checkpoint_says_what_is_new(run, tmp_path, capsys):
    root = write_classes(tmp_path / "other", ("fox", "gnu"))
    options = ("model=checkpoint", "model.nl_at=[res3.0,res4.0]", "recipe.frames=null")
    result = train(root, tmp_path / "b", f"model.pretrained={run}", *options)
    assert "New: non_local.res4_0, head." in capsys.readouterr().out
    assert (result["model"]["nl"], result["protocol"]["frames"]) == ("embedded_gaussian", 4)


def test_mixed_precision_and_lightnings_own_limits(videos, tmp_path):
    options = ("trainer.precision=bf16-mixed", "+trainer.max_steps=2", "model.nl=concatenation")
    others = ("trainer.gradient_clip_val=1", "trainer.val_check_interval=1000")
    assert train(videos, tmp_path / "a", *options, *others)["training"]["steps"] == 2


def test_bad_videos_are_listed_and_never_scored(tmp_path):
    root = tmp_path / "videos"
    write_classes(root / "train")
    write_classes(root / "val", videos=3, first=5)
    (root / "train/ant/ant0.mp4").write_bytes(b"")
    (root / "val/bee/bee5.mp4").write_text("not a video")
    before = sorted(root.rglob("*"))

    result = train(root, tmp_path / "a", "data.workers=1", "data.group=none")  # they look alike
    assert (result["videos_expected"], result["videos_scored"]) == (9, 8)
    skipped = [(row["video"], row["split"]) for row in rows_of(tmp_path / "a/skipped.csv")]
    assert skipped == [("train/ant/ant0.mp4", "train"), ("val/bee/bee5.mp4", "val")]
    assert sorted(root.rglob("*")) == before


@pytest.mark.parametrize("split", ["train", "val"])
def test_too_many_bad_videos_stop_the_run(tmp_path, split):
    write_classes(tmp_path / "videos/train")
    write_classes(tmp_path / "videos/val", first=5)
    for path in (tmp_path / "videos" / split / "ant").iterdir():
        path.write_bytes(b"")
    error = error_of("train", "data=folder", "data.root=videos", "run_dir=a", *QUICK)
    assert f"of 15 {split} videos could not be read" in error
    assert not (tmp_path / "a/result.json").exists()
    assert split == "train" or not (tmp_path / "a").exists()  # found before any training


def test_a_loss_that_is_not_finite_stops_the_run_and_frees_its_folder(videos, tmp_path):
    options = ("recipe.optimiser=sgd", "recipe.lr=1e30", "run_dir=a", *QUICK)
    assert "Lower recipe.lr" in error_of("train", "data=folder", f"data.root={videos}", *options)
    assert not (tmp_path / "a").exists()


@needs_links
def test_a_broken_link_in_place_of_runs_is_an_error(videos, tmp_path):
    (tmp_path / "runs").symlink_to("unmounted")
    assert "Choose another run_dir" in error_of(
        "train", "data=folder", f"data.root={videos}", *QUICK
    )


def test_lists_with_missing_videos_and_a_label_like_a_formula(videos, tmp_path):
    labels = {"ant": "=1+1", "bee": "-2", "cow": "cow"}
    for split, numbers in (("train", (0, 1, 2)), ("val", (3, 4, 9))):
        lines = [f"{c}/{c}{n}.mp4,{label}" for c, label in labels.items() for n in numbers]
        (tmp_path / f"{split}.csv").write_text("\n".join(["path,label", *lines]))
    command = ("train", "data=list", f"data.root={videos}", "data.train=train.csv", *QUICK)

    assert "data.allow_missing=true" in error_of(*command, "data.val=val.csv")
    nlnet(*command, "data.val=val.csv", "data.allow_missing=true", "run_dir=a")
    counts = [result_of(tmp_path / "a")[f"videos_{n}"] for n in ("listed", "expected", "scored")]
    assert counts == [9, 6, 6]
    written = {row["label"] for row in rows_of(tmp_path / "a/predictions.csv")}
    assert written == {"'=1+1", "-2", "cow"}


def test_charades_trains_with_several_labels_a_video(videos, tmp_path):
    root = write_charades(tmp_path / "charades", videos)
    nlnet("train", "data=charades", f"data.root={root}", "run_dir=a", *QUICK)
    result = result_of(tmp_path / "a")
    assert (result["video_top1"], result["videos_scored"]) == (None, 4)
    scores = np.load(tmp_path / "a/scores.npz")["probabilities"]
    expected = average_precision_score([[1, 0], [1, 1], [0, 0], [0, 1]], scores)
    assert result["video_map"] == pytest.approx(100 * expected)
    assert [row["label"].count(";") for row in rows_of(tmp_path / "a/predictions.csv")] == [
        0,
        1,
        0,
        0,
    ]


def test_the_log_has_each_blocks_contribution_and_the_wait_for_data(videos, tmp_path):
    options = ("model.nl_at=[res3.0,res4.0]", "trainer.log_every_n_steps=1")
    result = train(videos, tmp_path / "a", *options)
    rows = [row for row in rows_of(tmp_path / "a/metrics.csv") if row["batch_loss"]]
    for place in ("res3_0", "res4_0"):
        first, *later = (float(row[f"contribution_{place}"]) for row in rows)
        assert first == 0  # a new block is the identity
        assert all(0 < share < 1 for share in later)
    assert all(0 <= float(row["data_wait_share"]) < 1 for row in rows)
    assert 0 < result["training"]["data_wait_share"] < 1

    epochs = [row for row in rows_of(tmp_path / "a/metrics.csv") if row["train_loss"]]
    means = [sum(float(row["batch_loss"]) for row in rows[k : k + 3]) / 3 for k in (0, 3)]
    assert [float(row["train_loss"]) for row in epochs] == pytest.approx(means)


def test_checkpointed_activations_change_no_weight(videos, tmp_path):
    for name in ("true", "false"):
        train(videos, tmp_path / name, "model.nl=gaussian", f"model.checkpoint_activations={name}")
    torch.testing.assert_close(weights_of(tmp_path / "true"), weights_of(tmp_path / "false"))
