from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image
from torch._subclasses import FakeTensorMode
from torchvision.transforms.v2.functional import resize

from nlnet.data.clips import Views, read_clip, read_views, views_of_frames
from nlnet.data.transforms import Augmentation, scale_short_side, square_crops
from nlnet.preprocessing import Preprocessing
from videos import decode_straight, read_numbers, write_video

CLIP = Preprocessing(frames=4, stride=3, fps=30, test_size=32, test_clips=3, test_crops=1)
WHOLE_FRAME = Augmentation(crop=32, short_side=(32, 32), flip=False)


def square_video(folder, frames, **options):
    return write_video(folder / "video.mp4", frames, height=48, width=48, **options)


def view_numbers(path, preprocessing):
    return [read_numbers(view) for view in read_views(path, preprocessing, 30).cut()]


def test_training_clips_start_anywhere_that_they_fit(tmp_path):
    path, starts = square_video(tmp_path, 14), set()
    for seed in range(40):
        clip = read_clip(path, CLIP, WHOLE_FRAME, np.random.default_rng(seed), 30)
        first, *rest = read_numbers(clip.pixels)
        assert rest == [first + 3, first + 6, first + 9]
        assert (clip.start, clip.end) == pytest.approx((first / 30, (first + 10) / 30))
        starts.add(first)
    assert starts == {0, 1, 2, 3, 4}


def test_a_frame_step_changes_neither_a_clips_times_nor_the_random_draws(tmp_path):
    path, seen = square_video(tmp_path, 30), []
    for frame_step in (1, 2):
        rng = np.random.default_rng(0)
        clip = read_clip(path, CLIP, WHOLE_FRAME, rng, 30, frame_step)
        seen.append((clip.start, clip.end, rng.random()))
    assert seen[0] == seen[1]


def test_test_clips_span_the_video_and_a_single_one_is_central(tmp_path):
    path = square_video(tmp_path, 30)
    assert view_numbers(path, CLIP) == [[0, 3, 6, 9], [10, 13, 16, 19], [20, 23, 26, 29]]
    assert view_numbers(path, replace(CLIP, test_clips=1)) == [[10, 13, 16, 19]]


@pytest.mark.parametrize(("frames", "expected"), [(1, [0, 0, 0, 0]), (5, [0, 3, 4, 4])])
def test_a_short_video_holds_its_last_frame(tmp_path, frames, expected):
    path = square_video(tmp_path, frames)
    assert view_numbers(path, CLIP) == [expected] * 3
    clip = read_clip(path, CLIP, WHOLE_FRAME, np.random.default_rng(0), 30)
    assert read_numbers(clip.pixels) == expected


@pytest.mark.parametrize(
    ("video_fps", "recipe_fps", "expected"),
    [
        (60, 30, [0, 6, 12, 18]),
        (20, 30, [0, 2, 4, 6]),
        (5, 30, [0, 1, 2, 3]),
        (60, None, [0, 3, 6, 9]),
    ],
)
def test_the_stride_is_a_time(tmp_path, video_fps, recipe_fps, expected):
    path = square_video(tmp_path, 30, fps=video_fps)
    assert view_numbers(path, replace(CLIP, fps=recipe_fps))[0] == expected


def test_augmentation_covers_the_papers_scales_positions_and_flips():
    rows, columns = np.indices((120, 200))  # each pixel holds its own position
    frame = torch.from_numpy(np.stack([rows, columns, rows], -1).astype(np.uint8))
    augmentation = Augmentation(crop=56, short_side=(64, 80), flip=True)
    boxes = []
    for seed in range(400):
        crop = augmentation.sample(120, 200, np.random.default_rng(seed))(frame).int()
        assert crop.shape == (56, 56, 3)
        boxes.append([crop[0, 0, 0], crop[-1, 0, 0], crop[0, 0, 1], crop[0, -1, 1]])
    top, bottom, left, right = np.array(boxes).T
    sides = bottom - top + 1
    assert (sides.min(), sides.max()) == pytest.approx((120 * 56 / 80, 120 * 56 / 64), abs=2)
    assert abs(right - left) + 1 == pytest.approx(sides, abs=2)
    assert (top.min(), bottom.max(), left.min(), right.max()) == pytest.approx(
        (0, 119, 0, 199), abs=3
    )
    assert 0.4 < (left > right).mean() < 0.6


