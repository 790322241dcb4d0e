"""The official sets: made-up files in their formats, then samples of the real ones."""

import json
from collections import Counter

import pytest

from catalogs import load_ungrouped
from nlnet.data.samples import Interval, Sample
from nlnet.errors import InputError

KINETICS_HEADER = "label,youtube_id,time_start,time_end,split,is_cc\n"


@pytest.fixture
def ucf101_lists(write):
    write("ucfTrainTestlist/classInd.txt", "1 Swing\r\n2 HandstandPushups\r\n")
    write("ucfTrainTestlist/testlist02.txt", "Swing/v_Swing_g01_c01.avi\r\n")
    return write(
        "ucfTrainTestlist/trainlist02.txt",
        "Swing/v_Swing_g08_c01.avi 1\r\nHandstandPushups/v_HandStandPushups_g08_c01.avi 2\r\n",
    )


@pytest.mark.parametrize(
    "file",
    [
        "HandstandPushups/v_HandStandPushups_g08_c01.avi",
        "HandStandPushups/v_HandStandPushups_g08_c01.mp4",
        "v_HandstandPushups_g08_c01.webm",
        "frames/v_HandStandPushups_g08_c01/img_00001.jpg",
    ],
)
def test_ucf101_finds_a_video_in_any_form(make, ucf101_lists, file):
    root = make("Swing/v_Swing_g08_c01.avi", "v_Swing_g08_c01.mp4", "v_Swing_g01_c01.mp4", file)
    catalog = load_ungrouped("ucf101", root, split=2)
    assert catalog.class_names == ["Swing", "HandstandPushups"]
    assert catalog.splits == {
        "train": [
            Sample("Swing/v_Swing_g08_c01.avi", "Swing"),
            Sample(file.removesuffix("/img_00001.jpg"), "HandstandPushups"),
        ],
        "test": [Sample("v_Swing_g01_c01.mp4", "Swing")],
    }


def test_ucf101_errors(make, ucf101_lists):
    root = make()
    with pytest.raises(InputError, match=r"no trainlist01\.txt or testlist01\.txt"):
        load_ungrouped("ucf101", root)
    with pytest.raises(InputError, match=r"no classInd\.txt in data\.annotations"):
        load_ungrouped("ucf101", root, annotations=root)
    with pytest.raises(InputError, match="is not a folder"):
        load_ungrouped("ucf101", root, annotations=ucf101_lists)
    ucf101_lists.write_text("\nJuggling/v_Juggling_g01_c01.avi 3\n")
    with pytest.raises(InputError, match=r"trainlist02\.txt, line 2"):
        load_ungrouped("ucf101", root, split=2)


def test_hmdb51(make, write):
    root = make("run/a (1).avi", "run/b.avi", "run/unused.avi", "c.mp4")
    folder = "testTrainMulti_7030_splits"
    write(f"{folder}/run_test_split1.txt", "a (1).avi 1 \nb.avi 2 \nunused.avi 0 \n")
    write(f"{folder}/._run_test_split1.txt", "\0")
    write(f"{folder}/run_test_split2.txt", "a (1).avi 3 \n")
    write(f"{folder}/kick_ball_test_split1.txt", "c.avi 1 \n")
    catalog = load_ungrouped("hmdb51", root)
    assert catalog.class_names == ["kick_ball", "run"]
    assert catalog.splits == {
        "train": [Sample("c.mp4", "kick_ball"), Sample("run/a (1).avi", "run")],
        "test": [Sample("run/b.avi", "run")],
    }
    with pytest.raises(InputError, match=r"run_test_split2\.txt, line 1"):
        load_ungrouped("hmdb51", root, split=2)


