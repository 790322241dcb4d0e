"""Working on a copy of the files that a release wrote. A test module names it in `RELEASE`."""

import json
import re
import shutil
from pathlib import Path

import pytest
import torch

from released.commands import PLACE
from released.commands_0_3_0 import unpack

STORED = Path(__file__).parent
PREFIX = f"{PLACE.as_posix()}/"


def values_of(release):
    """What that release computed from its files."""
    return json.loads((STORED / release / "values.json").read_text())


def slow(*values):
    """A case of a parametrised test that the quick suite leaves out."""
    return pytest.param(*values, marks=pytest.mark.slow)


def moved(value, place):
    """The value, with every path under /data now under `place`."""
    if isinstance(value, dict):
        return {key: moved(item, place) for key, item in value.items()}
    if isinstance(value, list):
        return [moved(item, place) for item in value]
    if isinstance(value, str) and value.startswith(PREFIX):
        return str(place / Path(value).relative_to(PLACE))
    return value


def copy_files(untouched, place):
    """A copy of a release's files, as if they had been written in `place`."""

    def respelt(match):
        return json.dumps(moved(match[0], place))[1:-1]

    shutil.copytree(untouched, place)
    for path in [*place.rglob("*.json"), *place.rglob("*.yaml")]:
        text = path.read_text("utf-8")
        path.write_text(re.sub(rf'{PREFIX}[^"\s]*', respelt, text), "utf-8")
    for path in place.rglob("*.ckpt"):
        contents = torch.load(path, weights_only=True)
        contents["origin"] = moved(contents["origin"], place)
        torch.save(contents, path)
    for path in (place / "prepared").rglob("*"):
        path.touch()  # the copies were made after their originals, which git does not record
    return place


@pytest.fixture(scope="module")
def untouched(request, tmp_path_factory):
    """The files as the release wrote them, byte for byte. Tests only read these."""
    release = request.module.RELEASE
    folder = shutil.copytree(STORED / release, tmp_path_factory.mktemp("released") / release)
    unpack(folder)
    return folder


@pytest.fixture
def place(untouched, tmp_path, monkeypatch):
    """The working folder, which holds a copy that the test may change."""
    place = copy_files(untouched, tmp_path / "data")
    monkeypatch.chdir(place)
    monkeypatch.setenv("XDG_CACHE_HOME", str(place))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(place / "hub"))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    yield place
    monkeypatch.chdir(tmp_path)  # Windows cannot delete the working folder
    shutil.rmtree(place)  # pytest would keep 10 MB for each test
