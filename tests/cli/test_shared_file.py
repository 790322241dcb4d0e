"""A run's exported file, on disk or on Hugging Face, does what the run's folder does."""

import getpass
import re
import socket
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load

from hub import commit_of, local_hub
from runs import error_of, nlnet, result_of, rows_of, train, training, weights_of, write_classes


@pytest.fixture(
    params=["model.safetensors", pytest.param("hf:lab/insects@v1", marks=pytest.mark.slow)]
)
def shared_file(request, run, tmp_path):
    nlnet("export", run, "--out", "model.safetensors")
    with local_hub(tmp_path / "cache") as hub:
        hub.upload("lab/insects", Path("model.safetensors").read_bytes(), "v1")
        yield request.param


def test_nothing_private_is_in_the_bytes(run, videos):
    stored = torch.load(run / "checkpoints/last.ckpt")
    stored["origin"]["options"]["logger"] |= {"entity": "my-account", "project": "my-project"}
    torch.save(stored, "private.ckpt")
    nlnet("export", "private.ckpt", "--out", "model.safetensors")
    before, after = Path("private.ckpt").read_bytes(), Path("model.safetensors").read_bytes()

    (record,) = stored["origin"]["trained_on"]
    tensors = [record["names"], record["hashes"], *record["probes"], *record["thumbnails"].values()]
    texts = [run.name, videos.parent.name, "my-account", "my-project", "optimizer", "trained_on"]
    texts += stored["origin"]["data_digests"].values()
    for secret in [*map(str.encode, texts), *(t.numpy().tobytes() for t in tensors[:3])]:
        assert secret in before
    for secret in [*map(str.encode, texts), *(t.numpy().tobytes() for t in tensors)]:
        assert secret not in after

    # Besides its header, the file is the weights and no byte more.
    header = after[8 : 8 + int.from_bytes(after[:8], "little")].decode()
    torch.testing.assert_close(load(after), dict(stored["state_dict"]), rtol=0, atol=0)
    assert len(after) == 8 + len(header) + sum(t.nbytes for t in stored["state_dict"].values())
    words = {getpass.getuser(), socket.gethostname(), *(v.stem for v in videos.glob("*/*"))}
    assert not words & set(re.findall(r"[\w.-]+", header))
    assert "/" not in header


def test_the_commands_that_use_a_network(shared_file, run, videos, capsys):
    video, printed = videos / "ant/ant0.mp4", []
    for number, source in enumerate((run, shared_file)):
        capsys.readouterr()
        nlnet("predict", source, video, "--csv")
        nlnet("summary", source)
        nlnet("attention", source, video, "--out", "a.png", "--overwrite")
        printed.append(capsys.readouterr().out)
        nlnet("features", source, video, "--out", f"{number}.npz")
    assert printed[0] == printed[1]
    assert "3 classes" in printed[0]
    assert np.array_equal(np.load("0.npz")["features"], np.load("1.npz")["features"])
    nlnet("export", shared_file, "--out", "again.safetensors")
    assert Path("again.safetensors").read_bytes() == Path("model.safetensors").read_bytes()


def recorded(shared_file):
    commit = commit_of(Path("model.safetensors").read_bytes())
    return f"hf:lab/insects@{commit}" if "hf:" in shared_file else str(Path(shared_file).absolute())


@pytest.mark.slow
def test_the_commands_that_score(shared_file, run, tmp_path, capsys):
    new = write_classes(tmp_path / "new", videos=1, first=20)
    data = ["data=folder", f"data.root={new}", "data.workers=0"]
    assert "names no data" in error_of("evaluate", shared_file)
    nlnet("evaluate", run, *data, "run_dir=own")
    assert "no leak check" not in capsys.readouterr().out
    nlnet("evaluate", shared_file, *data, "run_dir=shared")
    assert "no leak check" in capsys.readouterr().out
    assert result_of(Path("shared"))["options"]["checkpoint"] == recorded(shared_file)
    assert rows_of(Path("shared/predictions.csv")) == rows_of(Path("own/predictions.csv"))
    nlnet("explain", shared_file, *data)
    assert "no leak check" in "".join(capsys.readouterr())
    (table,) = tmp_path.glob("*explain.csv")
    top1 = float(rows_of(table)[0]["top1"])
    assert top1 == pytest.approx(result_of(Path("own"))["video_top1"], abs=0.1)


@pytest.mark.slow
def test_a_run_starts_from_it(shared_file, run, tmp_path, capsys):
    new = write_classes(tmp_path / "new", videos=3, first=20)
    for name, source in (("own", run), ("shared", shared_file)):
        start = ("model=checkpoint", f"model.pretrained={source}", "recipe.epochs=1")
        result = train(new, tmp_path / name, *start)
        assert ("no leak check" in capsys.readouterr().out) == (name == "shared")
    assert result["options"]["model"]["pretrained"] == recorded(shared_file)
    torch.testing.assert_close(weights_of(tmp_path / "shared"), weights_of(tmp_path / "own"))
    nlnet("evaluate", "shared", "run_dir=again")
    assert "no leak check" in capsys.readouterr().out


@pytest.mark.slow
def test_two_networks_at_one_path_are_not_taken_for_one(run, tmp_path):
    new = write_classes(tmp_path / "new", videos=3, first=20)
    start = ("model=checkpoint", "model.pretrained=model.safetensors", "recipe.epochs=1")
    for seed, source in enumerate((run, "tuned/0")):
        nlnet("export", source, "--out", "model.safetensors", "--overwrite")
        train(new, tmp_path / f"tuned/{seed}", *start, f"seed={seed}")
        nlnet("evaluate", "model.safetensors", "data=folder", f"data.root={new}", "data.workers=0")
    for folder in ("tuned", "runs"):
        nlnet("table", folder, "--out", f"{folder}.csv")
        assert len(rows_of(Path(f"{folder}.csv"))) == 2
    assert "other weights than model.pretrained" in error_of(*training(new, "tuned/0", *start))
