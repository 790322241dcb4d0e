"""Frame k is the k-th frame of a straight decode, whatever the container and codec."""

import csv
import random
import struct
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import av
import numpy as np
import pytest

from nlnet.data.video import count_frames, memo, open_video, read_frames
from nlnet.data.video.stream import ANY_METADATA, Stream
from nlnet.errors import VideoError
from videos import decode_straight, read_numbers, remux, with_data, write_video

B_FRAMES = {"x264-params": "bframes=3:b-adapt=0:scenecut=0"}
OPEN_GOP = {"x264-params": "bframes=4:b-adapt=0:scenecut=0:open-gop=1"}
HEVC = {"x265-params": "log-level=none:pools=none:frame-threads=1:scenecut=0:b-adapt=0:bframes=4"}
FAST_VPX = {"cpu-used": "8", "deadline": "realtime"}
UNEVEN = [*range(30), *range(30, 120, 3)]

SEEKABLE = {
    "h264.mp4": {"options": B_FRAMES},
    "h264.mov": {"options": B_FRAMES},
    "h264.mkv": {"options": B_FRAMES},
    "no_b_frames.mp4": {"options": {"bf": "0"}},
    "no_b_frames.avi": {"options": {"bf": "0"}},
    "open_gop.mp4": {"options": OPEN_GOP},
    "open_gop.mkv": {"options": OPEN_GOP},
    "ten_bit.mp4": {"pix_fmt": "yuv420p10le"},
    "odd_size.mp4": {"pix_fmt": "yuv444p", "height": 47, "width": 61},
    "uneven.mp4": {"options": B_FRAMES, "times": UNEVEN},
    "uneven.mkv": {"options": B_FRAMES, "times": UNEVEN},
    "uneven.avi": {"codec": "mpeg4", "times": UNEVEN},
    "late.mp4": {"options": B_FRAMES, "times": range(300, 360)},
    "late.mkv": {"options": B_FRAMES, "times": range(300, 360)},
    "audio_first.mp4": {"audio_first": True},
    "audio_first.mkv": {"audio_first": True},
    "audio_first.avi": {"codec": "mpeg4", "audio_first": True},
    "fragmented.mp4": {"container_options": {"movflags": "frag_keyframe+empty_moov"}},
    "negative_offsets.mp4": {"container_options": {"movflags": "negative_cts_offsets"}},
    "live.mkv": {"container_options": {"live": "1"}},
    "hevc.mp4": {"codec": "libx265", "options": HEVC},
    "hevc.mkv": {"codec": "libx265", "options": HEVC},
    "vp8.webm": {"codec": "libvpx", "options": FAST_VPX},
    "vp9.webm": {"codec": "libvpx-vp9", "options": FAST_VPX},
    "av1.mp4": {"codec": "libsvtav1", "height": 64, "options": {"preset": "8"}},
    "mpeg4.mp4": {"codec": "mpeg4"},
    "mjpeg.avi": {"codec": "mjpeg", "pix_fmt": "yuvj420p"},
    "prores.mov": {"codec": "prores", "pix_fmt": "yuv422p10le"},
    "png.mov": {"codec": "png", "pix_fmt": "rgb24"},
}
STRAIGHT = {
    "h264.avi": {"options": OPEN_GOP},
    "mpeg4_b_frames.avi": {"codec": "mpeg4", "options": {"bf": "2"}},
    "gradual_refresh.mp4": {"options": {"x264-params": "intra-refresh=1"}},
    "mpeg1.mpg": {"codec": "mpeg1video"},
    "mpeg2.mpg": {"codec": "mpeg2video", "options": {"bf": "2"}, "audio_first": True},
    "mpeg2.ts": {"codec": "mpeg2video", "options": {"bf": "2"}},
    "mpeg2.mxf": {"codec": "mpeg2video"},
    "h264.ts": {"options": OPEN_GOP, "audio_first": True},
    "h264.flv": {},
    "wmv2.wmv": {"codec": "wmv2"},
    "raw.h264": {"options": B_FRAMES},
    "raw.hevc": {"codec": "libx265", "options": HEVC},
    "raw.m2v": {"codec": "mpeg2video"},
    "raw.mjpeg": {"codec": "mjpeg", "pix_fmt": "yuvj420p"},
    "raw.y4m": {"codec": "rawvideo"},
    "vp8.ivf": {"codec": "libvpx", "options": FAST_VPX},
}


