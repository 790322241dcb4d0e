"""`nlnet train -m`, which is a sweep with no file, and the other flags of `nlnet train`."""

import pytest
import yaml

from nlnet.sweep import local
from runs import assert_same_run, error_of, nlnet, plan_sweep, rows_of, train, training


def jobs_of(arguments, config_dir=None):
    plan = plan_sweep(None, arguments.split(), config_dir, slurm=False)
    return {job.name: job for job in plan.jobs}


def test_each_combination_gets_a_named_folder_and_one_seed():
    jobs = jobs_of("model.nl=none,gaussian recipe.lr=0.5 model.nl_at=res3,res4")
    assert list(jobs) == [  # the two baselines are one job
        "model.nl=none/model.nl_at=res3/seed0",
        "model.nl=gaussian/model.nl_at=res3/seed0",
        "model.nl=gaussian/model.nl_at=res4/seed0",
    ]
    assert [job.plan.model.places for job in jobs.values()] == [[], ["res3.0"], ["res4.0"]]
    assert {job.options.recipe.lr for job in jobs.values()} == {0.5}


def test_hydra_composes_each_job_with_its_seed_and_fold(tmp_path):
    named = "logger=wandb logger.run_name=s${seed}f${data.fold}"
    jobs = jobs_of(f"data=folder model=tiny data.folds=2 seed=range(3,5) {named}")
    assert {name: job.options.logger["run_name"] for name, job in jobs.items()} == {
        "fold0/seed3": "s3f0",
        "fold1/seed3": "s3f1",
        "fold0/seed4": "s4f0",
        "fold1/seed4": "s4f1",
    }

    jobs = jobs_of("data=folder model=tiny data.folds=3 seed=3,4,5 data.holdout_seed=${seed}")
    found = [
        (j.options.seed, j.options.data.holdout_seed, j.options.data.fold) for j in jobs.values()
    ]
    assert found == [(seed, seed, fold) for seed in (3, 4, 5) for fold in range(3)]

    (tmp_path / "experiment").mkdir()
    (tmp_path / "experiment/mine.yaml").write_text("# @package _global_\nseed: 7\n")
    assert list(jobs_of("+experiment=mine", tmp_path)) == ["seed7"]


@pytest.mark.slow
def test_jobs_run_at_once_show_progress_and_give_a_single_runs_result(
    videos, tmp_path, capsys, monkeypatch
):
    monkeypatch.setattr(local, "PROGRESS_SECONDS", 0.01)
    logged = "trainer.log_every_n_steps=1"
    command = training(videos, "a", "-m", "--jobs", "2", "model.nl=none,gaussian", logged)
    nlnet(*command)
    printed = capsys.readouterr().out
    job = tmp_path / "a/model.nl=gaussian/seed0"
    assert f"Its output goes to {job / 'log.txt'}" in printed
    assert "  model.nl=gaussian/seed0: Epoch " in printed
    assert len(rows_of(tmp_path / "a/table.csv")) == 2

    train(videos, tmp_path / "single", "model.nl=gaussian", logged)
    assert_same_run(job, tmp_path / "single")

    nlnet(*command, "seed=0,1", "--dry-run")
    printed = capsys.readouterr().out
    assert "4 jobs, 2 left to do" in printed
    assert "model.nl=none/seed0 (finished)" in printed
    assert not (tmp_path / "a/model.nl=none/seed1").exists()


def test_cfg_job_prints_resolved_values(capsys, tmp_path):
    (tmp_path / "recipe").mkdir()
    (tmp_path / "recipe/lab.yaml").write_text("defaults: [builtin, _self_]\nmomentum: ${.lr}\n")
    nlnet("train", "recipe=lab", "-cd", tmp_path, "--cfg", "job", "recipe.lr=0.25")
    assert yaml.safe_load(capsys.readouterr().out)["recipe"]["momentum"] == 0.25


@pytest.mark.parametrize(
    ("arguments", "remedy"),
    [
        ("-m hydra/launcher=joblib", "Add --jobs N"),
        ("-m +hydra.launcher.partition=gpu", "--slurm"),
        ("-m hydra.sweep.dir=a", "Set run_dir"),
        ("hydra.run.dir=a", "Set run_dir"),
        ("hydra.job.chdir=true", "Leave it out"),
        ("--info", "--cfg job"),
        ("--jobs 2", "Add -m"),
        ("-m --jobs 0", "from 1"),
        ("-m seed=0,1 run_dir=a${seed}", "one run_dir"),
    ],
)
def test_what_is_not_offered_is_refused_with_its_replacement(arguments, remedy, capsys, tmp_path):
    assert remedy in error_of("train", *arguments.split()) + capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_a_sweep_under_torchrun_is_refused(monkeypatch):
    monkeypatch.setenv("TORCHELASTIC_RUN_ID", "0")
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert "run it without torchrun" in error_of("train", "-m", "seed=0,1", "trainer.devices=2")
