"""Images of over 8 bits are read with one range, which comes from the training videos."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

from checkpoints import CLIP, write_checkpoint
from nlnet import Predictor, load_model, read_frames
from nlnet.data import levels as module
from nlnet.data.cache import DiskCache
from nlnet.data.clips import read_views
from nlnet.data.decoded import DecodedVideos
from nlnet.data.levels import with_levels
from nlnet.data.samples import Catalog, Sample
from nlnet.errors import InputError
from nlnet.inference.attention.picture import save_picture
from nlnet.preprocessing import Preprocessing
from nlnet.weights.checkpoint import read_checkpoint
from runs import QUICK, nlnet, result_of, stop_in
from videos import write_video

PLAIN = Preprocessing(**CLIP)


def write_folder(folder, low, span=100, kind=np.uint16, suffix="png", seed=0):
    """Three frames of noise. Each has rows at `low`, and rows at `low + span`."""
    folder.mkdir(parents=True)
    pixels = np.random.default_rng(seed).integers(0, span + 1, (3, 48, 48))
    pixels[:, :2], pixels[:, -2:] = 0, span
    for number, frame in enumerate(pixels):
        Image.fromarray((low + frame).astype(kind)).save(folder / f"{number}.{suffix}")
    return folder


def catalog_of(root, **splits):
    """Each split is a list of names, whose first letter is the class."""
    samples = {split: [Sample(name, name[0]) for name in names] for split, names in splits.items()}
    return Catalog(root, ["a", "b"], samples)


@pytest.mark.parametrize(
    ("kind", "suffix", "low"),
    [(np.uint16, "png", 29_000), (np.int32, "tif", -900), (np.float32, "TIFF", 20.5)],
)
def test_the_range_spans_the_training_videos_and_no_others(tmp_path, kind, suffix, low):
    for name, offset in [("a1", 0), ("b1", 500), ("a2", -3000), ("b2", 3000)]:
        write_folder(tmp_path / name, low + offset, kind=kind, suffix=suffix)
    catalog = catalog_of(tmp_path, train=["a1", "b1"], val=["a2"], test=["b2"])
    assert with_levels(PLAIN, catalog).levels == (low, low + 600)


def test_a_sample_has_the_rarest_class(tmp_path, monkeypatch):
    monkeypatch.setattr(module, "MAX_FOLDERS", 1)
    names = [write_folder(tmp_path / f"a{n}", 1000).name for n in range(6)]
    write_folder(tmp_path / "b", 2000)
    assert with_levels(PLAIN, catalog_of(tmp_path, train=[*names, "b"])).levels == (1000, 2100)


def test_blank_broken_and_ordinary_folders_do_not_count(tmp_path):
    write_folder(tmp_path / "a1", 1000)
    write_folder(tmp_path / "a2", 0, span=0)
    write_folder(tmp_path / "a3", 0, kind=np.uint8)
    (write_folder(tmp_path / "a4", 5000) / "0.png").write_text("no image")
    catalog = catalog_of(tmp_path, train=["a1", "a2", "a3", "a4"])
    assert with_levels(PLAIN, catalog).levels == (1000, 1100)


def test_nothing_is_decoded_for_ordinary_data(tmp_path, monkeypatch):
    write_video(tmp_path / "a.mp4", 2)
    write_folder(tmp_path / "a1", 0, kind=np.uint8, suffix="jpg")
    write_folder(tmp_path / "b1", 0, kind=np.uint8)
    monkeypatch.setattr(module, "FrameFolder", None)
    assert with_levels(PLAIN, catalog_of(tmp_path, train=["a.mp4", "a1", "b1"])) == PLAIN


@pytest.mark.parametrize(
    ("inherited", "expected"),
    [
        ((900, 1400), (900, 1400)),
        ((1005, 1400), (1005, 1400)),
        ((1050, 1400), (1000, 1100)),  # half of the values would be black
        ((0, 65536), (1000, 1100)),  # all would be one grey
    ],
)
def test_fine_tuning_keeps_a_range_that_suits_the_new_frames(tmp_path, inherited, expected):
    write_folder(tmp_path / "a", 1000)
    start = replace(PLAIN, levels=inherited)
    assert with_levels(start, catalog_of(tmp_path, train=["a"])).levels == expected


def test_a_resumed_run_keeps_its_range_or_its_lack_of_one(tmp_path):
    write_folder(tmp_path / "a", 1000)
    catalog = catalog_of(tmp_path, train=["a"])
    assert with_levels(PLAIN, catalog, {"levels": [5.0, 9.0]}).levels == (5, 9)
    assert with_levels(PLAIN, catalog, {"frames": 8}).levels is None


def test_the_cache_holds_each_range_apart(tmp_path):
    folder = write_folder(tmp_path / "a", 1000)
    decoded = DecodedVideos(DiskCache(tmp_path / "cache", 2**30))
    for levels, darkest in 2 * [(None, 0), ((990, 1246), 10), ((900, 1156), 100)]:
        views = read_views(folder, replace(PLAIN, levels=levels), 30, decoded=decoded)
        assert views.frames.min() == darkest


def test_a_network_and_its_shared_file_read_frames_with_its_range(tmp_path):
    deep = write_folder(tmp_path / "deep", 1050)
    same_in_8_bits = write_folder(tmp_path / "shallow", 50, kind=np.uint8)
    levels = (1000.0, 1256.0)
    assert torch.equal(read_frames(deep, [1], levels), read_frames(same_in_8_bits, [1]))
    checkpoint = write_checkpoint(tmp_path / "a.ckpt", clip={"levels": levels})
    read_checkpoint(checkpoint).share(tmp_path / "a.safetensors")

    def results(predictor, folder):
        ((_, _, window),) = predictor.windows(folder, every=1)
        weights = predictor.attention(folder).weights
        return predictor.scores(folder), predictor.features(window), weights

    for file in (checkpoint, tmp_path / "a.safetensors"):
        predictor = Predictor(file, device="cpu")
        expected = results(predictor, same_in_8_bits)
        torch.testing.assert_close(results(predictor, deep), expected, rtol=0, atol=0)


@pytest.mark.slow
@pytest.mark.parametrize("suffix", ["png", "gif"])
def test_attention_is_drawn_on_the_frames_that_the_network_saw(tmp_path, suffix):
    predictor = Predictor(write_checkpoint(tmp_path / "a.ckpt", clip={"levels": (1000, 1256)}))
    pictures = []
    for name, low, kind in [("deep", 1050, np.uint16), ("shallow", 50, np.uint8)]:
        folder, path = write_folder(tmp_path / name, low, kind=kind), tmp_path / f"{name}.{suffix}"
        save_picture(predictor.attention(folder), str(folder), path, arrows=2)
        pictures.append(path.read_bytes())
    assert pictures[0] == pictures[1]


def test_a_shared_file_must_have_a_range_that_rises(tmp_path):
    checkpoint = read_checkpoint(write_checkpoint(tmp_path / "a.ckpt", clip={"levels": (9.0, 9.0)}))
    with pytest.raises(InputError, match="black below white"):
        checkpoint.share(tmp_path / "a.safetensors")


@pytest.fixture
def command(tmp_path):
    """Trains on two classes that differ only in level."""
    for label, low in [("cool", 29_000), ("warm", 29_400)]:
        for number in range(6):
            split = "train" if number < 4 else "val"
            write_folder(tmp_path / "d" / split / label / f"{label}{number}", low, seed=number)
    return ["train", "data=folder", f"data.root={tmp_path / 'd'}", "data.group=none", *QUICK]


@pytest.mark.slow
def test_a_run_stores_its_range_for_evaluation_and_fine_tuning(tmp_path, command):
    run = tmp_path / "run"
    stop_in(2, *command, f"run_dir={run}")
    nlnet(*command, f"run_dir={run}")
    assert result_of(run)["protocol"]["levels"] == [29_000, 29_500]
    assert load_model(run).preprocessing.levels == (29_000, 29_500)

    nlnet("evaluate", run, f"run_dir={tmp_path / 'again'}", "data.workers=0")
    with np.load(run / "scores.npz") as first, np.load(tmp_path / "again/scores.npz") as again:
        scores = first["probabilities"]
        np.testing.assert_allclose(again["probabilities"], scores, atol=1e-6)
    assert not np.allclose(scores[:2], scores[2:], atol=1e-5)  # the same noise, cool and warm

    for label in ("cool", "warm"):
        for number in range(5):
            write_folder(tmp_path / "e" / label / f"{number}", 29_200, seed=[ord(label[0]), number])
    tuning = [f"data.root={tmp_path / 'e'}", f"model.pretrained={run}", "trainer.max_steps=1"]
    nlnet(*command, *tuning, f"run_dir={tmp_path / 'tuned'}")
    assert load_model(tmp_path / "tuned").preprocessing.levels == (29_000, 29_500)
