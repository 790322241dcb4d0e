"""What a run does for a user's block: checks, errors, composition and controls."""

import sys
from pathlib import Path
from unittest.mock import patch

import pytest
import torch

from nlnet import Predictor, load_model, plugins
from nlnet.nn.registry import BLOCKS
from runs import error_of, nlnet, plan_sweep, train, training

LAB = """import nlnet, torch, pytorch_lightning

@nlnet.register_block("mine")
class Mine(torch.nn.Module):
    def __init__(self, channels, *, ratio: int = 4):
        super().__init__()
        self.gate = torch.nn.Parameter(torch.zeros(()))

    def forward(self, x):
        return {}

class Accumulate(pytorch_lightning.Callback):
    def on_train_epoch_start(self, trainer, module):
        trainer.accumulate_grad_batches = 2
"""
MINE = ("plugins=[workbench_lab]", "model.nl=mine", "trainer.max_steps=2")
SOUND = "x + self.gate * x"


@pytest.fixture
def lab(monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    with patch.dict(BLOCKS):
        yield lambda output: Path("workbench_lab.py").write_text(LAB.format(output))
    sys.modules.pop("workbench_lab", None)
    plugins._imported.clear()


@pytest.mark.parametrize(
    ("output", "expected"),
    [
        ("x + self.gate * x.mean(0)", "mixes clips"),
        ("x + x.flatten(2) @ x.flatten(2)", 'workbench_lab.py", line 10, in forward'),
        ("x +", 'workbench_lab.py", line 10'),
        ("x.view(len(x), -1, 4, 8, 8)", "non_local.res3_0 must return"),
        # The rest pass the check, whose batches have at most two clips.
        ("x if len(x) < 4 else {}[1]", "return x if len(x) < 4 else {}[1]"),
        ("x if len(x) < 4 else x / 0", "the output of non_local.res3_0 (Mine)"),
        ("x if len(x) < 4 else x + (0 * x).sqrt()", "the gradient of non_local.res3_0 (Mine)"),
        ("x if self.training or x.shape[-1] == 8 else x / 0", "the output of non_local.res3_0"),
    ],
)
def test_a_mistake_is_traced_to_the_block(videos, lab, output, expected):
    lab(output)
    message = error_of(*training(videos, "run", *MINE))
    assert expected in message
    assert "recipe." not in message


def test_a_rate_that_is_too_high_is_still_blamed(videos):
    message = error_of(*training(videos, "run", "recipe.lr=1e30"))
    assert "first arose in the" in message
    assert "Lower recipe.lr" in message


def test_a_run_warns_of_a_block_and_ends_with_its_contribution(videos, tmp_path, lab, capsys):
    lab("x.mul_(1.25)")
    result = train(videos, tmp_path / "run", *MINE)
    assert result["contributions"] == {"res3.0": pytest.approx(0.25 / 1.25)}
    said = capsys.readouterr().out
    assert "changes its input by 25.0%" in said
    assert "may never learn: gate" in said
    assert "20.0% after res3.0" in said


def test_each_place_gets_its_kind_and_each_kind_its_options(videos, tmp_path, lab):
    lab(SOUND)
    blocks = ("model.nl=[mine,global_context,dot_product]", "model.nl_at=[res4,res2,res3]")
    options = ("model.nl_options.mine.ratio=2", "model.nl_extent=space")
    result = train(videos, tmp_path / "run", *MINE, *blocks, *options)
    assert result["model"]["nl_options"]["mine"] == {"ratio": 2}
    assert result["model"]["nl_options"]["global_context"] == {"ratio": 16}
    assert "the block mine" in result["code"]
    nlnet("export", "run", "--out", "shared.safetensors", "--plugins", "workbench_lab")
    built = load_model("shared.safetensors").non_local
    kinds = {key: type(block).__name__ for key, block in built.items()}
    assert kinds == {"res2_0": "GlobalContext", "res3_0": "NonLocalBlock", "res4_0": "Mine"}
    assert built["res3_0"].extent == "space"
    assert Predictor("run").attention(videos / "ant/ant0.mp4", block="res3.0").kind == "dot_product"
    nlnet("table", "run")


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ("model.nl=[gaussian,no_reach]", "one kind for each place"),
        ("model.nl=[gaussian,no_raech] model.nl_at=[res2,res3]", "nl=no_raech is not valid"),
        ("model.nl=[global_context] model.nl_options.ratio=2", "nl_options.KIND.OPTION"),
    ],
)
def test_a_list_of_kinds_must_fit(overrides, expected):
    assert expected in error_of("summary", *overrides.split())


def test_two_spellings_of_a_network_are_one_job():
    arguments = ["model.nl=[gaussian,gaussian],gaussian", "model.nl_at=[res2,res3],[res3,res2]"]
    assert len(plan_sweep(None, arguments, None, slurm=False).jobs) == 1


def test_the_controls_take_the_blocks_places_and_none_of_its_options(lab):
    lab(SOUND)
    arguments = [*MINE, "model.nl_options.ratio=8", "model.nl_at=res2", "seed=0"]
    jobs = plan_sweep("controls", arguments, None, slurm=False).jobs
    assert {job.row: (job.plan.model.blocks, job.plan.model.nl_options) for job in jobs} == {
        "baseline": ({}, {}),
        "no_reach": ({"res2.0": "no_reach"}, {}),
        "time_code": ({"res2.0": "time_code"}, {}),
        "mine": ({"res2.0": "mine"}, {"ratio": 8}),
    }


def test_the_blocks_alone_get_their_own_rate(videos, tmp_path):
    weights = []
    for factor in (1, 3):
        options = ("model.nl=dot_product", "recipe.optimiser=sgd", "trainer.max_steps=1")
        train(videos, tmp_path / str(factor), *options, f"recipe.block_lr_factor={factor}")
        weights.append(load_model(str(factor)).state_dict())
    scale = "non_local.res3_0.norm.weight"  # which starts at zero
    assert weights[0][scale].any()
    torch.testing.assert_close(weights[1][scale], 3 * weights[0][scale], rtol=1e-5, atol=0)
    assert weights[1]["conv1.weight"].equal(weights[0]["conv1.weight"])


@pytest.mark.parametrize(
    ("target", "remedy"),
    [
        ("workbench_lab.Accumulate", "recipe.batch_size"),
        ("pytorch_lightning.callbacks.LearningRateFinder", "--tune"),
        ("pytorch_lightning.callbacks.BackboneFinetuning", "recipe.train_from"),
    ],
)
def test_a_callback_may_not_take_over_the_recipe(videos, lab, target, remedy):
    lab(SOUND)
    assert remedy in error_of(*training(videos, "run", f"+callbacks.x._target_={target}"))
