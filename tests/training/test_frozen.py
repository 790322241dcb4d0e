"""recipe=frozen: extracting features beforehand must change nothing but the time."""

import os
import shutil
import signal
from types import SimpleNamespace

import numpy as np
import pytest
import timm
import torch
from safetensors.torch import save_file

from nlnet import Predictor, load_model
from nlnet.data.features import TrainingFeatures
from nlnet.models.vit import Embedding
from nlnet.training import extraction
from nlnet.training.callbacks import metrics_logger
from nlnet.training.frozen import FeatureExtractor
from nlnet.training.module import VideoClassifier
from runs import error_of, nlnet, result_of, rows_of, stop_in, write_charades, write_classes
from videos import write_video

TRAINING_CLIPS = 9 * 2
SCORED_VIEWS = 3 * (1 + 2)  # one view of each video in validation, and two at last


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache/nlnet/tensors"


@pytest.fixture
def videos(tmp_path):
    return write_classes(tmp_path / "videos", videos=4)


@pytest.fixture
def extracted(monkeypatch):
    """The clips that the frozen layers have run on in this process."""
    clips, extract = [], FeatureExtractor.__call__

    def note(extractor, batch):
        clips.extend(batch)
        return extract(extractor, batch)

    monkeypatch.setattr(FeatureExtractor, "__call__", note)
    return clips


@pytest.fixture
def command(tmp_path, videos):
    torch.manual_seed(0)
    weights = tmp_path / "vit.safetensors"
    save_file(timm.create_model("test_vit").state_dict(), weights)
    options = f"""data=folder data.root={videos} model=dinov2 model.pretrained={weights}
        model.arch_options.network=test_vit model.nl=embedded_gaussian recipe.batch_size=3
        recipe.crop=32 recipe.short_side=[32,40] recipe.test_size=32 recipe.frames=4
        recipe.epochs=3 data.workers=0 trainer.accelerator=cpu""".split()
    return lambda name, *overrides: ["train", *options, f"run_dir={tmp_path / name}", *overrides]


@pytest.fixture
def train(tmp_path, command, extracted):
    """Returns the run's folder, and the number of clips that it extracted."""

    def run(name, *overrides):
        extracted.clear()
        nlnet(*command(name, *overrides))
        return SimpleNamespace(folder=tmp_path / name, extracted=len(extracted))

    return run


@pytest.fixture
def late(monkeypatch, extracted):
    """Returns how many clips have been extracted since the first training step began."""
    before_training = []

    def note(module, batch, index):
        before_training.append(len(extracted))

    monkeypatch.setattr(VideoClassifier, "on_train_batch_start", note)
    return lambda: len(extracted) - before_training[0]


def outcome(run):
    with np.load(run.folder / "scores.npz") as scores:
        return load_model(run.folder).state_dict(), torch.from_numpy(scores["probabilities"])


def assert_same(one, other):
    torch.testing.assert_close(outcome(one), outcome(other), rtol=0, atol=0)


def test_features_are_extracted_once_and_before_training(train, late):
    cold = train("cold")
    assert (cold.extracted, late()) == (TRAINING_CLIPS + SCORED_VIEWS, SCORED_VIEWS)
    warm = train("warm")
    assert warm.extracted == 0
    assert_same(cold, warm)


def test_a_block_without_weights_shares_the_baselines_features_and_has_a_contribution(train):
    train("baseline", "model.nl=none", "recipe.epochs=2")
    control = train("control", "model.nl=time_code", "recipe.epochs=2")
    assert control.extracted == 0
    (share,) = result_of(control.folder)["contributions"].values()
    assert share > 0


