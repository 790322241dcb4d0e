"""SlowFast and X3D through the commands, from a stand-in for PySlowFast's checkpoint."""

import shlex

import pytest
import torch

from nlnet import load_model
from nlnet.inference.attention.query import attend
from nlnet.options.compose import compose_options
from nlnet.options.resolve import resolve
from pyslowfast import Case, config, write_pyth
from runs import error_of, every_command, nlnet, rows_of, weights_of
from videos import write_video

CASES = {
    "slowfast_r50": Case("slowfast", 8, 32, 64),
    "x3d_s": Case("x3d", 2, 32, 64),
}
each_network = pytest.mark.parametrize("arch", CASES)
QUICK = [
    "recipe.crop=32",
    "recipe.short_side=[32,32]",
    "recipe.test_size=64",
    "recipe.test_clips=1",
    "recipe.test_crops=1",
    "recipe.batch_size=4",
    "recipe.epochs=1",
    "recipe.precise_bn_batches=0",
    "data.workers=0",
    "trainer.accelerator=cpu",
    "trainer.precision=32-true",
    "trainer.enable_progress_bar=false",
]


@pytest.fixture
def fine_tuning(arch, videos, tmp_path, capsys):
    """Imports start.ckpt, and gives the command that the import suggests, made quick."""
    theirs = write_pyth(CASES[arch], tmp_path / "theirs.pyth", config(CASES[arch]))
    nlnet("import", "--from", "slowfast", theirs, "start.ckpt")
    suggested = shlex.split(capsys.readouterr().out.splitlines()[-1])[1:]
    yield [*suggested, f"data.root={videos}", *QUICK]
    for path in tmp_path.rglob("*"):  # pytest would keep these 200 MB
        if path.suffix in (".ckpt", ".onnx", ".safetensors", ".pyth"):
            path.unlink()


@pytest.mark.slow
@each_network
def test_every_command(arch, fine_tuning, videos, tmp_path, capsys):
    run, video = tmp_path / "run", next(videos.glob("*/*.mp4"))
    nlnet(*fine_tuning, "model.nl=embedded_gaussian", "trainer.max_steps=2", f"run_dir={run}")
    summary, table = every_command(run, video, capsys)
    assert rows_of(tmp_path / "again/predictions.csv") == rows_of(run / "predictions.csv")
    assert "non_local.res4_" in summary
    assert arch in table


@pytest.mark.slow
@each_network
def test_two_processes_give_one_devices_weights(fine_tuning, tmp_path):
    exact = ["model.nl=dot_product", "model.dropout=0", "recipe.frozen_bn=true"]
    exact += ["recipe.optimiser=sgd", "recipe.lr=0.001", "trainer.max_steps=2"]
    for devices in (1, 2):
        nlnet(*fine_tuning, *exact, f"trainer.devices={devices}", f"run_dir=on{devices}")
    one, start = weights_of(tmp_path / "on1"), load_model("start.ckpt").state_dict()
    torch.testing.assert_close(weights_of(tmp_path / "on2"), one)
    stem = next(iter(start))
    assert not torch.equal(one[stem], start[stem])


@pytest.mark.slow
@each_network
def test_the_frozen_recipe_keeps_all_but_the_classifier(fine_tuning, tmp_path):
    nlnet(*fine_tuning, "recipe=frozen", "recipe.clips_per_video=1", "run_dir=run")
    start, trained = load_model("start.ckpt").state_dict(), weights_of(tmp_path / "run")
    changed = [key for key in start if not torch.equal(start[key], trained[key])]
    assert changed == ["head.fc.weight", "head.fc.bias"]


def test_attention_is_drawn_on_the_frames_that_the_slow_pathway_read(tmp_path):
    case = Case("slowfast", 32, 32, 32, blocks=((3, 1),))
    stored = config(case)
    stored["DATA"] |= {"SAMPLING_RATE": 1, "TARGET_FPS": None}
    nlnet("import", "--from", "slowfast", write_pyth(case, tmp_path / "a.pyth", stored), "a.ckpt")
    write_video(tmp_path / "a.mp4", 32)
    attention = attend(load_model("a.ckpt"), tmp_path / "a.mp4", 30, None, None, None)
    assert attention.frames.tolist() == [0, 4, 8, 13, 17, 22, 26, 31]


@pytest.mark.parametrize(
    ("model", "clip"),
    [
        ("slowfast_r50", (32, 2, 224, 256)),
        ("x3d_s", (13, 6, 160, 182)),
        ("x3d_m", (16, 5, 224, 256)),
    ],
)
def test_each_has_its_published_clip(model, clip):
    plan = resolve(compose_options(["data=folder", f"model={model}"]))
    recipe, views = plan.options.recipe, plan.preprocessing
    assert (views.frames, views.stride, recipe.crop, views.test_size) == clip
    assert (recipe.name, plan.pretrained) == ("finetune", None)


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("recipe.frames=30", "recipe.frames must be a multiple of 4"),
        ("model.arch_options.alpha=0", "model.arch_options.alpha=0 must be"),
        ("model.arch_options.lateral_kernel=4", "model.arch_options.lateral_kernel=4 must be"),
        ("model.arch_options.width=12", "model.arch_options.width=12 must be"),
    ],
)
def test_refusals(option, message):
    assert message in error_of("summary", "model=slowfast_r50", option)
