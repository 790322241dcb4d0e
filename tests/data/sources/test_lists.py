import math

import pytest

from catalogs import load_ungrouped
from nlnet.data.samples import Interval, Sample
from nlnet.data.sources.headers import ListOptions
from nlnet.data.sources.lists import read_samples
from nlnet.errors import InputError

NO_LABELS = ListOptions(needs_labels=False, needs_groups=False)
EXPECTED = [Sample("cat/a 1.mp4", "cat"), Sample("dog/b.avi", "big dog")]


@pytest.fixture
def load(make, write):
    root = make("cat/a 1.mp4", "dog/b.avi")
    return lambda text, **options: load_ungrouped(
        "list", root, train=write("a.csv", text), purpose="check", **options
    )


@pytest.mark.parametrize(
    "text",
    [
        "path,label\ncat/a 1.mp4,cat\ndog/b.avi,big dog\n",
        "cat/a 1.mp4,cat\ndog/b.avi,big dog",
        "cat,cat/a 1.mp4\nbig dog,dog/b.avi",
        "LABEL,Path\ncat,cat/a 1.mp4\nbig dog,dog/b.avi",
        "File Name,Class,notes\ncat/a 1.mp4,cat,fine\ndog/b.avi,big dog",
        "id,path,class,label\n1,cat/a 1.mp4,x,cat\n2,dog/b.avi,y,big dog",
        "\tpath\tlabel\n0\tcat/a 1.mp4\tcat\n1\tdog/b.avi\tbig dog",
        "\ufeffpath;label\r\ncat\\a 1.mp4;cat\r\n;\r\n\r\n.\\dog\\b.avi;big dog\r\n",
        "path,label\rcat/a 1.mp4,cat\rdog/b.avi,big dog\r",
        "Clips like intro.mp4, May\n\npath,label\ncat/a 1.mp4,cat\ndog/b.avi,big dog",
        "cat and dog clips\ncat/a 1.mp4;cat\ndog/b.avi;big dog",
        ',"path", "label",\n,"cat/a 1.mp4", "cat",\n, dog//b.avi , big dog ,',
        "path,label\ncat/a 1.mp4,cat\npath,label\n# dog/c.avi,big dog\ndog/b.avi,big dog",
        "cat/a 1.mp4,cat\ncat/._a 1.mp4,cat\n__MACOSX/dog/b.avi,x\ndog/b.avi,big dog",
        "cat/a 1.mp4,cat\npath,label\ndog/b.avi,big dog",
        "Media file,Behaviour\ncat/a 1.mp4,cat\ndog/b.avi,big dog",
        "path,label\ncat/a 1,cat\ndog/b,big dog",
        "id,filename,label\n1,cat/a 1.mp4,cat\n2,dog/b.avi,big dog",
        "video,class_id,class_name\ncat/a 1.mp4,0,cat\ndog/b.avi,1,big dog",
        "Video,Class,list for May\npath,label\ncat/a 1.mp4,cat\ndog/b.avi,big dog",
        "path,label,split\ncat/a 1.mp4,cat,test\ndog/._b.avi,,\ndog/b.avi,big dog,test",
        "path,label,split\ncat/a 1.mp4,cat,train\ndog/b.avi,big dog,Train",
        "cat/a 1.mp4,cat\ncat/@eaDir/a 1.mp4/M.mp4,cat\ndog/b.avi,big dog",
        "cat/a 1.mp4 cat\ndog/b.avi big dog \n",
        "path,label\n/cat/a 1.mp4,cat\n\\dog\\b.avi,big dog",
        "path,label,start,end\ncat/a 1.mp4,cat,,\ndog/b.avi,big dog,,",
        "path,label\ncat/a 1.mp4,['cat']\ndog/b.avi,['big dog']",
        '[{"video": "cat/a 1.mp4", "label": "cat"},\n {"label": "big dog", "video": "dog/b.avi"}]',
        '{"path": "cat/a 1.mp4", "tag": "cat"}\n\n{"path": "dog/b.avi", "tag": "big dog", "n": 1}',
        'path label\n"cat/a 1.mp4" cat\n"dog/b.avi" "big dog"',
    ],
)
def test_forms_of_one_list(load, text):
    catalog = load(text)
    assert catalog.splits == {"train": EXPECTED}
    assert catalog.class_names == ["big dog", "cat"]
    assert not catalog.missing


