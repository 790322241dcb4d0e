"""The default precision and frozen layers: a run that has begun goes on as it began."""

import pytest
import torch
import yaml

from nlnet import Predictor
from nlnet.options import settle
from nlnet.sweep.folder import write_sweep_file
from nlnet.sweep.plan import plan_sweep
from runs import (
    QUICK,
    assert_same_run,
    error_of,
    nlnet,
    result_of,
    rows_of,
    stop_in,
    train,
    training,
    weights_of,
)

LOGGED = "trainer.log_every_n_steps=1"
RUN = ["model.nl=embedded_gaussian", LOGGED]


@pytest.fixture
def hardware(monkeypatch):
    return lambda *, bfloat16: monkeypatch.setattr(settle, "has_bfloat16", lambda _: bfloat16)


def test_a_processor_that_emulates_bfloat16_does_not_have_it(monkeypatch):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)
    assert not settle.has_bfloat16({"accelerator": "cpu"})


def test_a_run_resumes_in_its_precision_and_scores_in_float32(videos, tmp_path, hardware):
    hardware(bfloat16=True)
    whole = train(videos, tmp_path / "whole", *RUN)
    assert whole["options"]["trainer"]["precision"] == "bf16-mixed"
    stop_in(4, *training(videos, "moved", *RUN))
    hardware(bfloat16=False)
    nlnet(*training(videos, "moved", *RUN))
    assert_same_run(tmp_path / "moved", tmp_path / "whole")
    refusal = error_of(*training(videos, "moved", *RUN, "trainer.precision=32"))
    assert 'trainer.precision="bf16-mixed"' in refusal

    nlnet("evaluate", "whole", "run_dir=again", "data.workers=0", "trainer.accelerator=cpu")
    rows = rows_of(tmp_path / "whole/predictions.csv")
    assert rows == rows_of(tmp_path / "again/predictions.csv")
    scores = Predictor("whole", device="cpu").scores(videos / rows[0]["video"])
    assert scores.max().item() == pytest.approx(float(rows[0]["probability"]), abs=1e-4)

    plain = train(videos, tmp_path / "plain", *RUN)
    assert plain["options"]["trainer"]["precision"] == "32-true"
    nlnet("table", "whole", "moved", "plain", "--out", "table.csv")
    assert len(rows_of(tmp_path / "table.csv")) == 2


def planned(*options, slurm=False):
    plan = plan_sweep("i3d", [*QUICK, *options], None, slurm=slurm)
    return plan, {(j.options.trainer["precision"], j.options.recipe.frozen_eval) for j in plan.jobs}


def begin(plan):
    plan.folder.mkdir(parents=True)
    write_sweep_file(plan.folder, "i3d", plan.title, plan.jobs)


def test_a_sweep_keeps_its_folder_and_precision_on_other_hardware(hardware):
    hardware(bfloat16=True)
    assert planned(slurm=True)[1] == {("32-true", False)}  # a login node tells nothing
    first, values = planned("seed=0")
    assert values == {("bf16-mixed", False)}
    begin(first)
    hardware(bfloat16=False)
    grown, later = planned("seed=0,1", slurm=True)
    assert (grown.folder, later) == (first.folder, values)
    assert planned("trainer.precision=32-true")[0].folder != first.folder


def test_a_sweep_from_before_keeps_its_folder_and_its_way_to_freeze(hardware):
    hardware(bfloat16=True)
    frozen = "model=c2d_r18", "recipe.train_from=res4"
    assert planned(*frozen)[1] == {("bf16-mixed", True)}
    begin(old := planned(*frozen, "trainer.precision=32-true", "recipe.frozen_eval=false")[0])
    now, values = planned(*frozen, "seed=5")
    assert (now.folder, values) == (old.folder, {("32-true", False)})


def test_hydras_own_sweep_never_mixes_precisions(videos, tmp_path, hardware):
    for bfloat16, seeds in ((False, "seed=0"), (True, "seed=0,1")):
        hardware(bfloat16=bfloat16)
        nlnet(*training(videos, "sweep", "-m", seeds, "recipe.epochs=1"))
    assert result_of(tmp_path / "sweep/1")["options"]["trainer"]["precision"] == "32-true"


def fine_tuning(run):
    frozen = f"model.pretrained={run}", "recipe.train_from=res4", "recipe.precise_bn_batches=1"
    return [*frozen, "data.holdout=0.45", LOGGED]


@pytest.mark.parametrize("more", [[], ["trainer.devices=2", "trainer.sync_batchnorm=true"]])
def test_frozen_layers_keep_their_statistics(videos, run, tmp_path, more):
    train(videos, tmp_path / "tuned", *fine_tuning(run), *more)
    before, after = weights_of(run), weights_of(tmp_path / "tuned")
    changed = {key for key in before if not torch.equal(before[key], after[key])}
    assert {key.partition(".")[0] for key in changed} == {"res4", "res5", "head"}
    assert "res4.0.bn1.running_mean" in changed


def test_a_run_from_before_goes_on_measuring_its_frozen_layers(videos, run, tmp_path):
    earlier = [*fine_tuning(run), "recipe.frozen_eval=false"]
    train(videos, tmp_path / "whole", *earlier)
    stop_in(2, *training(videos, "old", *earlier))
    options = yaml.safe_load((tmp_path / "old/config.yaml").read_text())
    del options["recipe"]["frozen_eval"]
    (tmp_path / "old/config.yaml").write_text(yaml.safe_dump(options))
    (tmp_path / "old/plan.json").unlink()

    nlnet(*training(videos, "old", *fine_tuning(run)))
    assert_same_run(tmp_path / "old", tmp_path / "whole")
    means = [weights_of(folder)["bn1.running_mean"] for folder in (run, tmp_path / "old")]
    assert not torch.equal(*means)
