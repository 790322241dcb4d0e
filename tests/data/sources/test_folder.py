import re

import pytest

from catalogs import load_ungrouped
from nlnet.data.samples import Sample
from nlnet.errors import InputError
from systems import needs_links, with_slashes


def check(root):
    return load_ungrouped("folder", root, purpose="check")


def test_videos_are_files_with_a_video_suffix_and_folders_of_numbered_images(make):
    videos = ["cat/a.MP4", "cat/day 1/b.avi", "dog/take.2/img_001.jpg", "dog/take.2/img_002.jpg"]
    others = ["cat/notes.txt", "cat/thumb1.jpg", "dog/art/cover.png", "docs/readme.md"]
    hidden = ["cat/._a.MP4", ".DS_Store", "__MACOSX/cat/a.mp4", "dog/.trash/c.mp4", "dog/x/._1.jpg"]
    catalog = check(make(*videos, *others, *hidden))
    assert catalog.class_names == ["cat", "dog"]
    assert catalog.splits == {
        "train": [
            Sample("cat/a.MP4", "cat"),
            Sample("cat/day 1/b.avi", "cat"),
            Sample("dog/take.2", "dog"),
        ]
    }


@pytest.mark.parametrize(
    "folders",
    [("train", "val", "test"), ("Train", "Validation", "TEST"), ("training", "valid", "testing")],
)
def test_split_folders(make, folders):
    root = make(*(f"{folder}/{label}/1.mp4" for folder in folders for label in "ab"))
    catalog = load_ungrouped("folder", root, holdout=0.2)
    assert not catalog.held_out
    for split, folder in zip(["train", "val", "test"], folders, strict=True):
        assert catalog.splits[split] == [Sample(f"{folder}/{c}/1.mp4", c) for c in "ab"]


def test_numbered_classes_sort_as_numbers(make):
    assert check(make("10/a.mp4", "2/b.mp4", "1/c.mp4")).class_names == ["1", "2", "10"]


def test_train_can_be_a_class(make):
    assert check(make("train/a.mp4", "bus/b.mp4")).class_names == ["bus", "train"]


@pytest.mark.parametrize(
    "files",
    [
        ["blood test/1.mp4", "toy train/2.mp4"],
        ["contest/ann/1.mp4", "toy train/bob/2.mp4", "training dog/ann/3.mp4"],
    ],
)
def test_classes_may_hold_split_words(make, files):
    assert check(make(*files)).class_names == [name.partition("/")[0] for name in files]


def test_previews_are_not_videos(make, caplog):
    videos = ["a/cam.MOD", "a/k.m2t", "a/old.3g2", "b/y0.mp4", "b/y1.mp4"]
    previews = ["b/thumbnails/7.jpg", "b/small/y0.jpg", "b/small/y1.mp4.jpg", "a/@eaDir/k/M.mp4"]
    catalog = check(make(*videos, *previews, "b/y2/001.jpg"))
    assert [video.name for video in catalog.splits["train"]] == [*videos, "b/y2"]
    assert "b/small for thumbnails" in with_slashes(caplog.text)


def test_flat_folder_is_all_val_in_evaluation(make):
    root = make("cat/a.mp4", "cat/b.mp4")
    catalog = load_ungrouped("folder", root, holdout=0.5, purpose="evaluate")
    assert catalog.splits == {"val": [Sample("cat/a.mp4", "cat"), Sample("cat/b.mp4", "cat")]}
    assert not catalog.held_out


def test_videos_left_out_are_announced(make, caplog):
    root = make("train/a/1.mp4", "train/b/2.mp4", "val/a/3.mp4", "test/4.mp4", "extra/a/5.mp4")
    assert set(check(root).splits) == {"train", "val"}
    assert "test/4.mp4" in with_slashes(caplog.text)
    assert "extra/a/5.mp4" in with_slashes(caplog.text)


