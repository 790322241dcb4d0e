from dataclasses import replace

import numpy as np
import pytest
import torch

from nlnet import build_model, read_frames
from nlnet.data import builtin
from nlnet.data.datasets import EvaluationViews, Split, TrainingClips, join_batches
from nlnet.data.order import PADDING, Slot, TrainingOrder, evaluation_order
from nlnet.data.samples import Interval, Sample
from nlnet.data.transforms import Augmentation
from nlnet.errors import InputError
from nlnet.preprocessing import Preprocessing
from videos import read_numbers, write_video

CLIP = Preprocessing(frames=2, stride=5, fps=30, test_size=32, test_clips=1, test_crops=1)


def clips_of(folder, videos, seed=0):
    split = Split(folder, videos, {"a": 0, "b": 1, "c": 2}, folder_fps=30)
    return TrainingClips(split, CLIP, Augmentation(crop=32, short_side=(32, 32), flip=False), seed)


def test_an_epoch_has_every_video_and_whole_batches():
    orders = [[slot.video for slot in TrainingOrder(10, 4, seed=0, epoch=e)] for e in (0, 1)]
    assert [sorted(order[:10]) for order in orders] == [list(range(10))] * 2
    assert [len(order) for order in orders] == [12, 12]
    assert orders[0] != orders[1] != [slot.video for slot in TrainingOrder(10, 4, seed=1, epoch=1)]


@pytest.mark.parametrize("processes", [2, 3])
def test_a_step_has_the_same_clips_on_any_number_of_processes(processes):
    alone, share = list(TrainingOrder(20, 6, seed=0)), 6 // processes
    parts = [list(TrainingOrder(20, 6, 0, rank, processes)) for rank in range(processes)]
    for step in range(4):
        together = [slot for part in parts for slot in part[step * share : (step + 1) * share]]
        assert sorted(together) == alone[step * 6 : (step + 1) * 6]


@pytest.mark.parametrize(("videos", "processes"), [(7, 3), (1, 2), (8, 2)])
def test_evaluation_shares_are_equal_and_count_each_video_once(videos, processes):
    shares = [evaluation_order(videos, 2, rank, processes) for rank in range(processes)]
    assert len(set(map(len, shares))) == 1
    batches = sorted(batch for share in shares for batch in share if batch != [PADDING])
    assert batches == evaluation_order(videos, 2, 0, 1)
    assert [position for batch in batches for position in batch] == list(range(videos))


def test_a_clip_depends_on_seed_epoch_and_place(tmp_path):
    write_video(tmp_path / "v.mp4", 200, width=48)

    def start(seed, epoch, place):
        clips = clips_of(tmp_path, [Sample("v.mp4", "a")], seed)
        return read_numbers(clips[Slot(epoch, place, 0)].clips[0])[0]

    assert start(0, 0, 0) == start(0, 0, 0)
    assert len({start(0, 0, 0), start(1, 0, 0), start(0, 1, 0), start(0, 0, 1)}) == 4


def test_a_multi_label_clip_has_the_actions_that_it_covers(tmp_path):
    write_video(tmp_path / "v.mp4", 60, width=48)
    actions = (Interval("a", 0, 0.51), Interval("b", 1.01, 2), Interval("c", 1, 1))
    clips = clips_of(tmp_path, [Sample("v.mp4", None, actions)])
    seen = set()
    for place in range(40):
        batch = clips[Slot(0, place, 0)]
        first, last = read_numbers(batch.clips[0])
        assert batch.targets[0].tolist() == [first <= 15, last >= 30, 0]
        seen.add(tuple(batch.targets[0].tolist()))
    assert len(seen) == 3
    assert clips.split.target(clips.split.videos[0]).tolist() == [1, 1, 1]


