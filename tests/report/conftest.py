import pytest


@pytest.fixture(autouse=True)
def _no_pictures_in_run_folders(monkeypatch):
    monkeypatch.setattr("nlnet.runs.scores.save_confusion", lambda *_: None)
