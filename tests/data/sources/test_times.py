import pytest

from catalogs import DEFAULTS
from nlnet.cli.batch import find_videos
from nlnet.data.sources import times
from nlnet.data.sources.lists import read_lists
from nlnet.errors import InputError
from nlnet.options.schema import DataOptions, parse
from videos import write_video


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("videos")
    write_video(root / "25.mp4", 50, fps=25)
    write_video(root / "30.mp4", 60)
    write_video(root / "slow.mp4", 8, fps=2)
    write_video(root / "uneven.mp4", fps=10, times=[*range(10), *range(10, 40, 3)])
    return root


@pytest.fixture
def segments(root, write):
    def segments(*rows, header="start;end", **options):
        text = "\n".join([f"label;path;{header}", *(f"a;{row}" for row in rows)])
        given = {"name": "list", "list": str(write("a.csv", text)), **options}
        catalog = read_lists(parse(DataOptions, DEFAULTS | given), root)
        return [video.segment for video in catalog.listed("train")]

    return segments


@pytest.mark.parametrize(
    "text",
    [
        "90.5 s",
        "90,5sec",
        "1m30.5s",
        "1 min 30.5 s",
        "0h01m30.5s",
        "1'30.5''",
        "90500 ms",
        "12:01:30.5 AM",
        "0 days 00:01:30.500000",
    ],
)
def test_times_as_people_type_them(segments, text):
    assert segments(f"gone.mp4;{text};2h") == [(90.5, 7200)]


def test_frames_follow_each_videos_clock(segments):
    rows = "25.mp4;25;50", "30.mp4;15.0;45", "uneven.mp4;5;12", "30.mp4;3;4"
    expected = [(1, 2), (0.5, 1.5), (0.5, 1.6), (0.1, 0.133333)]
    assert segments(*rows, time_unit="frames") == expected
    assert segments(*rows, header="Start frame;End frame", time_unit="frames") == expected


def test_a_spreadsheets_days_are_refused_until_they_are_named(segments):
    rows = f"30.mp4;{0.5 / 86400:.9f};{2 / 86400:.9f}", "gone.mp4;1,15741E-05;0,000694444"
    with pytest.raises(InputError, match=r"line 2: .* less than a frame.*data\.time_unit=days"):
        segments(*rows)
    assert segments(*rows, time_unit="days") == [(0.5, 2), (1, 60)]


@pytest.mark.parametrize(
    ("row", "unit", "message"),
    [
        ("30.mp4;1;1.02", None, "less than a frame of 30.mp4.* minutes"),
        ("slow.mp4;1;1.3", None, "less than a frame of slow.mp4"),
        ("30.mp4;1.5;3", "frames", "'1.5' is not the number of a frame"),
        ("30.mp4;0;1.000", "frames", "'1.000' is not the number of a frame"),
        ("30.mp4;0:01;0:02", "frames", "not the number of a frame"),
        ("30.mp4;1;2", "days", "a day or more"),
        ("30.mp4;00:00:01:10;00:00:02:00", None, "timecode"),
        ("30.mp4;2024-05-01 10:00;2024-05-01 10:01", None, "data.ignore_columns"),
    ],
)
def test_times_that_cannot_be_meant_are_refused(segments, row, unit, message):
    with pytest.raises(InputError, match=message):
        segments(row, time_unit=unit)


def test_one_frame_may_be_rounded(segments):
    assert segments("30.mp4;1;1.03") == [(1, 1.03)]


def test_each_video_is_opened_once_at_most(segments, monkeypatch):
    opened, open_video = [], times.open_video
    monkeypatch.setattr(times, "open_video", lambda p: opened.append(p.name) or open_video(p))
    rows = [f"{name}.mp4;{i};{i + 1}" for i in range(40) for name in (25, 30)]
    segments(*rows, time_unit="frames")
    assert opened == ["25.mp4", "30.mp4"]
    segments(*rows)
    assert opened[2:] == ["25.mp4"]


def test_predicting_takes_the_options_of_a_list(root, write):
    listed = str(write("a.csv", "take,In,Out\n25.mp4,10,30"))
    with pytest.raises(InputError, match=r"data\.path_column=NAME"):
        find_videos([listed], root, 30)
    words = [listed, "data.path_column=take"]
    with pytest.raises(InputError, match=r"data\.start_column=In data\.end_column=Out"):
        find_videos(words, root, 30)
    named = ["data.start_column=In", "data.end_column=Out", "data.time_unit=frames"]
    assert find_videos([*words, *named], root, 30)[0].segment == (0.4, 1.2)
    assert find_videos([*words, "data.ignore_columns=[In,Out]"], root, 30)[0].segment is None
    with pytest.raises(InputError, match=r"data\.holdout is no option here"):
        find_videos([*words, "data.holdout=0"], root, 30)