def test_training_on_features_gives_exactly_the_whole_networks_weights(train, monkeypatch):
    # With one clip a pass, the frozen layers get batches of the same size, and so round alike.
    same = ["trainer.precision=32-true", "recipe.clips_per_device=1", "model.head=mean"]
    same += ["recipe.epochs=2", "recipe.test_clips=1", "trainer.limit_val_batches=0"]
    on_features = train("features", *same)
    monkeypatch.setattr("nlnet.training.module.can_train_on_features", lambda *_: False)
    on_pixels = train("pixels", *same)
    assert (on_features.extracted, on_pixels.extracted) == (TRAINING_CLIPS + 3, 0)
    assert_same(on_features, on_pixels)
    weights, _ = outcome(on_features)
    assert weights["non_local.vit.norm.weight"].any()  # The block has left the identity.


@pytest.mark.slow
@pytest.mark.parametrize(
    ("precision", "dtype"), [("32-true", torch.float32), ("bf16-mixed", torch.bfloat16)]
)
def test_features_are_stored_in_the_runs_precision(train, monkeypatch, precision, dtype):
    dtypes = set()

    def note(module, batch, index):
        dtypes.add(batch.clips.dtype)

    monkeypatch.setattr(VideoClassifier, "on_train_batch_start", note)
    train("run", f"trainer.precision={precision}", "trainer.max_steps=1")
    assert dtypes == {dtype}


@pytest.mark.slow
def test_a_damaged_cache_or_one_deleted_in_training_changes_nothing(train, cache, monkeypatch):
    sound = train("sound")
    for path in sorted(cache.iterdir())[::2]:
        path.write_bytes(path.read_bytes()[:-9] + b"123456789")
    damaged = train("damaged", "data.workers=2")
    assert damaged.extracted > 0
    assert_same(sound, damaged)

    monkeypatch.setattr(VideoClassifier, "on_train_epoch_end", lambda _: shutil.rmtree(cache))
    assert_same(sound, train("deleted"))


@pytest.mark.slow
@pytest.mark.parametrize("reason", ["is full", "is switched off", "cannot be written"])
def test_a_run_keeps_what_the_cache_cannot_until_it_ends(train, cache, monkeypatch, capsys, reason):
    usual = train("usual")
    size = sum(path.stat().st_size for path in cache.iterdir())
    shutil.rmtree(cache)
    if reason == "cannot be written":
        cache.touch()
    else:
        monkeypatch.setenv("NLNET_CACHE_GB", str(size / 3 / 2**30 if reason == "is full" else 0))
    short = train("short")
    assert short.extracted == usual.extracted
    assert_same(usual, short)
    assert capsys.readouterr().out.count(reason) == 1
    assert sorted(os.listdir(short.folder)) == sorted(os.listdir(usual.folder))


@pytest.mark.slow
def test_with_no_room_anywhere_each_epoch_extracts_its_features(train, cache, monkeypatch, capsys):
    usual = train("usual")
    shutil.rmtree(cache)
    monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=0))
    monkeypatch.setattr(extraction, "CLIPS_AT_ONCE", 2)
    short = train("short")
    assert short.extracted == 2 + 3 * (9 + 3) + 3 * 2  # before it gives up, in 3 epochs, at last
    assert_same(usual, short)
    assert capsys.readouterr().out.count("extracted again in each epoch") == 1


@pytest.mark.parametrize(
    ("options", "clips"),
    [
        ("trainer.max_steps=1 trainer.limit_test_batches=1", 3),
        pytest.param(
            "trainer.max_steps=2 recipe.batch_size=4 recipe.clips_per_device=2",
            8,
            marks=pytest.mark.slow,
        ),
        pytest.param("trainer.limit_train_batches=1 recipe.epochs=2", 6, marks=pytest.mark.slow),
    ],
)
def test_a_short_run_extracts_just_the_clips_that_it_trains_on(train, late, options, clips):
    run = train("short", *options.split(), "trainer.limit_val_batches=0")
    views = 2 * result_of(run.folder)["videos_scored"]
    assert (run.extracted, late()) == (clips + views, views)


