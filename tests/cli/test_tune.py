"""`--tune`, and the estimates and costs that go with any sweep."""

import json
import re
from pathlib import Path

import pytest

from nlnet.runs.folder import record_error
from nlnet.runs.power import Noise
from nlnet.sweep import estimate
from nlnet.sweep.local import LocalPool
from nlnet.sweep.plan import Sweep
from nlnet.sweep.run import run_sweep
from nlnet.sweep.tuning import Tuner
from nlnet.tables.captions import caption
from nlnet.tables.files import read_tables
from nlnet.tables.notes import notes
from results import cells
from runs import error_of, nlnet, plan_sweep, result_of, rows_of, training


def scored_in(folder):
    return {row["video"] for row in rows_of(folder / "predictions.csv")}


@pytest.mark.slow
def test_a_tuned_sweep_passes_over_a_diverged_trial_and_resumes(videos, tmp_path, capsys):
    options = "model.nl=none,gaussian", "recipe.optimiser=sgd", "trainer.max_steps=2"
    command = training(videos, "a", "-m", *options, "--tune", "recipe.lr=1e30,0.01")
    nlnet(*command)
    plain, block = rows_of(tmp_path / "a/table.csv")
    assert (plain["choice"], block["choice"]) == ("recipe.lr=0.01", "recipe.lr=0.01")
    assert float(block["difference"]) == pytest.approx(float(block["top1"]) - float(plain["top1"]))
    assert min(float(row[key]) for row in (plain, block) for key in ("milliseconds", "peak_bytes"))

    trial, final = (
        tmp_path / top / "model.nl=none/recipe.lr=0.01/seed0" for top in ("a/tuning", "a")
    )
    assert not scored_in(trial) & scored_in(final)
    trained = [result_of(run)["training"]["videos"] for run in (trial, final)]
    assert trained[0] + len(scored_in(trial)) == trained[1]
    nlnet("evaluate", trial, "run_dir=again", "data.workers=0")
    assert scored_in(tmp_path / "again") == scored_in(trial)

    kept = [*Path("a").rglob("result.json"), Path("a/costs.json")]
    times = [path.stat().st_mtime_ns for path in kept]
    nlnet(*command)
    assert [path.stat().st_mtime_ns for path in kept] == times
    assert "holds a tuned sweep" in error_of(*command[:-2])


def pretend_to_train(top1_of):
    """An engine that writes results, so that the bookkeeping is tested without training."""

    def engine(jobs, on_end):
        for job in jobs:
            top1 = top1_of(job.options)
            if top1 is None:
                record_error(job.folder, "The job was killed.")
                continue
            listed = json.loads(
                (job.folder.parents[job.name.count("/")] / "sweep.json").read_text()
            )
            (record,) = (each for each in listed["jobs"] if each["folder"] == job.name)
            counts = dict.fromkeys(("videos_listed", "videos_expected", "videos_scored"), 5)
            record |= counts | {"video_top1": top1, "video_top5": None, "video_map": None}
            record |= {"class_names": ["a"], "parameters": 1, "multiply_adds": 1, "versions": {}}
            job.folder.mkdir(parents=True)
            (job.folder / "result.json").write_text(json.dumps(record | {"format_version": 2}))

    return engine


def tune(videos, grid, top1_of, *options):
    overrides = training(videos, "a", "model.nl=none,gaussian", *options)[1:]
    tuner = Tuner(Sweep.read(None, overrides, None, slurm=False), grid)
    run_sweep(tuner.plan, pretend_to_train(top1_of))
    run_sweep(tuner.choose(), pretend_to_train(top1_of))
    (table,) = read_tables([Path("a")])
    return table


@pytest.mark.slow
def test_each_row_and_fold_chooses_by_its_trials_alone_and_a_wider_grid_replaces_a_choice(videos):
    def top1_of(options):
        has_block, lr = options.model.nl != "none", options.recipe.lr
        if not options.data.tuning:  # The scored videos would have every row choose 0.1.
            return 50.0 + 5 * has_block + (lr == 0.1)
        best = 0.3 if has_block and options.data.fold == 1 else 0.1
        return 90 - abs(lr - best)

    table = tune(videos, ["recipe.lr=0.1,0.2"], top1_of, "data.folds=2")
    assert cells(table)["lr"] == ["0.1", "0.1 / 0.2"]
    assert (cells(table)["top-1"], cells(table)["Δ"]) == (["51.0", "55.5"], ["", "+4.5"])
    assert "In each fold, each row chose lr from {0.1, 0.2}" in caption(table)

    table = tune(videos, ["recipe.lr=0.1,0.2,0.3"], top1_of, "data.folds=2")
    assert (cells(table)["lr"], cells(table)["seeds"]) == (["0.1", "0.1 / 0.3"], ["1", "1"])
    assert any(note.startswith("nl=gaussian: chose the highest") for note in notes(table, [table]))
    assert len(read_tables([Path("a/tuning")])) == 2  # one for each fold


def test_an_option_of_the_block_is_no_choice_of_the_baseline(videos):
    table = tune(videos, ["model.nl_at=res3,res4"], lambda o: 50.0 + (o.model.nl_at == "res4"))
    assert (cells(table)["nl_at"], cells(table)["Δ"]) == (["", "res4"], ["", "+1.0"])
    assert len(list(Path("a/tuning").rglob("result.json"))) == 3