@pytest.fixture
def no_straight_decode(monkeypatch):
    monkeypatch.setattr(Stream, "decode_straight", lambda _: pytest.fail("decoded from the start"))


def check_reads(path, numbers):
    """The video shows exactly these numbers: whole, around a keyframe, and in random clips."""
    assert count_frames(path) == len(numbers)
    everything = read_frames(path, range(len(numbers))).numpy()
    assert read_numbers(everything) == list(numbers)
    rng = random.Random(0)
    clips = [[index % len(numbers)] for index in (0, -1, *range(20, 26))]
    clips += [rng.choices(range(len(numbers)), k=rng.randint(1, 6)) for _ in range(8)]
    for clip in clips:
        assert np.array_equal(read_frames(path, clip).numpy(), everything[clip]), clip


@pytest.mark.parametrize("name", SEEKABLE)
def test_ordinary_files_are_counted_and_read_by_seeking(tmp_path, name, no_straight_decode):
    # Under root, SVT-AV1 gives its caller's thread real-time priority, which starves other tests.
    with ThreadPoolExecutor() as pool:
        path = pool.submit(write_video, tmp_path / name, **SEEKABLE[name]).result()
    check_reads(path, range(60))


@pytest.mark.parametrize("name", STRAIGHT)
def test_files_that_cannot_be_seeked(tmp_path, name):
    check_reads(write_video(tmp_path / name, **STRAIGHT[name]), range(60))


@pytest.mark.parametrize("options", [B_FRAMES, OPEN_GOP])
@pytest.mark.parametrize(("start", "length"), [(5, 90), (22, 81), (49, 3)])
def test_an_edit_list_trims_both_ends(tmp_path, options, start, length, no_straight_decode):
    path = write_video(tmp_path / "a.mp4", 130, options=options)
    data = bytearray(path.read_bytes())
    edit = data.rindex(b"elst") + 12  # Its length in milliseconds, then its start in ticks.
    _, delay = struct.unpack_from(">II", data, edit)
    struct.pack_into(">II", data, edit, length * 1000 // 30, delay + start * 512)
    path.write_bytes(data)
    check_reads(path, range(start, start + length))
    with open_video(path) as video:
        assert video.fps == pytest.approx(30)


def test_an_edit_list_cuts_out_the_middle(tmp_path):
    path = write_video(tmp_path / "a.mp4", 130, options={"bf": "0"})
    data = bytearray(path.read_bytes())
    for box in (b"moov", b"trak", b"edts", b"elst"):  # Each grows by one edit.
        size = data.rindex(box) - 4
        struct.pack_into(">I", data, size, struct.unpack_from(">I", data, size)[0] + 12)
    count = data.rindex(b"elst") + 8
    data[count : count + 16] = struct.pack(">7I", 2, 1500, 0, 1 << 16, 1500, 80 * 512, 1 << 16)
    path.write_bytes(data)
    check_reads(path, [*range(45), *range(80, 125)])


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".ts"])
@pytest.mark.parametrize("past_keyframe", [0, 6])
def test_a_video_cut_inside_an_open_gop_starts_at_its_keyframe(tmp_path, suffix, past_keyframe):
    def cut(packets):
        second_keyframe = [n for n, packet in enumerate(packets) if packet.is_keyframe][1]
        return packets[second_keyframe + past_keyframe :]

    options = {"x264-params": OPEN_GOP["x264-params"] + ":repeat-headers=1"}
    path = remux(write_video(tmp_path / "a.mp4", options=options), tmp_path / f"b{suffix}", cut)
    check_reads(path, range(24 if past_keyframe else 12, 60))


@pytest.mark.parametrize("suffix", [".mp4", ".mkv"])
def test_timestamps_that_ignore_the_reordering(tmp_path, suffix):
    def in_decoding_order(packets):
        for number, packet in enumerate(packets):
            packet.pts = packet.dts = number * packet.duration
        return packets

    source = write_video(tmp_path / "a.mp4", options=OPEN_GOP)
    check_reads(remux(source, tmp_path / f"b{suffix}", in_decoding_order), range(60))


