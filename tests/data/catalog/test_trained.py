import io
import shutil
import threading

import av
import numpy as np
import pytest
import torch
from PIL import Image

from catalogs import load_catalog
from nlnet.data import hashes
from nlnet.data.catalog.choose import start_training_record
from nlnet.data.catalog.trained import recognise, record_of, with_hashes
from nlnet.data.samples import Catalog, Sample
from nlnet.errors import InputError
from videos import write_video

NAMES = [f"{label}/{label}{n}.mp4" for label in "ab" for n in range(5)]


def film(root, names, seed=0, size=32):
    """Each video shows squares of its own."""
    for name in names:
        squares = np.random.default_rng([seed, *name[:-4].encode()]).integers(
            0, 256, (4, 4, 3), np.uint8
        )
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        with av.open(str(root / name), "w") as container:
            stream = container.add_stream("mpeg4", 30)
            stream.codec_context.height = stream.codec_context.width = size
            pixels = squares.repeat(size // 4, 0).repeat(size // 4, 1)
            for _ in range(2):
                container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, format="rgb24")))
            container.mux(stream.encode())
    return root


def origin_of(catalog):
    """As a checkpoint stores and loads it."""
    torch.save(start_training_record(catalog)(), file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=True)


def val_of(root, origin, purpose="evaluate", **options):
    catalog = load_catalog("folder", root, purpose, origin, **options)
    return sorted(video.name for video in catalog.splits["val"])


@pytest.fixture
def first(tmp_path):
    """A folder, the origin of a run on it, and what that run held out."""
    catalog = load_catalog("folder", film(tmp_path / "first", NAMES), holdout=0.4)
    return catalog.root, origin_of(catalog), [video.name for video in catalog.splits["val"]]


def test_a_run_with_given_splits_knows_its_videos_under_another_root(tmp_path):
    root = film(
        tmp_path, [*(f"train/{name}" for name in NAMES), *(f"val/{name}" for name in NAMES)]
    )
    origin = origin_of(load_catalog("folder", root))
    assert val_of(root / "val", origin) == NAMES
    with pytest.raises(InputError, match=r"trained on 10 of the 10 .*data\.score_on=train"):
        val_of(root / "train", origin)
    catalog = load_catalog("folder", root / "train", "evaluate", origin, score_on="train")
    assert (catalog.scored, [video.name for video in catalog.splits["train"]]) == ("train", NAMES)


def test_moved_and_renamed_videos_are_known(first, tmp_path):
    root, origin, held = first
    root = root.rename(tmp_path / "moved")
    new = {name: f"{name[0]}/x{9 - n}.avi" for n, name in enumerate(NAMES)}
    for name in NAMES:
        (root / name).rename(root / new[name])
    catalog = load_catalog("folder", root, "evaluate", origin)
    assert {video.name for video in catalog.splits["val"]} == {new[name] for name in held}
    assert not catalog.missing


def test_a_checkpoint_waits_for_no_hash_and_later_ones_have_them_all(tmp_path, monkeypatch):
    root, content_hash, may_read = (
        raw_videos(tmp_path / "first"),
        hashes.content_hash,
        threading.Event(),
    )

    def hash_slowly(path):
        may_read.wait()
        return content_hash(path)

    monkeypatch.setattr(hashes, "DIGEST_VIDEOS", 1)
    catalog = load_catalog("folder", root, holdout=0.4)
    catalog.digests()
    monkeypatch.setattr(hashes, "content_hash", hash_slowly)
    before = set(threading.enumerate())
    record = start_training_record(catalog)
    (reader,) = set(threading.enumerate()) - before
    early = record()
    may_read.set()
    reader.join()

    renamed = shutil.copytree(root, tmp_path / "renamed")
    for path in list(renamed.glob("*/*")):
        path.rename(path.with_name(f"x{path.name}"))
    held = [video.name.replace("/", "/x") for video in catalog.splits["val"]]
    assert val_of(renamed, early) == val_of(renamed, record()) == held
    assert val_of(raw_videos(tmp_path / "other", ends=b"other"), record()) == NAMES


def raw_videos(root, ends=b"first"):
    """Files of one size, whose middle depends on nothing but their name."""
    for name in NAMES:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(ends + name.encode() * 2000 + ends)
    return root


def test_other_videos_from_the_same_fixed_camera_are_scored(tmp_path):
    def before_one_wall(root, seed, size):
        for name in NAMES:
            pixels = np.full((64, 64, 3), 90, np.uint8)
            top, left = np.random.default_rng([seed, *name.encode()]).integers(0, 52, 2)
            pixels[top : top + 12, left : left + 12] = 200
            (root / name[:-4]).mkdir(parents=True)
            Image.fromarray(pixels).resize((size, size)).save(root / name[:-4] / "1.jpg")
        return root

    catalog = load_catalog("folder", before_one_wall(tmp_path / "first", 0, 64), holdout=0.4)
    origin, held = origin_of(catalog), [video.name for video in catalog.splits["val"]]
    assert val_of(before_one_wall(tmp_path / "smaller", 0, 32), origin) == held
    assert len(val_of(before_one_wall(tmp_path / "other", 1, 64), origin)) == len(NAMES)


