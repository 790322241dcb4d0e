"""What predict and features share: windows, lists, progress, and notes on what was left out."""

import csv
import io
import json
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from checkpoints import write_checkpoint
from nlnet import load_model, read_frames
from runs import error_of, nlnet
from videos import write_video


@pytest.fixture(autouse=True)
def _inputs(tmp_path):
    """A clip spans 15 frames, which is a second of the video. The video lasts 4.4 seconds."""
    write_checkpoint(tmp_path / "a.ckpt", geometry="slowfast")
    write_video(tmp_path / "a.mp4", 66, fps=15, width=48, first=0x0FF0)


def run(capsys, command, *arguments):
    capsys.readouterr()
    nlnet(command, "a.ckpt", *arguments, "--device", "cpu")
    return capsys.readouterr()


def reference(clips):
    """The scores and features of the clips of these frames."""
    model = load_model("a.ckpt").requires_grad_(False)
    x = model.preprocessing.normalise(torch.stack([read_frames("a.mp4", clip) for clip in clips]))
    return model(x).softmax(1).numpy(), model.features(x).mean((2, 3, 4)).numpy()


def from_frames(*starts):
    return reference(range(start, start + 15, 2) for start in starts)


def scores_of(table):
    rows = list(csv.DictReader(io.StringIO(table)))
    return rows, np.array([[float(row[f"score_class {k}"]) for k in range(7)] for row in rows])


def test_each_window_has_the_scores_of_its_own_frames_in_every_format(capsys):
    expected, vectors = from_frames(0, 15, 30, 45, 51)  # the last clip ends with the video
    times = [(0, 1), (1, 2), (2, 3), (3, 4), (4, 4.4)]
    printed = run(capsys, "predict", "a.mp4", "--every", 1, "--csv", "--plot", "a.png")
    rows, scores = scores_of(printed.out)
    assert printed.err == ""
    assert [(float(row["start"]), float(row["end"])) for row in rows] == times
    np.testing.assert_allclose(scores, expected, rtol=1e-4)
    with Image.open("a.png") as picture:
        assert picture.format == "PNG"

    records = json.loads(run(capsys, "predict", "a.mp4", "--every", 1, "--json").out)
    assert [(record["start"], record["end"]) for record in records] == times
    assert [r["top"][0]["probability"] for r in records] == pytest.approx(expected.max(1), 1e-4)

    lines = run(capsys, "predict", "a.mp4", "--every", 1).out.splitlines()
    assert (lines[0], len(lines)) == ("a.mp4", 6)
    best = f"{expected[4].max():6.1%}  class {expected[4].argmax()}"
    assert lines[5] == f"  0:00:04.00 - 0:00:04.40  {best}"

    run(capsys, "features", "a.mp4", "--every", 1, "--out", "f.npz")
    saved = np.load("f.npz")
    assert list(zip(saved["start"], saved["end"], strict=True)) == times
    assert saved["videos"].tolist() == ["a.mp4"] * 5
    np.testing.assert_allclose(saved["features"], vectors, atol=1e-5)


def test_a_uniform_clip_spreads_over_its_window(capsys):
    write_checkpoint(Path("a.ckpt"), geometry="slowfast", clip={"sampling": "uniform"})
    _, scores = scores_of(run(capsys, "predict", "a.mp4", "--every", 1.6, "--csv").out)
    expected, _ = reference([range(1, 24, 3), range(25, 48, 3)])
    np.testing.assert_allclose(scores[:2], expected, rtol=1e-4)


def test_a_lists_segments_are_scored_and_a_bad_one_costs_only_itself(capsys, tmp_path):
    (tmp_path / "lists").mkdir()
    Path("lists/a.csv").write_text("path,start,end\na.mp4,3,4\na.mp4,50,60\na.mp4,0:01,0:03\n")
    listed = ("a.ckpt", "lists/a.csv", "--root", ".", "--device", "cpu")
    assert "1 of 3 videos" in error_of("predict", *listed, "--every", 1, "--csv")
    printed = capsys.readouterr()
    rows, scores = scores_of(printed.out)
    assert "Skipped a.mp4#t=50,60: lasts 4.40 s" in printed.err
    assert [(row["video"], float(row["start"])) for row in rows] == [
        ("a.mp4#t=3,4", 3),
        ("a.mp4#t=1,3", 1),
        ("a.mp4#t=1,3", 2),
    ]
    np.testing.assert_allclose(scores, from_frames(45, 15, 30)[0], rtol=1e-4)

    assert "1 of 3 videos" in error_of("features", *listed, "--out", "f.npz")
    saved = np.load("f.npz")
    assert saved["videos"].tolist() == ["a.mp4#t=3,4", "a.mp4#t=1,3"]
    np.testing.assert_allclose(saved["features"][:1], from_frames(45)[1], atol=1e-5)


def test_the_windows_before_a_fault_are_kept(capsys):
    Path("frames").mkdir()
    for number, frame in enumerate(read_frames("a.mp4", range(66)).numpy()):
        Image.fromarray(frame).save(f"frames/{number}.png")
    Path("frames/34.png").write_text("not a picture")
    options = ("--every", 1, "--folder-fps", 15, "--csv", "--device", "cpu")
    assert "1 of 1 videos" in error_of("predict", "a.ckpt", "frames", *options)
    printed = capsys.readouterr()
    assert "34.png" in printed.err
    np.testing.assert_allclose(scores_of(printed.out)[1], from_frames(0, 15)[0], rtol=1e-4)


def test_a_list_of_bare_names_starts_from_its_own_folder(capsys, tmp_path):
    (tmp_path / "d").mkdir()
    write_video(tmp_path / "d/b c.mp4", 12)
    Path("d/list.txt").write_text("b c.mp4\n")
    assert run(capsys, "predict", "d/list.txt").out == run(capsys, "predict", "d/b c.mp4").out


def test_views_that_cover_a_small_part_are_reported(capsys, tmp_path):
    printed = run(capsys, "predict", "a.mp4", "--json")
    assert "only 1.0 of the 4.4 seconds of a.mp4. " in printed.err
    assert printed.err.endswith("--every 1.0.\n")
    assert json.loads(printed.out)[0].items() >= {"covered": 1, "seconds": 4.4}.items()
    assert "only 1.0 of the 4.4" in run(capsys, "features", "a.mp4", "--out", "f.npz").err
    assert "3.0 seconds of each window" in run(capsys, "predict", "a.mp4", "--every", 3).err
    assert run(capsys, "predict", write_video(tmp_path / "short.mp4", 25)).err == ""


def test_progress_goes_to_stderr_as_plain_lines(capsys, monkeypatch):
    monkeypatch.setattr("nlnet.console.LINE_SECONDS", 0)
    printed = run(capsys, "predict", "a.mp4", "--every", 1, "--json")
    assert "Predicting: 3 of 5 windows" in printed.err
    assert len(json.loads(printed.out)) == 5


def test_names_stay_text_in_a_table(capsys):
    Path("a.mp4").rename("=1,2.mp4")
    assert scores_of(run(capsys, "predict", "=1,2.mp4", "--csv").out)[0][0]["video"] == "'=1,2.mp4"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--plot a.png", "and --every SECONDS"),
        ("b.mp4 --every 1 --plot a.png", "Give one video"),
        ("--every 1 --plot a.gif", "--plot a.gif must end in"),
        ("--every 1e-9", "too short"),
        ("--csv --top 2", "Leave out --top"),
        ("gone.csv", "gone.csv"),
    ],
)
def test_bad_options_are_refused(arguments, message):
    assert message in error_of("predict", "a.ckpt", "a.mp4", *arguments.split())
