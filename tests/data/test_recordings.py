import logging
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from nlnet.data.catalog.choose import list_videos
from nlnet.data.clips import read_clip, read_views, read_windows
from nlnet.data.recordings import training_pieces, true_events, with_window
from nlnet.data.samples import Catalog, Sample
from nlnet.data.transforms import Augmentation
from nlnet.errors import InputError
from nlnet.files import as_csv
from nlnet.options.compose import compose_options
from nlnet.preprocessing import Preprocessing
from videos import read_numbers, write_video

CLIP = Preprocessing(
    frames=4, stride=3, fps=10, sampling="uniform", test_size=48, test_clips=1, test_crops=1
)
WINDOWED = replace(CLIP, whole_frame=True, window=0.8)


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """Holds a.mp4, of ten seconds."""
    return write_video(tmp_path_factory.mktemp("recordings") / "a.mp4", 100, fps=10).parent


def listed(root, rows, *options, header="path,start,end,label", background="idle"):
    (root / "list.csv").write_text("\n".join([header, *(f"a.mp4,{row}" for row in rows)]))
    given = ["data=list", f"data.root={root}", "data.list=list.csv", "data.holdout=0"]
    given += [f"data.background={background}", "data.group=none", *options]
    return list_videos(compose_options(given).data, "train")


def stretches(catalog):
    return [(*video.segment, "+".join(video.labels)) for video in catalog.splits["train"]]


def test_the_gaps_become_a_class_even_beside_a_single_other(root):
    catalog = listed(root, ["6,7.5,walk", "1,2,walk"], background=0)
    assert catalog.class_names == ["0", "walk"]
    assert stretches(catalog) == [
        *((0, 1, "0"), (1, 2, "walk"), (2, 6, "0"), (6, 7.5, "walk"), (7.5, 10, "0"))
    ]


def test_slivers_repeats_and_small_overlaps_are_absorbed(root):
    rows = ["0.1,1.9,sit", "2,3,sit", "3,5.2,walk", "5,6,run", "5,6,run", "7,8,idle", "9,10.4,sit"]
    assert stretches(listed(root, rows)) == [
        *((0, 3, "sit"), (3, 5, "walk"), (5, 6, "run"), (6, 9, "idle"), (9, 10, "sit"))
    ]


def test_an_event_goes_on_after_a_segment_that_lies_inside_it(root):
    rows = ["1,8,walk", "2,3,walk"]
    assert stretches(listed(root, rows)) == [(0, 1, "idle"), (1, 8, "walk"), (8, 10, "idle")]


def test_a_row_that_lacks_its_times_does_not_swallow_the_others(root):
    with pytest.raises(InputError, match="rows of 'walk' with times, and one without"):
        listed(root, ["1,2,walk", ",,walk"])
    throughout = listed(root, ["1,2,walk", ",,rain"], "data.label_separator='|'")
    assert [label for *_, label in stretches(throughout)] == ["rain", "rain+walk", "rain"]


@pytest.mark.parametrize(("start", "caveats"), [(2, 1), (7.9, 0)])
def test_overlapping_labels_with_no_background_get_a_caveat(root, start, caveats):
    rows = ["1,8,walk", f"{start},9,talk"]
    catalog = listed(root, rows, "data.label_separator='|'", background="null")
    assert sum("set data.background" in each for each in catalog.caveats) == caveats


def test_a_mistyped_path_stops_since_its_event_would_become_background(root):
    rows = [*(f"{second},{second}.5,walk" for second in range(6)), "7,8,walk\naa.mp4,9,10,walk"]
    with pytest.raises(InputError, match=r"aa\.mp4.*count as background"):
        listed(root, rows)
    assert stretches(listed(root, rows, "data.allow_missing=true"))[-1] == (8, 10, "idle")


def test_overlapping_labels_need_the_option_and_then_hold_at_once(root):
    rows = ["1,5,walk", "2,3,talk", "4,7,talk|eat"]
    with pytest.raises(InputError, match=r"overlaps a.mp4#t=2,3 \(talk\).*label_separator"):
        listed(root, rows[:2])
    catalog = listed(root, rows, "data.label_separator='|'")
    assert [label for *_, label in stretches(catalog)] == [
        *("idle", "walk", "talk+walk", "walk", "eat+talk+walk", "eat+talk", "idle")
    ]
    events = [event[:3] for event in true_events(catalog.splits["train"], "idle")]
    assert events == [(1, 5, "walk"), (2, 3, "talk"), (4, 7, "eat"), (4, 7, "talk")]


@pytest.mark.parametrize(
    ("header", "rows", "message"),
    [
        ("path,start,end,label", ["10,50,walk"], "lasts 10.00 s.*data.time_unit=frames"),
        ("path,start,end,label", ["1,2,Idle"], "may or may not be the label 'Idle'"),
        ("path,label", ["walk"], "the list gives no times"),
        ("path,start,end,label,split", ["1,2,walk,train", "4,5,walk,test"], "each recording whole"),
    ],
)
def test_a_list_whose_gaps_are_unknown_is_refused(root, header, rows, message):
    with pytest.raises(InputError, match=message):
        listed(root, rows, header=header)