@pytest.mark.parametrize("ten", ["10", "10.0", '"10,00"', "1.000000000000000000e+01"])
def test_numbers_sort_as_numbers(load, ten):
    assert load(f"cat/a 1.mp4,{ten}\ndog/b.avi,9").class_names == ["9", "10"]


def test_spaced_list_with_commas_and_numbers_in_paths(load, make):
    make("one, two 3.mp4", "#4.mp4")
    catalog = load("one, two 3.mp4 7\n#4.mp4 0\ncat/a 1.mp4 0")
    assert catalog.splits["train"] == [
        Sample("one, two 3.mp4", "7"),
        Sample("#4.mp4", "0"),
        Sample("cat/a 1.mp4", "0"),
    ]


def test_frame_folders_with_and_without_a_frame_count(load, make):
    make("f/x/img_00001.jpg", "f/take 2/img_00001.jpg", "f/empty/notes.txt")
    catalog = load("f/x 120 0\nf/take 2 1\nf/empty 30 1")
    assert catalog.splits["train"] == [Sample("f/x", "0"), Sample("f/take 2", "1")]
    assert catalog.missing["train"] == [Sample("f/empty", "1")]

    make("f/take/img_00001.jpg")
    with pytest.raises(InputError, match="line 1: the video could be 'f/take 2' or 'f/take'"):
        load("f/take 2 1")


@pytest.mark.parametrize(("on_disk", "listed"), [("e\u0301", "\u00e9"), ("\u00e9", "e\u0301")])
def test_accents_match_in_either_unicode_form(load, make, on_disk, listed):
    root = make(f"{on_disk}/{on_disk}.mp4")
    catalog = load(f"{listed}/{listed}.mp4,{listed}\ndog/b.avi,dog")
    assert (root / catalog.splits["train"][0].name).samefile(root / on_disk / f"{on_disk}.mp4")
    assert catalog.class_names == ["dog", "\u00e9"]


def test_where_paths_are_looked_for(load, make, tmp_path, monkeypatch):
    root = make("../beside.mp4", "../work/here.mp4", "../work/dog/b.avi", "../far/c.mp4")
    monkeypatch.chdir(tmp_path / "work")
    paths = [root / "cat/a 1.mp4", "dog/b.avi", "here.mp4", "beside.mp4", tmp_path / "far/c.mp4"]
    catalog = load("".join(f"{path},{number}\n" for number, path in enumerate(paths)))
    outside = [(tmp_path / n).as_posix() for n in ("work/here.mp4", "beside.mp4", "far/c.mp4")]
    assert [v.name for v in catalog.splits["train"]] == ["cat/a 1.mp4", "dog/b.avi", *outside]


