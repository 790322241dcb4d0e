import os
from pathlib import Path

import pytest
import torch

from nlnet.console import configure_console, warn_once
from nlnet.models.build import build
from nlnet.options.compose import compose_values
from nlnet.options.schema import Options, parse
from nlnet.sweep.grid import compose_grid, read_sweep_config
from nlnet.sweep.local import LocalPool, share_gpus
from runs import (
    GATE,
    QUICK,
    error_of,
    nlnet,
    plan_sweep,
    result_of,
    rows_of,
    start,
    wait_for,
    weights_of,
)

NEED_A_RESNET = ("stages", "blocks", "extents", "versus_3d", "i3d", "long_clips")


@pytest.fixture
def quick(videos):
    return ["data=folder", f"data.root={videos}", *QUICK, "trainer.max_steps=2"]


def plan(name, overrides):
    return plan_sweep(name, overrides.split(), None, slurm=False)


def results_in(folder):
    return {str(path.parent.relative_to(folder)): path for path in folder.rglob("result.json")}


@pytest.mark.slow
def test_a_killed_sweep_goes_on_with_what_is_left(quick, tmp_path, monkeypatch, capsys):
    command = ("sweep", "variants", *quick, "seed=0", GATE)
    with monkeypatch.context() as patch:
        patch.setenv("HOLD", "dot_product")
        process = start(*command, "--jobs", "2")
    wait_for(lambda: len(list(tmp_path.rglob("result.json"))) >= 2, process)
    process.kill()
    process.join()
    (folder,) = (tmp_path / "runs").iterdir()
    done = {path: os.path.getmtime(path) for path in results_in(folder).values()}
    assert len(done) < 5

    nlnet(*command)
    assert {path: os.path.getmtime(path) for path in done} == done
    kinds = {name: result_of(folder / name)["model"]["nl"] for name in results_in(folder)}
    blocks = ("gaussian", "embedded_gaussian", "dot_product", "concatenation")
    assert kinds == {"baseline/seed0": "none"} | {f"{kind}/seed0": kind for kind in blocks}
    assert len(rows_of(folder / "table.csv")) == 5
    assert "concatenation" in capsys.readouterr().out.split("jobs,")[1].split("\n\n", 1)[1]
    assert "Run folder" in (folder / "gaussian/seed0/log.txt").read_text("utf-8")


@pytest.mark.slow
def test_a_failed_job_does_not_stop_the_others(quick, tmp_path, capsys):
    (tmp_path / "mine/sweep").mkdir(parents=True)
    (tmp_path / "mine/sweep/rates.yaml").write_text(
        "title: Rates\nrows:\n  wild: [recipe.lr=1e30]\n  'tame, on two': [trainer.devices=2]\n"
    )
    command = ("sweep", "rates", "--config-dir", "mine", *quick, "recipe.optimiser=sgd", "seed=3")
    assert "1 of 2 jobs did not finish" in error_of(*command, "run_dir=a")
    assert "Lower recipe.lr" in (tmp_path / "a/wild/seed3/error.txt").read_text()
    (finished,) = results_in(tmp_path / "a")
    assert result_of(tmp_path / "a" / finished)["training"]["devices"] == 2
    assert "failed" in capsys.readouterr().out

    before = (tmp_path / "a/sweep.json").read_bytes()
    assert "different experiment" in error_of(*command, "run_dir=a", "recipe.nesterov=false")
    assert "holds the sweep rates" in error_of("sweep", "i3d", *quick, "run_dir=a")
    assert "single run" in error_of("sweep", "i3d", *quick, f"run_dir='a/{finished}'")
    assert (tmp_path / "a/sweep.json").read_bytes() == before


@pytest.mark.slow
def test_long_clips_start_from_their_own_short_run(quick, tmp_path):
    (tmp_path / "mine/sweep").mkdir(parents=True)
    (tmp_path / "mine/sweep/long.yaml").write_text(
        "title: Long\nlonger_clips: 2\nrows:\n  nl: [model.nl=dot_product]\n"
    )
    network = build(plan_sweep("i3d", [*quick, "seed=0"], None, slurm=False).jobs[0].plan.model)
    torch.save({k: v for k, v in network.state_dict().items() if "head." not in k}, "plain.pt")
    options = *quick, "seed=0", "run_dir=a", "model.pretrained=plain.pt"
    nlnet("sweep", "long", "--config-dir", "mine", *options)
    short, long = (tmp_path / "a" / stage / "nl/seed0" for stage in ("short", "long"))
    assert [result_of(run)["protocol"]["frames"] for run in (short, long)] == [4, 8]
    assert weights_of(long)["bn1.running_mean"].equal(weights_of(short)["bn1.running_mean"])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "rows"),
    [
        ("variants", ["c2d 0", *["c2d 1"] * 4]),
        ("stages", ["c2d 0", *["c2d 1"] * 4]),
        ("blocks", ["c2d 0", "c2d 1", "c2d 5", "c2d 10"]),
        ("extents", ["c2d 0", *["c2d 5"] * 3]),
        ("versus_3d", ["c2d 0", "i3d 0", "i3d_3x3x3 0", "c2d 5"]),
        ("i3d", ["c2d 0", "i3d 0", "i3d 5"]),
    ],
)
def test_each_sweep_has_the_papers_rows(name, rows):
    jobs = plan(name, "data=kinetics400 seed=0").jobs
    assert [f"{job.plan.model.arch} {len(job.plan.model.places)}" for job in jobs] == rows