@pytest.mark.parametrize(("second", "is_mentioned"), [("2,4,sit", False), ("3,4,sit", True)])
def test_gaps_bring_up_the_option(root, caplog, second, is_mentioned):
    with caplog.at_level(logging.INFO, "nlnet"):
        listed(root, ["0,2,walk", second], background="null")
    assert ("data.background" in caplog.text) == is_mentioned


def test_hours_of_background_do_not_swamp_the_events_and_boundaries_are_even():
    videos = []
    for hour in range(10):
        videos.append(Sample("a", "idle", segment=(3600 * hour, 3600 * hour + 3596)))
        videos.append(Sample("a", "walk", segment=(3600 * hour + 3596, 3600 * hour + 3600)))
    catalog = Catalog(None, [], {"train": videos}, background="idle", frames={"a": 10**6})
    assert with_window(CLIP, catalog, None).window == 4
    pieces = sorted(training_pieces(catalog, 2), key=lambda piece: piece.span)
    counts = Counter(piece.label for piece in pieces)
    assert counts["walk"] == 40
    assert counts["idle"] <= 40
    assert [piece.span[0] for piece in pieces[1:]] == [piece.span[1] for piece in pieces[:-1]]
    assert {(3595, 3596), (3596, 3597)} <= {piece.span for piece in pieces}


@pytest.mark.parametrize(
    ("sampling", "segment", "frames"),
    [
        ("uniform", (4.9, 5.1), [47, 49, 51, 53]),
        ("uniform", (0, 0.2), [0, 0, 2, 4]),
        ("uniform", (9.8, 10), [96, 98, 99, 99]),
        ("dense", (4.9, 5.1), [45, 48, 51, 54]),
        ("pairs", (4.9, 5.1), [47, 50, 49, 52]),
    ],
)
def test_a_window_lies_around_its_step_in_a_file_and_in_a_stream(root, sampling, segment, frames):
    clip = replace(WINDOWED, sampling=sampling)
    views = read_views(root / "a.mp4", clip, 30, segment=segment)
    ((*_, streamed),) = read_windows(root / "a.mp4", clip, 30, every=0.2, segment=segment)
    assert read_numbers(next(views.cut())) == read_numbers(next(streamed.cut())) == frames


def test_training_clips_straddle_their_segments_ends_but_are_centred_in_it(root):
    rng, plain = np.random.default_rng(0), Augmentation(short_side=(48, 48), crop=48, flip=False)
    clips = [read_clip(root / "a.mp4", WINDOWED, plain, rng, 30, segment=(4, 5)) for _ in range(30)]
    frames = np.array([read_numbers(clip.pixels) for clip in clips])
    assert frames.min() < 39
    assert frames.max() > 51
    assert abs(frames.mean(1) - 44.5).max() <= 5.5


def test_names_that_our_csv_guards_from_spreadsheets_read_back_as_they_were(tmp_path):
    write_video(tmp_path / "-a.mp4", 30, fps=10)
    rows = [("video", "start", "end", "label"), ("-a.mp4", 0, 1, "+ve"), ("-a.mp4", 1, 3, "'tis")]
    (tmp_path / "list.csv").write_text(as_csv(rows), newline="")
    given = ["data=list", f"data.root={tmp_path}", "data.list=list.csv", "data.holdout=0"]
    videos = list_videos(compose_options(given).data, "train").splits["train"]
    assert [(video.name, video.label) for video in videos] == [(row[0], row[3]) for row in rows[1:]]


def catalog_of(folder, rows, *options):
    for number, name in enumerate("abcd"):
        write_video(folder / f"{name}.mp4", 30, fps=10, first=100 * number)
    (folder / "list.csv").write_text("\n".join(rows))
    given = ["data=list", f"data.root={folder}", "data.list=list.csv", "data.background=idle"]
    return list_videos(compose_options([*given, *options]).data, "train")


@pytest.mark.parametrize(
    ("bobs_row", "options"),
    [("a.mp4,2,3,walk,bob", []), ("a.mp4,1.2,1.8,walk,bob", ["data.label_separator='|'"])],
)
def test_a_person_whose_segment_merges_with_anothers_stays_in_one_fold(tmp_path, bobs_row, options):
    rows = ["path,start,end,label,person", "a.mp4,1,2,walk,ann", bobs_row, "b.mp4,1,2,walk,bob"]
    rows += ["c.mp4,1,2,walk,cy", "d.mp4,1,2,walk,di"]
    splits = catalog_of(tmp_path, rows, "data.folds=3", "data.fold=0", *options).splits
    assert {(video.name, video.group) for part in splits.values() for video in part} == {
        *(("a.mp4", "ann"), ("b.mp4", "ann"), ("c.mp4", "cy"), ("d.mp4", "di"))
    }


def test_two_spellings_of_a_path_are_one_recording(tmp_path):
    rows = ["path,start,end,label", "a.mp4,0,1,walk", f"../{tmp_path.name}/a.mp4,2,3,run"]
    catalog = catalog_of(tmp_path, rows, "data.holdout=0", "data.group=none")
    assert stretches(catalog) == [(0, 1, "walk"), (1, 2, "idle"), (2, 3, "run")]


def test_a_background_that_the_list_would_spell_otherwise_is_no_second_class(root):
    with pytest.raises(InputError, match="may or may not be the label 'no one'"):
        listed(root, ["1,2,walk", "3,4,no  one"], background="'no  one'")
