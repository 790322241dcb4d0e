"""0.3.0's checkpoints still know their training videos, and its prepared folder is still of use."""

import csv
import shutil

import numpy as np
import pytest
from PIL import Image

from nlnet import count_frames, read_frames
from released.commands_0_3_0 import (
    MACHINE,
    RECIPE,
    draw,
    preparing,
    training,
    write_frames,
    write_video,
)
from released.stored import slow
from runs import nlnet, result_of, rows_of

RELEASE = "0.3.0"


def videos_in(root):
    return sorted(path.relative_to(root).as_posix() for path in root.glob("[!.]*/*"))


def scored_in(run):
    return sorted(row["video"] for row in rows_of(run / "predictions.csv"))


def stems(names):
    return [name.removesuffix(".mp4") for name in names]


def scored_of_all(run, root):
    """Offer every video in `root` as a test video, and return those that are scored."""
    listing, folder = run.parent / "all.csv", run.parent / f"{run.name}_on_{root.name}"
    with listing.open("w", newline="") as file:
        rows = [(name, name.split("/")[0]) for name in videos_in(root)]
        csv.writer(file).writerows([("path", "label"), *rows])
    data = ["data=list", f"data.root={root}", f"data.test={listing}"]
    nlnet("evaluate", run, *data, f"run_dir={folder}", *MACHINE[:3])
    return scored_in(folder)


def frames_of(video):
    """uint8 [T, H, W, 3]."""
    return np.asarray(read_frames(video, range(count_frames(video))))


def smaller(frames):
    return [np.asarray(Image.fromarray(frame).resize((40, 40))) for frame in frames]


@pytest.mark.parametrize(
    ("run", "root"),
    [
        ("finished", "videos"),
        slow("vit", "videos"),
        slow("tuned", "videos"),
        ("on_frames", "frames"),
        slow("on_prepared", "prepared"),
        slow("finished", "prepared"),
        slow("on_prepared", "videos"),
    ],
)
def test_training_videos_are_recognised_when_moved_and_renamed(place, run, root):
    new_names = {}
    for number, name in enumerate(videos_in(place / root)):
        video = place / root / name
        new_names[name] = f"{video.parent.name}/{number:02d}{video.suffix}"
        video.rename(place / root / new_names[name])
    moved = (place / root).rename(place / "moved")
    held_out = sorted(new_names[name] for name in scored_in(place / run))
    assert scored_of_all(place / run, moved) == held_out


@pytest.mark.parametrize(("run", "root"), [("finished", "prepared"), ("on_prepared", "videos")])
def test_training_videos_are_recognised_across_the_prepared_copy(place, run, root):
    assert scored_of_all(place / run, place / root) == scored_in(place / run)


@pytest.mark.parametrize(
    ("run", "root"),
    [("finished", "videos"), slow("on_frames", "frames"), slow("on_prepared", "videos")],
)
@pytest.mark.parametrize("form", ["files", "frame folders"])
def test_training_videos_are_recognised_in_a_copy_that_was_encoded_again(place, run, root, form):
    for name in videos_in(place / root):
        frames = smaller(frames_of(place / root / name))
        copy = place / "copy" / name.removesuffix(".mp4")
        if form == "files":
            write_video(copy.with_suffix(".mp4"), frames)
        else:
            write_frames(copy, frames)
    shutil.rmtree(place / root)
    assert stems(scored_of_all(place / run, place / "copy")) == stems(scored_in(place / run))


def test_training_videos_are_recognised_when_encoded_again_in_their_place(place):
    for video in list(place.glob("videos/*/*.mp4")):
        write_video(video, smaller(frames_of(video)))
    assert scored_of_all(place / "finished", place / "videos") == scored_in(place / "finished")


@pytest.mark.parametrize(("run", "root"), [("finished", "frames"), slow("on_frames", "videos")])
def test_other_videos_with_the_same_names_are_all_scored(place, run, root):
    assert scored_of_all(place / run, place / root) == videos_in(place / root)


@pytest.mark.slow
def test_fine_tuning_validates_on_no_video_that_the_old_run_trained_on(place):
    moved = (place / "prepared").rename(place / "moved")
    data = ["data=folder", f"data.root={moved}", "data.holdout_seed=1"]
    model = ["model=checkpoint", "model.pretrained=finished"]
    nlnet("train", *data, *model, *RECIPE, *MACHINE, "recipe.epochs=1", "run_dir=next")
    assert set() < set(scored_in(place / "next")) <= set(scored_in(place / "finished"))

    # The new checkpoint passes on what the old one knew.
    assert scored_of_all(place / "next", place / "videos") == scored_in(place / "next")


def test_preparing_again_keeps_the_copies_and_the_run_that_trained_on_them(place, capsys):
    files = [path for path in place.glob("prepared/[!.]*/**/*") if path.is_file()]
    before = {path: path.read_bytes() for path in files}
    result = result_of(place / "on_prepared")
    nlnet(*preparing(place))
    assert {path: path.read_bytes() for path in files} == before

    nlnet(*training(place, "on_prepared"))
    assert "finished already" in capsys.readouterr().out
    assert result_of(place / "on_prepared") == result


@pytest.mark.slow
def test_preparing_again_adds_a_new_video_and_keeps_the_leak_checks(place):
    new = "left/kim_left.mp4"
    write_video(place / "videos" / new, draw(999, "left", 6))
    nlnet(*preparing(place))
    assert videos_in(place / "prepared") == videos_in(place / "videos")
    assert frames_of(place / "prepared" / new).shape == (6, 32, 32, 3)

    shutil.rmtree(place / "videos")
    for run in (place / "finished", place / "on_prepared"):
        assert scored_of_all(run, place / "prepared") == sorted([*scored_in(run), new])