def test_list_files_are_looked_for_as_given_then_under_the_root(make, write, tmp_path, monkeypatch):
    root = make("a.mp4", "b.mp4", "c.mp4")
    monkeypatch.chdir(tmp_path)
    write("train.csv", "a.mp4,x\nb.mp4,y")
    write("videos/train.csv", "c.mp4,z")
    write("videos/val.csv", "c.mp4,x")
    catalog = load_ungrouped("list", root, train="train.csv", val="val.csv")
    assert catalog.splits == {
        "train": [Sample("a.mp4", "x"), Sample("b.mp4", "y")],
        "val": [Sample("c.mp4", "x")],
    }
    with pytest.raises(InputError, match=r"data\.val=vall\.csv is not a file"):
        load_ungrouped("list", root, train="train.csv", val="vall.csv")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no header"),
        ("path,label\n", "lists no videos"),
        ("dog/b.avi\n", "line 1: dog/b.avi has no label"),
        ("gone.avi\n", "line 1: gone.avi has no label"),
        ("Labels for b.avi and others\ndog/b.avi,dog", "line 2: dog/b.avi,dog has no label"),
        ("path,label\n\ndog/b.avi,\n", "line 3: dog/b.avi has no label"),
        ("path,label\ndog/b.avi,#N/A\n", "line 2: dog/b.avi has no label"),
        ("cat/a 1.mp4 0\ndog/b.avi\n", "line 2: dog/b.avi has no label"),
        ("path,label\n,dog\n", "line 2: the path is empty"),
        ("path,duration\ndog/b.avi,12\n", "line 1: there is no label column"),
        ("path,class,action\ndog/b.avi,a,b\n", "line 1: the label column could be 'class' or"),
        ("dog/b.avi,3,dog\n", "line 1: it is not clear which"),
        ("path,label\ndog/b.avi,dog, big\n", "line 2: expected 2 columns"),
        ('path,label\ndog/b.avi,"dog\ncat/a 1.mp4,cat\n', "line 2: .* quotation mark"),
        ("path,label,Subset\ndog/b.avi,a,train\nc.mp4,a,test", "line 3: .* mixes the splits"),
        ("dog/b.avi x train\ncat/a 1.mp4 x test", "line 1: .* several values"),
        ("path,start_frame,end_frame,label\ndog/b.avi,1,2,a", "data.time_unit=frames"),
        ("path,start,duration,label\ndog/b.avi,1.5,2.5,a", "and not its duration"),
        ("path,start,end,label\ndog/b.avi,2,1,a", "line 2: .* not after its start"),
        ('path,start,end,label\ndog/b.avi,1,"1,200",a', "line 2: .* thousands or decimals"),
        ("path,start,end,label\ndog/b.avi,1,,a", "line 2: '' is not a time"),
        ("path,start,end,label\ndog/b.avi,-1,2,a", "line 2: '-1' is not a time"),
        ("dog/b.avi  Fall  9  50\ncat/a 1.mp4 Sit", "line 1: .* several values"),
        ("dog/b.avi dog ann\ncat/a 1.mp4 cat bob", "line 1: .* several values"),
        ("id,rater,choice,video\n1,2,a,dog/b.avi", "only 'id', .*'choice'.*data.label_column"),
        ("take,gesture\ndog/b.avi,a", "no path column, only 'take', 'gesture'.*data.path_column"),
        ('{"path": "dog/b.avi"}\n[1]', "is JSON, but not a list of records"),
        ('{"path": "dog/b.avi", "label": 1}\n{"path": ', "line 2: this is not JSON"),
        ('[{"path": "dog/b.avi", "label": 1},\n{"path": "c.mp4"}]', "record 2: c.mp4 has no label"),
        ("path,label\ndog/b.avi,a|b\nc.mp4,c", "line 2: .* data.label_separator=none"),
        ('path,label\ndog/b.avi,"run, fast"\nc.mp4,"walk, fast"', "label_separator=comma"),
        ("path,label\na.mp4,dog\nb.mp4,ball\nc.mp4,dog ball", "line 4: .*label_separator=space"),
        ("".join(f"{n}.mp4 {90 + 7 * n}\n" for n in range(12)), "look like frame counts"),
        ("label,youtube_id,time_start,time_end,split\na,b,1,2,val", "data=kinetics400"),
        ("dog/b.avi 3 5\n", "line 1: .* several values"),
        ("dog/b.avi,dog\ncat/a 1.mp4,Dog\n", "line 2: the label 'Dog' may or may not be 'dog'"),
        ("dog/b.avi,1\ncat/a 1.mp4,01\n", "line 2: the label '01' may or may not be '1'"),
        ("dog/b.avi,1\nTotal,1\n", "line 2: 'Total' is not a video"),
        ("path,label,split\ndog/b.avi,1,train\nTotal,1,", "line 3: 'Total' is not a video"),
        ("path,label\nhttps://example.invalid/a.mp4,cat\n", "line 2: .* is a URL"),
        ("dog/b.avi,dog\n./dog/b.avi,cat\n", "one video with two labels"),
    ],
)
def test_unclear_lists_are_refused(load, text, message):
    with pytest.raises(InputError, match=message):
        load(text)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
def test_other_encodings_are_refused(make, tmp_path, encoding):
    (tmp_path / "a.csv").write_text("path,label\na.mp4,café\n", encoding=encoding)
    with pytest.raises(InputError, match=r"a\.csv.* not UTF-8"):
        load_ungrouped("list", make(), train=tmp_path / "a.csv")


def test_columns_can_be_named(load):
    text = "Take,name,label,Gesture\ncat/a 1.mp4,x,1,cat\ndog/b.avi,y,2,big dog"
    assert load(text, path_column="take", label_column="Gesture").splits["train"] == EXPECTED
    with pytest.raises(InputError, match="no 'pose' column, only 'Take', 'name'"):
        load(text, path_column="take", label_column="pose")


