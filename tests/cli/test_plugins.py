"""A user's own block and backbone."""

import importlib
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from nlnet import plugins
from nlnet.models.build import BACKBONES
from nlnet.nn.registry import BLOCKS
from nlnet.options.compose import compose_options
from nlnet.options.resolve import resolve
from runs import assert_same_run, error_of, nlnet, result_of, rows_of, stop_in, train, training

EXAMPLE = Path(__file__).parents[2] / "examples/my_lab.py"
MINE = ("plugins=[my_lab]", "model.nl=mine")
MY_NET = ("model.arch=my_net", "model.width=null")


def forget_plugin():
    BLOCKS.pop("mine", None)
    BACKBONES.pop("my_net", None)
    sys.modules.pop("my_lab", None)
    plugins._imported.clear()


@pytest.fixture(autouse=True)
def plugin(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield Path(shutil.copy(EXAMPLE, tmp_path))
    forget_plugin()


@pytest.mark.parametrize("arch", [(), MY_NET])
def test_a_block_with_dropout_resumes_exactly(videos, tmp_path, arch):
    options = (*MINE, *arch, "model.nl_options.dropout=0.5")
    options += ("recipe.precise_bn_batches=2", "trainer.log_every_n_steps=1")
    result = train(videos, tmp_path / "unbroken", *options)
    assert result["model"]["nl_options"] == {"ratio": 4, "dropout": 0.5}
    for step in (1, 5):
        stop_in(step, *training(videos, "broken", *options))
    train(videos, tmp_path / "broken", *options, "model.checkpoint_activations=true")
    assert_same_run(tmp_path / "broken", tmp_path / "unbroken")


def test_editing_the_plugin_makes_another_experiment_and_another_row(videos, tmp_path, plugin):
    train(videos, tmp_path / "all/a", *MINE)
    plugin.write_text(plugin.read_text().replace("x + summary", "x - summary"))
    assert "code of the block mine changed" in error_of(*training(videos, "all/a", *MINE))
    train(videos, tmp_path / "all/b", *MINE, "seed=1")
    nlnet("table", "all", "--out", "table.csv")
    assert [row["seeds"] for row in rows_of(tmp_path / "table.csv")] == ["1", "1"]


def test_a_checkpoint_names_its_plugin_and_never_imports_it(videos, tmp_path):
    result = train(videos, tmp_path / "a", *MINE, *MY_NET)
    forget_plugin()
    for command in (
        ("evaluate", "a"),
        ("predict", "a", videos / "ant"),
        training(videos, "b", "model=checkpoint", "model.pretrained=a"),
    ):
        assert "--plugins my_lab" in error_of(*command)
    nlnet("table", "a")
    assert "my_lab" not in sys.modules

    nlnet("evaluate", "a", "--plugins", "my_lab", "run_dir=b", "data.workers=0")
    assert result_of(tmp_path / "b")["video_top1"] == result["video_top1"]


def test_evaluation_makes_no_object_that_the_checkpoint_names(videos, tmp_path):
    train(videos, tmp_path / "a")
    path = tmp_path / "a/checkpoints/last.ckpt"
    contents = torch.load(path, weights_only=True)
    trap = {"_target_": "os.mkdir", "path": str(tmp_path / "ran")}
    options = contents["origin"]["options"]
    options |= {"plugins": ["my_lab"], "callbacks": {"trap": trap}, "logger": trap}
    options["recipe"] |= {"loss": trap, "transforms": [trap]}
    torch.save(contents, path)
    nlnet("evaluate", "a", "run_dir=b", "data.workers=0")
    assert result_of(tmp_path / "b")["videos_scored"] == 3
    assert not (tmp_path / "ran").exists()
    assert "my_lab" not in sys.modules


@pytest.mark.skipif(not shutil.which("git"), reason="git is not installed")
def test_a_result_records_the_commit_of_the_plugin(videos, tmp_path, plugin):
    git = ["git", "-c", "user.name=nlnet", "-c", "user.email=nlnet@localhost"]
    for command in (["init"], ["add", "my_lab.py"], ["commit", "-m", "Add a block"]):
        subprocess.run([*git, *command], check=True, capture_output=True)
    commit = subprocess.check_output(["git", "rev-parse", "HEAD"], text=True).strip()
    assert train(videos, tmp_path / "a", *MINE)["commits"]["my_lab"] == commit
    plugin.write_text(f"{plugin.read_text()}\nEDITED = True\n")
    assert train(videos, tmp_path / "b", *MINE)["commits"]["my_lab"] == f"{commit}-dirty"


def test_a_backbone_does_not_inherit_the_weights_of_the_resnet_that_it_replaces():
    plan = resolve(compose_options(["model=c2d_r18", "plugins=[my_lab]", "model.arch=my_net"]))
    assert plan.pretrained is plan.record().options["model"]["pretrained"] is None


def test_train_from_follows_the_backbones_own_layers(videos, tmp_path):
    train(videos, tmp_path / "a", *MINE, *MY_NET)
    start = ("plugins=[my_lab]", "model=checkpoint", "model.pretrained=a", "recipe.train_from=late")
    train(videos, tmp_path / "b", *start)
    a, b = (torch.load(f"{name}/checkpoints/last.ckpt")["state_dict"] for name in "ab")
    weights = [key for key in a if key.endswith("weight")]
    assert {key.split(".")[0] for key in weights if not a[key].equal(b[key])} == {"late", "head"}


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ("model.nl=mine", "needs plugins="),
        ("plugins=[./my_lab]", "Give a .py file"),
        ("plugins=[my_lab] model.arch=my_net model.width=32", "Set model.arch_options"),
        ("model.nl=gaussian model.nl_options.extent=time", "set model.nl_extent"),
        ("plugins=[my_lba]", "There is no plugin my_lba"),
        ("plugins=[my_lab] model.nl=mine model.nl_options.ration=8", "options are: ratio, dropout"),
        ("plugins=[my_lab] model.nl=mine model.nl_options.ratio=x", "ratio=x is not valid"),
        ("plugins=[my_lab] model.nl=mine model.nl_extent=space", "'extent'"),
        ("plugins=[my_lab] model.arch=my_net model.arch_options.depth=3", "options are: width"),
        ("plugins=[my_lab] model.arch=my_net model.nl_at=res4", "early, middle, late"),
    ],
)
def test_the_signature_checks_the_options(overrides, expected):
    assert expected in error_of("train", *overrides.split())


