import json
import sys
import zlib
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save, save_file
from torch import nn

import nlnet
from checkpoints import write_checkpoint
from hub import local_hub
from nlnet import load_model
from nlnet.errors import InputError
from nlnet.nn.registry import BLOCKS
from nlnet.weights.checkpoint import read_checkpoint
from nlnet.weights.files import pinned
from nlnet.weights.pretrained import starting_checkpoint


def share(folder, **options):
    read_checkpoint(write_checkpoint(folder / "a.ckpt", **options)).share(folder / "a.safetensors")
    return folder / "a.safetensors"


def description_of(path):
    with safe_open(path, "pt") as file:
        return json.loads(file.metadata()["nlnet"])


def edited(path, **changes):
    about = description_of(path)
    for key, change in changes.items():
        about[key] = about[key] | change if isinstance(change, dict) and key in about else change
    save_file(load_file(path), new := path.with_stem("edited"), {"nlnet": json.dumps(about)})
    return new


@pytest.fixture
def hub(tmp_path):
    with local_hub(tmp_path / "cache") as server:
        yield server


def test_a_shared_file_gives_the_same_network_under_any_name(tmp_path):
    stored = read_checkpoint(write_checkpoint(tmp_path / "a.ckpt", num_classes=3, frozen_bn=True))
    stored = replace(stored, class_names=["été", "caf\udce9", "=1"])
    stored.share(tmp_path / "model.safetensors")
    (tmp_path / "download (1)").write_bytes((tmp_path / "model.safetensors").read_bytes())
    for source in ("model.safetensors", "download (1)", "."):
        model = load_model(tmp_path / source)
        assert (model.spec, model.preprocessing) == (stored.spec, stored.preprocessing)
        assert model.class_names == stored.class_names
        torch.testing.assert_close(model.state_dict(), stored.state_dict, rtol=0, atol=0)


def test_format_1_opens(tmp_path):
    """The layout is spelt out, because files in it must open in every later release."""
    state = read_checkpoint(write_checkpoint(tmp_path / "a.ckpt", num_classes=2)).state_dict
    network = {"arch": "c2d", "depth": 10, "width": 4, "num_classes": 2}
    clip = {"frames": 8, "stride": 2, "fps": 30, "test_size": 48, "test_clips": 1, "test_crops": 1}
    about = {
        **{"format_version": 1, "class_names": ["a", "b"], "folder_fps": 12, "code": {}},
        "model": network | {"nl": "embedded_gaussian", "nl_at": "res3"},
        "preprocessing": clip | {"mean": [0.5, 0.5, 0.5], "std": [1, 1, 1]},
        "checksum": zlib.crc32(b"".join(state[key].numpy().tobytes() for key in sorted(state))),
    }
    save_file(state, tmp_path / "a.safetensors", {"nlnet": json.dumps(about)})
    predictor = nlnet.Predictor(tmp_path / "a.safetensors", device="cpu")
    assert (predictor.folder_fps, predictor.model.preprocessing.std) == (12, (1, 1, 1))
    torch.testing.assert_close(predictor.model.state_dict(), state, rtol=0, atol=0)


def test_only_listed_entries_are_written_or_read(tmp_path):
    origin = {"later": "secret", "code": {"recipe.loss": "secret"}, "file": "secret.pkl"}
    path = share(tmp_path, origin=origin)
    assert b"secret" not in path.read_bytes()
    options = {"options": {"plugins": ["this"]}}
    origin = read_checkpoint(edited(path, origin=options, **options)).origin
    assert origin.pop("code") == {}
    assert origin == {"shared": True, "folder_fps": 30}


@pytest.mark.parametrize(
    "table", ["/home/ann/t.npy", "~/ann/t.npy", r"C:\ann\t.npy", "a/ann/t.npy"]
)
def test_a_plugin_keeps_its_random_buffers_and_loses_its_paths(tmp_path, monkeypatch, table):
    class Block(nn.Module):
        def __init__(self, channels, *, table="", kind="timm/name"):
            super().__init__()
            torch.manual_seed(0)
            self.first = nn.Conv3d(channels, channels, 1)
            self.tied = self.first
            self.register_buffer("noise", torch.randn(5), persistent=False)

        def forward(self, x):
            return x

    monkeypatch.setitem(BLOCKS, "mine", Block)
    path = share(tmp_path, nl="mine", nl_options={"table": table})
    model = load_model(path)
    assert model.spec.nl_options == {"table": "t.npy", "kind": "timm/name"}
    assert b"ann" not in path.read_bytes()[:20_000].replace(b"channels", b"")
    assert torch.equal(model.non_local.res3_0.noise, Block(8).noise)


@pytest.mark.parametrize("text", ["t/h/w", "/", ".5/.25/.1", "b c (t h w)/2", r"a\b\c"])
def test_an_option_that_only_looks_like_a_path_is_kept(tmp_path, monkeypatch, text):
    monkeypatch.setitem(BLOCKS, "mine", lambda channels, axes="": nn.Identity())
    path = share(tmp_path, nl="mine", nl_options={"axes": text})
    assert load_model(path).spec.nl_options == {"axes": text}


def test_a_path_is_dropped_only_if_the_network_stays_the_same(tmp_path, monkeypatch):
    class Scaled(nn.Module):
        def __init__(self, channels, *, factor=""):
            super().__init__()
            self.factor = float(Path(factor).read_text())

        def forward(self, x):
            return self.factor * x

    monkeypatch.setitem(BLOCKS, "mine", Scaled)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "ann").mkdir()
    (tmp_path / "ann/factor.txt").write_text("2")
    options = {"nl": "mine", "nl_options": {"factor": str(tmp_path / "ann/factor.txt")}}
    with pytest.raises(InputError, match="not the same network"):
        share(tmp_path, **options)
    Path("factor.txt").write_text("3")
    with pytest.raises(InputError, match="not the same network"):
        share(tmp_path, **options)
    assert not list(tmp_path.glob("*.safetensors"))
    Path("factor.txt").write_text("2")
    model = load_model(share(tmp_path, **options))
    assert (model.spec.nl_options, model.non_local.res3_0.factor) == ({"factor": "factor.txt"}, 2)


