import re
from dataclasses import replace
from pathlib import Path

import pytest
from PIL import Image

from checkpoints import write_checkpoint
from nlnet import load_model
from nlnet.data.clips import read_views
from runs import error_of, nlnet
from videos import read_numbers, write_video


@pytest.fixture
def inputs(tmp_path):
    checkpoint = write_checkpoint(
        tmp_path / "a.ckpt", geometry="slowfast", nl_at=["res2.0", "res3.0"]
    )
    return checkpoint, write_video(tmp_path / "a.mp4", 30)


def test_the_chosen_block_and_query_are_drawn(inputs, capsys):
    query = ("--block", "res3.0", "--frame", 2, "--point", 33, 15, "--arrows", 7)
    nlnet("attention", *inputs, "--out", "A.PNG", *query)
    printed = capsys.readouterr().out
    assert "res3.0, embedded_gaussian (others: res2.0)" in printed
    assert "--frame 2 --point 32 16" in printed
    assert "7 of 36 positions" in printed
    with Image.open("A.PNG") as picture:
        assert picture.format == "PNG"


@pytest.mark.parametrize("window", [None, 0.8])
def test_a_segment_is_seen_as_it_is_scored(tmp_path, capsys, window):
    checkpoint = write_checkpoint(
        tmp_path / "a.ckpt", clip={"sampling": "uniform", "window": window}
    )
    video = write_video(tmp_path / "a.mp4", 60, fps=10)
    model = load_model(checkpoint)
    clip = replace(model.preprocessing, test_clips=1, test_size=48)
    views = read_views(video, clip, 30, model.spec.frame_step, segment=(2, 3))
    first, *_, last = read_numbers(views.frames)
    assert 20 <= first < last < 30

    command = ["attention", checkpoint, video, "--segment", 2, 3, "--out", "a.png", "--overwrite"]
    nlnet(*command, "--frame", 22)
    assert f"frames {first} to {last}" in capsys.readouterr().out
    assert "outside the segment" in error_of(*command, "--frame", 30)
    assert "has no segment from 3 to 2" in error_of(*command, "--segment", 3, 2)


def test_a_pdf_is_written(inputs):
    nlnet("attention", *inputs, "--out", "a.pdf")
    assert Path("a.pdf").read_bytes().startswith(b"%PDF")


def test_the_video_is_never_written_to(inputs, tmp_path):
    checkpoint, video = inputs
    before = video.read_bytes()
    assert "one of the inputs" in error_of("attention", *inputs, "--out", "a.mp4", "--overwrite")
    assert video.read_bytes() == before
    (tmp_path / "frames").mkdir()
    assert "among the" in error_of("attention", checkpoint, "frames/", "--out", "frames/1.png")


def test_a_failure_leaves_nothing_behind(inputs, tmp_path):
    assert "has no frame 30" in error_of("attention", *inputs, "--out", "a.gif", "--frame", 30)
    assert "gone.mp4" in error_of("attention", inputs[0], "gone.mp4", "--out", "a.gif")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.ckpt", "a.mp4"]


def test_the_docs_example_runs(tmp_path):
    write_checkpoint(tmp_path / "runs/mine/checkpoints/last.ckpt")
    write_video(tmp_path / "kick.mp4", 50, height=160, width=240)
    text = (Path(__file__).parents[2] / "docs/using.md").read_text("utf-8")
    names = {}
    exec(re.search(r"```python\n(from nlnet.*?)```", text, re.DOTALL)[1], names)
    assert names["scores"].sum() == pytest.approx(1)
    assert names["attention"].weights.sum() == pytest.approx(1)
