import base64
import hashlib
import os
import uuid

import av
import numpy as np
import pytest
from PIL import Image

from nlnet.data.video import count_frames, open_video, read_frames
from nlnet.data.video.folder import list_frames
from nlnet.errors import VideoError
from nlnet.spawning import FORKS, worker_context
from systems import needs_fifo, needs_links
from videos import draw_number, read_numbers


def write_images(folder, name, count=12):
    for number in range(count):
        Image.fromarray(draw_number(number)).save(folder / name.format(number))


@pytest.mark.parametrize("name", ["{}.png", "img_{:05d}.JPG", "v2_frame{}.bmp", "{}.webp"])
def test_images_are_frames_in_number_order(tmp_path, name):
    write_images(tmp_path, name)
    for stray in ("._1.png", ".DS_Store", "notes1.txt", "cover.jpg"):
        (tmp_path / stray).write_text("not a frame")
    with open_video(tmp_path) as video:
        assert (video.frames, video.fps, video.height, video.width) == (12, None, 48, 64)
    assert read_numbers(read_frames(tmp_path, [11, 2, 10, 2])) == [11, 2, 10, 2]


def test_every_image_becomes_upright_rgb_of_the_first_size(tmp_path):
    Image.fromarray(draw_number(0)).convert("RGBA").save(tmp_path / "0.png")
    Image.fromarray(draw_number(1, 100, 90)).convert("L").save(tmp_path / "1.png")
    Image.fromarray(draw_number(2)[..., 0].astype(np.uint16) << 8).save(tmp_path / "2.png")
    exif = Image.Exif()
    exif[0x0112] = 6  # Turn clockwise to show.
    Image.fromarray(np.rot90(draw_number(3))).save(tmp_path / "3.jpg", exif=exif)
    clip = read_frames(tmp_path, range(4))
    assert clip.shape == (4, 48, 64, 3)
    assert read_numbers(clip) == [0, 1, 2, 3]


def test_a_folder_without_frames(tmp_path):
    with pytest.raises(VideoError, match="no numbered images"):
        count_frames(tmp_path)


@pytest.mark.parametrize(
    "name",
    [
        lambda n: f"{1700000000.0123456 + n / 29.97}.png",
        lambda n: f"t={n / 4:g}s.png",
        lambda n: f"take1.{n}.png",
        lambda n: f"img_2024-01-31_12.{n // 5:02}.{n % 5 * 200:03}.png",
        lambda n: f"20240131_1200{n // 2:02}_{n % 2 * 500:03}.png",
        lambda n: f"12-{n // 2:02}-{n % 2 * 30:02}.png",
        lambda n: f"frame{n}_{n * 33}ms.png",
        lambda n: f"frame{n}_cam2.png",
        lambda n: f"frame_{n:04}_{1700000000 + n // 3}.png",
        lambda n: f"img{n}_label{n % 2}.png",
    ],
)
def test_names_with_decimals_or_several_numbers(tmp_path, name):
    for number in range(12):
        Image.fromarray(draw_number(number)).save(tmp_path / name(number))
    assert read_numbers(read_frames(tmp_path, range(12))) == list(range(12))


def test_two_cameras_named_by_bare_numbers(tmp_path):
    for camera in range(2):
        write_images(tmp_path, f"{{}}_{camera}.jpg", 6)
    with pytest.raises(VideoError, match=r"mixes series.*_0\.jpg and ._1\.jpg"):
        count_frames(tmp_path)


@pytest.mark.parametrize("flow", ["flow_x_ flow_y_", "x_ y_", "flow_u flow_v", "flow-"])
def test_optical_flow_beside_the_frames_is_ignored(tmp_path, flow):
    write_images(tmp_path, "img_{}.jpg", 3)
    for prefix in flow.split():
        write_images(tmp_path, prefix + "{}.jpg", 2)
    assert count_frames(tmp_path) == 3
    assert read_numbers(read_frames(tmp_path, range(3))) == [0, 1, 2]


@pytest.mark.parametrize(
    "names",
    [
        "depth_{}.jpg img_{}.jpg",
        "frame-{}.color.png frame-{}.depth.png",
        "{}.jpg {}.png",
        "cam1_{}.jpg cam2_{}.jpg",
        "{}_view_0.jpg {}_view_1.jpg",
        "x_{}.jpg y_{}.jpg",
    ],
)
def test_two_series_in_one_folder(tmp_path, names):
    for name in names.split():
        write_images(tmp_path, name, 3)
    examples = names.replace("{}", ".").replace(" ", " and ")
    with pytest.raises(VideoError, match=f"mixes series.*{examples}"):
        count_frames(tmp_path)


