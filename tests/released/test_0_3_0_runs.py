"""The runs, sweeps and shared model that 0.3.0 wrote. None of these may ever be written again."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from nlnet.training.frozen import OnFeatures
from released.checks import (
    assert_same_figures,
    assert_same_predictions,
    close_to,
    results_in,
    table_of,
)
from released.commands import logits, losses
from released.commands_0_3_0 import (
    MACHINE,
    MISSING_JOB,
    STOP_AFTER,
    SWEEP,
    TWINS,
    draw,
    figures,
    folder_data,
    multirun,
    training,
    write_video,
)
from released.splits import use_split_of
from released.stored import slow, values_of
from runs import error_of, nlnet, plan_sweep, result_of, rows_of, train_py, weights_of

RELEASE = "0.3.0"
VALUES = values_of(RELEASE)
SWEEP_FOLDER = VALUES["sweep"]
FINISHED = ["finished", "vit", slow("timm"), slow("tuned"), slow("on_prepared"), slow("on_frames")]
EVALUATING = ["run_dir=again", *MACHINE[:3]]


@pytest.mark.parametrize("name", [name for name in VALUES["logits"] if name != "plugin"])
def test_a_model_gives_its_logits(untouched, name):
    assert logits(untouched / name) == pytest.approx(VALUES["logits"][name], rel=1e-4, abs=1e-4)


@pytest.mark.parametrize("name", [*FINISHED, slow(f"{SWEEP_FOLDER}/nl_i3d/fold0/seed0")])
def test_evaluation_repeats_a_runs_predictions(place, name):
    nlnet("evaluate", name, *EVALUATING)
    assert_same_predictions(place / "again", place / name)


def test_the_shared_model_predicts_as_its_run_did(place):
    nlnet("evaluate", "shared.safetensors", *folder_data(place / "videos"), *EVALUATING)
    now = {row["video"]: row for row in rows_of(place / "again/predictions.csv")}
    for then in rows_of(place / "finished/predictions.csv"):
        row = now[then["video"]]
        assert row["predicted"] == then["predicted"]
        assert float(row["probability"]) == close_to(float(then["probability"]))


@pytest.mark.parametrize("name", FINISHED)
def test_a_finished_run_counts_as_finished(place, name, capsys):
    before = results_in(place)
    nlnet(*training(place, name))
    assert "finished already" in capsys.readouterr().out
    assert results_in(place) == before


@pytest.mark.parametrize("name", ["finished", slow("stopped")])
@pytest.mark.parametrize("video", ["right/ann_right.mp4", "right/eve_right.mp4"])  # train, val
def test_a_run_is_refused_once_a_video_was_replaced(place, name, video):
    before = results_in(place)
    write_video(place / "videos" / video, draw(999, "right", 6))
    assert "changed" in error_of(*training(place, name))
    assert results_in(place) == before


def test_a_run_is_refused_with_other_options(place):
    assert "recipe.lr" in error_of(*training(place, "finished"), "recipe.lr=0.01")


def test_a_run_of_another_model_says_which_one_goes_on_with_it(place):
    command = [*training(place, "vit"), "model=timm", "model.arch_options.network=test_resnet"]
    assert "To go on with it, set model=dinov2." in error_of(*command, "model.pretrained=null")


def test_a_sweep_of_another_model_says_which_one_goes_on_with_it(place, caplog):
    _, _, *options = multirun(place, "0")
    plan_sweep(None, options, None, slurm=False)
    assert "To go on" not in caplog.text
    plan_sweep(None, [*options, "model=c2d_r18", "model.pretrained=null"], None, slurm=False)
    assert "To go on with that sweep, set model=tiny." in caplog.text


@pytest.mark.parametrize(("name", "twin"), TWINS.items())
def test_a_stopped_run_resumes_and_ends_as_its_twin_did(place, name, twin, capsys):
    nlnet(*training(place, name))
    assert f"Resuming after step {STOP_AFTER}" in capsys.readouterr().out
    assert losses(place / name) == close_to(VALUES["losses"][twin], name)
    assert logits(place / name) == close_to(VALUES["logits"][twin], name)
    # A stopped run of 0.3.0 stored no groups, so those of its interval are today's.
    assert_same_predictions(place / name, place / twin, ("video", "label", "predicted"))
    if twin == "finished":  # AdamW, which trained the other, magnifies the least gradients
        ours, theirs = weights_of(place / name), weights_of(place / twin)
        torch.testing.assert_close(ours, theirs, rtol=2e-3, atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("name", FINISHED)
def test_a_seeded_run_has_the_stored_losses_and_joins_the_stored_runs_row(place, name, monkeypatch):
    prepare = OnFeatures.prepare

    def rounded(network, features):
        """0.3.0 trained on features that were rounded to bfloat16, also under 32-true."""
        return prepare(network, features.bfloat16().float() if network.model.training else features)

    monkeypatch.setattr(OnFeatures, "prepare", rounded)
    use_split_of(place / name, monkeypatch)
    nlnet(*training(place, name), "run_dir=new")
    # From its seventh step, the ViT's run differs between processors by 7%, in 0.3.0 too.
    steps = slice(6 if name == "vit" else None)
    assert losses(place / "new")[steps] == close_to(VALUES["losses"][name][steps], name)
    assert len(table_of(name, "new", out=place / "table.csv")) == 1


@pytest.mark.parametrize("name", VALUES["tables"])
def test_a_table_has_the_stored_figures(untouched, tmp_path, name):
    rows = table_of(untouched / name, out=tmp_path / "table.csv")
    assert_same_figures(rows, VALUES["tables"][name])


@pytest.mark.parametrize("name", ["finished", slow("vit")])
def test_an_old_run_is_compared_with_new_runs_of_other_blocks(place, name, monkeypatch):
    use_split_of(place / name, monkeypatch)
    nlnet(*training(place, name), "model.nl=none", "run_dir=baseline")
    nlnet(*training(place, name), "model.nl=dot_product", "run_dir=other")
    baseline, *rows = table_of("baseline", name, "other", out=place / "table.csv")
    assert baseline["top1"] == result_of(place / "baseline")["video_top1"]
    scores = [VALUES["tables"][name][0]["top1"], result_of(place / "other")["video_top1"]]
    assert sorted(row["top1"] for row in rows) == sorted(scores)
    for row in rows:
        assert row["difference"] == pytest.approx(row["top1"] - baseline["top1"])
        assert row["difference_low"] < row["difference_high"]


@pytest.mark.slow
def test_an_old_baseline_serves_a_new_run_with_a_block(place, monkeypatch):
    use_split_of(place / "on_frames", monkeypatch)
    nlnet(*training(place, "on_frames"), "model.nl=gaussian", "run_dir=block")
    baseline, block = table_of("on_frames", "block", out=place / "table.csv")
    assert_same_figures([baseline], VALUES["tables"]["on_frames"])
    score = result_of(place / "block")["video_top1"]
    assert block["difference"] == pytest.approx(score - baseline["top1"])


@pytest.mark.slow
def test_a_sweep_finds_its_folder_and_does_only_what_is_left(place):
    before, sweep = results_in(place), place / SWEEP_FOLDER
    nlnet(*SWEEP, "seed=0")
    after = results_in(place)
    assert after.pop(sweep / MISSING_JOB / "result.json")
    assert after == before
    assert losses(sweep / MISSING_JOB) == close_to(
        VALUES["losses"][f"{SWEEP_FOLDER}/{MISSING_JOB}"]
    )
    assert_same_figures(figures(sweep / "table.csv"), VALUES["complete sweep"])


@pytest.mark.slow
def test_a_new_seed_joins_a_sweeps_rows(place):
    before = results_in(place)
    nlnet(*SWEEP, "seed=0,1")
    assert before.items() <= results_in(place).items()
    rows = figures(place / SWEEP_FOLDER / "table.csv")
    assert [row["seeds"] for row in rows] == [2, 2, 2]
    assert [row["difference"] is not None for row in rows] == [False, True, True]


def test_a_sweep_in_numbered_folders_counts_as_finished(place):
    before = results_in(place)
    nlnet(*multirun(place, "0"))
    assert results_in(place) == before


@pytest.mark.slow
def test_a_sweep_in_numbered_folders_counts_as_finished_after_its_videos_moved(place):
    before = results_in(place)
    moved = (place / "videos").rename(place / "moved")
    nlnet(*multirun(place, "0"), f"data.root={moved}")
    assert results_in(place) == before


@pytest.mark.slow
def test_a_new_seed_joins_the_rows_of_a_sweep_in_numbered_folders(place):
    before = results_in(place)
    nlnet(*multirun(place, "0,1"))
    after = results_in(place)
    assert before.items() <= after.items()
    assert len(after) == len(before) + 2
    assert [row["seeds"] for row in table_of("multirun", out=place / "table.csv")] == [2, 2]


# A plugin's block would stay registered in this process, so these commands get their own.


@pytest.mark.slow
def test_a_run_with_a_plugin_gives_its_logits_and_predictions(place):
    program = f"""
import json, sys
sys.path.append({str(Path(__file__).parents[1])!r})
from released.commands import logits
from runs import nlnet
nlnet("evaluate", "plugin", "--plugins", "pinned_lab", *{EVALUATING})
print(json.dumps(logits("plugin")))
"""
    done = subprocess.run([sys.executable, "-P", "-c", program], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    found = json.loads(done.stdout.splitlines()[-1])
    assert found == pytest.approx(VALUES["logits"]["plugin"], abs=1e-4)
    assert_same_predictions(place / "again", place / "plugin")


@pytest.mark.slow
def test_a_run_with_a_plugin_counts_as_finished_until_its_block_is_edited(place):
    before = results_in(place)
    _, *options = training(place, "plugin")
    done = train_py(*options)
    assert "finished already" in done.stdout, done.stderr

    plugin = place / "pinned_lab.py"
    plugin.write_text(plugin.read_text().replace(".tanh()", ".relu()"))
    done = train_py(*options)
    assert done.returncode == 1
    assert "code" in done.stderr
    assert "Traceback" not in done.stderr
    assert results_in(place) == before