def test_colour_jitter_has_its_stated_ranges_and_is_the_same_for_a_whole_clip():
    colours = [[90, 90, 90], [130, 130, 130], [140, 100, 80], [80, 120, 100]]
    frame = torch.tensor(colours, dtype=torch.uint8).view(2, 2, 3)
    augmentation = Augmentation(crop=2, short_side=(2, 2), flip=False, colour_jitter=0.4)
    transforms = [augmentation.sample(2, 2, np.random.default_rng(seed)) for seed in range(1000)]
    assert all(torch.equal(transform(frame), transform(frame)) for transform in transforms[:20])
    dark, light, red, green = np.array([t(frame).view(4, 3).tolist() for t in transforms]).swapaxes(
        0, 1
    )
    gain = (light - dark) / 40  # contrast × brightness × the channel's own factor
    assert 0.6 * 0.6 * 0.8 - 0.03 < gain.min() < 0.4
    assert 2.1 < gain.max() < 1.4 * 1.4 * 1.2 + 0.03
    assert gain.mean() == pytest.approx(1, abs=0.03)
    # Red and green have nearly the same grey, so only saturation tells them apart.
    assert (abs(red - green).max(1) < 10).mean() == pytest.approx(0.2, abs=0.04)


def test_scaling_agrees_with_pillow():
    pixels = np.random.default_rng(0).integers(256, size=(90, 120, 3), dtype=np.uint8)
    expected = np.asarray(Image.fromarray(pixels).resize((40, 30), Image.Resampling.BILINEAR))
    assert scale_short_side(torch.from_numpy(pixels), 30).numpy() == pytest.approx(
        expected.astype(float), abs=1
    )


@pytest.mark.parametrize("size", [30, 48, 60])
def test_views_have_exactly_the_pixels_of_a_straight_decode_scaled_by_torchvision(tmp_path, size):
    path = write_video(tmp_path / "video.mp4", 16)
    planes = torch.from_numpy(np.stack(decode_straight(path))).movedim(-1, 1).contiguous()
    scaled = resize(planes, [size], antialias=True).movedim(1, -1)
    expected = [
        scaled[start : start + 10 : 3, :, left : left + size]
        for start in (0, 3, 6)
        for left in (0, size // 6, size // 3)
    ]
    views = read_views(path, replace(CLIP, test_size=size, test_crops=3), 30)
    assert torch.equal(torch.stack(list(views.cut())), torch.stack(expected))


def test_views_are_cut_on_the_device_of_their_frames():
    with FakeTensorMode():
        frames = torch.empty(3, 8, 8, 3, dtype=torch.uint8, device="cuda")
        (view,) = Views(frames, torch.tensor([[0, 2]]), 1).cut()
    assert (view.device, view.shape) == (frames.device, (2, 8, 8, 3))


def test_three_crops_reach_both_ends_of_the_long_side():
    wide = torch.arange(7).expand(2, 3, 7)[..., None]
    assert [crop[0, 0, :, 0].tolist() for crop in square_crops(wide, 3)] == [
        [0, 1, 2],
        [2, 3, 4],
        [4, 5, 6],
    ]
    assert square_crops(wide.transpose(1, 2), 1)[0][0, :, 0, 0].tolist() == [2, 3, 4]


def test_normalising_moves_the_channels_and_uses_each_ones_statistics():
    clips = torch.tensor([255, 0, 51], dtype=torch.uint8).expand(1, 2, 3, 4, 3)
    normalised = CLIP.normalise(clips)
    assert normalised.shape == (1, 3, 2, 3, 4)
    expected = [(1 - 0.485) / 0.229, -0.456 / 0.224, (0.2 - 0.406) / 0.225]
    assert normalised[0, :, 1, 2, 3].tolist() == pytest.approx(expected)


@pytest.mark.parametrize("shape", [(30, 90), (90, 30)])
def test_a_whole_frame_loses_no_side_in_training_or_testing(shape):
    frame = np.random.default_rng(0).integers(256, size=(*shape, 3), dtype=np.uint8)
    expected = np.array(Image.fromarray(frame).resize((20, 20), Image.Resampling.BILINEAR), int)
    views = {"test_size": 20, "test_clips": 1, "test_crops": 1}
    settings = Preprocessing(frames=1, stride=1, fps=None, whole_frame=True, **views)
    (view,) = views_of_frames(frame[None], settings, 30).cut()
    augmentation = Augmentation(crop=20, short_side=(20, 20), flip=False)
    transform = augmentation.sample(*shape, np.random.default_rng(0), whole_frame=True)
    for actual in (view[0], transform(torch.from_numpy(frame))):
        assert abs(actual.numpy() - expected).max() <= 1
