import json
import shutil
import subprocess
import sys

import pytest
import torch
from PIL import Image

from checkpoints import write_checkpoint
from nlnet import load_model, read_frames
from nlnet.inference.predictor import Predictor
from runs import error_of, nlnet, rows_of
from systems import needs_byte_names
from videos import draw_number, write_video


def predict(capsys, *arguments):
    capsys.readouterr()
    nlnet("predict", *arguments, "--json", "--device", "cpu")
    return json.loads(capsys.readouterr().out)


def write_frames(folder, frames=40):
    folder.mkdir(parents=True)
    for number in range(frames):
        Image.fromarray(draw_number(997 * number, 48, 48)).save(folder / f"{number}.png")
    return folder


def logits_of(checkpoint, video, indices):
    model = load_model(checkpoint)
    with torch.no_grad():
        return model(model.preprocessing.normalise(read_frames(video, indices)[None]))[0]


def scores_of(record):
    return torch.tensor([e["probability"] for e in sorted(record["top"], key=lambda e: e["class"])])


def test_scores_are_evaluations(run, videos, capsys):
    records = {record["video"]: record for record in predict(capsys, run, videos)}
    rows = rows_of(run / "predictions.csv")
    assert len(records) == 15
    assert rows
    for row in rows:
        record = records[(videos / row["video"]).as_posix()]
        assert record["predicted"] == record["top"][0]["class"] == row["predicted"]
        assert record["top"][0]["probability"] == pytest.approx(float(row["probability"]), abs=1e-6)


def test_frames_are_sampled_at_the_runs_rate(tmp_path, capsys):
    origin = {"options": {"data": {"folder_fps": 20}, "recipe": {}}}
    checkpoint = write_checkpoint(tmp_path / "a.ckpt", clip={"fps": 10}, origin=origin)
    frames = write_frames(tmp_path / "frames", 39)
    for option, indices in [((), range(5, 34, 4)), (("--folder-fps", 10), range(12, 27, 2))]:
        (record,) = predict(capsys, checkpoint, frames, "--top", 9, *option)
        expected = logits_of(checkpoint, frames, indices).softmax(0)
        torch.testing.assert_close(scores_of(record), expected)


def test_a_multi_label_model_lists_all_that_it_finds(tmp_path, capsys):
    def find_six(model):
        model.head.fc.weight.mul_(0.01)
        model.head.fc.bias.copy_(torch.tensor([1, 2, 3, -1, 4, 5, 6]))

    checkpoint = write_checkpoint(tmp_path / "a.ckpt", multi_label=True, edit=find_six)
    frames = write_frames(tmp_path / "frames", 15)
    (record,) = predict(capsys, checkpoint, frames)
    assert record["predicted"] == [f"class {number}" for number in (0, 1, 2, 4, 5, 6)]
    expected = logits_of(checkpoint, frames, range(0, 15, 2)).sigmoid()
    torch.testing.assert_close(scores_of(record), expected[expected > 0.5])


@pytest.mark.parametrize(
    ("name", "shown"),
    [("été 雪.mp4",) * 2, pytest.param("caf\udce9.mp4", "caf\\udce9.mp4", marks=needs_byte_names)],
    ids=["Unicode", "bytes"],
)
def test_text_names_each_video_and_its_top_classes(tmp_path, capsys, name, shown):
    checkpoint = write_checkpoint(tmp_path / "a.ckpt")
    odd_name = write_video(tmp_path / "a.mp4", 12).rename(name)
    (record,) = predict(capsys, checkpoint, odd_name)
    nlnet("predict", checkpoint, "--top", 2, odd_name, "--device", "cpu")
    assert len(record["top"]) == 5
    assert [line.split(None, 1) for line in capsys.readouterr().out.splitlines()] == [
        shown.split(),
        *([f"{entry['probability']:.1%}", entry["class"]] for entry in record["top"][:2]),
    ]


def test_bad_files_cost_only_their_own_results_in_a_real_process(tmp_path):
    checkpoint = write_checkpoint(tmp_path / "a.ckpt")
    write_frames(tmp_path / "all/deep/frames", 3)
    write_frames(tmp_path / "all/thumbnails", 1)  # a warning, which must stay out of the JSON
    shutil.copy(write_video(tmp_path / "all/good.mp4", 12), tmp_path / "all/.hidden.mp4")
    (tmp_path / "all/bad.mp4").write_text("not a video")
    (tmp_path / "empty").mkdir()
    code = (
        "import atexit, sys; from nlnet.cli.main import main;"
        "atexit.register(lambda: print('pytorch_lightning' in sys.modules, file=sys.stderr));"
        "main()"
    )
    arguments = ["predict", checkpoint, "gone.mp4", "all", "empty", "all/good.mp4", "--json"]
    done = subprocess.run([sys.executable, "-c", code, *arguments], capture_output=True, text=True)

    assert done.returncode == 1
    assert [(record["video"], "error" in record) for record in json.loads(done.stdout)] == [
        ("gone.mp4", True),
        ("all/bad.mp4", True),
        ("all/deep/frames", False),
        ("all/good.mp4", False),
        ("empty", True),
    ]
    assert "Skipped empty: holds no videos" in done.stderr
    assert done.stderr.endswith("Error: 3 of 5 videos could not be read.\nFalse\n")


@pytest.mark.parametrize("device", ["gpu", "cuda:99", "meta"])
def test_a_device_that_is_not_there_is_refused(device):
    assert f"device {device} cannot" in error_of("predict", "a.ckpt", "a.mp4", "--device", device)


def test_a_video_in_the_checkpoints_place_is_not_called_damaged(tmp_path):
    video = write_video(tmp_path / "a.mp4", 2)
    assert "a.mp4 is a video. Give the checkpoint" in error_of("predict", video, video)


def test_scores_that_are_not_finite_are_refused(tmp_path, capsys):
    broken = write_checkpoint(tmp_path / "a.ckpt", edit=lambda m: m.head.fc.bias.fill_(torch.nan))
    assert "not finite" in error_of("predict", broken, write_video(tmp_path / "a.mp4"), "--json")
    assert json.loads(capsys.readouterr().out) == []


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("kind", ["gaussian", "embedded_gaussian", "dot_product", "concatenation"])
def test_a_gpu_is_used_and_agrees_with_the_cpu(tmp_path, kind):
    clip = {"test_clips": 2, "test_crops": 3}
    checkpoint = write_checkpoint(tmp_path / "a.ckpt", nl=kind, geometry="slowfast", clip=clip)
    video = write_video(tmp_path / "a.mp4")
    gpu, cpu = Predictor(checkpoint), Predictor(checkpoint, device="cpu")
    assert gpu.model.conv1.weight.is_cuda
    close = {"rtol": 2e-2, "atol": 5e-3}  # convolutions run in TF32
    torch.testing.assert_close(gpu.scores(video), cpu.scores(video), **close)
    torch.testing.assert_close(gpu.features(video), cpu.features(video), **close)
    weights = [each.attention(video, frame=30, point=(30, 20)).weights for each in (gpu, cpu)]
    torch.testing.assert_close(*weights, **close)
