import logging

import pytest

from catalogs import load_ungrouped
from nlnet.data.samples import Sample
from nlnet.errors import InputError
from systems import HAS_LINKS, needs_links

TRAIN = "a1 a2 a3 a4 a5 b1 b2 b3 b4 b5"


@pytest.fixture
def load(tmp_path):
    """Loads lists given as "a1 b2?": a1.mp4 of class a, and b2.mp4 of class b, which is missing."""

    def load(train=None, val=None, test=None, **options):
        for split, words in {"train": train, "val": val, "test": test}.items():
            if words is None:
                continue
            rows = []
            for word in words.split():
                path = tmp_path / f"{word.rstrip('?')}.mp4"
                if word.endswith("?"):
                    path.unlink(missing_ok=True)
                else:
                    path.touch()
                rows.append(f"{word.rstrip('?')}.mp4,{path.name[0]}\n")
            options[split] = tmp_path / f"{split}.csv"
            options[split].write_text("".join(rows))
        return load_ungrouped("list", tmp_path, **options)

    return load


def test_a_fifth_may_be_missing(load, caplog):
    catalog = load("a1 a2 a3? b1 b2", "a9")
    assert len(catalog.splits["train"]) == 4
    assert catalog.missing == {"train": [Sample("a3.mp4", "a")]}
    assert "1 of the 5 listed train videos are missing" in caplog.text


@pytest.mark.parametrize("lists", [("a1 a2 a3? b1", "a9"), (TRAIN, "a6 a7 a8 a9?")])
def test_over_a_fifth_of_any_split_stops(load, lists):
    with pytest.raises(InputError, match=r"1 of the 4 .*a\d\.mp4.*data\.allow_missing=true"):
        load(*lists)


def test_allow_missing_goes_on_with_the_classes_that_training_has(load, caplog):
    catalog = load("a1 b1? c1 d1?", "a2 b2 c2? d2?", allow_missing=True)
    assert catalog.class_names == ["a", "c"]
    assert catalog.splits["val"] == [Sample("a2.mp4", "a")]
    assert "all missing, such as 'b'" in caplog.text


@pytest.mark.parametrize("lists", [("a1? b1?", "a2?"), ("a1? b1?", "a2"), ("a1 b1", "a2?")])
def test_allow_missing_cannot_go_on_with_nothing(load, lists):
    with pytest.raises(InputError, match=r"Check that data\.root"):
        load(*lists, allow_missing=True, holdout=0.2)


@pytest.mark.parametrize(
    ("lists", "message"),
    [
        ((None, "a1 b1"), r"no videos to train on.*data\.train"),
        (("a1 a2", "a3"), "at least two classes"),
        ((TRAIN, "a6", "c1"), r"test split has .*'c' \(c1\.mp4\)"),
        ((), r"data=list needs data\.train"),
    ],
)
def test_what_training_needs(load, lists, message):
    with pytest.raises(InputError, match=message):
        load(*lists)


def test_a_val_that_is_asked_for_must_exist(load):
    with pytest.raises(InputError, match=r"no videos to score.*data\.val.*data\.holdout"):
        load(TRAIN, score_on="val")


def test_evaluation_needs_no_training_videos(load, tmp_path):
    expected = {"val": [Sample("c1.mp4", "c")]}
    assert load("a1? b1?", "c1", purpose="evaluate").splits == expected
    lists = {"train": tmp_path / "gone.csv", "val": tmp_path / "val.csv"}
    assert load_ungrouped("list", tmp_path, **lists, purpose="evaluate").splits == expected
    with pytest.raises(InputError, match="over a fifth"):
        load(None, "c1 c2?", purpose="evaluate")


def test_evaluation_repeats_the_hold_out(load, caplog):
    caplog.set_level(logging.INFO)
    trained = load(TRAIN, None, "a9", holdout=0.4, holdout_seed=3)
    assert trained.held_out
    assert sorted(video.label for video in trained.splits["val"]) == ["a", "a", "b", "b"]
    assert "Holding out 4 of the 10" in caplog.text
    scored = load(TRAIN, None, "a9", holdout=0.4, holdout_seed=3, purpose="evaluate")
    assert scored.splits == trained.splits


def test_a_given_val_split_turns_the_hold_out_off(load):
    catalog = load(TRAIN, "a9", holdout=0.4)
    assert (catalog.held_out, len(catalog.splits["train"])) == (False, 10)


