"""Columns with unknown names: which stop a run, which do not, and one for each class."""

import logging
import re
import shlex

import pytest

from catalogs import DEFAULTS, load_catalog
from nlnet.data.sources.lists import read_lists
from nlnet.errors import InputError
from nlnet.options.compose import compose_values
from nlnet.options.schema import DataOptions, parse
from videos import write_video

ROWS = range(12)
FRAMES = 120  # of each video, which is 64 wide and 48 high, at 30 fps


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("videos")
    video = write_video(root / "v0.mp4", FRAMES).read_bytes()
    for i in ROWS:
        (root / f"v{i}.mp4").write_bytes(video)
    return root


@pytest.fixture
def load(root, write):
    """`cells(i)` gives what follows the path in row i."""

    def load(header, cells, path=lambda i: f"v{i}.mp4", key="list", **options):
        text = "\n".join([f"path,{header}", *(f"{path(i)},{cells(i)}" for i in ROWS)])
        given = {"name": "list", key: str(write("a.csv", text)), **options}
        return read_lists(parse(DataOptions, DEFAULTS | given), root)

    return load


@pytest.fixture
def labelled(load):
    def labelled(header, cells, **options):
        return load(f"label,{header}", lambda i: f"{'ab'[i % 2]},{cells(i)}", **options)

    return labelled


def ids(catalog, split="train"):
    return [video.id for video in catalog.splits[split]]


def test_a_column_of_people_among_the_classes_must_be_named(load):
    def cells(i):
        return f"{i % 2},{i // 2 % 2},{i // 4 % 2}"

    with pytest.raises(InputError, match="'person' could be a class"):
        load("person,car,dog", cells)
    assert load("person,car,dog", cells, group="person").class_names == ["car", "dog"]
    assert load("human,car,dog", cells).class_names == ["car", "dog", "human"]


def test_folds_do_not_stop_a_run_whose_test_split_is_given(labelled, write):
    test = write("test.csv", "path,label\nv0.mp4,a")
    assert len(ids(labelled("kfold", lambda i: i % 3, key="train", test=str(test)))) == len(ROWS)


@pytest.mark.parametrize(
    ("header", "train", "test"),
    [
        ("type", "train", "test"),
        ("Verwendung", "Training", "Testing"),
        ("train", "1", "0"),
        ("is_test", "False", "TRUE"),
        ("Test?", "", "x"),
    ],
)
def test_a_split_under_another_name_stops_until_it_is_named(labelled, header, train, test):
    def cells(i):
        return train if i < 8 else test

    with pytest.raises(InputError, match="looks like a split") as stop:
        labelled(header, cells)
    catalog = labelled(
        header, cells, split_column=re.search(r"split_column=(\w+)", str(stop.value))[1]
    )
    assert ids(catalog, "test") == ["v8.mp4", "v9.mp4", "v10.mp4", "v11.mp4"]
    assert len(ids(catalog)) == 8


