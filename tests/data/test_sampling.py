"""Which frames a clip holds: in segments, at uneven rates, sampled uniformly, and in windows."""

import math
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
import torch

from nlnet.data import clips
from nlnet.data.clips import read_clip, read_views, read_windows, video_seconds, views_of_frames
from nlnet.data.transforms import Augmentation
from nlnet.data.video import open_video, read_frames
from nlnet.errors import InputError, VideoError
from nlnet.preprocessing import Preprocessing
from videos import read_numbers, write_video

DENSE = Preprocessing(frames=4, stride=3, fps=30, test_size=32, test_clips=3, test_crops=1)
UNIFORM = replace(DENSE, sampling="uniform", test_clips=1)
WHOLE_FRAME = Augmentation(crop=32, short_side=(32, 32), flip=False)
FAST_THEN_SLOW = [*range(120), *range(120, 360, 4)]  # 2 s at 60 fps, then 4 s at 15, in 1/60 s


@pytest.fixture(scope="module")
def even(tmp_path_factory):
    """4 s at 30 fps."""
    return write_video(tmp_path_factory.mktemp("even") / "a.mp4", 120, width=48)


@pytest.fixture(scope="module", params=[".mp4", ".mkv", ".ts"])
def uneven(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("uneven") / f"a{request.param}"
    return write_video(path, fps=60, times=FAST_THEN_SLOW, width=48)


def numbers(views):
    return [read_numbers(view) for view in views.cut()]


def draw(path, preprocessing, seed, frame_step=1, **options):
    rng = np.random.default_rng(seed)
    return read_clip(path, preprocessing, WHOLE_FRAME, rng, 30, frame_step, **options)


@pytest.mark.parametrize("preprocessing", [DENSE, UNIFORM])
@pytest.mark.parametrize(("first", "stop"), [(30, 75), (100, 120), (50, 53), (119, 120)])
def test_a_segment_is_read_as_a_file_of_its_frames(even, tmp_path, preprocessing, first, stop):
    alone = write_video(tmp_path / "a.mp4", stop - first, first=first, width=48)
    segment = (round(first / 30, 2), round(stop / 30, 2))
    views = read_views(even, preprocessing, 30, segment=segment)
    assert numbers(views) == numbers(read_views(alone, preprocessing, 30))
    for seed in range(3):
        ours, its = (
            draw(even, preprocessing, seed, segment=segment),
            draw(alone, preprocessing, seed),
        )
        assert read_numbers(ours.pixels) == read_numbers(its.pixels)
        assert ours.start == pytest.approx(its.start + first / 30)


@pytest.mark.parametrize("segment", [(4, 5), (9, math.inf), (0, 120), (-1, 2), (2, 2), (3, 2)])
def test_a_segment_outside_its_video(even, segment):
    with pytest.raises(VideoError, match=r"lasts 4\.00 s, so it has no segment from"):
        read_views(even, DENSE, 30, segment=segment)


@pytest.mark.parametrize("end", [4.6, math.inf])
def test_a_segment_may_end_a_little_late_or_not_at_all(even, end):
    assert video_seconds(even, 30, segment=(3, end)) == pytest.approx(1)
    assert numbers(read_views(even, DENSE, 30, segment=(3, end)))[-1] == [110, 113, 116, 119]


def test_clips_follow_the_true_times(uneven):
    for seed in range(12):
        clip = draw(uneven, DENSE, seed)
        wanted = round(clip.start * 60) + 6 * np.arange(4)
        shown = np.searchsorted(FAST_THEN_SLOW, wanted, "right") - 1
        assert read_numbers(clip.pixels) == shown.tolist()
        assert clip.end - clip.start == pytest.approx(0.3 + 1 / 60, abs=0.01)


def test_segments_and_equal_parts_follow_the_true_times(uneven):
    assert video_seconds(uneven, 30) == pytest.approx(6, abs=0.04)
    assert numbers(read_views(uneven, UNIFORM, 30, segment=(1, 5))) == [[90, 127, 142, 157]]


def test_a_stride_in_frames_counts_frames_at_any_rate(uneven):
    views = read_views(uneven, replace(DENSE, fps=None, test_clips=2), 30, segment=(1, 4))
    assert numbers(views) == [[60, 63, 66, 69], [140, 143, 146, 149]]
    assert views.covered == pytest.approx(10 / 60 + 10 / 15, abs=0.01)


@pytest.mark.parametrize("fps", [Fraction(30000, 1001), 30, 240])
@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".flv"])
def test_rounded_timestamps_are_even(tmp_path, suffix, fps):
    with open_video(write_video(tmp_path / f"a{suffix}", fps=fps, height=16, width=16)) as video:
        assert (video.times, video.fps) == (None, pytest.approx(float(fps), rel=0.01))


