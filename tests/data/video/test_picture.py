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


def encode_hdr(nits, transfer):
    """The signal for BT.2020 light, by the formulas of ITU-R BT.2100."""
    if transfer == "smpte2084":
        power = (nits / 10_000) ** 0.1593017578125
        return ((0.8359375 + 18.8515625 * power) / (1 + 18.6875 * power)) ** 78.84375
    scene = nits / 1000 / (nits @ [0.2627, 0.678, 0.0593] / 1000)[:, None] ** (0.2 / 1.2)
    bright = 0.17883277 * np.log(np.maximum(12 * scene - 0.28466892, 1e-9)) + 0.55991073
    return np.where(scene < 1 / 12, np.sqrt(3 * scene), bright)


@pytest.mark.parametrize("transfer", ["smpte2084", "arib-std-b67"])
def test_hdr_shows_the_colours_of_its_ordinary_original(tmp_path, transfer):
    greys = [[level] * 3 for level in (16, 64, 128, 192, 255, 320, 490)]
    colours = np.array([[200, 60, 90], [60, 180, 70], [200, 150, 120], *greys])
    to_bt2020 = [[0.6274, 0.0691, 0.0164], [0.3293, 0.9195, 0.088], [0.0433, 0.0114, 0.8956]]
    signal = encode_hdr(203 * (colours / 255) ** 2.4 @ to_bt2020, transfer)
    luma = signal @ [0.2627, 0.678, 0.0593]
    chroma = [(signal[:, 2] - luma) / 1.8814, (signal[:, 0] - luma) / 1.4746]
    levels = np.array([64 + 876 * luma, *(512 + 896 * np.array(chroma))]).round().astype(np.uint16)
    frame = av.VideoFrame(320, 32, "yuv420p10le")
    for plane, row in zip(frame.planes, levels, strict=True):
        rows = np.frombuffer(plane, np.uint16).reshape(plane.height, -1)
        rows[:, : plane.width] = row.repeat(plane.width // 10)
    options = {"qp": "0", "colorspace": "bt2020nc", "color_primaries": "bt2020"}
    with av.open(tmp_path / "a.mp4", "w") as container:
        stream = container.add_stream("libx264", options=options | {"color_trc": transfer})
        stream.height, stream.width, stream.pix_fmt = 32, 320, "yuv420p10le"
        container.mux(stream.encode(frame) + stream.encode())

    shown = read_frames(tmp_path / "a.mp4", [0])[0, 16, 16::32].numpy()
    errors = abs(shown[:7] - colours[:7])
    assert errors.mean() < 3
    assert errors.max() < 10  # in the weakest channel of a strong colour
    white, brighter, peak = shown[7:, 1]
    assert 235 < white < brighter < peak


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