def test_a_uniform_clip_has_the_actions_that_its_frames_show(tmp_path):
    write_video(tmp_path / "v.mp4", 60, width=48)
    actions = (Interval("a", 0, 2), Interval("b", 0.51, 0.99))
    clips = clips_of(tmp_path, [Sample("v.mp4", None, actions)])
    clips.preprocessing = replace(CLIP, sampling="uniform")
    batches = [clips[Slot(0, place, 0)] for place in range(12)]
    shows_b = [read_numbers(batch.clips[0])[0] >= 15 for batch in batches]
    assert [batch.targets[0].tolist() for batch in batches] == [[1, b, 0] for b in shows_b]
    assert set(shows_b) == {False, True}


def test_samples_are_read_within_their_segments_and_fail_one_by_one(tmp_path):
    write_video(tmp_path / "v.mp4", 60, width=48)
    samples = [Sample("v.mp4", "a", segment=(5, 6)), Sample("v.mp4", "b", segment=(1, 1.2))]
    clips = clips_of(tmp_path, samples)
    batch = clips[Slot(0, 0, 0)]
    assert (read_numbers(batch.clips[0]), list(batch.failures)) == ([30, 35], ["v.mp4#t=5,6"])
    views = EvaluationViews(clips.split, CLIP)
    assert "no segment from 5 to 6 s" in views[0].failure
    assert read_numbers(views[1].views.frames) == [30, 35]


@pytest.mark.parametrize("frames", [7, 8])
def test_a_network_cannot_tell_that_the_frames_it_skips_are_not_loaded(tmp_path, frames):
    torch.manual_seed(0)
    network = build_model("c2d", 10, width=4, num_classes=3, geometry="paper").eval()
    write_video(tmp_path / "v.mp4", 60)
    split = Split(tmp_path, [Sample("v.mp4", "a")], {"a": 0}, folder_fps=30)
    clip = replace(CLIP, frames=frames, stride=2, test_clips=2, test_crops=2)
    augmentation = Augmentation(crop=32, short_side=(32, 48), flip=True)

    def load(frame_step):
        batch = TrainingClips(split, clip, augmentation, 0, frame_step)[Slot(0, 0, 0)]
        views = EvaluationViews(split, clip, frame_step)[0].views
        return torch.stack([*batch.clips, *views.cut()]), len(views.frames)

    (whole, all_frames), (sparse, read) = load(1), load(network.spec.frame_step)
    assert (all_frames, read) == (2 * frames, 8)
    assert torch.equal(sparse, whole[:, [0, 0, 2, 2, 4, 4, 6, 6][:frames]])
    assert torch.equal(*(network.features(clip.normalise(clips)) for clips in (whole, sparse)))


def test_a_bad_video_is_replaced_in_training_but_never_in_evaluation(tmp_path):
    write_video(tmp_path / "good.mp4", 10)
    (tmp_path / "bad.mp4").write_bytes(b"")
    clips = clips_of(tmp_path, [Sample("bad.mp4", "a"), Sample("good.mp4", "b")])
    batch = join_batches([clips[Slot(0, place, place)] for place in (0, 1)])
    assert (batch.targets.tolist(), list(batch.failures)) == ([1, 1], ["bad.mp4"])

    item = EvaluationViews(clips.split, CLIP)[0]
    assert item.views is None
    assert "empty" in item.failure

    nothing = clips_of(tmp_path, [Sample("bad.mp4", "a")])[Slot(0, 0, 0)]
    with pytest.raises(InputError, match=r"in a row.*bad\.mp4"):
        join_batches([nothing, batch]).clips_and_targets()


def test_the_built_in_label_compares_the_two_ends_and_neither_end_tells_it(tmp_path):
    builtin.generate(tmp_path, {"train": 24})
    rows = []
    for path in tmp_path.glob("train/*/*.mp4"):
        video = read_frames(path, range(8)).float()
        redness = (video[..., 0] - video[..., 2]).flatten(1)
        colours = (redness > 80).any(1).int() - (redness < -80).any(1).int()
        first, last = colours[0].item(), colours[-1].item()
        assert torch.equal(colours, torch.tensor([first] * 3 + [0] * 2 + [last] * 3))
        assert path.parent.name == ("same" if first == last else "different")
        rows.append((first, last))
    assert np.unique(rows, axis=0, return_counts=True)[1].tolist() == [6, 6, 6, 6]
