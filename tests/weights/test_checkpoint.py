from dataclasses import replace
from pathlib import Path

import pytest
import torch

from nlnet import load_model
from nlnet.errors import InputError
from nlnet.models.build import build
from nlnet.models.spec import ModelSpec
from nlnet.preprocessing import Preprocessing
from nlnet.weights.checkpoint import Checkpoint, read_checkpoint
from nlnet.weights.files import write_weights
from nlnet.weights.pretrained import transfer

SPEC = ModelSpec(depth=18, width=4, num_classes=3, nl="concatenation", nl_at=["res3.1"])
PREPROCESSING = Preprocessing(frames=4, stride=2, fps=30, test_size=32, test_clips=2, test_crops=3)


@pytest.fixture
def checkpoint():
    torch.manual_seed(0)
    state = build(SPEC).state_dict()
    state["non_local.res3_1.norm.weight"].fill_(1)
    names = ["cat", "dog", "emu"]
    return Checkpoint(spec=SPEC, preprocessing=PREPROCESSING, class_names=names, state_dict=state)


def test_format_1_opens_whole(checkpoint, tmp_path):
    """The layout is spelt out, because files in it must open in every later release."""
    model = {
        **{"arch": "c2d", "depth": 18, "width": 4, "geometry": "paper", "num_classes": 3},
        **{"multi_label": False, "dropout": 0.5, "frozen_bn": False, "train_crop": None},
        **{"nl": "concatenation", "nl_at": ["res3.1"], "nl_extent": "spacetime"},
        **{"nl_subsample": "before", "nl_scale": True, "nl_norm": "batch"},
    }
    preprocessing = {
        **{"frames": 4, "stride": 2, "fps": 30, "test_size": 32, "test_clips": 2, "test_crops": 3},
        **{"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)},
    }
    contents = {
        **{"format_version": 1, "model": model, "preprocessing": preprocessing, "origin": {}},
        **{"class_names": ["cat", "dog", "emu"], "state_dict": checkpoint.state_dict},
    }
    torch.save(contents, tmp_path / "a.ckpt")

    loaded = load_model(tmp_path / "a.ckpt")
    assert (loaded.spec, loaded.preprocessing) == (SPEC, PREPROCESSING)
    assert loaded.class_names == ["cat", "dog", "emu"]
    assert not any(module.training for module in loaded.modules())
    torch.testing.assert_close(loaded.state_dict(), checkpoint.state_dict, rtol=0, atol=0)
    landmarks = {"conv1.weight", "res3.0.downsample.1.bias", "non_local.res3_1.w_f", "head.fc.bias"}
    assert landmarks <= set(loaded.state_dict())


def test_a_run_opens_from_its_folder_or_its_checkpoints_folder(checkpoint, tmp_path):
    (tmp_path / "checkpoints").mkdir()
    checkpoint.save(tmp_path / "checkpoints" / "last.ckpt")
    assert load_model(tmp_path).spec == load_model(tmp_path / "checkpoints").spec == SPEC
    with pytest.raises(InputError, match="runs: no such file"):  # Windows reads ~runs as a home
        load_model("~runs")


class Touch:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_bad_files_are_named_and_run_no_code(checkpoint, tmp_path):
    good, path = checkpoint.to_dict(), tmp_path / "bad.ckpt"
    for contents, message in [
        (good | {"format_version": 3}, "version 3.*Upgrade"),
        (good | {"model": {"depth": 7}}, "cannot build"),
        (checkpoint.state_dict, "not an nlnet checkpoint"),
        (good | {"origin": Touch(tmp_path / "ran")}, "more than tensors"),
    ]:
        torch.save(contents, path)
        with pytest.raises(InputError, match=f"bad.ckpt.*{message}"):
            load_model(path)
    assert not (tmp_path / "ran").exists()

    checkpoint.save(path)
    for damaged in (path.read_bytes()[:5000], b"", b"path,label\n"):
        path.write_bytes(damaged)
        with pytest.raises(InputError, match=r"bad\.ckpt is damaged"):
            load_model(path)


def test_a_failed_write_leaves_the_old_file(checkpoint, tmp_path):
    checkpoint.save(tmp_path / "a.ckpt")
    with pytest.raises(TypeError, match="pickle"):
        write_weights({"unsavable": (n for n in ())}, tmp_path / "a.ckpt")
    assert load_model(tmp_path / "a.ckpt").class_names == checkpoint.class_names
    assert [path.name for path in tmp_path.iterdir()] == ["a.ckpt"]


def test_transfer_adds_identity_blocks_and_reorders_the_head(checkpoint):
    model = build(replace(SPEC, nl_at=["res3.1", "res4.0"], frozen_bn=True))
    assert transfer(checkpoint, model, ["emu", "cat", "dog"]) == ("non_local.res4_0.",)
    clips = torch.randn(2, 3, 16, 32, 32)
    torch.testing.assert_close(model.eval()(clips), checkpoint.build()(clips)[:, [2, 0, 1]])


def test_transfer_makes_a_new_head_for_as_many_other_classes(checkpoint):
    model = build(SPEC)
    head = model.head.fc.weight.clone()
    assert transfer(checkpoint, model, ["cat", "dog", "fox"]) == ("head.",)
    assert torch.equal(model.head.fc.weight, head)
    assert torch.equal(model.conv1.weight, checkpoint.state_dict["conv1.weight"])


@pytest.mark.parametrize(
    ("change", "remedy"),
    [
        ({"arch": "i3d"}, "model.arch=c2d"),
        ({"nl": "none"}, "model.nl=concatenation"),
        ({"nl": "dot_product"}, "model.nl=concatenation"),
        ({"nl_at": "res4"}, r"model.nl_at=\[res3.1\]"),
    ],
)
def test_transfer_never_drops_or_reinterprets_weights(checkpoint, change, remedy):
    with pytest.raises(InputError, match=remedy):
        transfer(checkpoint, build(replace(SPEC, **change)), checkpoint.class_names)


def test_one_changed_bit_in_a_weight_is_found(checkpoint, tmp_path):
    checkpoint.save(path := tmp_path / "ours.ckpt")
    data = bytearray(path.read_bytes())
    data[data.index(checkpoint.state_dict["head.fc.weight"].numpy().tobytes())] ^= 1
    path.write_bytes(data)
    torch.load(path, weights_only=True)  # which notices nothing
    with pytest.raises(InputError, match=r"ours\.ckpt is damaged"):
        read_checkpoint(path)


def test_a_file_without_checksums_opens(checkpoint, tmp_path):
    with torch.utils.serialization.config.patch("save.compute_crc32", False):
        checkpoint.save(tmp_path / "ours.ckpt")
    state = read_checkpoint(tmp_path / "ours.ckpt").state_dict
    torch.testing.assert_close(state, checkpoint.state_dict)
