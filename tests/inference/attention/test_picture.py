import io

import numpy as np
import pytest
from matplotlib.colors import to_hex, to_rgb
from matplotlib.patches import ConnectionPatch
from PIL import Image
from scipy.stats import entropy

from nlnet.data.animation import write_gif
from nlnet.errors import InputError
from nlnet.inference.attention.picture import NEGATIVE, POSITIVE, draw_still, save_picture
from nlnet.inference.attention.query import Attention, VideoPosition
from systems import needs_dev_full, needs_links
from videos import decode_straight, read_numbers, write_video


def attention_of(weights, name="kick"):
    """Weights [T, 4, 6] over frames 1, 3, 5… of 120×80 pixels."""
    steps = len(weights)
    return Attention(
        block="res3.0",
        kind="dot_product",
        weights=weights,
        reach=weights.size,
        predicted=(3, name, 0.8),
        query=VideoPosition(1, 12.0, 60.0, 0),
        query_index=(0, 0, 0),
        xs=10 + 20.0 * np.arange(6),
        ys=10 + 20.0 * np.arange(4),
        times=1 + 2.0 * np.arange(steps),
        frames=1 + 2 * np.arange(steps),
        cell=(20, 20),
        clip=np.arange(2 * steps),
        crop=(-0.5, -0.5, 119.5, 79.5),
    )


def middle_of(mask):
    rows, columns = mask.nonzero()
    return np.array([columns.min() + columns.max(), rows.min() + rows.max()]) / 2


@pytest.mark.parametrize("steps", [1, 3, 9])
def test_arrows_run_from_the_twenty_strongest_to_the_query(steps):
    weights = np.random.default_rng(0).normal(size=(steps, 4, 6))
    frames = [np.full((80, 120, 3), step, np.uint8) for step in range(steps)]
    figure = draw_still(attention_of(weights), frames, 20)

    step_of = {id(a.transData): a.images[0].get_array().max() for a in figure.axes if a.images}
    arrows = [artist for artist in figure.artists if isinstance(artist, ConnectionPatch)]
    assert {(step_of[id(arrow.coords2)], *arrow.xy2) for arrow in arrows} == {(0, 12, 60)}
    drawn = {(step_of[id(a.coords1)], *a.xy1, to_hex(a.get_edgecolor())) for a in arrows}
    assert drawn == {
        (t, 10 + 20 * w, 10 + 20 * h, POSITIVE if weights[t, h, w] > 0 else NEGATIVE)
        for t, h, w in np.argwhere(abs(weights) >= np.sort(abs(weights), None)[-20])
    }


def test_nearly_uniform_weights_look_faint_and_are_called_so():
    def draw(weights):
        figure = draw_still(attention_of(weights), [np.zeros((80, 120, 3), np.uint8)] * 2, 20)
        arrows = [a.get_alpha() for a in figure.artists if isinstance(a, ConnectionPatch)]
        meshes = [axes.collections[0] for axes in figure.axes if axes.images and axes.collections]
        heat = max(mesh.to_rgba(mesh.get_array())[..., 3].max() for mesh in meshes)
        return max(arrows), heat, figure.texts[0].get_text()

    weights = np.random.default_rng(0).uniform(0.6, 1.4, (2, 4, 6))
    arrow, heat, heading = draw(weights)
    assert arrow < 0.35
    assert heat < 0.15
    assert f"nearly uniform: normalised entropy {entropy(weights.ravel(), base=48):.3f}" in heading
    assert "dot_product, after res3.0" in heading
    assert "kick (80%)" in heading

    assert "nearly" not in draw(weights * [1, -1, 1, -1, 1, -1])[2]
    weights[1, 1, 1] = 20
    arrow, heat, heading = draw(weights)
    assert (arrow, heat) == pytest.approx((1, 0.75))
    assert "nearly" not in heading
    assert f"largest {20 / weights.mean():.1f}× uniform" in heading


