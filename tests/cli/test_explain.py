"""`nlnet explain`, against networks and frames that were changed by other means."""

import importlib
import shutil
import sys

import numpy as np
import pytest
import torch
from matplotlib.image import imread

from checkpoints import write_checkpoint
from nlnet import Predictor, load_model
from nlnet.data.clips import read_views
from nlnet.inference.interventions import IntervenedNetwork
from nlnet.models.build import BACKBONES
from nlnet.nn.registry import BLOCKS
from nlnet.runs.intervals import interval
from nlnet.runs.scores import Scores
from runs import error_of, nlnet, rows_of, train, write_classes

HERE = ("data.workers=0", "--device", "cpu")
PLUGIN = """
import nlnet, torch
from torch import nn

@nlnet.register_block("fixed_length")
class FixedLength(nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.mix = nn.Linear(8, 8)

    def forward(self, x):
        return x.add_(self.mix(x.movedim(2, -1)).movedim(-1, 2))

@nlnet.register_block("offering")
class Offering(nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.score = nn.Conv3d(channels, 1, 1)

    def attention(self, x, queries):
        return self.score(x).sigmoid().expand(-1, len(queries), -1, -1, -1)

    def forward(self, x):
        return x + (x * self.score(x).sigmoid()).mean((2, 3, 4), keepdim=True)

    def with_uniform_weights(self, x):
        mean = x.view(-1).view(x.shape).mean((2, 3, 4), keepdim=True)  # fails if channels-last
        return x + mean * self.score(x).sigmoid().mean()

@nlnet.register_backbone("doubling")
class Doubling(nlnet.VideoModel):
    def __init__(self, *, factor=1):
        super().__init__()
        self.factor, self.cut = factor, nn.Conv3d(3, 4, (1, 8, 8), (1, 8, 8))
        self.mix = nn.Sequential(nn.ReLU(inplace=True), nn.Conv3d(4, 6, 1))

    def layers(self):
        return [("cut", self.cut), ("mix", self.mix)]

    def features(self, clips):
        return self.factor * super().features(clips)
"""


@pytest.fixture(scope="module")
def videos(tmp_path_factory):
    return write_classes(tmp_path_factory.mktemp("videos"), videos=6)


@pytest.fixture
def plugin(tmp_path, monkeypatch):
    (tmp_path / "explained_lab.py").write_text(PLUGIN)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    importlib.import_module("explained_lab")
    yield
    del sys.modules["explained_lab"], BLOCKS["fixed_length"], BLOCKS["offering"]
    del BACKBONES["doubling"]
    (tmp_path / "explained_lab.py").unlink()  # or a later run would import it again


@pytest.fixture
def classes(tmp_path, videos):
    """The videos under the names that `write_checkpoint` gives its classes."""
    for number, name in enumerate(("ant", "bee", "cow")):
        shutil.copytree(videos / name, tmp_path / f"videos/class {number}")
    return "data=folder", f"data.root={tmp_path / 'videos'}", "data.group=none", *HERE


def by_name(path):
    return {(row["block"], row["intervention"]): row for row in rows_of(path)}


@torch.no_grad()
def logits_by_row(model, clips):
    network = IntervenedNetwork(model)
    names = [(row.block, row.intervention) for row in network.rows if not row.note]
    return dict(zip(names, network.logits(clips, "a" * len(clips)).unbind(1), strict=True)), network


def test_each_row_is_the_network_that_it_names(tmp_path):
    def model(**options):
        return load_model(
            write_checkpoint(tmp_path / "a.ckpt", nl_at=["res2.0", "res3.0"], **options)
        )

    clips = torch.randn(2, 3, 8, 48, 48)
    found, network = logits_by_row(model(geometry="slowfast"), clips)
    assert network.can_resume
    off = model(geometry="slowfast")
    expected = {
        ("", "as trained"): off(clips),
        ("", "frames reversed"): off(clips.flip(2)),
        ("", "frames shuffled"): off(clips[:, :, network.order("frames shuffled", "a")]),
        ("all blocks", "cut to the frame"): model(geometry="slowfast", nl_extent="space")(clips),
    }
    for key, name in (("res3_0", "res3.0"), ("res2_0", "all blocks")):
        del off.non_local[key]
        expected[name, "off"] = off(clips)
    torch.testing.assert_close({key: found[key] for key in expected}, expected)
    assert len({logits[0, 0].item() for logits in found.values()}) >= 9


