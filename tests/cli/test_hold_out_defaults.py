"""Which videos a run trains on when it is not told to hold any out."""

import shutil

import pytest
import torch

from runs import error_of, nlnet, rows_of, train, training, write_classes

CLASSES = ("ant", "bee")
QUICK = ["recipe.epochs=1", r"data.group_pattern='(\d+)\.'"]
STOP_EARLY = [
    "callbacks.stop._target_=pytorch_lightning.callbacks.EarlyStopping",
    "callbacks.stop.monitor=val_loss",
]


@pytest.fixture
def root(tmp_path):
    write_classes(tmp_path / "videos/train", CLASSES, videos=5)
    write_classes(tmp_path / "videos/test", CLASSES, videos=2, first=5)
    return tmp_path / "videos"


@pytest.mark.parametrize(
    ("options", "trained"),
    [
        ([], 10),
        (STOP_EARLY, 8),
        pytest.param(["data.score_on=val"], 8, marks=pytest.mark.slow),
        pytest.param(["data.holdout=0.2"], 8, marks=pytest.mark.slow),
    ],
)
def test_beside_a_test_split_val_is_held_out_only_if_it_is_used(root, tmp_path, options, trained):
    assert train(root, tmp_path / "run", *QUICK, *options)["training"]["videos"] == trained


@pytest.mark.slow
def test_only_an_earlier_release_held_out_a_fifth_by_default(root, tmp_path, capsys):
    run = tmp_path / "run"
    train(root, run, *QUICK, "data.holdout=0.2")
    assert "data.holdout=0.2" in error_of(*training(root, run, *QUICK))

    checkpoint = torch.load(run / "checkpoints/last.ckpt", weights_only=True)
    checkpoint["origin"]["upgraded_from"] = 1
    torch.save(checkpoint, run / "checkpoints/last.ckpt")
    assert train(root, run, *QUICK)["training"]["videos"] == 8
    assert "finished already" in capsys.readouterr().out


def test_a_final_network_trains_on_every_video_and_has_no_score(root, tmp_path, capsys):
    run, videos = tmp_path / "run", root / "train"
    result = train(videos, run, *QUICK, "data.holdout=0")
    assert result["training"]["videos"] == 10
    assert (result["protocol"]["split"], result["video_top1"]) == ("none", None)
    assert "no score" in capsys.readouterr().out
    assert "trained on 10 of the 10" in error_of("evaluate", run)

    nlnet("export", run, "--out", tmp_path / "model.safetensors")
    nlnet("predict", tmp_path / "model.safetensors", root / "test/ant/ant5.mp4")
    assert "bee" in capsys.readouterr().out
    nlnet("table", run, "--out", tmp_path / "table.csv")
    assert [row["status"] for row in rows_of(tmp_path / "table.csv")] == ["no score"]


@pytest.mark.slow
def test_a_sweep_of_final_networks_writes_its_table(root, tmp_path):
    options = [*QUICK, "data.holdout=0", "model.nl=none,gaussian", "-m"]
    nlnet(*training(root / "train", tmp_path / "sweep", *options))
    assert [row["status"] for row in rows_of(tmp_path / "sweep/table.csv")] == ["no score"] * 2


def test_a_test_video_is_left_out_of_val_and_still_counted(root, tmp_path, capsys):
    write_classes(root / "val", CLASSES, videos=1, first=7)
    shutil.copy(root / "test/ant/ant5.mp4", root / "val/ant")
    run = tmp_path / "run"
    train(root, run, *QUICK, "data.score_on=val")
    scored = [row["video"] for row in rows_of(run / "predictions.csv")]
    assert scored == ["val/ant/ant7.mp4", "val/bee/bee7.mp4"]
    assert "on 2 of 3 val videos" in capsys.readouterr().out

    train(root, run, *QUICK, "data.score_on=val")
    assert "finished already" in capsys.readouterr().out