def test_rows_that_are_one_network_run_once_for_each_of_three_seeds():
    rows = ("c2d", "i3d", "nl_c2d")  # in a small ResNet, the two I3Ds are the same
    names = [f"{row}/seed{seed}" for seed in (0, 1, 2) for row in rows]
    assert [job.name for job in plan("versus_3d", "").jobs] == names


@pytest.mark.parametrize(
    ("command", "model", "recipe"),
    [
        ("variants data=folder", "xclip", "frozen"),
        ("relatives data=list", "xclip", "frozen"),
        *[(f"{name} data=folder", "c2d_r18", "small") for name in NEED_A_RESNET],
        ("stages data=folder model=tsm_r18", "tsm_r18", "small"),
        ("extents data=folder model=dinov2", "dinov2", "frozen"),
        ("i3d data=builtin", "tiny", "builtin"),
        ("i3d data=kinetics400", "c2d_r50", "kinetics_32x2"),
    ],
)
def test_a_sweep_trains_the_datas_model_unless_its_file_replaces_it(command, model, recipe, capsys):
    name, *overrides = command.split()
    configure_console()
    warn_once.cache_clear()
    points = compose_grid(read_sweep_config(name, None), [*overrides, "seed=0"], None)
    assert {(p.options.model.name, p.options.recipe.name) for p in points} == {(model, recipe)}
    said = capsys.readouterr().out
    assert ("This sweep trains model=c2d_r18" in said) == (model == "c2d_r18")


@pytest.mark.slow
def test_long_clips_on_kinetics_is_the_papers_recipe():
    paper = parse(Options, compose_values(["data=kinetics400", "recipe=kinetics_128"])).recipe
    long = [job for job in plan("long_clips", "data=kinetics400 seed=0").jobs if job.start]
    assert [job.start for job in long] == [f"short/{row}/seed0" for row in ("c2d", "i3d", "nl_i3d")]
    for job in long:
        assert (
            job.options.recipe.model_copy(update={"name": paper.name, "frozen_eval": None}) == paper
        )


def test_commas_in_a_path_are_not_a_sweep(tmp_path):
    (tmp_path / "a,b").mkdir()
    made = plan(None, "data=folder model=tiny data.root=a,b run_dir=c,d")
    assert made.folder == tmp_path / "c,d"
    assert [job.options.data.root for job in made.jobs] == [str(tmp_path / "a,b")]


def test_the_folder_follows_the_experiment_and_not_the_seeds():
    same, more, other = (
        plan(None, options).folder for options in ("", "seed=4,5 data.workers=3", "recipe.lr=0.1")
    )
    assert same == more != other


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("varaints", "long_clips"),
        ("variants model.nl=gaussian", "differ in model.nl"),
        ("stages data=folder recipe=scratch", "with model=tiny"),
        ("variants recipe.lrr=1", "Did you mean recipe.lr?"),
        ("variants seed=0,x", "seed=x is not valid"),
        ("variants seed=[0,1]", "without brackets: seed=0,1"),
        ("variants seed=range(0)", "no jobs"),
        ("variants videos/", "videos/ is not an option"),
        ("long_clips seed=0 trainer.devices=16 trainer.accelerator=cpu", "1/4 of the batch"),
        ("variants slurm.time=5", "need --slurm"),
        ("variants --config-dir gone", "gone is not a folder"),
        ("i3d model=tiny data=folder data.root=gone seed=0", "is not a folder"),
    ],
)
def test_a_bad_sweep_fails_before_any_work(arguments, expected, tmp_path):
    assert expected in error_of("sweep", *arguments.split())
    assert not list(tmp_path.iterdir())


def test_a_config_of_ones_own_is_never_ignored(tmp_path):
    (tmp_path / "mine/recipe").mkdir(parents=True)
    (tmp_path / "mine/recipe/small.yaml").write_text("name: small\nlr: 1\n")
    assert "Rename it" in error_of("train", "--config-dir", "mine", "recipe=small")


def test_small_jobs_on_a_cpu_get_a_core_each(monkeypatch):
    def at_once(overrides, cores, jobs=None):
        monkeypatch.setenv("NLNET_JOB_CORES", str(cores))
        planned = plan(None, f"trainer.accelerator=cpu seed=0,1,2 {overrides}")
        return len(LocalPool(jobs).slots(planned.jobs))

    assert [at_once("", cores) for cores in (1, 2, 16)] == [1, 2, 3]
    assert at_once("", 2, jobs=1) == at_once("model.width=16,128", 2) == 1


def test_jobs_get_gpus_of_their_own():
    def shares(gpus, devices, jobs=None, accelerator="auto"):
        return share_gpus(list(gpus), [{"devices": devices, "accelerator": accelerator}], jobs)

    assert shares("4567", 1) == ["4", "5", "6", "7"]
    assert shares("01234", 2) == ["0,1", "2,3"]
    assert shares("01", 1, jobs=3) == ["0", "1", "0"]
    assert shares("0123", [2, 3]) == shares("", 1) == shares("01", 2, None, "cpu") == [None]


def test_a_sweep_runs_every_fold_and_pools_them(videos, quick, tmp_path):
    nlnet("train", "-m", *quick, "data.folds=2", "run_dir=a")
    scored = [r["video"] for path in Path("a").glob("*/*/predictions.csv") for r in rows_of(path)]
    assert sorted(scored) == sorted(
        path.relative_to(videos).as_posix() for path in videos.glob("*/*")
    )
    assert [row["videos_scored"] for row in rows_of(tmp_path / "a/table.csv")] == ["15"]
