"""A prepared video shows what its original shows, at the same times."""

from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image

from nlnet.data.prepare.encode import encode_video, scale_frames
from nlnet.data.video import VIDEO_SUFFIXES, open_video, read_frames
from nlnet.errors import VideoError
from videos import decode_straight, draw_number, read_numbers, remux, write_video


def prepared(path, size=32):
    encode_video(str(path), copy := path.with_name("copy"), size)
    return copy


def assert_same_times(original, copy):
    with open_video(original) as old, open_video(copy) as new:
        assert (new.frames, new.fps) == (old.frames, pytest.approx(old.fps, rel=1e-9))
        assert (new.times is None) == (old.times is None)
        assert old.times is None or np.array_equal(new.times, old.times)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.mp4", {"frames": 1}),
        ("a.mp4", {"frames": 2}),
        ("a.mp4", {"fps": Fraction(30000, 1001)}),
        ("a.mp4", {"fps": Fraction(1, 60), "frames": 9}),
        ("a.mp4", {"fps": 2000, "frames": 19}),
        ("a.mp4", {"times": [*range(7, 30), *range(30, 90, 3), 900, 901]}),
        ("a.mkv", {}),  # whose clock rounds 1/30 s to milliseconds
        ("a.mkv", {"times": [*range(20), *range(20, 80, 3)]}),
        ("a.avi", {"codec": "mpeg4", "options": {"bf": "2"}}),
        ("a.ts", {"times": [*range(20), *range(20, 80, 3)]}),
        ("a.h264", {}),
        ("a.gif", {"codec": "gif", "pix_fmt": "rgb8", "fps": 10}),
    ],
)
def test_frames_and_times_are_kept(tmp_path, name, options):
    copy = prepared(original := write_video(tmp_path / name, **options))
    assert_same_times(original, copy)
    numbers = read_numbers(decode_straight(copy))
    assert numbers == list(range(len(decode_straight(original))))
    assert read_numbers(read_frames(copy, numbers[::-7])) == numbers[::-7]


def test_frames_at_one_time_are_kept(tmp_path):
    def repeat_times(packets):
        for packet in packets[10:14]:
            packet.pts = packet.dts = packets[10].pts
        return packets

    steady = write_video(tmp_path / "steady.mkv", 30, options={"bf": "0"})
    copy = prepared(original := remux(steady, tmp_path / "a.mkv", repeat_times))
    assert_same_times(original, copy)
    assert read_numbers(read_frames(copy, range(30))) == list(range(30))


def test_keyframes_are_close_and_the_originals_are_not_kept(tmp_path):
    with av.open(str(prepared(write_video(tmp_path / "a.mp4")))) as container:
        keys = [n for n, frame in enumerate(container.decode(video=0)) if frame.key_frame]
    assert keys == [0, 25, 50]


@pytest.mark.parametrize(
    ("stored", "pixel_aspect", "degrees", "mirror", "size", "shown"),
    [
        ((48, 64), 1, 0, False, 32, (32, 42)),
        ((48, 64), 1, 0, False, 256, (48, 64)),
        ((33, 45), 1, 0, False, 256, (33, 45)),
        ((33, 45), 1, 270, False, 256, (45, 33)),
        ((48, 64), 1, 90, False, 32, (42, 32)),
        ((48, 64), 1, 180, True, 32, (32, 42)),
        ((48, 64), 2, 90, True, 256, (128, 48)),
        ((256, 340), Fraction(4, 3), 0, False, 256, (256, 340)),
    ],
)
def test_the_picture_is_upright(tmp_path, stored, pixel_aspect, degrees, mirror, size, shown):
    def configure(_, stream):
        stream.codec_context.sample_aspect_ratio = Fraction(pixel_aspect)
        stream.set_display_rotation(degrees, hflip=mirror)

    shape = {"height": stored[0], "width": stored[1], "pix_fmt": "yuv444p"}
    original = write_video(tmp_path / "a.mp4", 1, first=0x1237, configure=configure, **shape)
    (frame,) = decode_straight(copy := prepared(original, size))
    assert frame.shape == (*shown, 3)
    assert np.array_equal(read_frames(copy, [0])[0], frame)  # Nothing is left to turn or stretch.
    upright = frame[:, ::-1] if mirror else frame
    assert read_numbers([np.rot90(upright, -degrees // 90)]) == [0x1237]


def test_hdr_is_turned_once(tmp_path):
    def turn(_, stream):
        stream.set_display_rotation(90)

    hdr = {"colorspace": "bt2020nc", "color_trc": "arib-std-b67"}
    original = write_video(tmp_path / "a.mov", 1, first=0x1237, options=hdr, configure=turn)
    (frame,) = decode_straight(prepared(original))
    assert (frame.shape, read_numbers([np.rot90(frame, -1)])) == ((42, 32, 3), [0x1237])


def test_a_change_of_size_keeps_every_frame(tmp_path):
    parts = [write_video(tmp_path / f"{h}.h264", 3, first=h, height=h) for h in (48, 96)]
    (joined := tmp_path / "a.h264").write_bytes(b"".join(part.read_bytes() for part in parts))
    assert read_numbers(decode_straight(prepared(joined))) == [48, 49, 50, 96, 97, 98]


def test_a_copy_is_read_under_any_suffix(tmp_path):
    copy = prepared(write_video(tmp_path / "a.mp4", 3))
    for suffix in VIDEO_SUFFIXES:
        copy = copy.rename(copy.with_suffix(suffix))
        assert read_numbers(read_frames(copy, [2])) == [2], suffix


def write_colour(path, pix_fmt, codec="libx264", **tags):
    pixels = np.full((64, 64, 3), (200, 50, 90), np.uint8)
    with av.open(path, "w") as container:
        stream = container.add_stream(codec, options=tags)
        encoder = stream.codec_context
        encoder.height, encoder.width, encoder.pix_fmt = 64, 64, pix_fmt
        container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels)) + stream.encode())
    return path


