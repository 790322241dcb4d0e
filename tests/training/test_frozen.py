"""recipe=frozen: features that are kept must change nothing but the time."""

import itertools
import os
import re
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
import timm
import torch
from safetensors.torch import save_file

from nlnet import Predictor, load_model
from nlnet.data.datasets import TrainingClips
from nlnet.data.feature_cache import FeatureCache
from nlnet.training import frozen
from nlnet.training.callbacks import metrics_logger
from runs import error_of, nlnet, result_of, stop_in, write_charades, write_classes
from videos import write_video


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return FeatureCache().folder


@pytest.fixture
def videos(tmp_path):
    return write_classes(tmp_path / "videos", videos=4)


@pytest.fixture
def train(tmp_path, videos, monkeypatch):
    """Returns the run's folder, and the number of clips that the frozen layers ran on."""
    torch.manual_seed(0)
    save_file(timm.create_model("test_vit").state_dict(), weights := tmp_path / "vit.safetensors")
    line = f"""data=folder data.root={videos} model=dinov2 model.pretrained={weights}
        model.arch_options.network=test_vit model.nl=embedded_gaussian recipe.batch_size=3
        recipe.crop=32 recipe.short_side=[32,40] recipe.test_size=32 recipe.frames=4
        recipe.epochs=4 data.workers=0 trainer.accelerator=cpu""".split()
    compute, computed = frozen._compute, []
    monkeypatch.setattr(frozen, "_compute", lambda *given: computed.append(1) or compute(*given))

    def run(name, *overrides):
        computed.clear()
        nlnet("train", *line, f"run_dir={tmp_path / name}", *overrides)
        return tmp_path / name, len(computed) - 1  # one is the probe of the layers' code

    run.line = line
    return run


def outcome(folder):
    with np.load(folder / "scores.npz") as scores:
        return load_model(folder).state_dict(), torch.from_numpy(scores["probabilities"])


def assert_same(one, other):
    torch.testing.assert_close(outcome(one), outcome(other), rtol=0, atol=0)


def test_a_run_is_the_same_with_a_cold_warm_damaged_or_no_cache(train, cache, monkeypatch):
    cold, computed = train("cold")
    assert computed == 9 * 2 + 3 * (1 + 2)  # two clips to train on, one view of val and two at last
    warm, computed = train("warm")
    assert computed == 0
    assert_same(cold, warm)

    for path in sorted(cache.iterdir())[::2]:
        path.write_bytes(path.read_bytes()[:-9])
    assert_same(cold, train("damaged", "data.workers=2")[0])

    shutil.rmtree(cache)
    monkeypatch.setenv("NLNET_CACHE_GB", "0")
    assert_same(cold, train("none")[0])
    assert not any(cache.glob("*"))


def test_a_run_resumes_exactly_without_its_cache(train, cache, tmp_path):
    stop_in(4, "train", *train.line, f"run_dir={tmp_path / 'stopped'}")
    shutil.rmtree(cache)
    assert_same(train("stopped")[0], train("unbroken")[0])


def test_the_slow_epochs_distort_neither_the_time_left_nor_the_speed(train, monkeypatch, capsys):
    """On this clock a step takes a second, and each clip that it computes takes ten more."""
    clock = [1.0]

    def taking(seconds, work):
        return lambda *given: clock.append(clock.pop() + seconds) or work(*given)

    monkeypatch.setattr(frozen, "_compute", taking(10, frozen._compute))
    monkeypatch.setattr(
        "nlnet.training.module.training_features", taking(1, frozen.training_features)
    )
    monkeypatch.setattr(metrics_logger, "perf_counter", lambda: clock[0])
    monkeypatch.setattr("nlnet.console.time", SimpleNamespace(monotonic=lambda: clock[0]))
    monkeypatch.setattr("nlnet.console.LINE_SECONDS", 1000)
    cold, _ = train("cold", "data.holdout=0", "data.score_on=train")
    assert re.findall(r"of 16 steps, (.*)\.", capsys.readouterr().out) == [
        "0:02:04 left until the quicker steps from 9 on",
        "0:00:00 left until the quicker steps from 9 on",
        "0:00:04 left",
        "0:00:00 left",
    ]
    assert result_of(cold)["training"]["clips_per_second"] == 3


def test_a_run_that_keeps_features_is_not_told_to_prepare_its_videos(train, monkeypatch, capsys):
    clock, read = itertools.count(1), TrainingClips.__getitem__
    monkeypatch.setattr(metrics_logger, "perf_counter", lambda: next(clock))
    monkeypatch.setattr(
        TrainingClips, "__getitem__", lambda *given: [*itertools.islice(clock, 50)] and read(*given)
    )
    folder, _ = train("run", "recipe.epochs=1")
    assert result_of(folder)["training"]["data_wait_share"] > 0.9
    assert "waits for data" not in capsys.readouterr().out