def join(tmp_path, options, cut, overlap, nudge, suffix=".mp4", codec="libx264"):
    """Two pieces, the second without its first `cut` packets and `overlap` frames too early."""
    first = write_video(tmp_path / "a.mp4", 36, codec=codec, options=options)
    second = write_video(tmp_path / "b.mp4", 36, first=36, codec=codec, options=options)

    def append(packets):
        with av.open(second) as container:
            more = [packet for packet in container.demux(video=0) if packet.size][cut:]
        shift = packets[-1].dts - more[0].dts + (1 - overlap) * 512
        for packet in more:  # FFmpeg keeps decoding times increasing like this, with a nudge of 1.
            packet.dts = max(packet.dts + shift, packets[-1].dts + nudge)
            packet.pts = max(packet.pts + shift, packet.dts)
            packets.append(packet)
        return packets

    return remux(first, tmp_path / f"joined{suffix}", append)


def test_a_join_with_repeated_timestamps(tmp_path):
    path = join(tmp_path, B_FRAMES, cut=0, overlap=3, nudge=2)
    assert [read_numbers(read_frames(path, [k]))[0] for k in range(30, 42)] == [*range(30, 42)]


def test_an_overlapping_join_of_open_gops_is_decoded_in_full(tmp_path):
    path = join(tmp_path, OPEN_GOP, cut=15, overlap=3, nudge=1)
    numbers = read_numbers(decode_straight(path))
    assert count_frames(path) == len(numbers) < 72 - 15
    assert read_numbers(read_frames(path, [len(numbers) - 1])) == numbers[-1:]


@pytest.mark.parametrize("suffix", [".mp4", ".mkv"])
@pytest.mark.parametrize(("codec", "options"), [("libx264", OPEN_GOP), ("libx265", HEVC)])
def test_a_seamless_join_of_open_gops_is_read_as_it_decodes(tmp_path, suffix, codec, options):
    path = join(tmp_path, options, cut=23, overlap=0, nudge=1, suffix=suffix, codec=codec)
    straight = decode_straight(path)
    assert count_frames(path) == len(straight) < 72 - 23
    for index in (30, len(straight) - 1):
        assert np.array_equal(read_frames(path, [index])[0], straight[index])


def test_frames_lost_between_keyframes_show_in_a_full_read(tmp_path):
    path = join(tmp_path, OPEN_GOP, cut=15, overlap=0, nudge=1)
    with pytest.raises(VideoError):
        read_frames(path, range(count_frames(path)))


def test_dv_and_a_raw_stream_have_their_own_rate(tmp_path):
    dv = {"codec": "dvvideo", "height": 576, "width": 720, "fps": 25}
    for name, options in {"a.dv": dv, "a.h264": {"fps": 50}}.items():
        with open_video(write_video(tmp_path / name, 3, **options)) as video:
            assert (video.fps, read_numbers(video.read([2]))) == (options["fps"], [2])


def test_every_frame_flagged_as_a_keyframe(tmp_path):
    path = write_video(tmp_path / "a.mp4", options=B_FRAMES)
    path.write_bytes(path.read_bytes().replace(b"stss", b"free"))
    check_reads(path, range(60))


def test_packed_b_frames_are_counted_without_decoding(tmp_path, monkeypatch):
    def pack(packets):
        picture, uncoded = b"\0\0\1\xb6", b"\0\0\1\xb6\x50\x4f"
        data = [bytes(packet) for packet in packets]
        data[0] = data[0].replace(picture, b"\0\0\1\xb2DivX503b1393p" + picture)
        for n in range(1, len(data)):
            if data[n][4] >> 6 == 2:
                data[n - 1 : n + 1] = data[n - 1] + data[n], uncoded
        data.insert(1, b"\x7f")
        packed = [with_data(packets[0], chunk) for chunk in data]
        for number, packet in enumerate(packed):
            packet.pts = packet.dts = number
        return packed

    source = write_video(tmp_path / "a.avi", codec="mpeg4", options={"bf": "1"})
    path = remux(source, tmp_path / "b.avi", pack)
    check_reads(path, range(60))
    monkeypatch.delattr(Stream, "decode_straight")
    assert count_frames(path) == 60


def test_hidden_vp8_frames_are_not_counted(tmp_path, no_straight_decode):
    def hide(packets):
        for n in (7, 30):
            data = bytes(packets[n])
            packets[n] = with_data(packets[n], bytes([data[0] & ~0x10]) + data[1:])
        return packets

    source = write_video(tmp_path / "a.webm", codec="libvpx", options=FAST_VPX)
    path = remux(source, tmp_path / "b.webm", hide)
    check_reads(path, [n for n in range(60) if n not in (7, 30)])


