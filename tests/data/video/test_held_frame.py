"""A recording may show its last frame for long, which only that frame's duration tells."""

from fractions import Fraction

import av
import pytest

from nlnet.data.clips import read_windows, video_seconds
from nlnet.data.prepare.encode import encode_video
from nlnet.data.video import open_video
from nlnet.preprocessing import Preprocessing
from videos import draw_number, read_numbers, remux

STEADY = list(range(0, 2000, 100))
PAUSED = [0, *range(3000, 4000, 100), 7000, 7100, 7200]
FILES = [
    ("a.mp4", "libx264", {"bf": "0"}),
    ("a.mp4", "libx264", {"x264-params": "bframes=3:b-adapt=0:scenecut=0"}),
    ("a.mov", "mpeg4", {}),
    ("a.mkv", "libx264", {"x264-params": "bframes=3:b-adapt=0:scenecut=0"}),
    ("a.mkv", "mpeg2video", {}),
    ("a.webm", "libvpx", {}),
    ("a.gif", "gif", {}),
]


def write_recording(path, codec, options, starts, end, container_options=None):
    """Times are in milliseconds."""
    ends = dict(zip(starts, [*starts[1:], end], strict=True))
    if codec == "gif":
        container_options = {"final_delay": str((end - starts[-1]) // 10)}
    with av.open(path, "w", container_options=container_options or {}) as container:
        stream = container.add_stream(codec, 10, options)
        stream.height, stream.width = 48, 64
        stream.pix_fmt = "rgb8" if codec == "gif" else "yuv420p"
        stream.codec_context.time_base = Fraction(1, 10 if codec == "mpeg2video" else 1000)
        packets = []
        for number, start in enumerate(starts):
            frame = av.VideoFrame.from_ndarray(draw_number(number))
            frame.pts, frame.time_base = start, Fraction(1, 1000)
            packets += stream.encode(frame)
        packets += stream.encode()
        for packet in packets:
            start = round(1000 * packet.pts * packet.time_base)
            duration = ends[start] - start
            if packet is packets[-1] and path.suffix == ".mp4":
                duration = end - starts[-1]  # its track ends with the packet that is decoded last
            packet.duration = round(duration / 1000 / packet.time_base)
            container.mux(packet)
    return path


@pytest.mark.parametrize("starts", [STEADY, PAUSED], ids=["steady", "paused"])
@pytest.mark.parametrize(("name", "codec", "options"), FILES)
def test_a_video_and_its_prepared_copy_last_until_the_last_frame_ends(
    tmp_path, name, codec, options, starts
):
    path = write_recording(tmp_path / name, codec, options, starts, end=12_000)
    encode_video(str(path), tmp_path / "copy.mp4", 32)
    for each in (path, tmp_path / "copy.mp4"):
        with open_video(each) as video:
            assert (1000 * video.times).tolist() == pytest.approx([*starts, 12_000])


@pytest.mark.parametrize(("name", "codec", "options"), FILES)
def test_a_last_frame_that_is_only_padded_changes_nothing(tmp_path, name, codec, options):
    with open_video(write_recording(tmp_path / name, codec, options, STEADY, end=2300)) as video:
        assert (video.frames, video.fps, video.times) == (20, 10, None)


@pytest.mark.parametrize("flags", [{}, {"movflags": "frag_keyframe+empty_moov"}])
def test_an_earlier_pause_is_not_taken_for_a_hold(tmp_path, flags):
    path = write_recording(tmp_path / "a.mp4", *FILES[1][1:], PAUSED, 7300, flags)
    assert video_seconds(path, 30) < 7.8


def test_a_late_start_or_a_trimmed_one_is_not_taken_for_a_hold(tmp_path):
    source = write_recording(tmp_path / "a.mp4", *FILES[0][1:], STEADY, end=2000)
    for shift, seconds in [(3, 2), (-1, 1)]:

        def move(packets, shift=shift):
            for packet in packets:
                packet.pts = packet.dts = packet.pts + round(shift / packet.time_base)
            return packets

        assert video_seconds(remux(source, tmp_path / f"{shift}.mp4", move), 30) == seconds


def test_windows_in_the_hold_show_the_last_frame(tmp_path):
    path = write_recording(tmp_path / "a.mp4", *FILES[0][1:], STEADY, end=6000)
    clip = Preprocessing(frames=2, stride=1, fps=10, test_size=48, test_clips=1, test_crops=1)
    windows = list(read_windows(path, clip, 30, every=2))
    assert [(start, end) for start, end, _ in windows] == [(0, 2), (2, 4), (4, 6)]
    assert read_numbers(windows[-1][2].frames) == [19]