def test_a_module_that_the_file_names_is_not_imported(tmp_path, monkeypatch):
    (tmp_path / "theirs.py").write_text("raise SystemExit")
    monkeypatch.syspath_prepend(tmp_path)
    path = edited(share(tmp_path), model={"nl": "their_block", "plugins": ["theirs"]})
    with pytest.raises(InputError, match="If you trust that code, add --plugins theirs"):
        load_model(path)
    assert "theirs" not in sys.modules


WRONG = [
    ({"format_version": 2}, "format 2.*Upgrade"),
    ({"model": {"later": 1}}, "later.*Upgrade"),
    ({"preprocessing": {"later": 1}}, "later.*Upgrade"),
    ({"model": None}, "model"),
    ({"model": {"width": "4"}}, r"model\.width"),
    ({"model": {"width": None}}, "no network"),
    ({"model": {"width": 8}}, "another shape"),
    ({"model": {"width": -1}}, "cannot be built"),
    ({"model": {"width": 3000, "plugins": []}}, "far larger"),
    ({"model": {"width": 10**12}}, "cannot be built"),
    ({"model": {"nl_options": {"inner_channels": 10**8}}}, "cannot be built"),
    ({"model": {"nl_at": ["res3.0"] * 10**5}}, "too long"),
    ({"model": {"num_classes": 10**9}}, "class_names"),
    ({"model": {"train_crop": 10**9}}, "train_crop"),
    ({"class_names": ["same"] * 7}, "class_names"),
    ({"class_names": "1234567"}, "class_names"),
    ({"preprocessing": {"frames": 10**9}}, "frames must"),
    ({"preprocessing": {"test_clips": 0}}, "test_clips must"),
    ({"preprocessing": {"frames": 1000, "test_size": 2000}}, "too many pixels"),
    ({"preprocessing": {"fps": 0}}, "fps"),
    ({"preprocessing": {"std": [0, 1, 1]}}, "std"),
    ({"preprocessing": {"mean": [float("nan")] * 3}}, "mean"),
    ({"preprocessing": {"sampling": "later"}}, "sampling"),
    ({"folder_fps": 0}, "folder_fps"),
]


def test_a_wrong_description_is_refused_before_a_run_builds_it(tmp_path):
    path = share(tmp_path)
    for changes, message in WRONG:
        with pytest.raises(InputError, match=message):
            starting_checkpoint(str(edited(path, **changes)))
    for text in ("", "[]", "{}", "[" * 10**5):
        save_file({}, path, {"nlnet": text})
        with pytest.raises(InputError, match=r"a\.safetensors describes no network"):
            load_model(path)


def test_damage_is_found(tmp_path):
    path = share(tmp_path)
    good = path.read_bytes()
    for bad in (good[:-1] + bytes([good[-1] ^ 1]), good[:-1], b"\xff" * 8 + good[8:], b""):
        path.write_bytes(bad)
        with pytest.raises(InputError, match=r"a\.safetensors is damaged"):
            load_model(path)
    save_file({"weight": torch.ones(1)}, path)
    with pytest.raises(InputError, match="not an nlnet checkpoint"):
        load_model(path)


def test_a_file_that_would_be_refused_is_not_written(tmp_path):
    with pytest.raises(InputError, match=r"cannot be shared.*test_clips"):
        share(tmp_path, clip={"test_clips": 1000})
    assert not (tmp_path / "a.safetensors").exists()


def test_the_hub_gives_the_latest_or_a_revision_and_then_the_cache_does(tmp_path, hub):
    def classes(source):
        return len(load_model(source).class_names)

    old, new = (share(tmp_path, num_classes=count).read_bytes() for count in (2, 3))
    first = hub.upload("lab/kicks", old)
    hub.upload("lab/kicks", old, "v1")
    assert (classes("hf:lab/kicks"), pinned("hf:lab/kicks")) == (2, f"hf:lab/kicks@{first}")
    hub.upload("lab/kicks", new)
    assert (classes("hf:lab/kicks"), classes("hf:lab/kicks@v1")) == (3, 2)
    before = hub.requests
    assert (classes(f"hf:lab/kicks@{first}"), hub.requests) == (2, before)

    hub.go_down()
    assert (classes("hf:lab/kicks"), classes("hf:lab/kicks@v1")) == (3, 2)
    with pytest.raises(InputError, match=r"hf:lab/other could not be fetched.*connection"):
        load_model("hf:lab/other")


def test_a_wrong_name_says_what_is_wrong_and_downloads_nothing(hub):
    hub.upload("lab/text", save({"weight": torch.zeros(10**6)}))
    hub.upload("lab/page", b"<html>Not what was asked for</html>")
    hub.upload("lab/empty", None)
    for source, message in {
        "hf:lab/typo": "is not on Hugging Face",
        "hf:lab/text@v9": "has no such revision",
        "hf:lab/empty": "has no model.safetensors",
        "hf:lab/text": "was not made by `nlnet export`",
        "hf:lab/page": "was not made by `nlnet export`",
        "hf:text": "names no model",
        "hf:lab/text@": "names no model",
        "hf:lab/text@a/../../b": "names no model",
    }.items():
        with pytest.raises(InputError, match=f"{source} {message}"):
            load_model(source)
    assert hub.sent < 200_000