@pytest.mark.parametrize("size", [32, 64])
@pytest.mark.parametrize(
    ("pix_fmt", "options"),
    [
        ("yuv420p", {}),
        ("yuv420p", {"colorspace": "bt709"}),
        ("yuv420p", {"colorspace": "bt709", "color_range": "pc"}),
        ("yuv422p10le", {"colorspace": "bt2020nc", "color_range": "pc"}),
        ("yuv420p10le", {"colorspace": "bt2020nc", "color_trc": "smpte2084"}),
        ("yuv420p10le", {"colorspace": "bt2020nc", "color_trc": "arib-std-b67"}),
        ("yuvj422p", {"codec": "mjpeg"}),
        ("rgb24", {"codec": "png"}),
        ("gray", {"codec": "png"}),
    ],
)
def test_colours_are_kept(tmp_path, pix_fmt, options, size):
    original = write_colour(tmp_path / "a.mov", pix_fmt, **options)
    (frame,) = decode_straight(prepared(original, size))
    assert abs(frame.astype(int) - read_frames(original, [0])[0, 0, 0].numpy()).max() <= 4


def test_colours_that_the_reader_refuses_are_refused(tmp_path):
    with pytest.raises(VideoError, match="YCgCo"):
        prepared(write_colour(tmp_path / "a.mp4", "yuv420p", colorspace="ycgco"), 64)


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif", "bmp"])
def test_frames_stay_images(tmp_path, suffix):
    (source := tmp_path / "a").mkdir()
    for number in range(11):
        Image.fromarray(draw_number(number)).save(source / f"img{number}.{suffix}")
    scale_frames(str(source), tmp_path / "small", 32)
    frames = read_frames(tmp_path / "small", range(11))
    assert (frames.shape[1:3], read_numbers(frames)) == ((32, 42), list(range(11)))
    scale_frames(str(source), tmp_path / "same", 48)
    assert all(
        (tmp_path / "same" / p.name).read_bytes() == p.read_bytes() for p in source.iterdir()
    )


def test_awkward_videos(shared, tmp_path):
    for original in (shared / "data/awkward").iterdir():
        if original.suffix != ".csv" and original.stat().st_size < 120_000:
            encode_video(str(original), tmp_path / "copy", 256)
            assert_same_times(original, tmp_path / "copy")
            old, new = (read_frames(p, [2]).float() for p in (original, tmp_path / "copy"))
            assert (old.mean((0, 1, 2)) - new.mean((0, 1, 2))).abs().max() < 2, original


@pytest.mark.parametrize(
    ("kind", "value", "name"),
    [
        ("<u2", 29_001, "1.png"),
        (">u2", 29_001, "1.tif"),
        ("<i4", -70_001, "1.tif"),
        ("<f4", 36.625, "1.tiff"),
    ],
)
def test_deep_frames_keep_their_values(tmp_path, kind, value, name):
    (source := tmp_path / "a").mkdir()
    pixels = np.full((48, 64), value, kind)
    pixels[:, 32:] += 100
    Image.fromarray(pixels).save(source / name)
    scale_frames(str(source), tmp_path / "small", 24)
    with Image.open(tmp_path / "small" / name) as image:
        small = np.asarray(image)
    assert small.shape == (24, 32)
    assert (small[:, :15] == value).all()
    assert (small[:, 17:] == value + 100).all()


@pytest.mark.parametrize(("codec", "pix_fmt"), [("png", "rgb48be"), ("tiff", "rgb48le")])
def test_deep_colour_keeps_its_values(tmp_path, codec, pix_fmt):
    (source := tmp_path / "a").mkdir()
    pixels = np.full((48, 64, 3), (3001, 3050, 3203), np.uint16)
    encoder = av.CodecContext.create(codec, "w")
    encoder.width, encoder.height, encoder.pix_fmt = 64, 48, pix_fmt
    (packet,) = encoder.encode(av.VideoFrame.from_ndarray(pixels, pix_fmt)) + encoder.encode()
    (source / f"1.{codec}").write_bytes(bytes(packet))
    scale_frames(str(source), tmp_path / "small", 24)
    (frame,) = read_frames(tmp_path / "small", [0], levels=(3000, 3256)).numpy()
    assert np.array_equal(frame, np.full((24, 32, 3), (1, 50, 203)))