def test_a_run_says_why_it_keeps_nothing(train, cache, capsys):
    train("all_layers", "recipe.train_from=vit", "recipe.epochs=1")
    printed = capsys.readouterr().out
    assert "the first layers are not frozen" in printed
    assert "stays frozen" not in printed

    cache.parent.mkdir(parents=True)
    cache.touch()
    train("no_folder", "recipe.epochs=1")
    assert capsys.readouterr().out.count("cannot be written") == 1


def test_kept_features_train_as_the_whole_network_does(train, monkeypatch):
    same = "trainer.precision=32-true", "model.dropout=0"
    kept = outcome(train("kept", *same)[0])
    monkeypatch.setattr("nlnet.training.module.cache_for", lambda *_: None)
    whole = outcome(train("whole", *same)[0])
    assert (kept[1] - 1 / 3).abs().max() > 0.02
    torch.testing.assert_close(kept[1], whole[1], rtol=0, atol=5e-3)  # training's are rounded
    # A new block is the identity, so the scores alone would not show one that never ran.
    scale, expected = (run[0]["non_local.vit.norm.weight"] for run in (kept, whole))
    assert (scale - expected).norm() < 0.5 * expected.norm()


def test_predict_and_evaluate_give_the_runs_scores(train, videos, tmp_path):
    folder, _ = train("run")
    nlnet("evaluate", folder, f"run_dir={tmp_path / 'again'}", "data.workers=0")
    with np.load(folder / "scores.npz") as run, np.load(tmp_path / "again/scores.npz") as again:
        np.testing.assert_allclose(again["probabilities"], run["probabilities"], atol=1e-5)
        predicted = Predictor(folder).scores(videos / run["videos"][0])
        np.testing.assert_allclose(predicted, run["probabilities"][0], atol=1e-5)
    assert "add recipe.sampling=dense" in error_of("evaluate", folder, "recipe.stride=2")


def test_only_what_has_changed_is_computed_again(train, videos, tmp_path):
    train("first", "recipe.epochs=2")
    others = "seed=1", "model.nl=none", "recipe.lr=0.01", "model.head=mean", "recipe.epochs=2"
    assert train("others", *others)[1] == 0
    assert train("mirrored", "recipe.flip=true", "recipe.epochs=2")[1] == 9 * 2
    assert train("larger", "recipe.test_size=48", "recipe.epochs=2")[1] == 3 * 3

    path = videos / "ant/ant0.mp4"
    before = path.stat()
    write_video(path, 12, first=0x5500)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert train("edited", "recipe.epochs=2")[1] in (2, 3)  # as a video of train, or of val

    save_file(timm.create_model("test_vit").state_dict(), tmp_path / "vit.safetensors")
    assert train("weights", "recipe.epochs=2")[1] == 27


def test_each_kept_clip_has_its_own_labels(train, videos, tmp_path):
    root = write_charades(tmp_path / "charades", videos)
    line = "data=charades", f"data.root={root}", f"data.annotations={root}", "recipe=frozen"
    line += "recipe.sampling=dense", "recipe.stride=1", "recipe.batch_size=2"
    cold, (warm, computed) = train("cold", *line)[0], train("warm", *line)
    assert computed == 0
    assert_same(cold, warm)


def test_a_run_can_be_the_start_of_another(train, videos, tmp_path):
    first, _ = train("first", "model.nl=none", "recipe.epochs=1")
    line = f"data=folder data.root={videos} model.pretrained={first}".split()
    line += ["recipe.crop=32", "recipe.test_size=32", "recipe.epochs=1", "data.workers=0"]
    nlnet("train", *line, "model.nl=gaussian", f"run_dir={tmp_path / 'frozen'}")
    assert result_of(tmp_path / "frozen")["options"]["recipe"]["name"] == "frozen"
    line += ["recipe=finetune", "recipe.precise_bn_batches=1", "recipe.test_clips=1"]
    nlnet("train", *line, f"run_dir={tmp_path / 'tuned'}")
    assert result_of(tmp_path / "tuned")["protocol"]["sampling"] == "uniform"


def test_the_oldest_entries_make_room_but_none_of_this_runs(tmp_path, caplog):
    entry = {"features": torch.zeros(250)}  # a little over 1,000 bytes
    earlier = FeatureCache(folder=tmp_path, limit=3500)
    for age, key in enumerate("abc"):
        earlier.put(key, entry)
        os.utime(tmp_path / key, (age, age))

    cache = FeatureCache(folder=tmp_path, limit=3500)
    assert cache.get("a")
    cache.put("d", entry)
    assert sorted(os.listdir(tmp_path)) == ["a", "c", "d"]
    for key in "efg":
        cache.put(key, entry)
    assert sorted(os.listdir(tmp_path)) == ["a", "d", "e"]
    assert caplog.text.count("no room for more features") == 1
