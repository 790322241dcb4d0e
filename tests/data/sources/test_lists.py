import pytest

from catalogs import load_catalog
from nlnet.data.samples import Sample
from nlnet.errors import InputError

EXPECTED = [Sample("cat/a 1.mp4", "cat"), Sample("dog/b.avi", "big dog")]


@pytest.fixture
def load(make, write):
    root = make("cat/a 1.mp4", "dog/b.avi")
    return lambda text: load_catalog("list", root, train=write("a.csv", text), purpose="check")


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
        "path,label\ncat/a 1,cat\ndog/b,big dog",
        "id,filename,label\n1,cat/a 1.mp4,cat\n2,dog/b.avi,big dog",
        "video,class_id,class_name\ncat/a 1.mp4,0,cat\ndog/b.avi,1,big dog",
        "Video,Class,list for May\npath,label\ncat/a 1.mp4,cat\ndog/b.avi,big dog",
        "path,label,split\ncat/a 1.mp4,cat,train\ndog/b.avi,big dog,Train",
        "cat/a 1.mp4,cat\ncat/@eaDir/a 1.mp4/M.mp4,cat\ndog/b.avi,big dog",
        "cat/a 1.mp4 cat\ndog/b.avi big dog \n",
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
    outside = [str(tmp_path / name) for name in ("work/here.mp4", "beside.mp4", "far/c.mp4")]
    assert [v.name for v in catalog.splits["train"]] == ["cat/a 1.mp4", "dog/b.avi", *outside]


def test_list_files_are_looked_for_as_given_then_under_the_root(make, write, tmp_path, monkeypatch):
    root = make("a.mp4", "b.mp4", "c.mp4")
    monkeypatch.chdir(tmp_path)
    write("train.csv", "a.mp4,x\nb.mp4,y")
    write("videos/train.csv", "c.mp4,z")
    write("videos/val.csv", "c.mp4,x")
    catalog = load_catalog("list", root, train="train.csv", val="val.csv")
    assert catalog.splits == {
        "train": [Sample("a.mp4", "x"), Sample("b.mp4", "y")],
        "val": [Sample("c.mp4", "x")],
    }
    with pytest.raises(InputError, match=r"data\.val=vall\.csv is not a file"):
        load_catalog("list", root, train="train.csv", val="vall.csv")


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
        ("dog/b.avi x train\ncat/a 1.mp4 x test", "line 2: .* splits 'test' and 'train'"),
        ("path,start,end,label\ndog/b.avi,1,2,a", r"line 1: .* times \(start, end\)"),
        ("label,youtube_id,time_start,time_end,split\na,b,1,2,val", "data=kinetics400"),
        ("dog/b.avi 3 5\n", "line 1: .* several numbers"),
        ("dog/b.avi,dog\ncat/a 1.mp4,Dog\n", "line 2: the label 'Dog' may or may not be 'dog'"),
        ("dog/b.avi,1\ncat/a 1.mp4,01\n", "line 2: the label '01' may or may not be '1'"),
        ("dog/b.avi,1\nTotal,1\n", "line 2: 'Total' is not a video"),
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
        load_catalog("list", make(), train=tmp_path / "a.csv")
