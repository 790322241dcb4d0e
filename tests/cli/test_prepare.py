import errno
import os
import shutil
import subprocess
import time

import pytest
from filelock import FileLock
from PIL import Image

import nlnet
from catalogs import load_catalog
from nlnet.cli.prepare_command import main
from nlnet.data.catalog.choose import start_training_record
from nlnet.data.video import read_frames
from nlnet.errors import InputError
from runs import QUICK
from systems import HAS_LINKS, needs_links, not_on_windows, press_ctrl_c, start_in_own_terminal
from videos import draw_number, read_numbers, write_video

NAMES = [f"{c}/{c}{n}.{s}" for c in "ab" for n, s in enumerate(["mp4", "avi", "mkv", "MOV"])]


def prepare(source, out, *options):
    main([str(source), str(out), "--size", "32", "--workers", "1", *options])
    return out


def film(path, first, frames=3):
    path.parent.mkdir(parents=True, exist_ok=True)
    return write_video(path, frames, first=first)


def write_frames(folder, first):
    folder.mkdir()
    for n in range(3):
        Image.fromarray(draw_number(first + n)).save(
            folder / f"{n}.{'jpg' if first % 2 else 'png'}"
        )


def state(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and path.name[0] != ".")
    return {p.relative_to(folder).as_posix(): (p.stat().st_mtime_ns, p.read_bytes()) for p in files}


def link_or_copy(target, path):
    (os.symlink if HAS_LINKS else shutil.copy)(target, path)


def first_number(path):
    return read_numbers(read_frames(path, [0]))[0]


@pytest.fixture
def source(tmp_path):
    root = tmp_path / "videos"
    for number, name in enumerate(NAMES):
        film(root / name, 100 * number)
    write_frames(root / "a/frames.1", 1001)
    write_frames(root / "b/frames.2", 2000)
    return root


@pytest.fixture
def out(tmp_path):
    return tmp_path / "elsewhere/prepared"


@needs_links
def test_class_folders_give_the_same_splits(source, out, capsys):
    film(source / "a/a0.avi", 5000)  # beside a0.mp4
    (source / "a/again.mp4").symlink_to("a0.mp4")
    (source / "b/outside.mp4").symlink_to(film(source.parent / "outside.mp4", 6000))
    (source / "b/dangling.mp4").symlink_to("nowhere")
    (source / "b/broken.mp4").write_bytes((source / "a/a0.mp4").read_bytes()[:900])
    shutil.copy(source / "b/b0.mp4", source / "b/copy.mp4")
    before = state(source)
    with pytest.raises(SystemExit, match=r"2 video\(s\) could not be read"):
        prepare(source, out, "--workers", "2")
    said = capsys.readouterr().out
    assert "b/broken.mp4: is " in said
    assert "b/dangling.mp4: does not exist" in said
    assert state(source) == before

    old, new = (load_catalog("folder", root, holdout=0.4) for root in (source, out))
    assert (new.splits, new.missing, new.repeated) == (old.splits, old.missing, old.repeated)
    assert new.digests()["val hashes"] != old.digests()["val hashes"]
    for name in [*NAMES, "a/a0.avi", "a/again.mp4", "b/outside.mp4", "a/frames.1", "b/frames.2"]:
        assert read_frames(out / name, [2]).shape == (1, 32, 42, 3)
        assert first_number(out / name) == first_number(source / name)


@pytest.mark.parametrize("prefix", ["", "{source}/", "../videos/"])
def test_lists_name_the_copies(source, out, prefix):
    film(source / "a/odd.mp4", 7000).rename(source / "a/odd.dat")
    (source / "archive.tar").write_bytes(bytes(100))
    rows = [f"{prefix.format(source=source)}{n},{n[0]},0,0.1" for n in [*NAMES, "a/odd.dat"]]
    (source / "all.lst").write_text("\n".join(["path,label,start,end", *rows]))
    prepare(source, out)
    assert not (out / "archive.tar").exists()
    for given in [source / "all.lst"] + ["all.lst"] * (".." not in prefix):
        catalog = load_catalog("list", out, "check", list=given, holdout=0)
        assert [video.name for video in catalog.splits["train"]] == [*NAMES, "a/odd.dat"]
    assert read_frames(out / "a/odd.dat", [0]).shape == (1, 32, 42, 3)


