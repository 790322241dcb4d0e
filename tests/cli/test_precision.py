"""The default precision, which a run that has begun keeps, and the freezing of layers."""

import pytest
import torch

from nlnet import Predictor
from nlnet.options import precision
from nlnet.runs.records import SweepFile
from nlnet.sweep.folder import write_sweep_file
from runs import (
    QUICK,
    assert_same_run,
    error_of,
    nlnet,
    plan_sweep,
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
    return lambda *, bfloat16: monkeypatch.setattr(precision, "has_bfloat16", lambda _: bfloat16)


def test_a_processor_that_emulates_bfloat16_does_not_have_it(monkeypatch):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)
    assert not precision.has_bfloat16({"accelerator": "cpu"})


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


def planned(videos, *options, slurm=False):
    data = "data=folder", f"data.root={videos}"
    plan = plan_sweep("i3d", [*data, *QUICK, *options], None, slurm=slurm)
    return plan, {job.options.trainer["precision"] for job in plan.jobs}


def begin(plan):
    plan.folder.mkdir(parents=True)
    listing = SweepFile(name="i3d", title=plan.title, jobs=[])
    write_sweep_file(plan.folder, listing, plan.jobs, plan.videos)


def test_a_sweep_keeps_its_folder_and_precision_on_other_hardware(videos, hardware):
    hardware(bfloat16=True)
    assert planned(videos, slurm=True)[1] == {"32-true"}  # a login node tells nothing
    first, values = planned(videos, "seed=0")
    assert values == {"bf16-mixed"}
    begin(first)
    hardware(bfloat16=False)
    grown, later = planned(videos, "seed=0,1", slurm=True)
    assert (grown.folder, later) == (first.folder, values)
    assert planned(videos, "trainer.precision=32-true")[0].folder != first.folder


@pytest.mark.slow
def test_a_sweep_that_grows_never_mixes_precisions(videos, tmp_path, hardware):
    for bfloat16, seeds in ((False, "seed=0"), (True, "seed=0,1")):
        hardware(bfloat16=bfloat16)
        nlnet(*training(videos, "sweep", "-m", seeds, "recipe.epochs=1"))
    assert result_of(tmp_path / "sweep/seed1")["options"]["trainer"]["precision"] == "32-true"


def fine_tuning(run):
    frozen = f"model.pretrained={run}", "recipe.train_from=res4", "recipe.precise_bn_batches=1"
    return [*frozen, "data.holdout=0.45", LOGGED]


@pytest.mark.parametrize(
    "more",
    [
        [],
        pytest.param(["trainer.devices=2", "trainer.sync_batchnorm=true"], marks=pytest.mark.slow),
    ],
)
def test_frozen_layers_keep_their_statistics(videos, run, tmp_path, more):
    train(videos, tmp_path / "tuned", *fine_tuning(run), *more)
    before, after = weights_of(run), weights_of(tmp_path / "tuned")
    changed = {key for key in before if not torch.equal(before[key], after[key])}
    assert {key.partition(".")[0] for key in changed} == {"res4", "res5", "head"}
    assert "res4.0.bn1.running_mean" in changed


def test_frozen_layers_can_go_on_measuring_their_statistics(videos, run, tmp_path):
    train(videos, tmp_path / "a", *fine_tuning(run), "recipe.frozen_eval=false")
    means = [weights_of(folder)["bn1.running_mean"] for folder in (run, tmp_path / "a")]
    assert not torch.equal(*means)
    assert "recipe.frozen_eval=false" in error_of(*training(videos, "a", *fine_tuning(run)))
