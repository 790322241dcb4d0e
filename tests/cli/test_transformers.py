"""Transformers through the commands."""

import shutil
import subprocess
import sys

import pytest
import torch
import transformers

from nlnet.training.describe import ABOUT_THE_DEFAULT
from runs import QUICK, error_of, every_command, nlnet, result_of, rows_of, training, weights_of
from transformers_models import publish, seeded

pytestmark = pytest.mark.slow


def command(videos, arch, *overrides):
    options = f"""train data=folder model={arch} model.pretrained=hf:lab/tiny
        recipe.crop=32 recipe.frames=4 recipe.batch_size=4 recipe.epochs=2 model.nl_at=layer.1
        recipe.clips_per_video=1 recipe.test_clips=1"""
    return [*options.split(), f"data.root={videos}", *QUICK[-3:], *overrides]


@pytest.mark.parametrize("arch", ["xclip", "vjepa2", "videomae"])
def test_every_command_works_without_the_published_model(
    arch, videos, tmp_path, monkeypatch, capsys
):
    publish(seeded(arch), tmp_path / "hub", monkeypatch)
    run, video = tmp_path / "run", next(videos.glob("*/*.mp4"))
    nlnet(*command(videos, arch), f"run_dir={run}")
    said = capsys.readouterr().out
    assert "Extracting the features" in said
    assert (ABOUT_THE_DEFAULT in said) == (arch == "xclip")
    assert weights_of(run)["non_local.layer_1.norm.weight"].any()
    assert result_of(run)["versions"]["transformers"] == transformers.__version__
    shutil.rmtree(tmp_path / "hub")

    summary, _ = every_command(run, video, capsys)
    assert "non_local.layer_1" in summary
    # The evaluation began from pixels, where the run scored cached features.
    again, then = (rows_of(folder / "predictions.csv") for folder in (tmp_path / "again", run))
    probabilities = [[float(row["probability"]) for row in rows] for rows in (again, then)]
    assert probabilities[0] == pytest.approx(probabilities[1], abs=1e-4)
    if arch == "xclip":  # whose flow between distant frames would mean nothing
        for line in (["evaluate", run], ["explain", run, "--overwrite"]):
            assert "close together" in error_of(*line, "recipe.sampling=uniform")
    start = ["model=checkpoint", f"model.arch={arch}", "model.pretrained=shared.safetensors"]
    nlnet(*command(videos, arch), *start, "recipe=frozen", "recipe.epochs=1", "run_dir=next")
    assert result_of(tmp_path / "next")["model"] == result_of(run)["model"]
    assert ABOUT_THE_DEFAULT not in capsys.readouterr().out


def test_two_processes_train_from_a_layer_on(videos, tmp_path, monkeypatch):
    folder = publish(published := seeded("xclip"), tmp_path / "hub", monkeypatch)
    monkeypatch.undo()  # the processes meet over a socket
    given = [f"model.pretrained={folder / 'model.safetensors'}", "recipe.train_from=layer.2"]
    nlnet(*command(videos, "xclip", *given), "trainer.devices=2", f"run_dir={tmp_path / 'run'}")
    trained, before = weights_of(tmp_path / "run"), dict(published.vision_model.named_parameters())
    changed = {key for key in before if not torch.equal(trained[f"net.{key}"], before[key])}
    assert changed == {key for key in before if key.startswith(("encoder.layers.2", "post_layer"))}


def test_a_run_that_does_not_use_transformers_never_imports_it(videos, tmp_path):
    script = "import sys; from nlnet.cli.main import main; main(sys.argv[1:])"
    script += "; assert 'transformers' not in sys.modules"
    script += "; assert 'HideTransformers' not in str(sys.meta_path)"
    line = training(videos, tmp_path / "run", "recipe.epochs=1")
    assert subprocess.run([sys.executable, "-c", script, *line]).returncode == 0
