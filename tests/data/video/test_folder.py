import os

import numpy as np
import pytest
from PIL import Image

from nlnet.data.video import count_frames, open_video, read_frames
from nlnet.errors import VideoError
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


def test_optical_flow_beside_the_frames_is_ignored(tmp_path):
    write_images(tmp_path, "img_{}.jpg", 3)
    write_images(tmp_path, "flow_x_{}.jpg", 2)
    write_images(tmp_path, "flow_y_{}.jpg", 2)
    assert count_frames(tmp_path) == 3
    assert read_numbers(read_frames(tmp_path, range(3))) == [0, 1, 2]


def test_two_series_in_one_folder(tmp_path):
    write_images(tmp_path, "img_{}.jpg", 2)
    write_images(tmp_path, "depth_{}.jpg", 2)
    with pytest.raises(VideoError, match=r"depth_1.jpg and img_1.jpg"):
        count_frames(tmp_path)


@pytest.mark.parametrize(
    "write_bad_image",
    [
        lambda path: path.touch(),
        lambda path: path.write_text("not an image"),
        lambda path: path.write_bytes(path.with_name("0.png").read_bytes()[:100]),
        lambda path: path.symlink_to("nowhere"),
        lambda path: Image.new("1", (20_000, 1)).save(path),
        os.mkfifo,
    ],
    ids=["empty", "text", "truncated", "broken link", "too wide", "fifo"],
)
def test_a_bad_image_is_named(tmp_path, write_bad_image):
    write_images(tmp_path, "{}.png", 2)
    write_bad_image(tmp_path / "2.png")
    with pytest.raises(VideoError, match=r"2\.png") as caught:
        read_frames(tmp_path, [2])
    assert caught.value.path == str(tmp_path)