@pytest.mark.slow
def test_a_stopped_extraction_goes_on_where_it_was(train, command, extracted, monkeypatch):
    monkeypatch.setenv("NLNET_CACHE_GB", "0")
    monkeypatch.setattr(extraction, "CLIPS_AT_ONCE", 5)
    load = TrainingFeatures.__getitem__

    def stop_after_five(features, slot):
        if len(extracted) == 5:
            signal.raise_signal(signal.SIGTERM)
        return load(features, slot)

    with monkeypatch.context() as patch:
        patch.setattr(TrainingFeatures, "__getitem__", stop_after_five)
        assert error_of(*command("stopped")) == "143"
    resumed = train("stopped")
    assert resumed.extracted == TRAINING_CLIPS - 5 + SCORED_VIEWS
    assert_same(resumed, train("unbroken"))


@pytest.mark.slow
def test_a_run_resumes_exactly_without_its_cache(train, command, cache):
    stop_in(4, *command("stopped", "recipe.epochs=2"))
    shutil.rmtree(cache)
    resumed = train("stopped", "recipe.epochs=2")
    assert resumed.extracted == 2 * 3 + SCORED_VIEWS  # two steps were left
    assert_same(resumed, train("unbroken", "recipe.epochs=2"))


@pytest.mark.slow
def test_two_processes_share_out_the_extraction(command, tmp_path, cache, monkeypatch):
    (tmp_path / "counting.py").write_text(
        "import os\n"
        "from nlnet.training.frozen import FeatureExtractor\n"
        "def note(extractor, clips, extract=FeatureExtractor.__call__):\n"
        "    with open(f'rank{os.environ[\"LOCAL_RANK\"]}', 'a') as file:\n"
        "        file.write('x' * len(clips))\n"
        "    return extract(extractor, clips)\n"
        "FeatureExtractor.__call__ = note\n"
        "import nlnet.training.extraction\n"
        "nlnet.training.extraction.CLIPS_AT_ONCE = 2\n"
    )
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(FeatureExtractor, "__call__", FeatureExtractor.__call__)  # to be put back
    monkeypatch.setattr(extraction, "CLIPS_AT_ONCE", extraction.CLIPS_AT_ONCE)
    monkeypatch.setenv("NLNET_CACHE_GB", "0")
    options = ["trainer.devices=2", "recipe.batch_size=4", "data.workers=1", "plugins=[counting]"]
    nlnet(*command("two", *options))
    counts = [len((tmp_path / f"rank{rank}").read_text()) for rank in (0, 1)]
    assert counts == [9 + 2 * 3, 9 + 1 * 3]  # half the clips, and three views of each val video
    assert not (tmp_path / "two" / extraction.OVERFLOW_FOLDER).exists()


@pytest.mark.slow
def test_unreadable_videos_are_listed_and_too_many_end_the_extraction(train, command, videos):
    options = ("data.holdout=0", "data.score_on=train")
    (videos / "ant/ant0.mp4").write_bytes(b"no video")
    for name in ("cold", "warm"):
        run = train(name, *options)
        assert {row["video"] for row in rows_of(run.folder / "skipped.csv")} == {"ant/ant0.mp4"}
        assert result_of(run.folder)["training"]["videos_unreadable"] == 1

    for name in ("bee/bee0.mp4", "cow/cow0.mp4"):
        (videos / name).write_text(name)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("nlnet.training.train.open_a_few", lambda *_: None)
        patch.setattr(VideoClassifier, "on_train_start", lambda _: pytest.fail("It trains."))
        assert "3 of 12 train videos could not be read" in error_of(*command("bad", *options))


@pytest.mark.slow
def test_a_run_on_features_is_not_told_to_prepare_its_videos(train, monkeypatch, capsys):
    clock, load = [1.0], TrainingFeatures.__getitem__

    def load_slowly(features, slot):
        clock[0] += 10
        return load(features, slot)

    monkeypatch.setattr(TrainingFeatures, "__getitem__", load_slowly)
    monkeypatch.setattr(metrics_logger, "perf_counter", lambda: clock[0])
    training = result_of(train("run", "recipe.epochs=1").folder)["training"]
    assert (training["seconds"], training["data_wait_share"]) == (90, 1)  # without the extraction
    assert "waits for data" not in capsys.readouterr().out