@pytest.mark.parametrize(
    ("cells", "separator"),
    [
        (["dog|ball", "dog", "ball"], None),
        (["dog; ball", "dog;", "ball"], None),
        (['"dog, ball"', "dog", "ball"], None),
        (["\"['dog', 'ball']\"", "['dog']", "ball"], None),
        (["['dog' 'ball']", "['dog']", "['ball']"], None),
        (['"[dog, ball]"', "[dog]", "[ball]"], None),
        (["dog ball", "dog", "ball"], "space"),
        (["dog+ball+dog", "dog", "ball"], "+"),
    ],
)
def test_several_labels(load, make, cells, separator):
    make("0.mp4", "1.mp4", "2.mp4")
    rows = "".join(f"{n}.mp4,{cell}\n" for n, cell in enumerate(cells))
    catalog = load(f"path,labels\n{rows}", label_separator=separator)
    dog, ball = Interval("dog", 0, math.inf), Interval("ball", 0, math.inf)
    assert (catalog.multi_label, catalog.class_names) == (True, ["ball", "dog"])
    assert [video[1:3] for video in catalog.splits["train"]] == [
        (None, (dog, ball)),
        (None, (dog,)),
        (None, (ball,)),
    ]


@pytest.mark.parametrize(
    "text",
    [
        "dog/b.avi 3 15 7\nf/x 2 2",
        "f/x 120 3 15 7\nf/take 2 90 2",
        '[{"path": "dog/b.avi", "label": [3, 15, 7]}, {"path": "f/x", "label": [2]}]',
        'path,label\ndog/b.avi,"3,15,7"\nf/x,2',
    ],
)
def test_several_numbered_labels(load, make, text):
    make("f/x/1.jpg", "f/take 2/1.jpg")
    assert [v.labels for v in load(text).splits["train"]] == [("3", "15", "7"), ("2",)]


def test_a_separator_can_be_part_of_a_name(load):
    assert load('dog/b.avi,"sit, then go"\ncat/a 1.mp4,run').class_names == ["run", "sit, then go"]
    catalog = load("dog/b.avi,a|b\ncat/a 1.mp4,a", label_separator="none")
    assert (catalog.multi_label, catalog.class_names) == (False, ["a", "a|b"])
    catalog = load("dog/b.avi high jump\ncat/a 1.mp4 long jump", label_separator="none")
    assert catalog.class_names == ["high jump", "long jump"]


@pytest.mark.parametrize(
    "times", ["62.5;3723", "62,5;3723,0", "1:02.5;1:02:03", "00:01:02,500;01:02:03.000"]
)
def test_segments(load, times):
    text = f"video;Start time (s);stop;label\ndog/b.avi;{times};a\ndog/b.avi;0;2;b"
    assert [video.id for video in load(text).splits["train"]] == [
        "dog/b.avi#t=62.5,3723",
        "dog/b.avi#t=0,2",
    ]


def test_one_list_for_all_splits_with_bare_names(make, write):
    root = make("Train/1.mp4", "Train/2.mp4", "Train/3.mp4", "test/1.mp4")
    rows = "file,tag,set\n1.mp4,a,train\n2.mp4,b,Training\n3.mp4,a,valid\n1.mp4,b,test\n"
    assert load_ungrouped("list", root, list=write("all.csv", rows)).splits == {
        "train": [Sample("Train/1.mp4", "a"), Sample("Train/2.mp4", "b")],
        "val": [Sample("Train/3.mp4", "a")],
        "test": [Sample("test/1.mp4", "b")],
    }
    with pytest.raises(InputError, match="line 6: the split 'spare' is not train"):
        load_ungrouped("list", root, list=write("all.csv", f"{rows}4.mp4,a,spare"))


@pytest.mark.parametrize(
    ("text", "segment"),
    [
        ("a 1.mp4\ngone.mp4\n", None),
        ("path\na 1.mp4\ngone.mp4\n", None),
        ("a 1.mp4 3\ngone.mp4\n", None),
        ("a 1.mp4 3 5\ngone.mp4 4 7\n", None),
        ("path,label,person,type\na 1.mp4,0,3,train\ngone.mp4,1,4,test", None),
        ("path,label\na 1.mp4,cat|dog\ngone.mp4,cat", None),
        ("path,action,category\na 1.mp4,run,sport\ngone.mp4,,", None),
        ("video,start,end\na 1.mp4,1,2\ngone.mp4,1,2", (1, 2)),
        ('[{"path": "a 1.mp4", "label": "cat"}, {"path": "gone.mp4"}]', None),
    ],
)
def test_a_list_whose_labels_are_not_read(make, write, text, segment):
    root = make("a 1.mp4")
    assert read_samples(write("a.txt", text), root, NO_LABELS, 30) == [
        Sample(str(root / name), None, segment=segment) for name in ("a 1.mp4", "gone.mp4")
    ]