@pytest.mark.parametrize("place", ["first", "smaller"])
def test_videos_that_were_encoded_again_are_known(first, tmp_path, place):
    _, origin, held = first
    assert val_of(film(tmp_path / place, NAMES, size=16), origin) == held


def test_other_videos_under_the_same_names_are_not(first, tmp_path):
    assert val_of(film(tmp_path / "other", NAMES, seed=1), first[1]) == NAMES


def test_fine_tuning_remembers_every_earlier_run(first, tmp_path):
    root, origin, held = first
    second = load_catalog(
        "folder", film(tmp_path / "second", NAMES, 1), "train", origin, holdout=0.2
    )
    origin = origin_of(second)
    assert val_of(root, origin) == held
    assert val_of(second.root, origin) == [video.name for video in second.splits["val"]]
    for seed in range(3):
        assert val_of(root, origin, "train", holdout=0.2, holdout_seed=seed) == held


def test_new_clips_of_a_trained_person_are_not_scored(tmp_path):
    root = film(tmp_path, [f"{c}/{p}_{n}.mp4" for c in "ab" for p in ("ann", "bob") for n in "12"])
    catalog = load_catalog("folder", root, holdout=0.5, group_pattern="/([a-z]+)_")
    origin, person = origin_of(catalog), catalog.splits["val"][0].group
    film(root, ["a/ann_3.mp4", "a/bob_3.mp4", "a/cy_1.mp4"])
    scored = val_of(root, origin, group_pattern="/([a-z]+)_")
    assert {name[2:-6] for name in scored} == {person, "cy"}


def test_another_folder_is_checked_by_its_paths_or_has_a_caveat(tmp_path):
    def folder(name, *people):
        return film(tmp_path / name, [f"{c}/{p}_{name}.mp4" for c in "ab" for p in people])

    people = {"group_pattern": "/([a-z]+)_"}
    first = folder("first", "ann", "bob", "cy")
    origin = origin_of(load_catalog("folder", first, holdout=0, **people))
    same, other = folder("same", "ann", "di"), folder("other", "di", "eve")
    with pytest.raises(InputError, match=r"2 of 4 val(?s:.*)'ann' with a/ann_first\.mp4"):
        val_of(same, origin, **people)
    assert load_catalog("folder", other, "evaluate", origin, **people).caveats == []
    assert "not checked" in load_catalog("folder", same, "evaluate", origin).caveats[0]
    shutil.copytree(other, first, dirs_exist_ok=True)
    assert load_catalog("folder", first, "evaluate", origin).caveats == []


def test_only_segments_that_overlap_were_trained_on(first, write):
    def load(rows, *arguments):
        file = write("a.csv", f"path,label,start,end,split\n{rows}".replace("V", "a/a0.mp4"))
        return load_catalog("list", first[0], *arguments, list=file, group="none")

    origin = origin_of(load("V,a,0,2,train\nV,b,2,4,train\nV,a,4,6,val"))
    val = load("V,a,3,5,val\nV,a,4,6,val\nV,b,,,val", "evaluate", origin).splits["val"]
    assert [video.segment for video in val] == [(4, 6)]


def test_the_record_of_version_0_2_is_honoured(first, tmp_path):
    root, _, held = first
    sizes = {name[:-4]: (root / name).stat().st_size for name in NAMES if name not in held}
    origin = {"hold_out": {"root": str(root), "trained": sizes, "held_out": held}}
    assert val_of(root, origin) == val_of(shutil.copytree(root, tmp_path / "copy"), origin) == held
    assert val_of(film(tmp_path / "other", NAMES, seed=1, size=64), origin) == NAMES
    tuned = load_catalog(
        "folder", film(tmp_path / "new", NAMES, 2, 64), "train", origin, holdout=0.2
    )
    assert val_of(root, origin_of(tuned)) == held


def test_a_hold_out_that_divided_groups_is_repeated_with_a_warning(tmp_path, caplog):
    root = film(tmp_path, [f"{c}/{p}_{n}.mp4" for c in "ab" for p in ("ann", "bob") for n in "12"])
    catalog = load_catalog("folder", root, holdout=0.25, group="none")
    assert val_of(root, origin_of(catalog)) == [video.name for video in catalog.splits["val"]]
    assert "2 of the videos that the checkpoint's run held out share a group" in caplog.text


def test_segments_are_recognised_without_comparing_every_pair(tmp_path, monkeypatch):
    write_video(tmp_path / "long.mp4", 12)
    random = np.random.default_rng(0)

    def segments(count):
        starts, lengths = random.integers(0, 2000, count), random.integers(1, 9, count)
        spans = zip(starts.tolist(), (starts + lengths).tolist(), strict=True)
        return [Sample("long.mp4", "a", segment=span) for span in spans]

    train, later = segments(200), segments(200)
    catalog = Catalog(tmp_path, ["a"], {"train": train})
    catalog.trained_before = [with_hashes(record_of(catalog), catalog)]
    expected = {video for video in later if any(video.overlaps(*seen.span) for seen in train)}
    assert 0 < len(expected) < len(later)

    comparisons, overlaps = [], Sample.overlaps

    def counted(video, start, end):
        comparisons.append(video)
        return overlaps(video, start, end)

    monkeypatch.setattr(Sample, "overlaps", counted)
    assert recognise(catalog, later).trained == expected
    assert len(comparisons) <= len(later)
