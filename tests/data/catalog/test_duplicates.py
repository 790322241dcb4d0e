import random
import shutil

import pytest

from catalogs import load_catalog
from nlnet.data import hashes
from nlnet.data.catalog.duplicates import SpanIndex
from nlnet.data.samples import Sample
from nlnet.errors import InputError


@pytest.fixture
def root(make):
    """Ten files of one size, so that only their bytes differ."""
    root = make(*(f"{label}/{label}{n}.mp4" for label in "ab" for n in range(5)))
    for path in root.glob("*/*"):
        path.write_bytes(random.Random(path.name).randbytes(20_000))
    return root


def names(catalog):
    return sorted(video.name for part in catalog.splits.values() for video in part)


@pytest.mark.parametrize("name", ["IMG_{n}.mov", "Copy of {name}", "backup/{n}.mp4", "{n}.ts"])
@pytest.mark.parametrize("group", [None, "none"])
def test_a_copy_stays_beside_its_original(root, caplog, name, group):
    for n, path in enumerate(list(root.glob("*/*"))):
        (path.parent / "backup").mkdir(exist_ok=True)
        shutil.copy(path, path.parent / name.format(n=n, name=path.name))
    splits = load_catalog("folder", root, holdout=0.2, group=group).splits
    train, val = ({(root / v.name).read_bytes() for v in splits[s]} for s in ("train", "val"))
    assert (len(train), len(val)) == (8, 2)
    assert "10 videos are copies" in caplog.text


def test_copied_frame_folders_are_one_video(make):
    root = make(*(f"{v}/{n}.png" for v in ("a/x", "a/y", "b/z") for n in range(3)))
    for path in root.glob("*/*/*"):
        path.write_text("black" if path.stem == "1" else str(path))
    shutil.copytree(root / "a/x", root / "a/again")
    videos = load_catalog("folder", root, "check", score_on="train").splits["train"]
    assert [video.group for video in videos] == ["x", "x", "y", "z"]


def test_files_that_differ_in_one_byte_are_two_videos(root):
    (root / "a/a5.mp4").write_bytes((root / "a/a0.mp4").read_bytes()[:-1] + b"!")
    catalog = load_catalog("folder", root, holdout=0.2)
    assert (len(names(catalog)), catalog.repeated) == (11, [])


def test_frames_that_begin_alike_are_not_copies(make):
    root = make(*(f"{v}/{n}.bmp" for v in ("a/x", "a/y", "b/z") for n in range(3)))
    for path in root.glob("*/*/*"):
        path.write_bytes(bytes(100_000) + str(path).encode())
    assert load_catalog("folder", root, "check").repeated == []


def test_a_copy_with_another_label_stops_a_run_and_is_listed_by_a_check(root):
    shutil.copy(root / "a/a0.mp4", root / "b/other.mp4")
    with pytest.raises(InputError, match=r"two labels: a/a0\.mp4 as 'a' and b/other\.mp4 as 'b'"):
        load_catalog("folder", root, holdout=0.2)
    assert [r.video.name for r in load_catalog("folder", root, "check").repeated] == ["b/other.mp4"]


def test_a_copy_across_given_splits_is_an_error_but_in_a_benchmark(root, write):
    shutil.copy(root / "a/a0.mp4", root / "a/a4.mp4")
    train, test = write("trainlist01.txt", "a/a0.mp4 1\na/a1.mp4 1\nb/b0.mp4 2"), "a/a4.mp4 1"
    with pytest.raises(InputError, match=r"a/a0\.mp4 is in train, and in test as a/a4\.mp4"):
        load_catalog("list", root, train=train, test=write("testlist01.txt", test))
    write("classInd.txt", "1 a\n2 b")
    assert names(load_catalog("ucf101", root)) == ["a/a1.mp4", "a/a4.mp4", "b/b0.mp4"]