@pytest.mark.parametrize("place", ["videos", "."])
def test_official_annotations_are_found(source, out, place):
    (folder := source.parent / place / "ucfTrainTestlist").mkdir()
    (folder / "classInd.txt").write_text("1 a\n2 b")
    (folder / "trainlist01.txt").write_text("a/a0.avi 1\nb/b1.avi 2")
    (folder / "testlist01.txt").write_text("a/a1.avi")
    assert (
        load_catalog("ucf101", prepare(source, out)).splits == load_catalog("ucf101", source).splits
    )


@pytest.mark.parametrize("trained_on_copy", [False, True])
def test_a_copy_is_its_original_to_a_checkpoint(source, out, trained_on_copy):
    prepare(prepare(source, out.with_name("between")), out)
    trained, scored = (out, source) if trained_on_copy else (source, out)
    catalog = load_catalog("folder", trained, holdout=0.2, group="none")
    origin = start_training_record(catalog)()
    scored = scored.rename(scored.with_name("moved"))
    for path in list(scored.glob("*/*")):
        path.rename(path.with_name(f"x{path.name}"))
    val = load_catalog("folder", scored, "evaluate", origin, group="none").splits["val"]
    assert [v.name.replace("/x", "/") for v in val] == [v.name for v in catalog.splits["val"]]


def test_a_checkpoint_of_version_0_2_knows_the_copies(source, out):
    held = ["a/a0.mp4", "b/b0.mp4"]
    sizes = {name[:-4]: (source / name).stat().st_size for name in NAMES if name not in held}
    sizes |= {"a/frames.1": 1, "b/frames.2": 1}
    origin = {"hold_out": {"root": str(source), "trained": sizes, "held_out": held}}
    val = load_catalog("folder", prepare(source, out), "evaluate", origin).splits["val"]
    assert [video.name for video in val] == held


@pytest.mark.parametrize("name", ["a/a1.avi", "a/frames.1"])
@needs_links
def test_a_copy_in_val_of_a_training_video_is_a_leak(source, out, tmp_path, name):
    prepare(source, out)
    shutil.copytree(source, tmp_path / "mixed/train")
    (tmp_path / "mixed/val/a").mkdir(parents=True)
    (tmp_path / "mixed/val/a/new.avi").symlink_to(out / name)
    with pytest.raises(InputError, match=f"both training and evaluation: train/{name}"):
        load_catalog("folder", tmp_path / "mixed")


def test_copies_that_left_their_manifest_behind_are_still_known(source, out, tmp_path):
    catalog = load_catalog("folder", prepare(source, out), holdout=0.2, group="none")
    origin = start_training_record(catalog)()
    for path in list(out.glob("*/*")):
        (tmp_path / "new" / path.parent.name).mkdir(parents=True, exist_ok=True)
        path.rename(tmp_path / "new" / path.parent.name / f"x{path.name}")
    val = load_catalog("folder", tmp_path / "new", "evaluate", origin, group="none").splits["val"]
    assert [v.name.replace("/x", "/") for v in val] == [v.name for v in catalog.splits["val"]]


def test_a_mount_without_links_gets_every_name(source, out, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOTSUP, "Operation not supported")

    link_or_copy(source / "a/a0.mp4", source / "a/again.mp4")
    (source / "b/broken.mp4").write_bytes((source / "a/a0.mp4").read_bytes()[:900])
    (source / "b/frames.2/1.png").write_text("broken")
    monkeypatch.setattr(os, "symlink", refuse)
    for _ in range(2):
        with pytest.raises(SystemExit, match=r"2 video\(s\) could not be read"):
            prepare(source, out)
    assert not (out / ".nlnet-set-aside").exists()
    assert state(out).keys() == state(source).keys()
    assert first_number(out / "a/again.mp4") == 0
    assert len(load_catalog("folder", out, score_on="train").splits["train"]) == 12

    (source / "b/broken.mp4").unlink()
    film(source / "b/frames.2.mp4", 0)
    shutil.rmtree(source / "b/frames.2")
    assert {path.name for path in prepare(source, out).glob("b/*")} == {
        path.name for path in source.glob("b/*")
    }