def test_a_tuned_sweep_grows_by_rows_and_folds_that_had_the_same_grid(videos):
    def top1_of(options):
        return 50.0 + options.recipe.lr

    for more in ("data.fold=0,1", "data.fold=1,2", "model.nl=dot_product"):
        table = tune(videos, ["recipe.lr=0.1,0.2"], top1_of, "data.folds=3", more)
    assert cells(table)["top-1"] == ["50.2"] * 3
    assert sorted(cells(table)["Δ"]) == ["", "+0.0", "+0.0"]

    table = tune(videos, ["recipe.lr=0.1,0.2,0.3"], top1_of, "data.folds=3")
    assert cells(table)["lr"] == ["0.3"] * 2  # The third row has not tried it.


def test_the_controls_take_no_tuned_option_of_the_block(videos):
    overrides = training(videos, "a", "model.nl=global_context", "seed=0")[1:]
    sweep = Sweep.read("controls", overrides, None, slurm=False)
    jobs = Tuner(sweep, ["model.nl_options.ratio=2,4"]).with_best_so_far().jobs
    assert [job.row for job in jobs if job.choice] == ["global_context"]


def test_a_tuned_sweep_is_found_again_under_another_name(videos):
    def trials():
        overrides = [item for item in training(videos, "a")[1:] if item != "run_dir=a"]
        return Tuner(Sweep.read(None, overrides, None, slurm=False), ["recipe.lr=0.1,0.2"]).plan

    first = trials()
    run_sweep(first, pretend_to_train(lambda options: 50.0))
    renamed = first.folder.parent.rename(first.folder.parent.with_name("sweep-folder-mine"))
    assert trials().folder.parent == renamed


def test_nothing_is_chosen_while_a_trial_is_missing(videos):
    with pytest.raises(ValueError, match="2 of the 4 trials did not finish"):
        tune(videos, ["recipe.lr=0.1,0.2"], lambda o: 50.0 if o.recipe.lr == 0.1 else None)
    assert not Path("a/sweep.json").exists()


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("--tune recipe.lr=0.1", "nothing to choose from"),
        ("--tune recipe.lrr=1,2", "Did you mean recipe.lr?"),
        ("--tune seed=0,1", "cannot choose seed"),
        ("--tune data.holdout_seed=0,1", "cannot choose data.holdout_seed"),
        ("--tune recipe.lr=1,2 recipe.lr=3", "may set it too"),
        ("--tune recipe.test_clips=1,2", "change test_clips"),
        ("--tune model.nl=none,gaussian", "change model.nl"),
        ("--tune checkpoint_minutes=1,2", "make no difference"),
        ("--tune recipe.lr=1,2 data.holdout=0", "Give a test split"),
    ],
)
def test_a_bad_grid_is_refused_before_any_work(arguments, expected, videos, tmp_path):
    assert expected in error_of(*training(videos, "a", "-m"), *arguments.split())
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_a_dry_run_estimates_from_a_real_short_run_and_leaves_nothing(videos, tmp_path, capsys):
    nlnet(*training(videos, "a", "-m", "trainer.max_steps=10000000", "--dry-run"))
    said = capsys.readouterr().out
    assert re.search(r"Expect about [\d.]+ (hours|days) for 1 job. That will leave \d+ MB", said)
    assert not list(tmp_path.iterdir())


def test_the_expected_width_counts_the_scored_videos_of_all_folds(videos):
    def expected(*options):
        overrides = training(videos, "a", "model.nl=none,gaussian", "data.group=none", *options)
        return estimate.expected_intervals(plan_sweep(None, overrides[1:], None, slurm=False))

    assert re.match(r"With 3 scored videos, no difference can show.* data.folds=K", expected())
    assert expected("data.folds=2").startswith("One seed cannot show")
    assert re.search(r"It would be ±[\d.]+ at best", expected("data.folds=2", "seed=range(20)"))
    width = Noise.expected([1] * 15).half_width(2)
    start = f"With 15 scored videos and 2 seeds, expect Δ to be known to roughly ±{width:.1f} "
    assert expected("data.folds=2", "seed=0,1").startswith(start)


def test_the_estimate_adds_up_steps_views_and_one_extraction(videos, monkeypatch):
    options = "recipe.epochs=50", "recipe.clips_per_video=2", "recipe.test_clips=2", "seed=0,1"
    plan = plan_sweep(None, training(videos, "a", *options)[1:], None, slurm=False)
    catalog = plan.videos.of(plan.jobs[0])
    assert [len(catalog.splits[name]) for name in ("train", "val")] == [12, 3]
    seconds = {"step": 1, "view": 0.5, "first_clip": 10, "first_view": 20, "timed": 0}
    timing = estimate.Timing(**seconds, on_features=True, clips=12, windows=0)
    monkeypatch.setattr(
        estimate,
        "_run_shortly",
        lambda rows, *_: {"": estimate.ShortRun(rows[0], timing, 9, 10**9)},
    )
    job = 9 + 50 * 3 * 1 + (50 * 3 + 3 * 2) * 0.5  # 237 s
    once = 12 * 2 * 10 + (3 + 3 * 2) * 20  # 420 s
    for at_once, expected in ((1, once + 2 * job), (2, once + job)):
        text = estimate.expected_time([plan], LocalPool(at_once))
        assert f"about {expected / 60:.0f} minutes" in text
        assert "7.0 minutes go into extracting features once. That will leave 2.0 GB" in text