@pytest.mark.parametrize(
    ("header", "cells", "message"),
    [
        ("usage", lambda i: "train_set" if i < 8 else "holdout", "a split"),
        ("use", lambda i: "" if i < 8 else "test", "a split"),
        ("part", lambda i: "tr" if i < 8 else "te", "a split"),
        ("conjunto", lambda i: "entrenamiento" if i < 8 else "prueba", "a split"),
        ("划分", lambda i: "训练" if i < 8 else "测试", "a split"),
        ("kfold", lambda i: i % 3, "data.group=kfold data.folds=3"),
        ("split_id", lambda i: i % 4, "looks like folds"),
        ("person,fold_num", lambda i: f"p{i // 4},{i % 3}", "They divide a 'person'"),
        ("person,fold_num", lambda i: f"p{i // 4},{i // 4}", "data.group=fold_num"),
        ("prueba", lambda i: int(i >= 8), "may mark a split"),
        ("inicio,fin", lambda i: f"1.{i},3.{i}", "start_column=inicio data.end_column=fin"),
        ("In,Out", lambda i: "0:01,0:03", "start_column=In data.end_column=Out"),
        ("de,à", lambda i: f"{5 * i},{5 * i + 40}", "start_column=de data.end_column=à"),
        ("a,b", lambda i: f"{200 + 50 * i},{2000 + 50 * i}", "times of segments"),
        ("a,b", lambda i: f"{1 / 86400:.9f},{3 / 86400:.9f}", "times of segments"),
        ("a,b", lambda i: "1.5,2.5" if i == 3 else ",", "times of segments"),
        ("a,b", lambda i: "1.5,2.5" if i else "1.5,?", "times of segments"),
        ("a,b", lambda i: "00:00:01:05,00:00:02:20", "times of segments"),
        ("n,von,bis,s", lambda i: f"{i},0.{i},2.{i},4.0", "start_column=von data.end_column=bis"),
        ("when", lambda i: f"0:01-0:0{2 + i % 2}", "'when' looks like times"),
        ("onset", lambda i: f"1.{i}", "'onset' looks like times"),
        ("also", lambda i: "b" if i == 4 else "", "further labels"),
        ("label 2", lambda i: i % 3, "further labels"),
        ("dog,ball", lambda i: f"{i // 2 % 2},{i // 4 % 2}", "further labels"),
    ],
)
def test_a_column_that_could_change_the_meaning_stops(labelled, header, cells, message):
    with pytest.raises(InputError, match=message) as stop:
        labelled(header, cells)
    listed = re.search(r"ignore_columns=\[?([\w,]+)", str(stop.value))[1].split(",")
    for ignored in (listed, "all"):
        catalog = labelled(header, cells, ignore_columns=ignored)
        assert ids(catalog) == [f"v{i}.mp4" for i in ROWS]
        assert catalog.class_names == ["a", "b"]


def test_the_option_in_the_message_passes_a_shell_and_hydra(labelled):
    header, cells = "Início (s),Fim (s),2", lambda i: f"1.5,3,{'train' if i < 8 else 'test'}"
    with pytest.raises(InputError) as stop:
        labelled(header, cells)
    option = shlex.split(str(stop.value).rpartition(" set ")[2].removesuffix("."))
    ignored = compose_values(option)["data"]["ignore_columns"]
    assert len(ids(labelled(header, cells, ignore_columns=ignored))) == len(ROWS)


@pytest.mark.parametrize(
    ("header", "cells"),
    [
        ("id,duration,frames", lambda i: f"{i + 1},4.0,{FRAMES}"),
        ("id,seconds,n", lambda i: f"{7 * i},{3 + i / 7:.2f},{900 + i}"),
        ("trimmed,n", lambda i: f"{(60 + i) / 25:.2f},{60 + i}"),
        ("fps,frames", lambda i: f"30,{FRAMES}"),
        ("take,length", lambda i: f"{i % 3},0:04"),
        ("height,width,bytes", lambda i: f"48,64,{50_000 + i}"),
        (",index", lambda i: f"{i},{i + 1}"),
        ("date,hour,copied", lambda i: f"2024-05-{i + 1:02},14:{i:02}:00,18:{i:02}:00"),
        ("start_date,end_date", lambda i: "2024-05-01,2024-06-01"),
        ("from,to", lambda i: "Oslo,Rome"),
        ("note", lambda i: ["", "a test of the light", "by the train", "fine", "test"][i % 5]),
        ("vehicle", lambda i: ["bus", "car", "train"][i % 3]),
        ("class_id,is_a", lambda i: f"{i % 2},{1 - i % 2}"),
        ("class_name", lambda i: "AB"[i % 2]),
        ("checked", lambda i: "yes"),
        ("camera,year", lambda i: f"{i % 3 + 1},2024"),
        ("split,blurred", lambda i: f"train,{int(i == 3)}"),
    ],
)
def test_harmless_columns_do_not_stop(labelled, header, cells):
    assert ids(labelled(header, cells)) == [f"v{i}.mp4" for i in ROWS]