def test_a_second_go_follows_the_originals_and_loses_nothing(source, out, capsys):
    (source / "list.csv").write_text("old")
    before = state(prepare(source, out))
    assert state(prepare(source, out)) == before
    assert "Prepared 0 videos, and 10 were up to date." in capsys.readouterr().out

    times = (source / "a/a0.mp4").stat()
    os.utime(film(source / "a/a0.mp4", 9000), ns=(times.st_atime_ns, times.st_mtime_ns))
    Image.fromarray(draw_number(77)).save(source / "b/frames.2/0.png")
    (source / "a/a1.avi").rename(source / "b/a1.avi")
    shutil.rmtree(source / "a/frames.1")
    (out / "list.csv").write_text("edited")
    (source.parent / "notes.txt").write_text("mine")
    link_or_copy(source.parent / "notes.txt", out / "notes.txt")
    after = state(prepare(source, out))
    assert "Prepared 3 videos, and 6 were up to date." in capsys.readouterr().out
    assert [first_number(out / n) for n in ("a/a0.mp4", "b/frames.2", "b/a1.avi")] == [
        9000,
        77,
        100,
    ]
    assert after["b/b0.mp4"] == before["b/b0.mp4"]
    assert after["notes.txt"][1] == b"mine"
    assert (
        load_catalog("folder", out, holdout=0.4).splits
        == load_catalog("folder", source, holdout=0.4).splits
    )
    (aside,) = (out / ".nlnet-set-aside").iterdir()
    assert [first_number(aside / n) for n in ("a/a1.avi", "a/frames.1")] == [100, 1001]
    assert [first_number(aside / n) for n in ("a/a0.mp4", "b/frames.2")] == [0, 2000]
    assert (aside / "list.csv").read_text() == "edited"


def test_files_that_were_added_to_a_copy_are_never_deleted(source, out):
    for name in ("a/frames.1/mask.png", "a/frames.1/.notes"):
        (prepare(source, out) / name).write_text("mine")
    before = state(out)
    for name in ("a/a0.mp4", "a/frames.1/1.jpg"):
        (source / name).touch()
    assert state(prepare(source, out)) == before
    assert not (out / ".nlnet-set-aside").exists()

    Image.fromarray(draw_number(77)).save(source / "a/frames.1/0.jpg")
    assert first_number(prepare(source, out) / "a/frames.1") == 77
    for name in ("mask.png", ".notes"):
        assert [path.read_text() for path in out.rglob(name)] == ["mine"]


def test_a_line_of_the_manifest_that_was_cut_short_costs_one_video(source, out, capsys):
    manifest = prepare(source, out) / ".nlnet-manifest.jsonl"
    manifest.write_bytes(manifest.read_bytes()[:-20])
    prepare(source, out)
    assert "Prepared 1 videos, and 9 were up to date." in capsys.readouterr().out
    prepare(source, out)
    assert "Prepared 0 videos" in capsys.readouterr().out


@pytest.mark.slow
def test_an_evaluation_refuses_a_copy_that_is_too_small(source, out, tmp_path):
    data = ["data=folder", f"data.root={prepare(source, out)}", "data.group=none"]
    run = nlnet.train(*QUICK, *data, f"run_dir={tmp_path}/run").folder
    with pytest.raises(InputError, match="another copy with --size 48"):
        nlnet.evaluate(run, "recipe.test_size=48", f"run_dir={tmp_path}/48")