def test_too_few_videos_to_hold_out(load):
    with pytest.raises(InputError, match=r"data\.holdout=0\.2 holds out nothing"):
        load("a1 b1", holdout=0.2)
    assert set(load("a1 b1", None, "a2", holdout=0.2).splits) == {"train", "test"}


LINKED = [pytest.param(s, marks=needs_links) for s in ("folder_link/a1", "alias", "sub/alias")]


@pytest.fixture(params=["a1", "./a1", "sub/../a1", *LINKED])
def spelling(request, tmp_path):
    """Another way to name a1.mp4."""
    (tmp_path / "sub").mkdir()
    if HAS_LINKS:
        (tmp_path / "folder_link").symlink_to(tmp_path)
        (tmp_path / "alias.mp4").symlink_to(tmp_path / "a1.mp4")
        (tmp_path / "sub/alias.mp4").symlink_to("../alias.mp4")
    return request.param


def test_a_video_on_both_sides_is_an_error(load, spelling):
    with pytest.raises(InputError, match=r"both training and evaluation: a1\.mp4"):
        load(TRAIN, None, f"b9 {spelling}")
    name = f"{spelling.removeprefix('./')}.mp4"
    leaks = load(TRAIN, None, f"b9 {spelling}", purpose="check").repeated
    assert leaks == [(Sample("a1.mp4", "a"), "train", Sample(name, "a"), "test")]


def test_a_video_counts_once(load, spelling):
    catalog = load(None, f"a1 {spelling} b1", purpose="evaluate")
    assert catalog.splits["val"] == [Sample("a1.mp4", "a"), Sample("b1.mp4", "b")]
    assert len(catalog.repeated) == 1


def test_a_video_in_val_and_test_stays_in_test_alone(load):
    splits = load(TRAIN, "a8 a9", "a9").splits
    assert [[video.name for video in splits[name]] for name in ("val", "test")] == [
        ["a8.mp4"],
        ["a9.mp4"],
    ]
    with pytest.raises(InputError, match="Every val video is also in test"):
        load(TRAIN, "a9", "a9")


def test_folds_never_train_on_a_test_video_that_val_shares(load):
    with pytest.raises(InputError, match=r"both training and evaluation: a9\.mp4 is in val, which"):
        load(TRAIN, "a8 a9", "a9", folds=2, fold=0, score_on="test")


def test_own_splits_that_cut_through_a_ucf101_group_are_refused(load):
    train = "a1 v_Swing_g08_c01 v_Swing_g09_c01"
    assert not load(train, "v_Swing_g01_c01", purpose="check").refusals
    with pytest.raises(InputError, match="shares the group 'v_swing_g08'") as error:
        load(train, "v_Swing_g08_c02")
    assert load(train, "v_Swing_g08_c02", purpose="check").refusals == [str(error.value)]


def test_check_reports_where_training_stops(load):
    catalog = load("a1 a2? b1?", purpose="check")
    assert catalog.splits == {"train": [Sample("a1.mp4", "a")]}
    assert len(catalog.missing["train"]) == 2
    assert catalog.class_names == ["a", "b"]


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        ("ucf", {}, "data=ucf is unknown. Choose from builtin, folder, list, ucf101"),
        ("folder", {"root": "no such folder"}, "data.root=.* is not a folder"),
        ("folder", {"root": None}, "data=folder needs data.root"),
        ("builtin", {}, "does not read data.root.*data=folder"),
        ("ucf101", {"split": 4}, "data.split=4. Choose from 1, 2, 3"),
        ("folder", {"val": "val.csv"}, "does not read data.val"),
        ("list", {"annotations": "lists"}, "does not read data.annotations"),
    ],
)
def test_impossible_options(tmp_path, source, options, message):
    with pytest.raises(InputError, match=message):
        load_ungrouped(source, **{"root": tmp_path, **options})


def test_real_ucf101_groups_stay_together_in_a_plain_folder(shared):
    catalog = load_ungrouped("folder", shared / "data/ucf101-10", holdout=0.2)
    train, val = ({v.name.rpartition("_c")[0] for v in catalog.splits[s]} for s in ("train", "val"))
    assert not train & val
    assert len(catalog.splits["val"]) == pytest.approx(740 * 0.2, abs=10)
    assert len({video.label for video in catalog.splits["val"]}) == 10