def test_a_plugins_path_never_stands_for_another_file(tmp_path, plugin):
    assert "There is no plugin gone/my_lab.py" in error_of("summary", "plugins=[gone/my_lab.py]")
    (tmp_path / "v2").mkdir()
    shutil.copy(plugin, "v2")
    nlnet("summary", *MINE)
    assert "Rename it" in error_of("summary", "plugins=[v2/my_lab.py]")


def test_the_working_folder_is_left_alone_unless_code_is_named(tmp_path):
    nlnet("summary")
    assert str(tmp_path) not in sys.path


@pytest.mark.parametrize("by_hand", [False, True])
def test_an_edit_after_a_failed_call_or_an_import_is_what_runs(plugin, by_hand):
    if by_hand:
        plugins.look_in(["."])
        importlib.import_module("my_lab")
    else:
        error_of("summary", *MINE, "model.nl_options.misspelt=1")
    plugin.write_text(plugin.read_text().replace('"mine"', '"renamed"'))
    try:
        nlnet("summary", "plugins=[my_lab]", "model.nl=renamed")
        assert "mine" not in BLOCKS
    finally:
        BLOCKS.pop("renamed", None)


def test_an_edit_of_a_module_that_the_plugin_imports_counts(videos, tmp_path, plugin, capsys):
    plugin.write_text(f"{plugin.read_text()}try:\n    import my_sizes\nexcept OSError:\n    pass\n")
    (tmp_path / "my_sizes.py").write_text("K = 1")
    train(videos, tmp_path / "a", *MINE)
    (tmp_path / "my_sizes.py").write_text("K = 22")
    assert "code of the block mine changed" in error_of(*training(videos, "a", *MINE))
    nlnet("evaluate", "a", "--plugins", "my_lab", "data.workers=0")
    assert capsys.readouterr().out.count("the block mine has been edited since") == 1
    del sys.modules["my_sizes"]


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        (
            "def layers",
            "features = lambda s, x: s.late(s.middle(s.early(x)))\n    def layers",
            "skips",
        ),
        ('("late", self.late)', '("late", self.late), ("drop", nn.Dropout())', "in `__init__`"),
        ("self.early, self", "self.head = nn.AdaptiveAvgPool3d(1); self.early, self", "`head`"),
    ],
)
def test_a_backbone_that_would_undo_our_parts_is_refused(plugin, old, new, expected):
    plugin.write_text(plugin.read_text().replace(old, new))
    assert expected in error_of("summary", *MINE, *MY_NET)


def test_a_blocks_dropout_leaves_the_heads_alone(videos, tmp_path):
    options = ("recipe.lr=1e-30", "model.dropout=0.5", "trainer.log_every_n_steps=1")
    losses = []
    for kind in ("none", "mine"):
        train(videos, tmp_path / kind, "plugins=[my_lab]", f"model.nl={kind}", *options)
        losses.append([row["batch_loss"] for row in rows_of(tmp_path / kind / "metrics.csv")])
    assert losses[0] == losses[1]
