import sys

import pytest

from runs import train, write_classes


@pytest.fixture(autouse=True)
def _own_working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["nlnet"])


@pytest.fixture(scope="session")
def videos(tmp_path_factory):
    """Three class folders of five videos, under a name that Hydra's grammar rejects."""
    return write_classes(tmp_path_factory.mktemp("data") / "l'été (2024)")


@pytest.fixture(scope="session")
def run(videos, tmp_path_factory):
    """A finished run's folder."""
    folder = tmp_path_factory.mktemp("run")
    views = ("recipe.test_clips=2", "recipe.test_crops=3")
    train(videos, folder, "model.nl=embedded_gaussian", "data.holdout=0.45", *views)
    return folder