def test_whatever_may_be_a_video_is_named(make, caplog):
    odd = [
        "c/1.seq",
        "c/2.seq",
        "a/take",
        "a/z.zip",
        "a/01.jpg",
        "a/02.jpg",
        "b/x/a.png",
        "b/x/b.png",
    ]
    check(make("a/1.mp4", "b/2.mp4", "b/2.jpg", "b/cover.jpg", "b/notes.txt", "README", *odd))
    lines = map(with_slashes, caplog.messages)
    assert [re.sub(r" \(.*\)|(\w:)?/.*/videos/", "", line) for line in lines] == [
        "Leaving out 1 files with no suffix, such as a/take.",
        "Leaving out 2 files with the unknown suffix .seq, such as c/1.seq.",
        "Leaving out 1 files with the unknown suffix .zip, such as a/z.zip.",
        "Leaving out 2 images beside or above videos, such as a/01.jpg.",
        "Leaving out 2 images with no number in their names, such as b/x/a.png.",
    ]


@needs_links
def test_links_are_followed_but_not_in_circles(make, tmp_path):
    root = make("cat/a.mp4", "../elsewhere/b.mp4")
    (root / "dog").symlink_to(tmp_path / "elsewhere")
    (root / "cat/up").symlink_to(root)
    (root / "cat/gone.mp4").symlink_to(tmp_path / "nothing")
    (root / "cat/self.mp4").symlink_to("self.mp4")
    catalog = check(root)
    assert catalog.splits == {"train": [Sample("cat/a.mp4", "cat"), Sample("dog/b.mp4", "dog")]}
    assert [video.name for video in catalog.missing["train"]] == ["cat/gone.mp4", "cat/self.mp4"]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (["notes.txt"], "no videos under data.root"),
        (["a.mp4", "b.mp4"], "in no class folder"),
        (["train/a.mp4", "val/b.mp4"], "in no class folder"),
        (["cat/1.jpg", "cat/2.jpg", "dog/1.jpg"], "cat holds loose images.*<video>/0001.jpg"),
        (["a/1.mp4", "b/" + "x/" * 100 + "2.mp4"], "over 100 deep, under b/x/x/"),
        (["train/a/1.mp4", "val/a/2.mp4", "valid/a/3.mp4"], "val/ and valid/"),
        (["train/a/1.mp4", "holdout/a/2.mp4"], "train/ could be a split or a class"),
        (["train_set/a/1.mp4", "test_set/a/2.mp4"], "test_set/ and train_set/ look like splits"),
        (["entrenamiento/a/1.mp4", "prueba/a/2.mp4"], "entrenamiento/ looks like a split"),
        (["treinamento/a/1.mp4", "teste/a/2.mp4"], "name it test/"),
        (["validacio\u0301n/a/1.mp4", "otro/a/2.mp4"], "name it val/"),
        (["fold1/a/1.mp4", "Fold_2/a/2.mp4", "holdout/a/3.mp4"], "look like folds, not classes"),
        (["train256/a/1.mp4", "ValVideos/a/2.mp4"], "name them val/ and train/"),
    ],
)
def test_unclear_layouts_are_refused(make, files, message):
    with pytest.raises(InputError, match=message):
        check(make(*files))


def test_among_many_classes_some_may_be_named_like_splits(make):
    classes = ["cut", "fold", "iron", "split", "训练"]
    assert check(make(*(f"{name}/ann/1.mp4" for name in classes))).class_names == classes


def test_weizmann(shared):
    catalog = load_ungrouped("folder", shared / "data/weizmann", holdout=1 / 3)
    assert len(catalog.class_names) == 10
    assert (len(catalog.splits["train"]), len(catalog.splits["val"])) == (60, 30)


def test_a_hidden_video_is_named(make, caplog):
    root = make("cat/a.mp4", "cat/._a.mp4", "dog/b.mp4", "dog/...and then.mp4")
    assert len(check(root).splits["train"]) == 2
    hidden = root / "dog/...and then.mp4"
    assert f"1 videos whose names start with a dot, such as {hidden}" in caplog.text
