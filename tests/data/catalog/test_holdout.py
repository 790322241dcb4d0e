import random
from collections import Counter

import numpy as np
import pytest
from sklearn.model_selection import StratifiedGroupKFold

from catalogs import load_catalog
from nlnet.data.catalog import holdout
from nlnet.data.samples import Interval, Sample
from nlnet.errors import InputError

BY_PERSON = {"group_pattern": "([a-z]+)_"}


def hold_out(videos, share, seed):
    """Training and held-out videos, where the stem is the group."""
    grouped = [video._replace(group=video.name.split("/")[-1][:-4]) for video in videos]
    chosen = holdout.hold_out(grouped, share, seed)
    sides = [video.group in chosen for video in grouped]
    return [[v for v, s in zip(videos, sides, strict=True) if s == side] for side in (False, True)]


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


def test_recordings_that_differ_only_in_their_folder(make):
    root = make(*(f"{label}/take{n}/video.mp4" for label in "ab" for n in range(5)))
    assert [v.label for v in load_catalog("folder", root, holdout=0.2).splits["val"]] == ["a", "b"]


@pytest.mark.parametrize("seed", range(4))
def test_the_smaller_of_two_uneven_groups_is_held_out(make, seed):
    sizes = {"ann": 8, "bob": 2}
    root = make(*(f"{c}/{p}/{n}.mp4" for c in "ab" for p in sizes for n in range(sizes[p])))
    val = load_catalog("folder", root, holdout=0.2, holdout_seed=seed, group="folder").splits["val"]
    assert {video.group for video in val} == {"bob"}


@pytest.mark.parametrize("seed", range(6))
def test_one_large_group_does_not_swell_the_hold_out(seed):
    videos = [Sample("", "a", group="large")] * 45
    videos += [Sample("", "a", group=str(n // 5)) for n in range(55)]
    chosen = holdout.hold_out(videos, 0.2, seed)
    assert sum(video.group in chosen for video in videos) == 20


def test_a_class_that_val_lacks_is_announced(make, caplog):
    load_catalog("folder", make("a/1.mp4", "a/2.mp4", "a/3.mp4", "b/4.mp4"), holdout=0.3)
    assert "such as 'b', have too few groups" in caplog.text


@pytest.mark.parametrize("seed", range(3))
def test_folds_are_as_even_as_scikit_learns(seed):
    rng = np.random.default_rng(seed)
    groups = rng.integers(0, 40, 600)
    labels = (rng.choice(4, 600, p=[0.6, 0.25, 0.1, 0.05]) + groups % 2) % 4
    videos = [Sample("", str(c), group=str(g)) for c, g in zip(labels, groups, strict=True)]
    folds = holdout.make_folds(videos, 5, seed)
    assert sorted(group for fold in folds for group in fold) == sorted({v.group for v in videos})
    assert holdout.make_folds(videos[::-1], 5, seed) == folds

    def unevenness(parts):
        shares = [np.bincount(labels[part], minlength=4) / np.bincount(labels) for part in parts]
        return np.std(shares, axis=0).mean()

    theirs = [part for _, part in StratifiedGroupKFold(5).split(labels, labels, groups)]
    ours = [[video.group in fold for video in videos] for fold in folds]
    assert unevenness(ours) < 1.25 * unevenness(theirs)


@pytest.fixture
def people(make):
    names = ["ann", "bob", "cy", "di"]
    return make(*(f"{c}/{p}_{c}_{n}.mp4" for c in ("sit", "run") for p in names for n in (1, 2)))


def test_as_many_folds_as_groups_leaves_one_out(people):
    held = []
    for fold in range(4):
        catalog = load_catalog("folder", people, folds=4, fold=fold, holdout=0.2, **BY_PERSON)
        assert (catalog.scored, len(catalog.splits["train"])) == ("val", 12)
        held += {video.name[4:].split("_")[0] for video in catalog.splits["val"]}
    assert sorted(held) == ["ann", "bob", "cy", "di"]


def test_folds_take_in_val_and_leave_test_alone(make):
    parts = {"train": ["ann", "bob"], "val": ["cy"], "test": ["di"]}
    root = make(*(f"{s}/{c}/{p}_1.mp4" for s in parts for p in parts[s] for c in "ab"))
    catalogs = [load_catalog("folder", root, folds=3, fold=fold, **BY_PERSON) for fold in range(3)]
    assert sorted(v.group for c in catalogs for v in c.splits["val"]) == sorted(
        2 * ["ann", "bob", "cy"]
    )
    assert {(c.scored, len(c.splits["train"]), len(c.splits["test"])) for c in catalogs} == {
        ("val", 4, 2)
    }


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"folds": 3}, "Add -m or use `nlnet sweep`.* data.fold, from 0 to 2"),
        ({"folds": 3, "fold": 3}, "counts from 0"),
        ({"fold": 0}, "needs a larger data.folds"),
        ({"folds": 5, "fold": 0}, r"too many for 4 groups .*\(ann, bob, cy"),
    ],
)
def test_impossible_folds(people, options, message):
    with pytest.raises(InputError, match=message):
        load_catalog("folder", people, **options, **BY_PERSON)
    assert len(load_catalog("folder", people, "check", folds=3).splits["train"]) == 16
