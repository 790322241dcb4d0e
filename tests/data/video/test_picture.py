"""Frames come out as a player shows them."""

from fractions import Fraction

import av
import numpy as np
import pytest
from av.stream import Disposition

from nlnet.data.video import open_video, read_frames
from videos import draw_number, read_numbers, write_video


@pytest.mark.parametrize("mirror", [False, True])
@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
def test_rotation_and_mirror(tmp_path, degrees, mirror):
    def turn(_, stream):
        stream.set_display_rotation(degrees, hflip=mirror)

    path = write_video(tmp_path / "a.mov", 2, first=3, codec="png", pix_fmt="rgb24", configure=turn)
    expected = np.rot90(draw_number(4), degrees // 90)
    expected = expected[:, ::-1] if mirror else expected
    with open_video(path) as video:
        assert (video.height, video.width, 3) == expected.shape
        assert np.array_equal(next(video.read([1])), expected)


@pytest.mark.parametrize(
    ("stored", "pixel_aspect", "degrees", "shown"),
    [
        ((48, 64), Fraction(2), 0, (48, 128)),
        ((48, 72), Fraction(8, 9), 0, (48, 64)),
        ((48, 64), Fraction(2), 90, (128, 48)),
        ((112, 200), Fraction(224, 225), 0, (112, 200)),  # Left by rounding a size.
        ((256, 340), Fraction(1024, 765), 0, (256, 340)),  # Kinetics, squeezed on purpose.
    ],
)
def test_pixels_are_made_square(tmp_path, stored, pixel_aspect, degrees, shown):
    def stretch(_, stream):
        stream.codec_context.sample_aspect_ratio = pixel_aspect
        stream.set_display_rotation(degrees)

    height, width = stored
    path = write_video(tmp_path / "a.mp4", 6, height=height, width=width, configure=stretch)
    (frame,) = read_frames(path, [5]).numpy()
    assert frame.shape == (*shown, 3)
    assert read_numbers([np.rot90(frame, -degrees // 90)]) == [5]


@pytest.mark.parametrize("bits", [8, 10])
@pytest.mark.parametrize("full_range", [False, True])
@pytest.mark.parametrize(
    ("matrix", "k_red", "k_blue"),
    [("smpte170m", 0.299, 0.114), ("bt709", 0.2126, 0.0722), ("bt2020nc", 0.2627, 0.0593)],
)
def test_colours_follow_the_standards(tmp_path, matrix, k_red, k_blue, full_range, bits):
    red, green, blue = colour = np.array([220, 40, 90]) / 255
    luma = k_red * red + (1 - k_red - k_blue) * green + k_blue * blue
    chroma = np.array([(blue - luma) / (2 - 2 * k_blue), (red - luma) / (2 - 2 * k_red)])
    black, luma_span, chroma_span = (0, 255, 255) if full_range else (16, 219, 224)
    levels = [black + luma_span * luma, *(128 + chroma_span * chroma)]

    pix_fmt, dtype = ("yuv420p", np.uint8) if bits == 8 else ("yuv420p10le", np.uint16)
    frame = av.VideoFrame(64, 64, pix_fmt)
    for plane, level in zip(frame.planes, levels, strict=True):
        np.frombuffer(plane, dtype)[:] = round(level * 2 ** (bits - 8))
    options = {"qp": "0", "colorspace": matrix, "color_range": "pc" if full_range else "tv"}
    with av.open(tmp_path / "a.mp4", "w") as container:
        stream = container.add_stream("libx264", options=options)
        encoder = stream.codec_context
        encoder.height, encoder.width, encoder.pix_fmt = 64, 64, pix_fmt
        container.mux(stream.encode(frame) + stream.encode())

    assert np.abs(read_frames(tmp_path / "a.mp4", [0]).numpy() - 255 * colour).max() <= 3


def write_streams(path, streams):
    """Each stream is (codec, pixel format, side, disposition), and shows its own position."""
    with av.open(path, "w") as container:
        for codec, pix_fmt, side, disposition in streams:
            stream = container.add_stream(codec)
            encoder = stream.codec_context
            encoder.height, encoder.width, encoder.pix_fmt = side, side, pix_fmt
            stream.disposition = disposition.value
        for stream in container.streams:
            picture = draw_number(
                stream.index, stream.codec_context.height, stream.codec_context.width
            )
            container.mux(stream.encode(av.VideoFrame.from_ndarray(picture)) + stream.encode())
    return path


@pytest.mark.parametrize("suffix", [".mp4", ".mkv"])
def test_the_default_stream_is_read(tmp_path, suffix):
    streams = [
        ("mpeg4", "yuv420p", 128, Disposition(0)),
        ("mpeg4", "yuv420p", 64, Disposition.default),
    ]
    assert read_numbers(read_frames(write_streams(tmp_path / f"a{suffix}", streams), [0])) == [1]


def test_cover_art_is_not_the_video(tmp_path):
    streams = [
        ("png", "rgb24", 128, Disposition.attached_pic),
        ("mpeg4", "yuv420p", 64, Disposition(0)),
    ]
    assert read_numbers(read_frames(write_streams(tmp_path / "a.mp4", streams), [0])) == [1]