@pytest.mark.parametrize("name", ["踢足球", r"$\nonsense$", "a\tb"])
def test_any_class_name_is_drawn_without_a_warning(name, recwarn, caplog):
    attention = attention_of(np.ones((1, 4, 6)), name)
    draw_still(attention, [np.zeros((80, 120, 3), np.uint8)], 1).savefig(io.BytesIO())
    assert (recwarn.list, caplog.text) == ([], "")


def test_zeros_get_no_arrows():
    weights = np.zeros((1, 4, 6))
    for count in (0, 3):
        weights[0, 0, :count] = 1
        figure = draw_still(attention_of(weights), [np.zeros((80, 120, 3), np.uint8)], 20)
        assert sum(isinstance(artist, ConnectionPatch) for artist in figure.artists) == count


def test_in_the_file_the_dot_and_the_hot_cell_lie_on_their_pixel(tmp_path):
    (tmp_path / "frames").mkdir()
    for number in range(6):
        frame = np.zeros((80, 120, 3), np.uint8)
        frame[20:41, 80:101, 1] = 255 * (number == 3)  # a green square around (90, 30)
        Image.fromarray(frame).save(tmp_path / f"frames/{number}.png")
    weights = np.zeros((3, 4, 6))
    weights[1, 1, 4] = 1
    save_picture(attention_of(weights), str(tmp_path / "frames"), tmp_path / "a.png", 20)

    picture = np.array(Image.open(tmp_path / "a.png").convert("RGB")).astype(int)
    above, below = np.array_split(picture[78:, :-95], 2)  # without the heading and colour bar
    square = (above == (0, 255, 0)).all(-1)
    x, y = middle_of(square)
    assert np.ptp(square.nonzero()[0]) == pytest.approx(np.ptp(square.nonzero()[1]), abs=1)
    # The arrow comes from the left, so the dot is the rightmost thing of its colour.
    rows, columns = (abs(above - 255 * np.array(to_rgb(POSITIVE))).max(-1) < 10).nonzero()
    assert (columns.max() - 4, rows[columns == columns.max()].mean()) == pytest.approx(
        (x, y), abs=1.5
    )
    hot = below[..., 0] - below[..., 2] > 100
    assert middle_of(hot)[0] == pytest.approx(x, abs=1.5)
    lit = below[..., 1][hot]
    assert (lit == np.median(lit)).mean() > 0.9  # all of the cell has the square under it


@pytest.mark.parametrize("name", ["a.gif", "a.mp4"])
def test_an_animation_plays_the_clip_beside_the_querys_frame(tmp_path, name):
    video = write_video(tmp_path / "video.mp4", 6, height=80, width=120, first=0x0230)
    save_picture(attention_of(np.zeros((2, 4, 6))), str(video), tmp_path / name, 20)
    pictures = decode_straight(tmp_path / name)
    assert read_numbers(picture[108:353, 8:375] for picture in pictures) == [0x0231] * 4
    playing = [picture[108:353, 383:750] / 0.65 for picture in pictures]
    assert read_numbers(playing) == [0x0230, 0x0231, 0x0232, 0x0233]


def test_a_gif_keeps_its_colour_bar_whatever_the_video_shows(tmp_path):
    bar = np.linspace((60, 20, 20), (255, 215, 50), 64).astype(np.uint8)[:, None].repeat(8, 1)
    rng = np.random.default_rng(0)
    videos = [rng.integers(low, low + 40, (64, 400, 3), np.uint8) for low in (30, 180)]
    with (tmp_path / "a.gif").open("wb") as file:
        write_gif((np.hstack([video, bar]) for video in videos), file, 1)
    for picture in decode_straight(tmp_path / "a.gif"):
        assert abs(np.asarray(picture, int)[:, 400:] - bar).mean() < 3


@needs_dev_full
@needs_links
@pytest.mark.parametrize("name", ["a.pdf", "a.mp4"])
def test_a_full_disk_is_reported_as_one(tmp_path, name):
    video = write_video(tmp_path / "video.mp4", 2, height=80, width=120)
    (tmp_path / f".{name}.partial").symlink_to("/dev/full")
    with pytest.raises(InputError, match="No space left"):
        save_picture(attention_of(np.zeros((1, 4, 6))), str(video), tmp_path / name, 20)