@pytest.mark.parametrize(
    ("kind", "black", "white", "suffix"),
    [
        (np.uint16, 7900, 8200, "png"),
        (np.uint16, 0, 65535, "tif"),
        (np.int32, -5000, 900_000, "tif"),
        (np.float32, 0, 1, "tif"),
        (np.float32, 20.5, 37.5, "tif"),
    ],
)
def test_deep_images_keep_their_picture_on_one_scale(tmp_path, kind, black, white, suffix):
    shares = np.linspace(0, 1, 512).reshape(2, 16, 16)  # a dark frame, then a bright one
    for number, share in enumerate(shares):
        values = (black + share * (white - black)).astype(kind)
        Image.fromarray(values).save(tmp_path / f"{number}.{suffix}")
    for number, share in enumerate(shares):
        assert abs(read_frames(tmp_path, [number])[0, ..., 1].numpy() - 255 * share).max() < 2


@pytest.mark.parametrize(("codec", "pix_fmt"), [("png", "rgb48be"), ("tiff", "rgb48le")])
def test_twelve_bit_colour_in_sixteen_bits(tmp_path, codec, pix_fmt):
    values = np.linspace(0, 4095, 768).reshape(16, 16, 3).astype(np.uint16)
    encoder = av.CodecContext.create(codec, "w")
    encoder.width, encoder.height, encoder.pix_fmt = 16, 16, pix_fmt
    (packet,) = encoder.encode(av.VideoFrame.from_ndarray(values, pix_fmt)) + encoder.encode()
    (tmp_path / f"1.{codec}").write_bytes(bytes(packet))
    assert abs(read_frames(tmp_path, [0])[0].numpy() - values / 16).max() < 2

    if FORKS:  # Training opens a few videos, and then forks the loader's workers.
        worker = worker_context().Process(target=count_frames, args=[tmp_path])
        worker.start()
        worker.join(30)
        worker.kill()
        assert worker.exitcode == 0


@pytest.mark.parametrize(
    "write_bad_image",
    [
        lambda path: path.touch(),
        lambda path: path.write_text("not an image"),
        lambda path: path.write_bytes(path.with_name("0.png").read_bytes()[:100]),
        pytest.param(lambda path: path.symlink_to("nowhere"), marks=needs_links),
        lambda path: Image.new("1", (20_000, 1)).save(path),
        pytest.param(lambda path: os.mkfifo(path), marks=needs_fifo),
    ],
    ids=["empty", "text", "truncated", "broken link", "too wide", "fifo"],
)
def test_a_bad_image_is_named(tmp_path, write_bad_image):
    write_images(tmp_path, "{}.png", 2)
    write_bad_image(tmp_path / "2.png")
    with pytest.raises(VideoError, match=r"2\.png") as caught:
        read_frames(tmp_path, [2])
    assert caught.value.path == str(tmp_path)


def hashed(pattern, count=12):
    """Names in which {n} counts, and {hex}, {short}, {uuid} and {base64} are new each time."""
    names = []
    for number in range(count):
        digest = hashlib.md5(f"{pattern}{number}".encode()).digest()
        kinds = {
            "hex": digest.hex(),
            "short": digest.hex()[:8],
            "uuid": uuid.UUID(bytes=digest),
            "base64": base64.urlsafe_b64encode(digest)[:11].decode(),
        }
        names.append(pattern.format(n=number, seconds=number / 4, **kinds))
    return names


def touch(folder, names):
    for name in names:
        (folder / name).touch()


@pytest.mark.parametrize("count", [2, 12, 400])
@pytest.mark.parametrize(
    "pattern",
    [
        "walk_mp4-{n:04}_jpg.rf.{hex}.jpg",
        "{short}-frame_{n}.png",
        "{uuid}_{n}.jpg",
        "cam2_{seconds}_{uuid}_small.jpg",
        "f{n} {base64}.jpg",
        "{base64}.frame{n}.jpg",
    ],
)
def test_a_hash_in_each_name_is_no_series(tmp_path, pattern, count):
    names = hashed(pattern, count)
    touch(tmp_path, names)
    assert list_frames(str(tmp_path)).names == names


@pytest.mark.parametrize(
    "names",
    [
        hashed("walk-{n}.rf.{hex}.jpg") + hashed("run-1{n:02}.rf.{hex}.jpg"),
        hashed("cam1_{n}_{hex}.jpg") + hashed("cam2_{n}_{hex}.jpg"),
        hashed("{n}_colour_{hex}.png") + hashed("{n}.5_depth_{hex}.png"),
        hashed("{n}0_colour_{hex}.png") + hashed("{n}1_depth_{hex}.png"),
        hashed("walk-{n}.{hex}.jpg") + hashed("walk-{n}.{hex}.jpeg"),  # augmented copies
        hashed("{n}0_left{n:04}.png") + hashed("{n}1_right{n:04}.png"),
        hashed("{hex}.jpg"),
        hashed("photo_{uuid}.jpg"),
        ["1_kitchen.jpg", "2_garden.jpg", "3_street.jpg"],
    ],
)
def test_hashes_hide_neither_a_second_series_nor_the_lack_of_an_order(tmp_path, names):
    touch(tmp_path, names)
    with pytest.raises(VideoError, match="mixes series"):
        count_frames(tmp_path)