@pytest.mark.slow
def test_a_run_says_why_it_extracts_nothing(train, capsys):
    assert train("all_layers", "recipe.train_from=vit", "recipe.epochs=1").extracted == 0
    assert "the first layers are not frozen" in capsys.readouterr().out


@pytest.mark.slow
def test_predict_and_evaluate_give_the_runs_scores(train, videos, tmp_path):
    folder = train("run").folder
    nlnet("evaluate", folder, f"run_dir={tmp_path / 'again'}", "data.workers=0")
    with np.load(folder / "scores.npz") as run, np.load(tmp_path / "again/scores.npz") as again:
        np.testing.assert_allclose(again["probabilities"], run["probabilities"], atol=1e-5)
        predicted = Predictor(folder).scores(videos / run["videos"][0])
        np.testing.assert_allclose(predicted, run["probabilities"][0], atol=1e-5)
    assert "add recipe.sampling=dense" in error_of("evaluate", folder, "recipe.stride=2")


@pytest.mark.slow
def test_only_what_has_changed_is_extracted_again(train, videos, tmp_path, monkeypatch):
    def extracted_by(name, *overrides):
        """Groups by looks would give another split once a video is edited."""
        return train(name, "data.group=none", *overrides).extracted

    everything = extracted_by("first")
    others = "seed=1", "model.nl=none", "recipe.lr=0.01", "model.head=mean"
    moved = shutil.copytree(videos, tmp_path / "moved")
    assert extracted_by("others", *others, f"data.root={moved}") == 0
    assert extracted_by("mirrored", "recipe.flip=true") == TRAINING_CLIPS
    assert extracted_by("larger", "recipe.test_size=48") == SCORED_VIEWS

    path = videos / "ant/ant0.mp4"
    before = path.stat()
    write_video(path, 12, first=0x5500)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert extracted_by("edited") in (2, 3)  # as a video of train, or of val

    forward = Embedding.forward
    monkeypatch.setattr(Embedding, "forward", lambda layer, clips: forward(layer, 2 * clips))
    assert extracted_by("layer") == everything
    monkeypatch.setattr("nlnet.data.features.CLIP_CODE", "edited")
    assert extracted_by("loader") == everything
    save_file(timm.create_model("test_vit").state_dict(), tmp_path / "vit.safetensors")
    assert extracted_by("weights") == everything


@pytest.mark.slow
def test_each_cached_clip_has_its_own_labels(train, videos, tmp_path, monkeypatch):
    root = write_charades(tmp_path / "charades", videos)
    options = f"""data=charades data.root={root} data.annotations={root} recipe=frozen
        recipe.sampling=dense recipe.stride=1 recipe.batch_size=2""".split()
    targets = []

    def note(module, batch, index):
        targets.append(batch.targets.tolist())

    monkeypatch.setattr(VideoClassifier, "on_train_batch_start", note)
    train("features", *options)
    from_cache = targets.copy()
    targets.clear()
    monkeypatch.setattr("nlnet.training.module.can_train_on_features", lambda *_: False)
    train("pixels", *options)
    assert from_cache == targets


@pytest.mark.slow
def test_a_run_can_be_the_start_of_another(train, videos, tmp_path):
    first = train("first", "model.nl=none", "recipe.epochs=1").folder
    line = f"data=folder data.root={videos} model=checkpoint model.pretrained={first}".split()
    line += ["recipe.crop=32", "recipe.test_size=32", "recipe.epochs=1", "data.workers=0"]
    line += ["model.arch=vit", "recipe.precise_bn_batches=1", "recipe.test_clips=1"]
    for recipe in ("frozen", "finetune"):
        nlnet(
            "train", *line, f"recipe={recipe}", "model.nl=gaussian", f"run_dir={tmp_path / recipe}"
        )
        assert result_of(tmp_path / recipe)["protocol"]["sampling"] == "uniform"
