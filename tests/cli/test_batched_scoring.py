"""Small videos are scored several at a time."""

import numpy as np
import pytest

from nlnet import Predictor
from nlnet.training import frozen
from runs import nlnet, result_of, rows_of
from videos import write_video


@pytest.fixture(scope="module")
def many(tmp_path_factory):
    """26 videos, wide and tall, of which one is broken."""
    root = tmp_path_factory.mktemp("many")
    for number in range(26):
        path = root / ("ant", "bee", "cow")[number % 3] / f"{number:02d}.mp4"
        path.parent.mkdir(exist_ok=True)
        write_video(path, 4 + number % 5, first=2500 * number, width=(64, 32, 48, 80)[number % 4])
    (root / "bee/04.mp4").write_bytes(b"no video")
    return root


def evaluate(run, root, folder, *overrides):
    data = ("data=folder", f"data.root={root}", "data.holdout=0", "data.score_on=train")
    nlnet("evaluate", run, *data, f"run_dir={folder}", "trainer.accelerator=cpu", *overrides)
    with np.load(folder / "scores.npz") as scores:
        return dict(zip(scores["videos"], scores["probabilities"], strict=True))


@pytest.mark.slow
def test_scores_are_those_of_each_video_alone_on_any_number_of_processes(
    run, many, tmp_path, monkeypatch
):
    sizes, score = [], frozen.score_videos
    monkeypatch.setattr(frozen, "score_videos", lambda *a: sizes.append(a[2]) or score(*a))
    one = evaluate(run, many, tmp_path / "one", "data.workers=0")
    assert (max(sizes), sum(sizes)) == (3, 25)
    assert [row["video"] for row in rows_of(tmp_path / "one/skipped.csv")] == ["bee/04.mp4"]
    predictor = Predictor(run)
    for name, probabilities in one.items():
        assert probabilities == pytest.approx(predictor.scores(many / name).numpy(), abs=1e-6)
    assert len({tuple(each.round(5)) for each in one.values()}) == 25

    two = evaluate(run, many, tmp_path / "two", "trainer.devices=2", "data.workers=1")
    np.testing.assert_equal(two, one)


def test_progress_counts_videos(run, many, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("nlnet.console.LINE_SECONDS", 0)
    evaluate(run, many, tmp_path / "a", "data.workers=0")
    assert "Scoring: 24 of 26 videos" in capsys.readouterr().out


def test_a_limit_on_batches_counts_videos(run, many, tmp_path):
    evaluate(run, many, tmp_path / "a", "trainer.limit_test_batches=2", "data.workers=0")
    assert result_of(tmp_path / "a")["videos_scored"] == 2