def test_a_shuffle_keeps_each_pair_of_frames_together(tmp_path):
    clip = {"frames": 16, "stride": 2, "sampling": "pairs"}  # of which it reads every other one
    network = IntervenedNetwork(load_model(write_checkpoint(tmp_path / "a.ckpt", clip=clip)))
    pairs = network.order("frames shuffled", "a").reshape(4, 2).tolist()
    assert sorted(pairs) == [[0, 1], [2, 3], [4, 5], [6, 7]] != pairs


@pytest.mark.parametrize("frames", [7, 8])
def test_order_moves_only_the_frames_that_the_network_reads(frames, tmp_path, videos):
    clip = {"frames": frames, "stride": 1}
    model = load_model(write_checkpoint(tmp_path / "a.ckpt", clip=clip, geometry="paper"))
    assert model.spec.frame_step == 2
    some, every = (
        model.preprocessing.normalise(next(views.cut())[None])
        for step in (2, 1)
        for views in [read_views(videos / "ant/ant0.mp4", model.preprocessing, 30, step)]
    )
    found, network = logits_by_row(model, some)
    for name in ("frames reversed", "frames shuffled"):
        order = network.order(name, "a").tolist()
        assert sorted(order) == [0, 1, 2, 3] != order
        moved = torch.zeros_like(every)
        moved[:, :, ::2] = every[:, :, ::2][:, :, order]
        torch.testing.assert_close(found["", name], model(moved))


@pytest.mark.parametrize(
    "options", [{}, {"multi_label": True}, {"geometry": "mmaction2_c2d_nopool"}]
)
@pytest.mark.parametrize("clips_per_pass", [2, 32])
@torch.no_grad()
def test_views_are_pooled_as_a_predictor_pools_them(options, clips_per_pass, tmp_path, videos):
    clip = {"test_clips": 3, "test_crops": 3, "stride": 1}
    path = write_checkpoint(tmp_path / "a.ckpt", clip=clip, **options)
    predictor = Predictor(path, device="cpu")
    network = IntervenedNetwork(predictor.model)
    network.clips_per_pass = clips_per_pass
    given = [(name, predictor.read(videos / name)) for name in ("ant/ant0.mp4", "cow/cow1.mp4")]
    found = list(network.scores(given))
    torch.testing.assert_close([rows[0] for rows in found], [predictor.scores(v) for _, v in given])
    torch.testing.assert_close(next(network.scores(given[1:])), found[1])