def test_times_show_in_the_rows_of_one_recording_without_opening_it(labelled):
    with pytest.raises(InputError, match="'x' and 'y' look like the times"):
        labelled("x,y", lambda i: f"{i},{i + 1}", path=lambda i: "gone.mp4")
    with pytest.raises(InputError, match="'at' looks like times"):
        labelled("at", lambda i: f"{i}.5", path=lambda i: "gone.mp4")


def test_known_columns_can_be_ignored_too(labelled):
    def cells(i):
        return f"1,2,{'train' if i < 8 else 'test'}"

    catalog = labelled("start,end,split", cells, ignore_columns=["start", "END", "split"])
    assert (ids(catalog), catalog.undivided) == ([f"v{i}.mp4" for i in ROWS], True)
    assert (
        ids(labelled("start,end,split", cells, ignore_columns="all"), "test")[0] == "v8.mp4#t=1,2"
    )


def test_one_line_says_what_was_used(labelled, caplog):
    caplog.set_level(logging.INFO, "nlnet")
    labelled("In,Out,Speaker,note", lambda i: "1,2,ann,", start_column="in", end_column="out")
    assert caplog.messages == [
        "Columns of a.csv: 'path' as the path, 'label' as the label, 'Speaker' as the group, "
        "'In' as the start, 'Out' as the end. Not used: 'note'."
    ]


def bits(i, yes="1", no="0"):
    return ",".join(yes if i >> bit & 1 else no for bit in range(3))


@pytest.mark.parametrize("first", ["Action", "Western"])
@pytest.mark.parametrize("marks", [("1", "0"), ("1.0", "0.0"), ("TRUE", "FALSE"), ("x", "")])
def test_a_column_for_each_class(load, first, marks):
    catalog = load(f"{first},Comedy,Sci|Fi,year", lambda i: f"{bits(i, *marks)},{1990 + i}")
    assert catalog.multi_label
    assert [video.labels for video in catalog.splits["train"]][:4] == [
        (),
        (first,),
        ("Comedy",),
        tuple(sorted([first, "Comedy"])),
    ]
    assert catalog.class_names == sorted([first, "Comedy", "Sci|Fi"])


def test_one_class_in_each_row_is_one_label(load):
    catalog = load("bus,car,train", lambda i: bits(1 << i % 3))
    assert not catalog.multi_label
    assert [video.label for video in catalog.splits["train"]] == ["bus", "car", "train"] * 4


@pytest.mark.parametrize(
    "options",
    [
        {"ignore_columns": "all"},
        {"ignore_columns": ["Comedy", "Drama"]},
        {"label_column": "Action"},
    ],
)
def test_one_of_the_columns_can_be_the_only_label(load, options):
    catalog = load("Action,Comedy,Drama", bits, **options)
    assert [video.label for video in catalog.splits["train"]] == ["0", "1"] * 6


@pytest.mark.parametrize(
    ("header", "cells", "message"),
    [
        ("label,dog,ball", bits, "further labels"),
        ("action,blurred", lambda i: f"{i % 2},{int(i == 3)}", "further labels"),
        ("dog,ball,is_valid", bits, "'is_valid' looks like a split"),
        ("dog,ball,cat", lambda i: bits(i) if i != 5 else "1,0,-1", "line 7 has '-1'"),
        ("dog,ball,cat,checked", lambda i: f"{bits(1 << i % 3)},1", "'checked' says yes in every"),
    ],
)
def test_unclear_columns_of_0_and_1_stop(load, header, cells, message):
    with pytest.raises(InputError, match=message):
        load(header, cells)


@pytest.mark.parametrize(("header", "cell"), [("split,type", "train,"), ("group", "")])
def test_a_constant_split_or_a_possible_group_hides_no_split(make, write, header, cell):
    rows = [f"{n}.mp4,{'ab'[n % 2]},{cell}{'train' if n < 6 else 'test'}" for n in range(8)]
    file = write("a.csv", "\n".join([f"path,label,{header}", *rows]))
    with pytest.raises(InputError, match=f"'{header.split(',')[-1]}' looks like a split"):
        load_catalog("list", make(*(f"{n}.mp4" for n in range(8))), list=file)