@pytest.mark.parametrize(
    "times",
    [
        "from,to",
        "action_start,action_end",
        "Begin Time - ss.msec,End Time - ss.msec",
        "Start (min),Finish (min)",
        "startFrameIdx,endFrameIdx",
        "tmin,tmax",
    ],
)
def test_times_under_other_names_are_not_passed_over(load, times):
    with pytest.raises(InputError, match="look like the times of segments"):
        load(f"path,{times},label\ndog/b.avi,1,2,dog")


def test_columns_that_only_resemble_times_are_passed_over(load):
    header = "path,label,gender,total,downloaded_from,start_date,end_date,segment"
    catalog = load(f"{header}\ndog/b.avi,big dog,f,3,web,May,June,2\ncat/a 1.mp4,cat")
    assert sorted(catalog.splits["train"]) == EXPECTED


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ('"label": "dog", "segment": [1, 2]', "'segment' looks like times.* two columns"),
        ('"labels": [0, 1, 0]', "a 0 or 1 for each class"),
        ('"labels": "[0. 1.]"', "a 0 or 1 for each class"),
        ('"labels": {"dog": 1, "ball": 0}', "not a label or a list of labels"),
        ('"actions": [{"label": "run", "segment": [1, 2]}]', "not a label or a list of labels"),
    ],
)
def test_records_that_hold_more_than_names(load, fields, message):
    with pytest.raises(InputError, match=message):
        load(f'{{"path": "dog/b.avi", {fields}}}')


@pytest.mark.parametrize("cell", ["['top 10 20' 'b']", '["top 10 20", "b"]'])
def test_names_in_a_list_of_labels_stay_as_they_are(load, cell):
    assert load(f"path\tlabel\ndog/b.avi\t{cell}").class_names == ["b", "top 10 20"]


def test_a_listed_video_that_is_hidden_is_named(load, caplog):
    load("dog/._b.avi,dog\ndog/b.avi,dog\ndog/...and then.avi,dog\ncat/a 1.mp4,cat")
    assert "1 videos whose names start with a dot, such as dog/...and then.avi" in caplog.text


CVAT = """<?xml version="1.0" encoding="utf-8"?>
<annotations>
  <version>1.1</version>
  <meta><task><source>dog/b.avi</source></task></meta>
</annotations>"""
VIA = """# Exported using VGG Image Annotator
# CSV_HEADER = metadata_id,file_list,flags,temporal_coordinates,spatial_coordinates,metadata
"1_a","[""dog/b.avi""]",0,"[1.5,3]","[]","{""1"":""run""}"
"""


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"version": "1.3", "database": {"b": {"annotations": []}}}', "keyed by video.*start,end"),
        ('{\n"dog/b.avi": "dog"\n}', "keyed by video.*path,label"),
        ('{"videos": [{"path": "dog/b.avi", "label": 1}]}', "its records inside 'videos'"),
        ('{"project": {}, "file": {}, "metadata": {}}', "VGG Image Annotator"),
        ('[{"id": 1, "data": {"video": "dog/b.avi"}, "annotations": []}]', "Label Studio's JSON"),
        ('video,label\ndog/b.avi,"{""choices"": [""a"", ""b""]}"', r"Label Studio.*dog\|ball"),
        ("1 dog/b.avi\n0 cat/a 1.mp4", "label before the path.*'dog/b.avi 1'"),
        ("1 real/gone.mp4\n0 fake/gone.mp4", "label before the path"),
        ("dog dog/b.avi\ncat cat/a 1.mp4", "label before the path"),
        (VIA, "VGG Image Annotator.*start,end"),
        ("filename,file_size,file_attributes,region_count\ndog/b.avi,1,{},0", "VGG Image"),
        (CVAT, "CVAT's XML.*data.time_unit=frames"),
        ('<?xml version="1.0"?>\n<ANNOTATION_DOCUMENT>', "ELAN"),
        ("<clips>\n<clip>dog/b.avi</clip></clips>", "is XML.*path,label"),
    ],
)
def test_files_of_other_tools_are_named_with_what_to_write(load, text, message):
    with pytest.raises(InputError, match=message):
        load(text)