@needs_links
def test_links_cannot_lead_a_write_into_the_originals(source, out, tmp_path):
    (tmp_path / "link").symlink_to(source)
    (source / "c").symlink_to(film(tmp_path / "linked/a.mp4", 0).parent)
    prepare(source, out)
    (out / "c").rename(out / "d")
    (out / "c").symlink_to(source / "a")
    before = state(tmp_path)
    for place in (tmp_path / "link/new", tmp_path / "linked/new", out):
        with pytest.raises(InputError, match="would share"):
            prepare(source, place)
    assert state(tmp_path) == before
    assert not any(path.name == "new" for path in tmp_path.rglob("*"))


def test_refusals_write_nothing(source, out, tmp_path):
    film(tmp_path / "other/a/a.mp4", 0)
    (tmp_path / "empty").mkdir()
    prepare(source, out)
    before = state(tmp_path)
    for arguments, message in [
        ((source, source), "would share"),
        ((source, source / "new/deep"), "would share"),
        ((source, tmp_path), "would share"),
        ((source, tmp_path / "other"), "already holds other files"),
        ((source, tmp_path / "other/a/a.mp4"), "cannot be written"),
        ((tmp_path / "other", out, "--size", "64"), "was prepared with --size 32"),
        ((tmp_path / "other", out), "is a copy of"),
        ((tmp_path / "empty", tmp_path / "new"), "no videos"),
        ((source / "a/a0.mp4", tmp_path / "new"), "is not a folder"),
    ]:
        with pytest.raises(InputError, match=message):
            prepare(*arguments)
    assert state(tmp_path) == before
    assert not any(path.name == "new" for path in tmp_path.rglob("*"))


@pytest.mark.slow
def test_two_commands_do_not_share_a_folder(source, out):
    with FileLock(prepare(source, out) / ".nlnet-lock"), pytest.raises(InputError, match="Wait"):
        prepare(source, out)


@not_on_windows("Windows has no limit on a file's size to stand in for a full disk")
def test_a_full_disk_leaves_no_partial_file(source, out):
    import resource

    film(source / "a/long.mp4", 0, 200)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2000, limits[1]))
    try:
        with pytest.raises(InputError, match=r"cannot be written.*run the command again"):
            prepare(source, out)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not (out / "a/long.mp4").exists()
    assert not any((out / ".nlnet-unfinished").iterdir())
    assert read_numbers(read_frames(prepare(source, out) / "a/long.mp4", [199])) == [199]


@pytest.mark.slow
@pytest.mark.parametrize("stop", [press_ctrl_c, subprocess.Popen.kill])
def test_it_goes_on_after_a_stop(tmp_path, out, stop):
    source, names = tmp_path / "videos", [f"{c}/{n}.mp4" for c in "ab" for n in range(10)]
    video = film(tmp_path / "a.mp4", 0, 100).read_bytes()
    for number, name in enumerate(names):
        (source / name).parent.mkdir(parents=True, exist_ok=True)
        (source / name).write_bytes(video + bytes(number))
    command = ["prepare", source, out, "--size=32", "--workers=1"]
    with start_in_own_terminal(*command, stderr=subprocess.PIPE, text=True) as process:
        while not any(out.glob("[ab]/*")) and process.poll() is None:
            time.sleep(0.002)
        stop(process)
        assert "Traceback" not in process.communicate()[1]  # which waits for the workers too
    assert process.returncode in ([130] if stop is press_ctrl_c else [-9, 1])

    done = {name: (out / name).stat().st_mtime_ns for name in names if (out / name).exists()}
    assert 0 < len(done) < len(names)
    for root in (out, next(out.glob("[ab]")), out.parent):
        with pytest.raises(InputError, match="has not finished"):
            load_catalog("folder", root)
    prepare(source, out)
    assert done == {name: (out / name).stat().st_mtime_ns for name in done}
    assert [read_numbers(read_frames(out / name, [99])) for name in names] == [[99]] * len(names)
    assert sorted(p.name for p in out.rglob(".*") if "lock" not in p.name) == [
        ".nlnet-manifest.jsonl",
        ".nlnet-prepared.json",
    ]