@pytest.mark.parametrize(
    ("source", "prefix"),
    [("kinetics400", ""), ("kinetics600", "kinetics-600_"), ("kinetics700", "")],
)
def test_kinetics(make, write, source, prefix):
    broken, repaired = "train/-a_000005_000015.mp4", "replacement/k/-a_000005_000015.mp4"
    root = make(broken, repaired, "train/air drumming/_B.mkv", "val/_b_000417_000427.mp4")
    rows = 'zumba,-a,5,15,train,0\n"air drumming",_B,0,10,train,0\n'
    write(f"videos/annotations/{prefix}train.csv", KINETICS_HEADER + rows)
    write(f"videos/annotations/{prefix}val.csv", KINETICS_HEADER + "zumba,_b,417,427,val,0\n")
    write(f"videos/annotations/{prefix}test.csv", "youtube_id,time_start,time_end\nc,0,10\n")
    catalog = load_ungrouped(source, root)
    assert catalog.class_names == ["air drumming", "zumba"]
    assert catalog.splits == {
        "train": [Sample(repaired, "zumba"), Sample("train/air drumming/_B.mkv", "air drumming")],
        "val": [Sample("val/_b_000417_000427.mp4", "zumba")],
    }
    assert not catalog.missing


def test_kinetics_id_alone_cannot_stand_for_two_clips(make, write):
    write("val.csv", KINETICS_HEADER + "a,x,0,10,val,0\nb,x,20,30,val,0\n")
    catalog = load_ungrouped("kinetics400", make("x.mp4"), purpose="check")
    assert (catalog.splits, len(catalog.missing["val"])) == ({}, 2)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a.mp4 0\n", "line 1: the header has no column 'label'.*data=list"),
        (KINETICS_HEADER + "a,x,0\n", "line 2: 3 columns"),
        (KINETICS_HEADER + "a,x,soon,10,val,0\n", "line 2: expected"),
        (KINETICS_HEADER + "".join(f"c{n},x{n},0,10,val,0\n" for n in range(401)), "401 classes"),
    ],
    ids=["own list", "cut short", "bad time", "other version"],
)
def test_kinetics_errors(make, write, text, message):
    write("val.csv", text)
    with pytest.raises(InputError, match=message):
        load_ungrouped("kinetics400", make(), purpose="check")


def test_charades(make, write):
    root = make("A.mp4", "007.mp4", "1E100/1E100-000001.jpg")
    write("Charades/Charades_v1_classes.txt", "c000 Sitting\nc001 Eating a pie\n")
    header = "id,scene,actions,length\n"
    write("Charades/Charades_v1_train.csv", header + 'A,"a, b",c001 1.5 4;c000 8 6,9\n007,c,,5\n')
    test_file = write("Charades/Charades_v1_test.csv", header + "1E100,c,c000 0 2,5\n")
    catalog = load_ungrouped("charades", root)
    assert catalog.multi_label
    assert catalog.class_names == ["Sitting", "Eating a pie"]
    assert catalog.splits == {
        "train": [
            Sample("A.mp4", None, (Interval("Eating a pie", 1.5, 4), Interval("Sitting", 8, 8))),
            Sample("007.mp4", None, ()),
        ],
        "val": [Sample("1E100", None, (Interval("Sitting", 0, 2),))],
    }
    for action in ["c009 0 2", "c000 0", "c000 0 nan"]:
        test_file.write_text(f"{header}1E100,c,{action},5\n")
        with pytest.raises(InputError, match=f"line 2: .*{action}"):
            load_ungrouped("charades", root)


@pytest.mark.parametrize("prefix", ["", "something-something-v2-"])
def test_ssv2(make, write, prefix):
    root = make("1.webm", "2.webm", "3.mp4")
    write(
        f"labels/{prefix}labels.json", '{"Lifting something": "10", "Stacking number of it": "9"}'
    )
    templates = {"1": "Lifting [something]", "2": "Stacking [number of] [it]"}
    entries = [{"id": key, "label": "x", "template": value} for key, value in templates.items()]
    write(f"labels/{prefix}train.json", json.dumps(entries))
    val = write(f"labels/{prefix}validation.json", json.dumps([{**entries[0], "id": "3"}]))
    catalog = load_ungrouped("ssv2", root)
    assert catalog.class_names == ["Stacking number of it", "Lifting something"]
    assert catalog.splits == {
        "train": [Sample("1.webm", "Lifting something"), Sample("2.webm", "Stacking number of it")],
        "val": [Sample("3.mp4", "Lifting something")],
    }
    for text, message in [
        ('[\n{"id": "3"', "line 2: this is not JSON"),
        ('[{"id": "3"}]', "entry 1: there is no id or no template"),
        ('[{"id": "3", "template": "Flying"}]', "'Flying' is not in labels.json"),
    ]:
        val.write_text(text)
        with pytest.raises(InputError, match=message):
            load_ungrouped("ssv2", root)


