from pathlib import Path

import pytest

from nlnet.options.compose import compose_options
from nlnet.options.resolve import resolve
from nlnet.training.trainer import build_trainer
from runs import error_of, train_py

CONFIGS = Path(__file__).parents[2] / "configs"


def names(group):
    return sorted(path.stem for path in (CONFIGS / group).glob("*.yaml"))


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ("model.nl=gausian", "none, gaussian, embedded_gaussian, dot_product, concatenation"),
        ("model.nll=gaussian", "Did you mean model.nl?"),
        ("sed=1", "Did you mean seed?"),
        ("model=50", "c2d_r50"),
        ("needs.vit.lr=1", "Set the recipe's option"),
        ("model=c2d_r18 model.nl=gaussian model.nl_at=5", "res4.0 to res4.1"),
        ("model=checkpoint", "Set model.pretrained"),
        ("model.pretrained=gone.pth", "gone.pth: no such file"),
        ("model.frozen_bn=true", "needs the statistics"),
        ("recipe.lr=fast", "recipe.lr=fast is not valid"),
        ("recipe.schedule=linear", "'cosine' or 'step'"),
        ("recipe.geometry=papr", "paper, caffe2_8"),
        ("recipe.crop=64", "starts at recipe.crop=64"),
        ("recipe.steps=10", "one of recipe.epochs and recipe.steps"),
        ("recipe.frames=1", "Raise recipe.frames"),
        ("recipe.frames=2 recipe.batch_size=1", "one value a channel"),
        ("logger=null", "csv"),
        ("model=checkpoint model.pretrained=runs/mien", "runs/mien is not"),
        ("trainer.accelerator=cpu trainer.num_nodes=2", "needs a launcher"),
        ("-m data=folder data.root=gone seed=0,1", "is not a folder"),
        ("seed=-1", "seed=-1 is not valid"),
        ("seed=0,1", "--multirun"),
        ("trainer.device=2", "Did you mean trainer.devices?"),
        ("trainer.accelerator=abacus", "cpu"),
        ("trainer.max_epochs=0", "from 1"),
        ("trainer.max_time=5", "trainer.max_time=5"),
        ("trainer.accelerator=cpu trainer.devices=3", "does not divide over 3 devices"),
        ("trainer.accumulate_grad_batches=2", "recipe.clips_per_device"),
        ("data.root=videos", "data=folder"),
        ("data=folder", "needs data.root"),
    ],
)
def test_a_bad_option_fails_before_any_work(overrides, expected, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert expected in error_of("train", *overrides.split())
    assert not list(tmp_path.iterdir())


def test_placing_blocks_asks_for_them_unless_nl_says_none():
    def kind(*overrides):
        return resolve(compose_options(overrides)).model.nl

    assert kind("data=kinetics400", "model=i3d_r50", "model.nl_at=5") == "embedded_gaussian"
    assert kind("model.nl=none", "model.nl_extent=space") == kind() == "none"


def test_devices_must_match_a_launchers_processes(monkeypatch):
    for key, value in {"SLURM_NTASKS": "1", "SLURM_JOB_NAME": "job"}.items():
        monkeypatch.setenv(key, value)
    two = compose_options(["trainer.accelerator=cpu", "trainer.devices=2"])
    assert build_trainer(two.trainer).world_size == 2  # a lone task starts its own processes
    for key in ("SLURM_STEP_NUM_TASKS", "SLURM_NTASKS"):
        monkeypatch.setenv(key, "2")
    assert "started 2 processes" in error_of("train", "run_dir=a")


def test_an_error_has_no_traceback():
    done = train_py("model.nll=gaussian")
    assert done.returncode == 1
    assert done.stderr.startswith("Error: There is no option model.nll.")
    assert "Traceback" not in done.stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    ("group", "name"),
    [(group, name) for group in ("data", "recipe", "model") for name in names(group)],
)
def test_every_config_is_valid(group, name, run):
    needs = {
        "recipe": ["model=c2d_r18"],
        "checkpoint": [f"model.pretrained={run}"],
        "timm": ["model.pretrained=timm/resnet18.tv_in1k"],
        "videomae": ["model.pretrained=null", "model.arch_options.image_size=32"],
    }
    options = compose_options([f"{group}={name}", *needs.get(group, needs.get(name, []))])
    assert getattr(options, group).name == name
    plan = resolve(options).batch
    assert plan.clips_per_pass * plan.passes == options.recipe.batch_size


@pytest.mark.parametrize(
    "name", ["my videos", "vidéos (new)", "it's", "2024_01", "1e3", "a=b", "日本\\"]
)
def test_an_ordinary_path_needs_no_quotes_for_hydra(name, tmp_path):
    assert (compose_options([f"data.root={name}"])).data.root == str(tmp_path / name)


@pytest.mark.parametrize(
    ("name", "contents", "expected"),
    [
        ("recipe/lab.yaml", "name: café".encode("cp1252"), "lab.yaml is not UTF-8"),
        ("recipe/lab.yaml", "name: lab".encode("utf-16"), "lab.yaml is not UTF-8"),
        ("recipe/lab.yml", b"name: lab", "to lab.yaml"),
        ("train.yaml", b"seed: 1", "Rename it"),
        ("recipe/lab.yaml", b'defaults: [builtin, _self_]\nlr: "0.001"', 'recipe.lr="0.001"'),
    ],
)
def test_a_config_that_would_be_misread_is_named(name, contents, expected, tmp_path):
    (tmp_path / "mine/recipe").mkdir(parents=True)
    (tmp_path / "mine" / name).write_bytes(contents)
    assert expected in error_of("train", "--config-dir", "mine", "recipe=lab")
