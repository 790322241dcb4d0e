import os
import shutil

import numpy as np
import pytest
from PIL import Image

from nlnet.data import content
from nlnet.data.content import content_hash, thumbnail
from nlnet.errors import VideoError


def write_frames(folder, frames, name="{}.bmp"):
    folder.mkdir()
    for number, frame in enumerate(frames):
        Image.fromarray(frame).save(folder / name.format(number))
    return folder


def test_a_folder_goes_by_all_its_frames_in_order_and_by_no_name(tmp_path):
    frames = np.zeros((11, 200, 200, 3), np.uint8)
    frames[:, 0, -1, 0] = range(11)  # in the last bytes of a BMP file
    folder = write_frames(tmp_path / "first", frames)
    (folder / "notes.txt").write_text("mine")
    renamed = write_frames(tmp_path / "renamed", frames, "img_{:04}.bmp")
    reversed_ = write_frames(tmp_path / "reversed", frames[::-1])
    trimmed = write_frames(tmp_path / "trimmed", frames[1:-1])
    assert content_hash(folder) == content_hash(renamed)
    assert len({content_hash(path) for path in (folder, reversed_, trimmed)}) == 3


def test_every_byte_of_an_ordinary_file_counts(tmp_path):
    size, hashes = 5 * 2**20, set()
    for place in (0, 70_000, size // 3, size - 1):
        (tmp_path / "a.y4m").write_bytes(bytes(place) + b"!" + bytes(size - place - 1))
        hashes.add(content_hash(tmp_path / "a.y4m"))
    assert len(hashes) == 4
    assert content_hash(shutil.copy(tmp_path / "a.y4m", tmp_path / "b.mp4")) in hashes


def test_long_raw_recordings_with_a_black_border_differ(tmp_path, monkeypatch):
    monkeypatch.setattr(content, "MAX_BYTES_READ_IN_FULL", 1000)
    monkeypatch.setattr(content, "BLOCK_BYTES", 16)
    # Evenly spaced blocks would all fall on the border of these frames.
    frames = np.zeros((content.SAMPLED_BLOCKS, 1000), np.uint8)
    hashes = set()
    for grey in (1, 2):
        frames[:, 400:600] = grey
        (tmp_path / "a.y4m").write_bytes(frames.tobytes() + bytes(16))
        hashes.add(content_hash(tmp_path / "a.y4m"))
    assert len(hashes) == 2


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="there are no named pipes")
def test_a_pipe_is_refused_and_not_waited_for(tmp_path):
    (tmp_path / "frames").mkdir()
    os.mkfifo(tmp_path / "frames/1.png")
    for path in (tmp_path / "frames", tmp_path / "frames/1.png"):
        with pytest.raises(VideoError, match="not a regular file"):
            content_hash(path)
        assert content.probe_of(content.extent_of(str(path))) == 0


def test_a_thumbnail_is_the_mean_of_four_frames(tmp_path):
    frames = np.random.default_rng(0).integers(0, 256, (8, 32, 48, 3), np.uint8)
    expected = frames[[1, 3, 5, 7]].reshape(4, 16, 2, 16, 3, 3).mean((0, 2, 4))
    found = thumbnail(write_frames(tmp_path / "video", frames)).permute(1, 2, 0).numpy()
    assert np.abs(found - expected).max() < 1.5  # Each step rounds to whole values.
