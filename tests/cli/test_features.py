import numpy as np
import pytest
import torch

from checkpoints import write_checkpoint
from nlnet import load_model, read_frames
from runs import error_of, nlnet
from systems import not_on_windows
from videos import write_video


@pytest.fixture
def checkpoint(tmp_path):
    return write_checkpoint(tmp_path / "a.ckpt", clip={"test_clips": 2, "test_crops": 3})


def test_vectors_are_the_mean_over_views_and_a_bad_file_loses_none(checkpoint, tmp_path, capsys):
    write_video(tmp_path / "a.mp4", 30), write_video(tmp_path / "c.mp4", 30, first=0xF0F0)
    (tmp_path / "b.mp4").write_text("not a video")
    error = error_of("features", checkpoint, ".", "--out", "new/f.npz", "--device", "cpu")
    assert "1 of 3 videos" in error
    assert "Skipped ./b.mp4: is damaged" in capsys.readouterr().err

    saved, model = np.load("new/f.npz", allow_pickle=False), load_model(checkpoint)
    assert saved["videos"].tolist() == ["./a.mp4", "./c.mp4"]
    for video, vector in zip(saved["videos"], saved["features"], strict=True):
        clips = [read_frames(video, range(start, start + 15, 2)) for start in (0, 15)]
        views = torch.stack([clip[:, :, left : left + 48] for clip in clips for left in (0, 8, 16)])
        with torch.no_grad():
            expected = model.features(model.preprocessing.normalise(views)).mean((0, 2, 3, 4))
        torch.testing.assert_close(torch.from_numpy(vector), expected)


def test_an_old_file_is_replaced_only_on_request_and_by_a_whole_one(checkpoint, tmp_path):
    video, out = write_video(tmp_path / "a.mp4", 12), tmp_path / "f.npz"
    out.write_text("old")
    assert "already exists" in error_of("features", checkpoint, video, "--out", out)
    assert "No video" in error_of("features", checkpoint, "gone.mp4", "--out", out, "--overwrite")
    assert out.read_text() == "old"
    nlnet("features", checkpoint, video, "--out", out, "--overwrite")
    assert np.load(out)["features"].shape == (1, 32)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.ckpt", "a.mp4", "f.npz"]


@pytest.mark.parametrize(
    ("out", "message"),
    [
        ("f.csv", "must end in .npz"),
        (".", "is a folder"),
        ("file/f.npz", "f.npz cannot be written"),
        pytest.param("~f.csv", "~f.csv must end in", marks=not_on_windows("any ~name is a home")),
        ("f" * 300 + ".npz", "cannot be written"),
    ],
    ids=["suffix", "folder", "under a file", "tilde", "too long"],
)
def test_a_bad_output_fails_before_the_checkpoint_is_read(tmp_path, out, message):
    (tmp_path / "file").touch()
    assert message in error_of("features", "gone.ckpt", "gone.mp4", "--out", out)
