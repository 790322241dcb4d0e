import os
import random
import shutil
from contextlib import suppress
from dataclasses import replace

import av
import numpy as np
import pytest
from PIL import Image

from nlnet.data import cache_keys
from nlnet.data import decoded as module
from nlnet.data.cache import DiskCache
from nlnet.data.clips import read_clip, read_views
from nlnet.data.content import content_hash
from nlnet.data.decoded import DecodedVideos
from nlnet.data.hashes import VideoHashes
from nlnet.data.transforms import Augmentation
from nlnet.errors import VideoError
from nlnet.preprocessing import Preprocessing
from videos import draw_number, read_numbers, remux, with_data, write_video

DENSE = Preprocessing(frames=4, stride=3, fps=30, test_size=32, test_clips=3, test_crops=3)
UNIFORM = replace(DENSE, sampling="uniform", test_size=48)
AUGMENTATION = Augmentation(crop=32, short_side=(32, 60), flip=True, colour_jitter=0.4)
FRAME = 48 * 64 * 3


@pytest.fixture
def new_run(tmp_path):
    """What a run that starts now would read its videos through."""
    return lambda limit=2**30: DecodedVideos(DiskCache(tmp_path / "cache", limit))


@pytest.fixture
def decoded(new_run):
    return new_run()


@pytest.fixture
def opened(monkeypatch):
    """The names of the files that were opened because they were not kept."""
    names, open_video = [], module.open_video
    monkeypatch.setattr(
        module,
        "open_video",
        lambda path, levels: names.append(os.path.basename(path)) or open_video(path, levels),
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


def has_false_times(path):
    """Damage to an MP4's table of times can misnumber frames, which only a full decode shows."""
    with suppress(av.FFmpegError, IndexError), av.open(str(path)) as container:
        times = [frame.pts for frame in container.decode(video=0)]
        return path.suffix == ".mp4" and times != sorted(times)
    return False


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


@pytest.mark.slow
@pytest.mark.parametrize("suffix", [".mp4", ".ts"])
def test_random_damage_and_absence_give_the_files_own_outcomes(tmp_path, decoded, suffix):
    original, rng = write_video(tmp_path / f"a{suffix}", 30).read_bytes(), random.Random(0)
    for number in range(12):
        data = bytearray(original)
        data[rng.randrange(len(data))] = rng.randrange(256)
        (path := tmp_path / f"{number}{suffix}").write_bytes(data)
        if not has_false_times(path):
            assert outcomes(path, 4, decoded=decoded) == outcomes(path, 4)
        path.unlink()
        assert outcomes(path, 1, decoded=decoded) == outcomes(path, 1)


def test_another_run_finds_videos_by_their_content(tmp_path, new_run, opened):
    paths = [write_video(tmp_path / f"{n}.mp4", 3, first=n) for n in range(3)]
    first = new_run()
    assert [first_number(first, path) for path in paths] == [0, 1, 2]
    copies = [shutil.copy(path, tmp_path / f"copy{path.name}") for path in paths]
    opened.clear()
    second = new_run()
    assert [first_number(second, path) for path in copies] == [0, 1, 2]
    assert opened == ["copy0.mp4"]  # which shows that these videos are small


def test_a_changed_video_is_decoded_again(tmp_path, decoded, new_run):
    path = write_video(tmp_path / "a.y4m", 2, codec="rawvideo", first=5)
    folder, before = write_folder(tmp_path / "b"), path.stat()
    assert [first_number(decoded, each) for each in (path, folder)] == [5, 0]
    write_video(path, 2, codec="rawvideo", first=7)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))  # as `cp -p` leaves it
    assert path.stat().st_size == before.st_size
    Image.fromarray(draw_number(3, 50, 37)).save(folder / "0.png")
    later = new_run()
    assert [first_number(later, each) for each in (path, folder)] == [7, 3]
    write_video(path, 3, codec="rawvideo", first=9)
    assert first_number(later, path) == 9


def test_an_edit_of_the_decoder_gives_new_entries(tmp_path, new_run, monkeypatch):
    path, source = write_video(tmp_path / "a.mp4", 2), tmp_path / "reader.py"
    for text in ("gamma = 1", "gamma = 2", "gamma = 1"):
        source.write_text(text)
        monkeypatch.setattr(cache_keys, "DECODER_CODE", cache_keys.code_key([source]))
        first_number(new_run(), path)
    assert len(os.listdir(tmp_path / "cache")) == 2


def test_a_damaged_entry_changes_no_clip_and_is_replaced(tmp_path, decoded):
    path = write_video(tmp_path / "a.mp4", 12)
    expected = outcomes(path, 4, decoded=decoded)
    (entry,) = (tmp_path / "cache").iterdir()
    sound = entry.read_bytes()
    entry.write_bytes(sound[: -6 * FRAME] + bytes(6 * FRAME))
    assert outcomes(path, 4, decoded=decoded) == expected
    assert entry.read_bytes() == sound


def test_what_does_not_fit_is_read_from_its_file(tmp_path, new_run, opened):
    decoded = new_run(limit=10 * FRAME)
    paths = [write_video(tmp_path / f"{n}.mp4", 4, first=n) for n in range(3)]
    assert [first_number(decoded, path) for path in paths * 2] == [0, 1, 2] * 2
    assert opened[3:] == ["2.mp4"]


def test_large_videos_are_neither_hashed_nor_stored(tmp_path, decoded, monkeypatch):
    monkeypatch.setattr(module, "MAX_VIDEO_BYTES", FRAME)
    monkeypatch.delattr(cache_keys, "content_hash")
    paths = [write_video(tmp_path / f"{n}.mp4", 2, first=n) for n in range(2)]
    assert [first_number(decoded, path) for path in paths * 2] == [0, 1] * 2
    assert not (tmp_path / "cache").exists()


def test_the_segments_of_a_frame_folder_look_only_at_their_own_images(
    tmp_path, decoded, monkeypatch
):
    monkeypatch.setattr(module, "MAX_VIDEO_BYTES", 0)
    folder, looked_at, stat = write_folder(tmp_path / "a", 50), set(), os.stat

    def noting(path, **options):
        looked_at.add(os.path.basename(path))
        return stat(path, **options)

    keys = cache_keys.VideoKeys()
    key = keys[folder]
    monkeypatch.setattr(os, "stat", noting)
    read_views(folder, DENSE, 25, segment=(1, 1.2), decoded=decoded)
    assert keys[folder] == key
    assert looked_at <= {"a", "0.png", *(f"{number}.png" for number in range(25, 30))}


def test_the_listings_hash_serves_until_the_video_changes(tmp_path, monkeypatch):
    paths = [write_video(tmp_path / f"{n}.mp4", 2, first=n) for n in range(2)]
    paths.append(write_folder(tmp_path / "folder", 2))
    hashes, keys = VideoHashes(tmp_path), cache_keys.VideoKeys()
    for path in paths:
        hashes.hash(path.name)
    keys.listed = hashes.by_path
    write_video(paths[1], 5)
    Image.fromarray(draw_number(7)).save(paths[2] / "1.png")
    expected = [cache_keys.VideoKeys()[path] for path in paths]

    hashed = []

    def noting(path):
        hashed.append(path)
        return content_hash(path)

    monkeypatch.setattr(cache_keys, "content_hash", noting)
    assert [keys[path] for path in paths] == expected
    assert hashed == paths[1:]
