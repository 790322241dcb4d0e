import os
import re

import pytest

from nlnet.data.sources.disk import index_videos, walk_videos
from nlnet.errors import InputError


@pytest.fixture
def forbid(monkeypatch):
    """Makes folders of these names unlistable. A mode would not stop the root user."""

    def forbid(*names):
        scandir = os.scandir

        def guarded(path):
            if os.path.basename(path) in names:
                raise PermissionError(13, "Permission denied")
            return scandir(path)

        monkeypatch.setattr(os, "scandir", guarded)

    return forbid


@pytest.mark.parametrize("folder", ["dog", "cat/day2"])
def test_a_folder_that_cannot_be_listed_is_refused(make, forbid, folder):
    root = make("cat/a.mp4", f"{folder}/b.mp4")
    forbid(os.path.basename(folder))
    named = re.escape(str(root / folder))
    with pytest.raises(InputError, match=f"{named} cannot be listed.*permission"):
        list(walk_videos(root))


def test_the_systems_folders_are_no_classes(make, forbid, caplog):
    root = make("cat/a.mp4", "lost+found/1", "System Volume Information/1", "$RECYCLE.BIN/b.mp4")
    forbid("lost+found", "System Volume Information")
    assert list(walk_videos(root)) == [("cat/a.mp4", True)]
    assert not caplog.text


def test_an_official_set_goes_on_since_it_counts_its_missing_videos(make, forbid, caplog):
    root = make("a.mp4", "private/b.mp4")
    forbid("private")
    assert index_videos(root, ".mp4") == {"a": "a.mp4"}
    assert f"cannot be listed, such as {root / 'private'}" in caplog.text
