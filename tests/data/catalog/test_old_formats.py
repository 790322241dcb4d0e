"""What the tests of released files leave out about the prepared folder and runs of 0.3.0."""

import json
import shutil
from pathlib import Path

import pytest

from catalogs import load_catalog
from nlnet.errors import InputError

RELEASED = Path(__file__).parents[2] / "released/0.3.0"


@pytest.mark.parametrize(("run", "root"), [("on_frames", "frames"), ("on_prepared", "prepared")])
def test_digests_are_those_that_the_run_stored(run, root):
    result = json.loads((RELEASED / run / "result.json").read_text())
    share = result["options"]["data"]["holdout"]
    catalog = load_catalog("folder", RELEASED / root, holdout=share, group_pattern="/([a-z]+)_")
    names = {split: catalog.digests()[split] for split in ("train", "val")}
    assert names | catalog.released_digests() == result["data_digests"]


@pytest.mark.parametrize("name", ["left/dee_left.mp4", "left/ann_left"])
def test_an_old_copy_in_val_of_a_training_video_is_a_leak(tmp_path, name):
    shutil.copytree(RELEASED / "videos", tmp_path / "mixed/train")
    shutil.copytree(RELEASED / "prepared", tmp_path / "prepared")
    (tmp_path / "mixed/val/left").mkdir(parents=True)
    (tmp_path / "prepared" / name).rename(tmp_path / "mixed/val/left/new.mp4")
    with pytest.raises(InputError, match=f"both training and evaluation: train/{name}"):
        load_catalog("folder", tmp_path / "mixed")
