import pytest

from catalogs import load_catalog
from nlnet.errors import InputError


def ids(catalog, *splits):
    return {video.id for split in splits for video in catalog.splits.get(split, [])}


def groups(catalog, *splits):
    return {video.group for split in splits for video in catalog.splits.get(split, [])}


def write_list(root, splits):
    """Ten people, of whom the first few have these splits, and the others train."""
    lines = ["path,label,person" + ",split" * bool(splits)]
    for person, split in enumerate([*splits, *["train"] * (10 - len(splits))]):
        for label in "ab":
            (root / f"{label}{person}.mp4").write_text(f"{label}{person}")
            lines.append(f"{label}{person}.mp4,{label},p{person}" + f",{split}" * bool(splits))
    (root / "list.csv").write_text("\n".join(lines))
    return {"list": "list.csv", "holdout": "auto"}


@pytest.mark.parametrize(
    ("splits", "options"),
    [
        ([], {}),
        ([], {"folds": 3, "fold": 1}),
        (["val"], {}),
        (["val"], {"holdout": 0}),
        (["test"], {}),
        (["test"], {"holdout": 0}),
        (["test"], {"folds": 2, "fold": 0}),
        (["test"], {"folds": 2, "fold": 0, "score_on": "test"}),
        (["val", "test"], {}),
        (["val", "test"], {"score_on": "val"}),
    ],
    ids=str,
)
def test_tuning_sees_no_scored_or_test_person(tmp_path, splits, options):
    options = write_list(tmp_path, splits) | options
    usual = load_catalog("list", tmp_path, **options)
    tuning = load_catalog("list", tmp_path, tuning=True, **options)
    assert (tuning.scored, set(tuning.splits)) == ("val", {"train", "val"})
    assert not groups(tuning, "train") & groups(tuning, "val")
    assert not groups(tuning, "train", "val") & groups(usual, usual.scored, "test")
    assert ids(tuning, "train", "val") == ids(usual, *{"train", "val"} - {usual.scored})
    if usual.scored == "test" and "val" in usual.splits:
        assert ids(tuning, "val") == ids(usual, "val")


@pytest.mark.parametrize("options", [{"holdout": 0}, {"score_on": "train"}])
def test_tuning_needs_videos_to_score_afterwards(tmp_path, options):
    with pytest.raises(InputError, match="Give a test split"):
        load_catalog("list", tmp_path, tuning=True, **write_list(tmp_path, []) | options)