def sample(shared, source, root):
    annotations = shared / "data/annotations" / source
    return load_ungrouped(source, root, annotations=annotations, purpose="check")


def sizes(splits):
    return {split: len(videos) for split, videos in splits.items()}


def test_real_ucf101(shared):
    root, annotations = shared / "data/ucf101-10", shared / "data/annotations/ucf101"
    with pytest.raises(InputError, match="9,009 of the 9,537"):
        load_ungrouped("ucf101", root, annotations=annotations)
    assert len(sample(shared, "ucf101", root).class_names) == 101

    catalog = load_ungrouped("ucf101", root, annotations=annotations, allow_missing=True)
    assert sizes(catalog.splits) == {"train": 528, "test": 212}
    assert set(catalog.class_names) == {path.name for path in root.iterdir()}
    for split, videos in catalog.splits.items():
        for video in videos:
            assert (root / video.name).parent.name == video.label
            group = int(video.name.split("_")[2][1:])
            assert (group <= 7) == (split == "test")  # split 1 tests on the first seven groups


def test_real_hmdb51(shared):
    catalog = sample(shared, "hmdb51", shared / "data/awkward")
    assert catalog.class_names == ["climb", "golf", "punch", "shoot_bow", "swing_baseball"]
    for split, each in {"train": 70, "test": 30}.items():  # as the paper says
        counts = Counter(video.label for video in catalog.listed(split))
        assert counts == dict.fromkeys(catalog.class_names, each)


def test_real_kinetics(shared, make):
    catalog = sample(shared, "kinetics400", make("0wR5jVB-WPk_000417_000427.mp4"))
    assert catalog.splits == {"val": [Sample("0wR5jVB-WPk_000417_000427.mp4", "abseiling")]}
    assert sizes(catalog.missing) == {"val": 204}
    assert catalog.class_names == [
        "abseiling",
        "air drumming",
        "answering questions",
        "applauding",
        "passing American football (not in game)",
    ]


def test_charades_sample(shared, make):
    catalog = sample(shared, "charades", make("AAAA1.mp4", "12345.mp4", "1E100.mp4"))
    assert catalog.class_names == ["Opening a box", "Lifting a bag", "Sitting down"]
    assert {video.name: video.intervals for video in catalog.splits["train"]} == {
        "AAAA1.mp4": (("Opening a box", 1.2, 4.5), ("Sitting down", 3.0, 9.1)),
        "12345.mp4": (),
        "1E100.mp4": (("Lifting a bag", 0.0, 12.4), ("Opening a box", 8.0, 8.0)),
    }


def test_ssv2_sample(shared, make):
    catalog = sample(shared, "ssv2", make("101.webm", "102.webm"))
    assert catalog.class_names[2] == "Sliding something from right to left"
    assert catalog.splits == {
        "val": [
            Sample("101.webm", "Lifting something"),
            Sample("102.webm", "Sliding something from left to right"),
        ]
    }


@pytest.mark.parametrize("as_csv", [True, False])
def test_kinetics600_prefers_its_complete_text_files(make, write, caplog, as_csv):
    clips = {"train": ["a/x", "b/y"], "val": ["a/z", "b/w"]}
    root = make(*(f"{s}/{clip}_000001_000011.mp4" for s in clips for clip in clips[s]))
    header = "label,youtube_id,time_start,time_end\n"
    rows = {s: [f"{clip.replace('/', ',')},1,11\n" for clip in clips[s]] for s in clips}
    write("annotations/train.csv", header + "".join(rows["train"]))
    write("annotations/val.csv", header + rows["val"][0])
    assert len(load_ungrouped("kinetics600", root).splits["val"]) == 1
    assert "1 videos on disk are in no split that is read (1 in val/)" in caplog.text

    paths = "".join(f"{clip}_000001_000011.mp4\n" for clip in clips["val"])
    write("annotations/val.txt", header + "".join(rows["val"]) if as_csv else paths)
    assert load_ungrouped("kinetics600", root).splits["val"] == [
        Sample(f"val/{clip}_000001_000011.mp4", clip[0]) for clip in clips["val"]
    ]
