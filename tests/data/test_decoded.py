import multiprocessing
import os
import random
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

from nlnet.data import decoded as module
from nlnet.data.clips import read_clip, read_views
from nlnet.data.decoded import DecodedVideos
from nlnet.data.transforms import Augmentation
from nlnet.errors import InputError, VideoError
from nlnet.preprocessing import Preprocessing
from videos import decode_straight, draw_number, read_numbers, remux, with_data, write_video

DENSE = Preprocessing(frames=4, stride=3, fps=30, test_size=32, test_clips=3, test_crops=3)
UNIFORM = replace(DENSE, sampling="uniform", test_size=48)
AUGMENTATION = Augmentation(crop=32, short_side=(32, 60), flip=True, colour_jitter=0.4)
FRAME = 48 * 64 * 3


@pytest.fixture
def decoded():
    return DecodedVideos(2**30)


@pytest.fixture
def opened(monkeypatch):
    """The names of the files that were opened because they were not kept."""
    names, open_video = [], module.open_video
    monkeypatch.setattr(
        module, "open_video", lambda path: names.append(os.path.basename(path)) or open_video(path)
    )
    return names


def write_folder(folder, frames=9):
    folder.mkdir()
    for number in range(frames):
        Image.fromarray(draw_number(number, 50, 37)).save(folder / f"{number}.png")
    return folder


def outcomes(path, seeds, **options):
    """Everything that training and testing get from a video, or why they get nothing."""

    def clip(seed):
        rng = np.random.default_rng(seed)
        preprocessing, step = (DENSE, UNIFORM)[seed % 2], 1 + seed % 3 // 2
        pixels, shown = read_clip(path, preprocessing, AUGMENTATION, rng, 25, step, **options)
        return pixels.numpy().tobytes(), shown, rng.random()

    def views(preprocessing):
        frames, clips, *rest = read_views(path, preprocessing, 25, **options)
        return frames.shape, frames.numpy().tobytes(), clips.tolist(), rest

    found = []
    for read, argument in [*((clip, s) for s in range(seeds)), (views, DENSE), (views, UNIFORM)]:
        try:
            found.append(read(argument))
        except VideoError as error:
            found.append(str(error))
    return found


def first_number(decoded, path):
    with decoded.open(path) as video:
        return read_numbers(video.gather([0]))[0]


@pytest.mark.parametrize("kind", ["even", "uneven", "folder", "one frame"])
def test_a_kept_video_gives_exactly_what_its_file_gives(tmp_path, decoded, opened, kind):
    if kind == "folder":
        path = write_folder(tmp_path / "a")
    else:
        times = {"even": range(40), "uneven": [*range(20), *range(20, 100, 4)], "one frame": [0]}
        path = write_video(tmp_path / "a.mp4", times=times[kind])
    for segment in (None, (0.1, 0.9), (50, 60)):
        assert outcomes(path, 12, segment=segment, decoded=decoded) == outcomes(
            path, 12, segment=segment
        )
    assert opened == [path.name]


def test_a_damaged_video_fails_only_for_the_clips_that_it_would_fail_for(tmp_path, decoded):
    def damage(packets):
        packets[14] = with_data(packets[14], bytes(packets[14])[: packets[14].size // 2])
        return packets

    source = write_video(tmp_path / "a.mp4", 48, codec="mpeg4", height=192, width=256)
    path = remux(source, tmp_path / "b.mp4", damage)
    expected = outcomes(path, 12)
    assert {type(each) for each in expected} == {str, tuple}
    assert outcomes(path, 12, decoded=decoded) == expected


@pytest.mark.parametrize("suffix", [".mp4", ".ts"])
def test_random_damage_and_absence_give_the_files_own_outcomes(tmp_path, decoded, suffix):
    original, rng = write_video(tmp_path / f"a{suffix}", 30).read_bytes(), random.Random(0)
    for number in range(12):
        data = bytearray(original)
        data[rng.randrange(len(data))] = rng.randrange(256)
        (path := tmp_path / f"{number}{suffix}").write_bytes(data)
        assert outcomes(path, 4, decoded=decoded) == outcomes(path, 4)
        path.unlink()
        assert outcomes(path, 1, decoded=decoded) == outcomes(path, 1)


def test_a_changed_video_is_decoded_again(tmp_path, decoded):
    path = write_video(tmp_path / "a.y4m", 2, codec="rawvideo", first=5)
    folder, before = write_folder(tmp_path / "b"), path.stat()
    assert [first_number(decoded, each) for each in (path, folder)] == [5, 0]
    write_video(path, 2, codec="rawvideo", first=7)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))  # as `cp -p` leaves it
    assert (path.stat().st_size, path.stat().st_ino) == (before.st_size, before.st_ino)
    Image.fromarray(draw_number(3, 50, 37)).save(folder / "0.png")
    assert [first_number(decoded, each) for each in (path, folder)] == [7, 3]


def test_what_does_not_fit_is_read_from_its_file(tmp_path, opened, monkeypatch):
    monkeypatch.setattr(module, "MAX_VIDEO_BYTES", 4 * FRAME)
    decoded, lengths = DecodedVideos(10 * FRAME), [5, 4, 4, 4]
    paths = [write_video(tmp_path / f"{n}.mp4", k, first=n) for n, k in enumerate(lengths)]
    assert [first_number(decoded, path) for path in paths * 2] == [0, 1, 2, 3] * 2
    assert opened[4:] == ["0.mp4", "3.mp4"]


def test_a_write_that_is_cut_short_spoils_nothing(tmp_path, decoded, opened, monkeypatch):
    paths, write = [write_video(tmp_path / f"{n}.mp4", 4, first=n) for n in range(2)], os.pwrite
    with monkeypatch.context() as patch:
        patch.setattr(os, "pwrite", lambda file, data, start: write(file, data[:FRAME], start))
        assert first_number(decoded, paths[0]) == 0
    assert [first_number(decoded, path) for path in paths[::-1] * 2] == [1, 0, 1, 0]
    assert opened == ["0.mp4", "1.mp4", "0.mp4"]


def test_processes_that_add_videos_at_once_all_share_them(tmp_path, decoded, opened):
    paths = [write_video(tmp_path / f"{n}.mp4", 3 + n % 4, first=n) for n in range(16)]
    workers = [
        multiprocessing.get_context("fork").Process(
            target=lambda part=part: [first_number(decoded, path) for path in part]
        )
        for part in (paths[:12], paths[::-1][:12], paths[::2])
    ]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    for path in paths:
        with decoded.open(path) as video:
            frames = torch.stack(list(video.read(range(video.frames))))
        assert np.array_equal(frames, decode_straight(path))
    assert opened == []


def test_the_limit_comes_from_the_environment(tmp_path, opened, monkeypatch):
    monkeypatch.setattr(DecodedVideos, "_current", None)
    monkeypatch.setenv("NLNET_DECODED_GB", "4GB")
    with pytest.raises(InputError, match="NLNET_DECODED_GB=4GB is not valid"):
        DecodedVideos.current()
    monkeypatch.setenv("NLNET_DECODED_GB", "0")
    path = write_video(tmp_path / "a.mp4", 2)
    assert [first_number(DecodedVideos.current(), path) for _ in range(2)] == [0, 0]
    assert opened == ["a.mp4"] * 2
