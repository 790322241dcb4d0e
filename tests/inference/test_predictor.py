import numpy as np
import pytest
import torch

from checkpoints import write_checkpoint
from nlnet import Predictor, read_frames
from nlnet.errors import InputError
from videos import write_video


@pytest.fixture
def predictor_of(tmp_path):
    return lambda **clip: Predictor(write_checkpoint(tmp_path / "a.ckpt", clip=clip), device="cpu")


@pytest.mark.parametrize("sampling", ["dense", "uniform"])
def test_frames_in_memory_give_what_their_file_gives(predictor_of, tmp_path, sampling):
    predictor = predictor_of(fps=10, test_clips=2, test_crops=3, sampling=sampling)
    video = write_video(tmp_path / "a.mp4", 50, fps=20, height=60, width=90)
    frames = read_frames(video, range(50))
    for given in (frames, frames.numpy(), frames.numpy()[..., ::-1].copy()[..., ::-1]):
        assert torch.equal(predictor.scores(given, fps=20), predictor.scores(video))
        assert torch.equal(predictor.features(given, fps=20), predictor.features(video))
    at_another_rate = predictor.features(frames)
    assert torch.equal(at_another_rate, predictor.features(video)) == (sampling == "uniform")


@pytest.mark.parametrize(
    "frames",
    [np.zeros((4, 8, 8, 3)), torch.zeros(4, 3, 8, 8).byte(), [np.zeros((8, 8, 3), np.uint8)]],
    ids=["float", "channels first", "list"],
)
def test_other_frames_are_refused(predictor_of, frames):
    with pytest.raises(InputError, match=r"uint8 .*\[T, H, W, 3\]"):
        predictor_of().scores(frames)


def test_the_default_device_is_never_mps(tmp_path, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda **_: torch.device("mps"))
    assert Predictor(write_checkpoint(tmp_path / "a.ckpt")).device.type == "cpu"


@pytest.mark.parametrize("geometry", ["mmaction2_c2d", "mmaction2_c2d_nopool"])
def test_views_are_averaged_as_the_networks_source_does(tmp_path, geometry):
    path = write_checkpoint(tmp_path / "a.ckpt", clip={"test_clips": 2}, geometry=geometry)
    predictor = Predictor(path, device="cpu")
    frames = torch.zeros(30, 48, 48, 3, dtype=torch.uint8)
    frames[15:] = 255
    clips = torch.stack([frames[0:15:2], frames[15:30:2]])
    logits = predictor.model(predictor.model.preprocessing.normalise(clips)).detach()
    of_logits, of_scores = logits.mean(0).softmax(0), logits.softmax(1).mean(0)
    assert not torch.allclose(of_logits, of_scores, atol=1e-3)
    expected = of_logits if geometry.endswith("nopool") else of_scores
    torch.testing.assert_close(predictor.scores(frames), expected)