def test_scores_and_intervals(tmp_path, classes, monkeypatch, capsys):
    clip = {"test_clips": 2, "stride": 1, "test_size": 32}
    path = write_checkpoint(tmp_path / "a.ckpt", clip=clip, num_classes=3, geometry="slowfast")
    files = sorted(tmp_path.glob("videos/*/*.mp4"))
    (tmp_path / "videos/class 0/broken.mp4").write_bytes(b"no video")
    opened = []

    def counting(path, *rest, **options):
        opened.append(path)
        return read_views(path, *rest, **options)

    monkeypatch.setattr("nlnet.data.datasets.read_views", counting)
    nlnet("explain", path, *classes)
    assert len(opened) == len(set(opened)) == 19
    text = capsys.readouterr().out
    assert "18 of 19 val videos" in text
    assert "Leaving out class 0/broken.mp4" in text

    def scores():
        probabilities = np.stack([predictor.scores(file) for file in files])
        return Scores(list(map(str, files)), list("abc"), probabilities, np.arange(18) // 6)

    predictor = Predictor(path, device="cpu")
    before = scores()
    predictor.model.non_local.clear()
    after, rows = scores(), by_name(tmp_path / "a-explain.csv")
    changed = (before.probabilities.argmax(1) != after.probabilities.argmax(1)).sum()
    top1, was = after.metrics()["top1"], before.metrics()["top1"]
    keys = ("top1", "change", "low", "high", "answers_changed")
    assert [float(rows["res3.0", "off"][key]) for key in keys] == pytest.approx(
        [top1, top1 - was, *interval([after], [before]), changed], abs=1e-4
    )
    assert changed > 0
    assert imread(tmp_path / "a-explain.png").shape[1] == 1200


@pytest.mark.slow
def test_a_fold_is_scored_on_its_own_videos_and_nothing_is_replaced(tmp_path, videos, capsys):
    run, groups = tmp_path / "run", r"data.group_pattern=(\d)\.mp4"
    options = "data.folds=3", "data.fold=1", groups, "recipe.sampling=uniform", "recipe.epochs=1"
    result = train(videos, run, "model.nl=squeeze_excite", *options)
    nlnet("explain", run, "--device", "cpu")  # with workers
    assert "6 of 6 val videos, in 2 groups" in capsys.readouterr().out
    rows = by_name(run / "explain.csv")
    assert float(rows["", "as trained"]["top1"]) == pytest.approx(result["video_top1"], abs=1e-4)
    assert rows["res3.0", "uniform weights"]["note"] == "it has no weights"

    (run / "explain.png").unlink()
    (run / "explain.csv").write_text("mine")
    assert "explain.csv already exists" in error_of("explain", run, *HERE)
    assert "--device" in error_of("explain", run, "trainer.devices=2")
    assert (run / "explain.csv").read_text() == "mine"
    nlnet("explain", run, "--overwrite", *HERE)
    assert by_name(run / "explain.csv") == rows


@pytest.mark.slow
def test_segments_with_several_labels_and_no_block(tmp_path, videos, capsys):
    lines = [
        f"{file},{start},{start + 0.2},{file.parent.name};{'early' if start == 0 else 'late'}"
        for file in sorted(videos.glob("*/*.mp4"))
        for start in (0, 0.2)
    ]
    (listed := tmp_path / "list.csv").write_text("\n".join(["path,start,end,label", *lines]))
    data = "data=list", f"data.list={listed}", "data.label_separator=;", "data.holdout=0.3"
    run = tmp_path / "run"
    result = train(videos, run, *data, "data.group=none", "recipe.epochs=1")
    nlnet("explain", run, "--out", tmp_path / "out.pdf", *HERE)
    trained, *others = rows_of(tmp_path / "out.csv")
    assert float(trained["map"]) == pytest.approx(result["video_map"], abs=1e-4)
    assert int(trained["videos"]) == result["videos_scored"]
    assert [row["intervention"] for row in others] == ["frames reversed", "frames shuffled"]
    assert "has no block" in capsys.readouterr().out
    overwrite = "--out", tmp_path / "list.png", "--overwrite"
    assert "one of the inputs" in error_of("explain", run, *overwrite, *HERE)


@pytest.mark.usefixtures("plugin")
@pytest.mark.parametrize("factor", [1, 2])
def test_a_backbone_that_works_in_place_or_does_more_than_its_layers(factor, tmp_path):
    options = {"arch": "doubling", "arch_options": {"factor": factor}, "nl_at": "cut"}
    model = load_model(write_checkpoint(tmp_path / "a.ckpt", nl="offering", **options))
    clips = torch.randn(1, 3, 8, 48, 48)
    found, network = logits_by_row(model, clips)
    assert network.can_resume == (factor == 1)
    block, x = model.non_local["cut"], model.cut(clips)
    cut = torch.cat([block(frame) for frame in x.split(1, 2)], 2)
    changed = {"uniform weights": block.with_uniform_weights(x), "cut to the frame": cut, "off": x}
    for name, z in changed.items():
        torch.testing.assert_close(found["cut", name], model.head(factor * model.mix(z)))


@pytest.mark.usefixtures("plugin")
def test_what_a_users_block_cannot_offer_is_skipped(tmp_path, classes, capsys):
    options = {"arch": "doubling", "nl": "fixed_length", "nl_at": "cut", "num_classes": 3}
    path = write_checkpoint(tmp_path / "a.ckpt", **options)
    nlnet("explain", path, "--plugins", "explained_lab", *classes)
    text, rows = capsys.readouterr().out, by_name(tmp_path / "a-explain.csv")
    assert "Skipped cut: uniform weights (it has no weights)" in text
    assert "Skipped cut: cut to the frame (it fails: " in text
    assert rows["cut", "off"]["top1"]
    assert float(rows["cut", ""]["share"]) > 0
    assert (rows["cut", ""]["entropy"], rows["cut", "cut to the frame"]["top1"]) == ("", "")


@pytest.mark.usefixtures("plugin")
def test_each_of_a_users_blocks_gets_the_usual_layout(tmp_path):
    path = write_checkpoint(tmp_path / "a.ckpt", nl="offering", nl_at=["res2.0", "res3.0"])
    model, clips = load_model(path), torch.randn(2, 3, 8, 48, 48)
    found, _ = logits_by_row(model.use_fastest_layout(), clips)
    for block in model.non_local.values():
        block.forward = block.with_uniform_weights
    torch.testing.assert_close(found["all blocks", "uniform weights"], model(clips))