@pytest.mark.parametrize(("frame_step", "part"), [(1, 10), (2, 20)])
def test_uniform_training_frames_come_from_anywhere_in_their_parts(even, frame_step, part):
    drawn = [draw(even, UNIFORM, seed, frame_step, segment=(0, 4 / 3)) for seed in range(30)]
    frames = np.array([read_numbers(clip.pixels) for clip in drawn])
    assert (frames // part == np.arange(4) // frame_step).all()
    assert len(set(frames.ravel())) > 25
    assert np.array(drawn[0].shown) * 30 == pytest.approx(frames[0, :, None] + [0, 1])


def test_the_frames_of_a_pair_lie_a_fixed_time_apart_and_within_the_segment(even, tmp_path):
    pairs = replace(UNIFORM, sampling="pairs", stride=4)
    assert numbers(read_views(even, pairs, 30)) == [[29, 33, 87, 91]]
    assert numbers(read_views(even, pairs, 30, segment=(0, 0.1))) == [[0, 2, 2, 2]]
    assert numbers(read_views(even, pairs, 30, segment=(0, 1 / 30))) == [[0, 0, 0, 0]]
    (four,) = numbers(read_views(even, replace(pairs, frames=8), 30, segment=(0, 4 / 30)))
    assert four[::2] == [0, 1, 2, 3]
    faster = write_video(tmp_path / "a.mp4", 120, fps=60, width=48)
    assert numbers(read_views(faster, pairs, 30)) == [[28, 36, 84, 92]]
    drawn = [read_numbers(draw(even, pairs, seed, segment=(1, 2)).pixels) for seed in range(30)]
    first, second = np.reshape(drawn, (-1, 2)).T
    assert (first.min(), second.max(), set(second - first)) == (30, 59, {4})


def test_pairs_keep_their_stride_in_a_last_window_that_is_shorter(even):
    pairs = replace(UNIFORM, sampling="pairs", stride=4)
    *_, (start, end, views) = read_windows(even, pairs, 30, every=1.3)
    assert (start, end) == pytest.approx((3.9, 4))
    assert numbers(views) == [[113, 117, 115, 119]]


def test_uniform_test_clips_share_out_each_part(even):
    assert numbers(read_views(even, UNIFORM, 30)) == [[15, 45, 75, 105]]
    assert numbers(read_views(even, UNIFORM, 30, 2)) == [[30, 30, 90, 90]]
    three = numbers(read_views(even, replace(UNIFORM, test_clips=3), 30))
    assert three == [[5, 35, 65, 95], [15, 45, 75, 105], [25, 55, 85, 115]]
    assert numbers(read_views(even, UNIFORM, 30, segment=(0, 2 / 30))) == [[0, 0, 1, 1]]


@pytest.mark.parametrize(
    ("preprocessing", "covered"), [(DENSE, 1), (replace(DENSE, test_clips=20), 4), (UNIFORM, 4)]
)
def test_views_say_how_much_they_cover(even, preprocessing, covered):
    views = read_views(even, preprocessing, 30)
    assert (views.seconds, views.covered) == pytest.approx((4, covered))


@pytest.mark.parametrize("preprocessing", [DENSE, UNIFORM])
def test_frames_in_memory_give_the_views_of_their_file(even, preprocessing):
    frames, expected = read_frames(even, range(120)), read_views(even, preprocessing, 25, 2)
    for given in (frames, frames.numpy()[..., ::-1].copy()[..., ::-1]):
        views = views_of_frames(given, preprocessing, 30, 2)
        assert torch.equal(views.frames, expected.frames)
        assert (views.clips.tolist(), views[2:]) == (expected.clips.tolist(), expected[2:])


@pytest.mark.parametrize("frames", [torch.zeros(2, 8, 8, 3), np.zeros((2, 3, 8, 8), np.uint8)])
def test_frames_of_another_type_or_layout(frames):
    with pytest.raises(InputError, match=r"uint8 RGB \[T, H, W, 3\]"):
        views_of_frames(frames, DENSE, 30)


@pytest.mark.parametrize("preprocessing", [DENSE, replace(UNIFORM, test_clips=2)])
def test_a_long_window_has_the_views_of_its_segment(even, preprocessing):
    windows = list(read_windows(even, preprocessing, 30, every=1.5))
    assert [window[:2] for window in windows] == [(0, 1.5), (1.5, 3), (3, 4)]
    for start, end, views in windows:
        alone = read_views(even, preprocessing, 30, segment=(start, end))
        assert (numbers(views), views[2:]) == (numbers(alone), alone[2:])


def test_short_windows_share_frames_that_are_decoded_once(even, monkeypatch):
    scale, scaled = clips.scale_short_side, []
    monkeypatch.setattr(clips, "scale_short_side", lambda f, *s: scaled.append(f) or scale(f, *s))
    windows = list(read_windows(even, DENSE, 30, every=0.2, segment=(1, 2)))
    expected = [[list(range(start, start + 10, 3))] for start in (30, 34, 40, 46, 50)]
    assert [numbers(views) for _, _, views in windows] == expected
    assert read_numbers(scaled) == np.unique(expected).tolist()


def test_windows_follow_the_true_times(uneven):
    windows = read_windows(uneven, replace(UNIFORM, frames=1), 30, every=1)
    middles = [numbers(views)[0][0] for _, _, views in windows]
    assert middles == pytest.approx([30, 90, 127, 142, 157, 172], abs=1)


@pytest.mark.parametrize("every", [0, 1e-9, math.nan])
def test_a_window_shorter_than_a_frame(even, every):
    with pytest.raises(VideoError, match="no windows of"):
        next(read_windows(even, DENSE, 30, every=every))
