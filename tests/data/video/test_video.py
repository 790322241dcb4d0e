"""The public interface, and what it does with bad files."""

import os
import random

import av
import numpy as np
import pytest
import torch
from PIL import Image

from nlnet.data.video import count_frames, limits, open_video, read_frames
from nlnet.data.video.picture import Display
from nlnet.errors import VideoError
from systems import needs_fifo, needs_links, not_on_windows
from videos import read_numbers, remux, with_data, write_video


@pytest.fixture(scope="module", params=[".mp4", ".ts"])
def path(request, tmp_path_factory):
    """One video that is read by seeking, and one that is decoded straight."""
    return write_video(tmp_path_factory.mktemp("video") / f"a{request.param}")


@pytest.mark.parametrize("kind", [list, np.array, torch.tensor])
def test_indices_in_any_order_with_repeats(path, kind):
    clip = read_frames(path, kind([59, 0, 30, 30, 1]))
    assert (clip.shape, clip.dtype) == ((5, 48, 64, 3), torch.uint8)
    assert read_numbers(clip) == [59, 0, 30, 30, 1]


def test_no_indices(path):
    assert read_frames(path, []).shape == (0, 48, 64, 3)


@pytest.mark.parametrize("index", [-1, 60])
def test_an_index_out_of_range(path, index):
    with pytest.raises(IndexError, match=f"{path.name} has no frame {index}.* 0 to 59"):
        read_frames(path, [0, index])


@pytest.mark.parametrize("indices", [[3, 3], [4, 3]])
def test_read_needs_increasing_indices(path, indices):
    with open_video(path) as video, pytest.raises(ValueError, match="increase"):
        video.read(indices)


def test_frames_are_converted_only_when_asked_for(path, monkeypatch):
    show, shown = Display.show, []
    monkeypatch.setattr(Display, "show", lambda *arguments: shown.append(1) or show(*arguments))
    with open_video(path) as video:
        assert read_numbers([next(video.read([20, 40]))]) == [20]
    assert len(shown) == 1


def test_two_reads_do_not_disturb_each_other(path):
    with open_video(path) as video:
        pairs = zip(video.read([30, 45, 59]), video.read([0, 1, 20]), strict=True)
        assert [read_numbers(pair) for pair in pairs] == [[30, 0], [45, 1], [59, 20]]


@not_on_windows("counts the open files in /dev/fd")
def test_leaving_early_closes_every_file(path):
    open_files = len(os.listdir("/dev/fd"))
    with open_video(path) as video:
        reads = [video.read([5, 50]), video.read([5, 50])]
        assert read_numbers(map(next, reads)) == [5, 5]
    assert len(os.listdir("/dev/fd")) <= open_files
    with pytest.raises(ValueError, match="closed"):
        next(reads[0])


def test_the_callers_errors_are_not_blamed_on_the_video(path):
    with pytest.raises(OSError, match="disk full"), open_video(path):
        raise OSError("disk full")


FORBIDDEN_ON_WINDOWS = [
    pytest.param(name, marks=not_on_windows("a name cannot have : or ? on Windows"))
    for name in ("concat:b.mp4", "pipe:0", "a?.mp4")
]


@pytest.mark.parametrize("name", ["%d.mp4", "%03d.avi", "é 雪#.mp4", *FORBIDDEN_ON_WINDOWS])
def test_a_name_is_only_a_name(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    write_video(tmp_path / "a.mp4", 5).rename(name)
    assert read_numbers(read_frames(name, [4])) == [4]
    assert os.listdir() == [name]


def test_a_name_is_not_a_pattern_of_images(tmp_path):
    Image.new("RGB", (16, 16)).save(tmp_path / "1.png")
    (tmp_path / "%d.png").write_text("not a video")
    with pytest.raises(VideoError, match="not a video"):
        count_frames(tmp_path / "%d.png")


@pytest.mark.parametrize("url", ["file:{}", "concat:{}", "cache:{}"])
def test_a_url_is_a_missing_file(path, url):
    with pytest.raises(VideoError, match="does not exist"):
        count_frames(url.format(path))


@pytest.mark.parametrize("name", ["list.mp4", "list.m3u8"])
@pytest.mark.parametrize(
    "text",
    [
        "ffconcat version 1.0\nfile a.ts\n",
        "#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:2,\na.ts\n#EXT-X-ENDLIST\n",
    ],
)
def test_a_playlist_does_not_open_other_files(tmp_path, name, text):
    write_video(tmp_path / "a.ts", 5)
    (tmp_path / name).write_text(text)
    with pytest.raises(VideoError, match="not a video"):
        count_frames(tmp_path / name)


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".avi"])
def test_metadata_that_is_not_utf8(tmp_path, suffix):
    def add_title(container, stream):
        container.metadata["title"] = stream.metadata["title"] = "TITLE"

    path = write_video(tmp_path / f"a{suffix}", 5, codec="mpeg4", configure=add_title)
    assert b"TITLE" in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(b"TITLE", b"caf\xe9\xff"))
    assert read_numbers(read_frames(path, [4])) == [4]