@pytest.mark.parametrize("suffix", [".ts", ".mp4", ".mkv"])
def test_frames_after_a_size_change_keep_the_first_size(tmp_path, suffix):
    small = write_video(tmp_path / "a.ts", 30, times=range(10, 40))
    large = write_video(tmp_path / "b.ts", first=30, times=range(40, 70), height=96, width=160)
    joined = tmp_path / "joined.ts"
    joined.write_bytes(small.read_bytes() + large.read_bytes())
    path = remux(joined, tmp_path / f"c{suffix}")
    check_reads(path, range(60))
    assert read_frames(path, [59]).shape == (1, 48, 64, 3)


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".avi", ".ts"])
def test_fps_is_the_average_over_the_video(tmp_path, suffix):
    codec = "mpeg4" if suffix == ".avi" else "libx264"
    with open_video(write_video(tmp_path / f"a{suffix}", codec=codec, times=UNEVEN)) as video:
        assert video.fps == pytest.approx(59 / (117 / 30), rel=1e-3)


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".flv"])
@pytest.mark.parametrize(("frames", "pause_at"), [(60, 59), (60, 20), (400, 222)])
def test_fps_ignores_a_rare_pause(tmp_path, suffix, frames, pause_at):
    times = [number + 600 * (number >= pause_at) for number in range(frames)]
    path = write_video(tmp_path / f"a{suffix}", times=times, height=16, width=16)
    with open_video(path) as video:
        assert video.fps == pytest.approx(30, rel=0.01)


def test_fps_ignores_a_jump_in_a_transport_stream(tmp_path):
    path = write_video(tmp_path / "a.ts", fps=25)
    path.write_bytes(path.read_bytes() * 2)
    with open_video(path) as video:
        assert (video.frames, video.fps) == (120, pytest.approx(25))


def test_a_single_frame(tmp_path):
    with open_video(write_video(tmp_path / "a.mp4", 1, first=9, fps=10)) as video:
        assert (video.frames, video.fps, read_numbers(video.read([0]))) == (1, 10, [9])


@pytest.mark.parametrize(("suffix", "openings"), [(".mp4", 0), (".mkv", 1)])
def test_a_long_file_is_read_only_near_the_clip(tmp_path, monkeypatch, suffix, openings):
    times = [*range(750), *range(750, 2250, 2)]
    path = write_video(tmp_path / f"a{suffix}", times=times, height=16, width=16, options=OPEN_GOP)
    for _ in range(openings):
        count_frames(path)
    packets, seen = Stream.packets, []
    monkeypatch.setattr(Stream, "packets", lambda s: (seen.append(p) or p for p in packets(s)))
    assert read_numbers(read_frames(path, [700, 708, 1400])) == [700, 708, 1400]
    assert len(seen) < 200
    assert count_frames(write_video(path, 5)) == 5  # A changed file is opened afresh.


def test_what_is_remembered_of_long_videos_is_bounded(tmp_path, monkeypatch):
    monkeypatch.setattr(memo, "MAX_BYTES", 250)
    built = []

    def build():
        built.append(name)
        return SimpleNamespace(frames=memo.MIN_FRAMES, nbytes=100)

    for name in "abacab":
        (tmp_path / name).mkdir(exist_ok=True)
        memo.remember(str(tmp_path / name), build)
    assert built == list("abcb")


@pytest.mark.slow
def test_real_files_match_their_list_and_a_straight_decode(shared):
    folder = shared / "data" / "awkward"
    rows = list(csv.DictReader((folder / "expected.csv").read_text().splitlines()))
    assert len(rows) == len(list(folder.iterdir())) - 1
    rng = random.Random(0)
    for row in rows:
        path = folder / row["file"]
        frames, height, width = (int(row[key]) for key in ("frames", "height", "width"))
        with open_video(path) as video:
            assert (video.frames, video.height, video.width) == (frames, height, width), path
        with av.open(path, **ANY_METADATA) as container:
            turns = next(container.decode(container.streams.best("video"))).rotation // 90
        straight = decode_straight(path)
        for clip in ([frames - 1, 0], *(rng.choices(range(frames), k=k) for k in (1, 3, 8))):
            expected = np.stack([np.rot90(straight[index], turns) for index in clip])
            assert np.array_equal(read_frames(path, clip).numpy(), expected), (path, clip)
