"""What would spoil a score is refused, or is said wherever the score is shown."""

import shutil

import pytest
import torch

from nlnet.training import train as training_module
from runs import error_of, nlnet, result_of, rows_of, stop_in, train, training, write_classes

QUICK = ["recipe.epochs=1", r"data.group_pattern='(\d+)\.'"]
MACHINE = ["data.workers=0", "trainer.accelerator=cpu"]
STOP_EARLY = [
    "callbacks.stop._target_=pytorch_lightning.callbacks.EarlyStopping",
    "callbacks.stop.monitor=val_loss",
]


@pytest.fixture
def root(tmp_path):
    return write_classes(tmp_path / "videos", ("ant", "bee"), videos=5)


def test_a_caveat_reaches_the_result_its_evaluation_and_every_table(root, tmp_path, capsys):
    write_classes(root, ("ant", "bee", "cow"), videos=1)
    run = tmp_path / "run"
    (caveat,) = train(root, run, *QUICK)["caveats"]
    assert "'cow', have too few groups to hold one out, so val lacks them" in caveat
    assert caveat in capsys.readouterr().out.splitlines()[-2]

    nlnet("evaluate", run, f"run_dir={tmp_path / 'again'}", *MACHINE)
    assert result_of(tmp_path / "again")["caveats"] == [caveat]
    for suffix in ("txt", "md", "csv", "tex"):
        nlnet("table", run, "--out", tmp_path / f"table.{suffix}")
        assert "so val lacks them." in (tmp_path / f"table.{suffix}").read_text("utf-8")


@pytest.mark.parametrize(
    ("options", "remedy"),
    [
        (STOP_EARLY, "add data.score_on=val"),
        (["recipe.test_size=64"], "Set recipe.test_size=32"),
        pytest.param(["recipe.test_size=64", "-m"], "Set recipe", marks=pytest.mark.slow),
    ],
)
def test_options_that_spoil_the_score_are_refused(root, tmp_path, options, remedy):
    assert remedy in error_of(*training(root, tmp_path / "run", *QUICK, *options))
    assert not (tmp_path / "run").exists()


@pytest.mark.slow
def test_a_score_for_tuning_says_that_a_callback_chose_by_it(root, tmp_path):
    result = train(root, tmp_path / "run", *QUICK, *STOP_EARLY, "data.score_on=val")
    assert ["flatters" in caveat for caveat in result["caveats"]] == [True]


@pytest.mark.slow
def test_a_run_that_began_with_such_options_ends_with_a_caveat(root, tmp_path, monkeypatch):
    command = training(root, tmp_path / "run", *QUICK, "recipe.test_size=64")
    with monkeypatch.context() as patch:
        patch.setattr(training_module, "check_run", lambda *_, refuse: [])
        stop_in(1, *command)
    nlnet(*command)
    assert "no better than chance" in result_of(tmp_path / "run")["caveats"][0]


def test_a_class_that_lies_in_one_fold_is_refused(root, tmp_path):
    write_classes(root, ("ant", "bee", "cow"), videos=1)
    message = error_of(*training(root, tmp_path / "sweep", *QUICK, "data.folds=2", "-m"))
    assert "'cow', have all their videos in fold" in message


@pytest.mark.slow
def test_a_copy_below_the_test_size_is_refused_if_it_lost_detail(root, tmp_path):
    large = ["recipe.crop=40", "recipe.short_side=[40,40]", "recipe.test_size=400"]
    nlnet("prepare", root, tmp_path / "small", "--size", "16", "--workers", "1")
    message = error_of(*training(tmp_path / "small", tmp_path / "run", *QUICK, *large))
    assert "--size 400" in message

    nlnet("prepare", root, tmp_path / "full", "--size", "398", "--workers", "1")
    assert train(tmp_path / "full", tmp_path / "run", *QUICK, *large)["caveats"] == []


def test_a_test_split_that_the_run_did_not_score_is_checked_when_it_is(root, tmp_path):
    write_classes(root, ("ant", "bee"), videos=2, first=5)
    rows = [
        f"{name}/{name}{n}.mp4,{name},{'test' if n > 4 else 'train'},p{n % 5}"
        for name in ("ant", "bee")
        for n in range(7)
    ]
    (root / "all.csv").write_text("\n".join(["path,label,split,person", *rows]))
    options = ["data.list=all.csv", "recipe.epochs=1", "data.score_on=val"]
    nlnet("train", "data=list", *training(root, tmp_path / "run", *options)[2:])
    error = error_of("evaluate", tmp_path / "run", "data.score_on=test", *MACHINE)
    assert "of 4 test videos share a source with training" in error


@pytest.mark.slow
def test_a_checkpoint_that_lists_no_videos_gets_a_caveat_and_no_hold_out(tmp_path):
    root, run = tmp_path / "videos", tmp_path / "run"
    write_classes(root / "train", ("ant", "bee"), videos=5)
    write_classes(root / "test", ("ant", "bee"), videos=2, first=5)
    train(root, run, *QUICK)
    checkpoint = torch.load(run / "checkpoints/last.ckpt", weights_only=True)
    del checkpoint["origin"]["trained_on"]  # as 0.2.0 wrote it
    torch.save(checkpoint, run / "checkpoints/last.ckpt")

    nlnet("evaluate", run, f"run_dir={tmp_path / 'own'}", *MACHINE)
    assert result_of(tmp_path / "own")["caveats"] == []
    assert "may hold them" in error_of("evaluate", run, "data.score_on=val", *MACHINE)
    nlnet("evaluate", run, f"data.root={root / 'train'}", f"run_dir={tmp_path / 'seen'}", *MACHINE)
    assert "no leak check" in result_of(tmp_path / "seen")["caveats"][-1]


@pytest.mark.slow
def test_test_videos_that_were_trained_on_are_counted(root, tmp_path, capsys):
    train(root, tmp_path / "run", *QUICK, "data.holdout=0")
    other = tmp_path / "other"
    write_classes(other / "test", ("ant", "bee"), videos=2, first=5)
    shutil.copy(root / "ant/ant0.mp4", other / "test/ant")
    again = tmp_path / "again"
    nlnet("evaluate", tmp_path / "run", f"data.root={other}", f"run_dir={again}", *MACHINE)
    assert "on 4 of 5 test videos" in capsys.readouterr().out
    nlnet("table", again, "--out", tmp_path / "table.csv")
    assert "1 test videos are left out" in rows_of(tmp_path / "table.csv")[0]["notes"]