def write_sound(path):
    with av.open(path, "w") as container:
        stream = container.add_stream("aac", rate=8000, layout="mono")
        sound = av.AudioFrame.from_ndarray(np.zeros((1, 8000), np.int16), layout="mono")
        sound.sample_rate = 8000
        container.mux(stream.encode(sound) + stream.encode())


@pytest.mark.parametrize(
    ("write", "reason"),
    [
        (lambda path: None, "does not exist"),
        pytest.param(lambda path: path.symlink_to(path), "cannot be opened", marks=needs_links),
        (lambda path: path.touch(), "is empty"),
        pytest.param(lambda path: os.mkfifo(path), "not a regular file", marks=needs_fifo),
        (lambda path: path.write_text("<html>Not found</html>"), "not a video"),
        (lambda path: path.write_bytes(bytes(100_000)), "not a video"),
        (lambda path: path.write_bytes(random.Random(0).randbytes(100_000)), "not a video"),
        (write_sound, "no video stream"),
        (lambda path: Image.new("RGB", (16, 16)).save(path, "JPEG"), "JPEG image"),
        (lambda path: Image.new("RGB", (16, 16)).save(path, "PNG"), "but an image"),
        (lambda path: write_video(path, 1, height=2, width=16_384), "limit of 32 to 1"),
        (
            lambda path: write_video(
                path, 1, height=2, width=16_386, codec="mjpeg", pix_fmt="yuvj420p"
            ),
            "over the limit",
        ),
    ],
)
def test_a_bad_file_is_named_with_its_reason(tmp_path, write, reason):
    path = tmp_path / "bad.mp4"
    write(path)
    with pytest.raises(VideoError, match=reason) as caught:
        count_frames(path)
    assert caught.value.path == str(path)


def test_too_many_frames(path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_FRAMES", 59)
    with pytest.raises(VideoError, match="over 59 frames"):
        count_frames(path)


@pytest.mark.parametrize(
    ("name", "movflags"),
    [("a.mp4", ""), ("a.mp4", "faststart"), ("a.mkv", ""), ("a.avi", "")],
)
@pytest.mark.parametrize("kept", [0.01, 0.6, 0.95])
def test_a_truncated_file_is_refused_on_opening(tmp_path, name, movflags, kept):
    options = {"movflags": movflags} if movflags else {}
    path = write_video(tmp_path / name, codec="mpeg4", container_options=options)
    os.truncate(path, int(kept * path.stat().st_size))
    with pytest.raises(VideoError, match="truncated"):
        count_frames(path)


@pytest.mark.parametrize("suffix", [".mp4", ".avi", ".ts"])
def test_frames_built_on_a_damaged_one_are_refused(tmp_path, suffix):
    def damage(packets):
        packets[14] = with_data(packets[14], bytes(packets[14])[: packets[14].size // 2])
        return packets

    source = write_video(tmp_path / f"a{suffix}", 30, codec="mpeg4", height=192, width=256)
    path = remux(source, tmp_path / f"b{suffix}", damage)
    assert read_numbers(read_frames(path, [13, 24])) == [13, 24]
    with pytest.raises(VideoError, match="damaged"):
        read_frames(path, [16])


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".avi", ".ts"])
def test_random_damage_raises_only_video_errors(tmp_path, suffix):
    path = write_video(tmp_path / f"a{suffix}", 30)
    original, rng, refused = path.read_bytes(), random.Random(0), 0
    for _ in range(40):
        data = bytearray(original)
        for _ in range(8):
            data[rng.randrange(len(data))] = rng.randrange(256)
        path.write_bytes(data)
        try:
            frames = count_frames(path)
            assert len(read_frames(path, [frames // 2, frames - 1])) == 2
        except VideoError:
            refused += 1
    assert refused


@pytest.mark.parametrize("options", [{}, {"reserve_index_space": "200"}])
def test_an_mkv_that_ends_in_zeros_is_refused(tmp_path, options):
    path = write_video(tmp_path / "a.mkv", container_options=options)
    assert count_frames(path) == 60
    data = path.read_bytes()
    path.write_bytes(data[: len(data) * 7 // 10].ljust(len(data), b"\0"))
    with pytest.raises(VideoError, match="truncated"):
        count_frames(path)


def test_an_absurd_frame_rate(tmp_path):
    path = write_video(tmp_path / "a.avi", 5, codec="mpeg4")
    data = bytearray(path.read_bytes())
    rate = data.index(b"strh") + 32
    data[rate : rate + 4] = (2_000_000_000).to_bytes(4, "little")
    path.write_bytes(data)
    with pytest.raises(VideoError, match="frames a second, over the limit of 100,000"):
        count_frames(path)


def test_unsupported_colour_is_not_called_damage(tmp_path):
    path = write_video(tmp_path / "a.mp4", 2, options={"x264-params": "colormatrix=YCgCo"})
    with pytest.raises(VideoError, match="YCgCo colour; re-encode"):
        read_frames(path, [0])