def test_segments_repeat_if_equal_and_leak_if_they_overlap(root, write):
    def load(*rows):
        train = ["a/a0.mp4,a,0,5,train", "a/a0.mp4,b,4,8,train", "a/a0.mp4,a,0,5.0,train"]
        text = "\n".join(["path,label,start,end,split", *train, *rows])
        return load_catalog("list", root, list=write("a.csv", text), group="none")

    assert len(load("a/a0.mp4,a,8,9,val").splits["train"]) == 2
    for row in ("a/a0.mp4,a,7,9,val", "a/a0.mp4,a,,,val"):
        with pytest.raises(InputError, match="in both training and evaluation"):
            load(row)
    assert (
        load("b/b0.mp4,a,0,1,val").digests()["val"] != load("b/b0.mp4,a,0,2,val").digests()["val"]
    )


def test_the_index_of_segments_finds_an_overlap_wherever_there_is_one():
    rng = random.Random(0)
    starts = [rng.randrange(300) for _ in range(330)]
    videos = [Sample("a", "", segment=(t, t + rng.choice([1, 2, 20]))) for t in starts]
    index = SpanIndex(videos[:30])
    for video in videos[30:]:
        overlapping = [other for other in videos[:30] if video.overlaps(*other.span)]
        assert index.overlapping(video) in (overlapping or [None])


def test_digests_follow_the_bytes_and_not_the_place(root, tmp_path):
    before = load_catalog("folder", root, holdout=0.2)
    digests = before.digests()
    moved = shutil.copytree(root, tmp_path / "moved", copy_function=shutil.copy)
    assert load_catalog("folder", moved, holdout=0.2).digests() == digests
    edited = moved / before.splits["val"][0].name
    edited.write_bytes(edited.read_bytes()[:-1] + b"!")
    after = load_catalog("folder", moved, holdout=0.2).digests()
    assert [key for key in digests if digests[key] != after[key]] == ["val hashes"]


def test_a_digest_that_hashes_few_videos_still_sees_a_trimmed_folder(make, monkeypatch, hashed):
    root = make(*(f"{c}/{c}{v}/{n}.png" for c in "ab" for v in range(5) for n in range(5)))
    for path in root.glob("*/*/*"):
        path.write_text(path.relative_to(root).as_posix())
    monkeypatch.setattr(hashes, "DIGEST_BYTES", 100)
    before = load_catalog("folder", root, score_on="train").digests()
    assert hashed == ["a0", "b0"]
    for frame in ("0.png", "4.png"):
        (root / "a/a3" / frame).unlink()
    assert load_catalog("folder", root, score_on="train").digests() != before


@pytest.fixture
def hashed(monkeypatch):
    """The name of each video, as often as it is hashed."""
    names = []
    content_hash = hashes.content_hash

    def note_and_hash(path):
        names.append(path.name)
        return content_hash(path)

    monkeypatch.setattr(hashes, "content_hash", note_and_hash)
    return names


def test_only_files_that_could_be_copies_are_hashed_to_find_them(root, hashed):
    shutil.copy(root / "a/a0.mp4", root / "a/a1.mp4")
    load_catalog("folder", root, holdout=0.2)
    assert hashed == ["a0.mp4", "a1.mp4"]


def test_a_file_is_hashed_once_however_many_segments_it_has(root, write, hashed):
    rows = [f"a/a{n % 2}.mp4,{'ab'[n % 4 // 2]},{n},{n + 1}" for n in range(20)]
    listing = write("a.csv", "\n".join(["path,label,start,end", *rows]))
    catalog = load_catalog("list", root, list=listing, folds=2, fold=0, group="none")
    catalog.digests()
    catalog.folds_digest()
    assert sorted(hashed) == ["a0.mp4", "a1.mp4"]


def test_a_slow_disk_gives_the_same_values(make, monkeypatch):
    files = [f"{n}.mp4" for n in range(600)]
    root = make()
    for size, name in enumerate(files):
        (root / name).write_bytes(bytes(size))
    monkeypatch.setattr(hashes, "SLOW_SECONDS", 0)
    assert [extent.size for extent in hashes.VideoHashes(root).extents(files)] == list(range(600))
