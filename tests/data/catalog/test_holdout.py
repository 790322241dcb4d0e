import random
from collections import Counter

import pytest

from nlnet.data.catalog.holdout import hold_out
from nlnet.data.samples import Interval, Sample


def videos_of(label, count):
    return [Sample(f"{label}/{label}{number}.mp4", label) for number in range(count)]


def test_each_class_gives_its_share_and_keeps_a_training_video():
    videos = videos_of("a", 100) + videos_of("b", 10) + videos_of("c", 2) + videos_of("d", 1)
    kept, held = hold_out(videos, 0.2, seed=0)
    assert Counter(video.label for video in held) == {"a": 20, "b": 2, "c": 1}
    assert sorted(kept + held) == sorted(videos)
    kept, _ = hold_out(videos, 0.999, seed=0)
    assert Counter(video.label for video in kept) == dict.fromkeys("abcd", 1)


def test_only_the_seed_decides():
    videos = videos_of("a", 50) + videos_of("b", 50)
    shuffled = random.Random(1).sample(videos, len(videos))
    held = set(hold_out(videos, 0.2, seed=0)[1])
    assert len(held) == 20
    assert set(hold_out(shuffled, 0.2, seed=0)[1]) == held
    assert set(hold_out(videos, 0.2, seed=1)[1]) != held


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    "patterns",
    [
        ["v_PushUps_g{:02d}_c01.avi", "v_PushUps_g{:02d}_c02.mp4", "v_PushUps_g{:02d}_c03"],
        ["film{}_punch_f_nm_np1_ri_med_15.avi", "film{}_punch_u_cm_np2_fr_goo_2.avi"],
        ["clip{}.mp4", "clip{}.avi", "backup/clip{}.mp4", "frames/clip{}"],
    ],
)
def test_related_videos_stay_together(patterns, seed):
    source = {Sample(pattern.format(n), "a"): n for n in range(10) for pattern in patterns}
    kept, held = hold_out(list(source), 0.3, seed)
    assert len(held) == 3 * len(patterns)
    assert not {source[video] for video in kept} & {source[video] for video in held}


@pytest.mark.parametrize("seed", range(3))
def test_classes_that_number_their_videos_alike(seed):
    sizes = {"a": 10, "b": 100}
    videos = [Sample(f"{c}/{n}.mp4", c) for c, size in sizes.items() for n in range(size)]
    kept, held = hold_out(videos, 0.2, seed)
    assert not {video.name[2:] for video in kept} & {video.name[2:] for video in held}
    counts = Counter(video.label for video in held)
    assert 1 <= counts["a"] <= 2
    assert 20 <= counts["b"] <= 21


def test_multi_label_videos_leave_every_action_in_training():
    common, rare = Interval("common", 0, 1), Interval("rare", 0, 1)
    videos = [Sample(f"{n}.mp4", None, (common,) if n < 10 else ()) for n in range(20)]
    kept, held = hold_out([*videos, Sample("x.mp4", None, (common, rare))], 0.2, seed=0)
    assert "x.mp4" in [video.name for video in kept]
    assert Counter(video.labels for video in held) == {("common",): 2, (): 2}


def test_recordings_that_differ_only_in_their_folder():
    videos = [Sample(f"{label}/take{n}/video.mp4", label) for label in "ab" for n in range(5)]
    assert sorted(video.label for video in hold_out(videos, 0.2, seed=0)[1]) == ["a", "b"]
