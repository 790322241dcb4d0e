import os
import re
import shutil

import pytest
from PIL import Image

from nlnet.data.check import scan
from nlnet.errors import InputError
from runs import error_of, nlnet
from systems import needs_byte_names
from videos import write_video


def test_a_sheet_replaces_a_picture_only_when_asked(videos, tmp_path, monkeypatch):
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path))
    (tmp_path / "mine.png").write_text("mine")
    line = ["check-data", "data=folder", f"data.root={videos}", "--sheet=~/mine.png"]
    assert "--overwrite" in error_of(*line)
    assert (tmp_path / "mine.png").read_text() == "mine"
    nlnet(*line, "--overwrite")
    assert (tmp_path / "mine.png").read_bytes().startswith(b"\x89PNG")


def test_clean_data_passes_with_counts_sizes_and_a_sheet(videos, capsys):
    nlnet("check-data", "data=folder", "--sheet", "sheet.png", f"data.root={videos}")
    lines = [line.split() for line in capsys.readouterr().out.splitlines()]
    for row in (
        "class train val",
        "bee 4 1",
        "(readable) 12 3",
        "frames 12 12 12",
        "width 64 64 64",
    ):
        assert row.split() in lines
    with Image.open("sheet.png") as sheet:
        assert sheet.width > sheet.height  # clips, and groups beside them


def test_each_fault_is_listed_with_its_reason(videos, tmp_path, capsys):
    root = shutil.copytree(videos, tmp_path / "videos")
    (root / "ant/ant1.mp4").write_bytes((root / "ant/ant1.mp4").read_bytes()[:900])
    shutil.copy(root / "bee/bee0.mp4", root / "bee/copy.mp4")
    train = [
        "ant/ant0.mp4 0",
        "ant/ant1.mp4 0",
        "ant/gone.mp4 0",
        "bee/bee0.mp4 1",
        "bee/bee0.mp4 1",
    ]
    (root / "train.txt").write_text("\n".join(train))
    (root / "val.txt").write_text("ant/ant0.mp4 0\nbee/copy.mp4 1")

    lists = ("data=list", "data.root=videos", "data.train=train.txt", "data.val=val.txt")
    assert error_of("check-data", *lists) == "Found 5 problem(s)."
    printed = capsys.readouterr().out
    for line in (
        r"missing: ant/gone.mp4 \(train\)",
        r"broken: ant/ant1.mp4 \(train\): \w+",
        r"duplicated: bee/bee0.mp4 \(train\): listed more than once",
        r"duplicated: ant/ant0.mp4 \(train\): also in val",
        r"duplicated: bee/bee0.mp4 \(train\): the same contents as bee/copy.mp4 \(val\)",
    ):
        assert re.search(f"^{line}", printed, re.MULTILINE), printed


def test_a_leak_is_reported_and_segments_have_their_own_length(videos, tmp_path, capsys):
    rows = [f"{c}/{c}0.mp4,{c},0,0.1,train\n{c}/{c}0.mp4,{c},0.2,0.4,test" for c in ("ant", "bee")]
    (tmp_path / "a.csv").write_text("\n".join(["path,label,start,end,split", *rows]))
    data = ("data=list", f"data.root={videos}", "data.list=a.csv")
    assert error_of("check-data", *data) == "Found 1 problem(s)."
    printed = capsys.readouterr().out
    assert "cannot train: 2 of 2 test videos share a source with training" in printed
    lines = [line.split() for line in printed.splitlines()]
    assert ["seconds", "0.1", "0.15", "0.2"] in lines
    assert ["frames", "3", "4.5", "6"] in lines


def test_nothing_to_score_is_a_problem(videos, capsys):
    error = error_of("check-data", "data=folder", f"data.root={videos}", "data.score_on=test")
    assert error == "Found 1 problem(s)."
    assert re.search(r"cannot train: There are no .*videos to score", capsys.readouterr().out)


@pytest.mark.slow
def test_a_segment_outside_its_video_is_broken(videos, tmp_path, capsys):
    rows = [f"{c}/{c}{n}.mp4,{c},0,0.3" for c in ("ant", "bee") for n in range(3)]
    (tmp_path / "a.csv").write_text(
        "\n".join(["path,label,start,end", *rows, "ant/ant0.mp4,bee,5,6"])
    )
    data = ("data=list", f"data.root={videos}", "data.list=a.csv")
    assert error_of("check-data", *data, "--sheet", "a.png") == "Found 1 problem(s)."
    assert re.search(r"broken: ant/ant0.mp4#t=5,6 .*lasts 0.40 s", capsys.readouterr().out)


@pytest.mark.slow
@needs_byte_names
def test_names_that_are_not_utf8(videos, tmp_path, capsys):
    root = shutil.copytree(videos, tmp_path / "videos")
    for folder in ("ant", "bee"):
        (root / folder).rename(root / os.fsdecode(folder.encode() + b"\xe9"))
    nlnet("check-data", "data=folder", "--sheet", "sheet.png", f"data.root={root}")
    assert r"bee\xe9" in capsys.readouterr().out


def die(job, **options):
    os._exit(1)


def test_a_worker_that_dies_is_reported(tmp_path, monkeypatch):
    monkeypatch.setattr(scan, "_measure", die)
    with pytest.raises(InputError, match=r"died while reading .*a\.mp4"):
        list(scan.scan([(tmp_path / "a.mp4", [])], 30, workers=1, decode=False))


@pytest.mark.filterwarnings("error:Glyph")
@pytest.mark.slow
def test_a_pause_counts_as_time_and_any_script_is_drawn(tmp_path, capsys):
    for first, name in enumerate(["走路/a.mp4", "跑步/b.mp4"]):
        (path := tmp_path / "clips" / name).parent.mkdir(parents=True)
        write_video(path, times=[*range(30), *range(270, 300)], first=100 * first)
    error_of("check-data", "data=folder", "data.root=clips", "--sheet", "sheet.png")
    lines = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert ["seconds", "10", "10", "10"] in lines
    assert ["Saved", "sheet.png."] in lines
