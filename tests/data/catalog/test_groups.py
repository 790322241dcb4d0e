import itertools
import logging
import random
import string
from collections import defaultdict

import pytest

from catalogs import load_catalog
from nlnet.errors import InputError

PEOPLE = ["ann", "bob", "cy", "di"]


def partition(names, key):
    sets = defaultdict(set)
    for name in names:
        sets[key(name)].add(name)
    return sorted(map(sorted, sets.values()))


def groups_in(catalog):
    return {video.id: video.group for part in catalog.splits.values() for video in part}


# c is the class, and k its number. p is a person, i their number, and n a take.
@pytest.mark.parametrize(
    ("layout", "source"),
    [
        ("{c}/{p}_{c}_{n}.avi", "{p}"),
        ("{c}/{c}_{p}_{n}.avi", "{p}"),
        ("{c}/{c} - {p} ({n}).mov", "{p}"),
        ("{c}/{c}-{p}.mp4", "{p}"),
        ("{c}/{i}_{c}.mp4", "{p}"),
        ("{c}/a{k}_s{i}_t{n}.mp4", "{p}"),
        ("{c}/person{i:02}_{c}_d{n}_uncomp.avi", "{p}"),
        ("{c}/subject_{i}_take_{n}.mp4", "{p}"),
        ("{c}/S001P00{i}R00{n}A00{k}_rgb.avi", "{p}"),
        ("{c}/S00{n}C001P00{i}R001A00{k}_rgb.avi", "{p}"),
        ("{c}/{p}/{n}.mp4", "{p}"),
        ("{c}/{p}/{c}_{n}.mp4", "{p}"),
        ("{c}/raw/{p}/day{n}/video.mp4", "{p}"),
        ("{c}/{p}_{n}/0001.jpg", "{p}"),
        ("{c}/VID_2024010{i}_{k}{n}0000.mp4", "{p}"),
        ("{c}/受试者{i}_{n}.mp4", "{p}"),
        ("{c}/{k}{i}{n}_{p}.mp4", "{p}"),
        ("{c}/{c}_{i}{n}_person_{i}.mp4", "{p}"),
        ("{c}/{p}{n}.mp4", "{p}"),
        ("{c}/trial_{n}_subject_{i}.mp4", "{p}"),
        ("{c}/day{i}/scene{n}.mp4", "{p}"),
        ("{c}/take{i}/cam{n}.mp4", "{p}"),
        ("{c}/film{k}{i}_person{n}.mp4", "{c}{p}"),
        ("{c}/aug{n}_{c}{i}.mp4", "{c}{p}"),
        ("{c}/{c}{i}/{c}{i}-Scene-{n:03}.mp4", "{c}{p}"),
        ("{c}/{c}{i}-Scene-{n:03}.mp4", "{c}{p}"),
        ("{c}/{c}{i}/cam{n}.mp4", "{c}{p}"),
        ("{c}/cam{n}/{c}{i}.mp4", "{c}{p}"),
        ("{c}/camera_{n}_event{k}{i}.mp4", "{c}{p}"),
        ("{c}/cam{i}/2024010{k}{i}{n}.mp4", "{p}"),
        ("{c}/copy{n}/GOPR{k}{i}.mp4", "{c}{p}"),
        ("{c}/v_{c}_g0{i}_c0{n}.avi", "{c}{p}"),
        ("{c}/film_{p}_{c}_f_nm_np1_ri_med_{n}.avi", "{c}{p}"),
    ],
)
def test_the_source_is_found_in_the_paths(make, layout, source):
    truth = {}
    for (k, c), (i, p), n in itertools.product(
        enumerate(["sit", "run"]), enumerate(PEOPLE), range(6)
    ):
        make(name := layout.format(c=c, k=k, p=p, i=i, n=n))
        truth[name.removesuffix("/0001.jpg")] = source.format(c=c, p=p)
    catalog = load_catalog("folder", make(), holdout=0.25)
    assert partition(truth, groups_in(catalog).get) == partition(truth, truth.get)
    train, val = ({truth[v.name] for v in catalog.splits[s]} for s in ("train", "val"))
    assert (len(train), train & val) == (3 * len(val), set())
    assert catalog.grouped_by


@pytest.mark.parametrize(
    "layout",
    [
        "{c}{n}",
        "{n:04}",
        "{c}_{n}",
        "clip_{c}_{n:02}",
        "take ({n})",
        "{camera}_{k}{n:03}",
        "{id}_000010_000020",
    ],
)
def test_where_the_paths_show_nothing_the_stem_is_the_group(make, caplog, layout):
    caplog.set_level(logging.INFO)
    rng = random.Random(0)
    for (k, c), n in itertools.product(enumerate(["sit", "run"]), range(12)):
        name = "".join(rng.choices(string.ascii_letters + string.digits, k=11))
        make(f"{c}/{layout.format(c=c, k=k, n=n, id=name, camera=['IMG', 'VID'][n % 2])}.mp4")
    catalog = load_catalog("folder", make(), holdout=0.25)
    assert all(group == name[4:-4].lower() for name, group in groups_in(catalog).items())
    assert catalog.grouped_by is None
    assert "drawn at random" in caplog.text


@pytest.mark.parametrize("outer", [("session1", "session2"), ("front", "side"), ("cam1", "cam2")])
def test_people_go_before_their_sessions_and_views(make, outer):
    names = [f"{c}/{o}/{p}_{n}.mp4" for c in "ab" for o in outer for p in PEOPLE for n in "12"]
    groups = groups_in(load_catalog("folder", make(*names), holdout=0.25))
    assert groups == {name: name.split("/")[2][:-6] for name in names}


def test_two_prefixes_are_no_names(make):
    people = ["f1", "f2", "m1", "m2"]
    root = make(*(f"{c}/{p}_{c}.mp4" for c in "ab" for p in people))
    assert sorted(set(groups_in(load_catalog("folder", root, holdout=0.25)).values())) == people


@pytest.mark.parametrize("people", [("1", "2", "3"), ("Ann", "Bob", "Cy")])
def test_a_persons_folder_is_one_group_in_every_class(make, people):
    names = [f"1/{p}/{n}.mp4" for p in people for n in "ab"]
    names += [f"2/{p.lower()}/{n}.mp4" for p in people for n in "ab"]
    groups = groups_in(load_catalog("folder", make(*names), holdout=0.3, group="folder"))
    assert groups == {name: name.split("/")[1].lower() for name in names}


def test_a_stray_file_does_not_hide_the_sources(make):
    names = [f"{c}/rec_{p}_{n}.mp4" for c in "ab" for p in PEOPLE for n in range(3)]
    groups = groups_in(load_catalog("folder", make(*names, "a/extra.mp4"), holdout=0.25))
    assert set(groups.values()) == {*PEOPLE, "extra"}


def test_a_class_with_one_person_does_not_divide_that_person(make):
    names = [f"{c}/{p}_{n}.mp4" for c in "ab" for p in PEOPLE for n in range(2)]
    catalog = load_catalog("folder", make(*names, "c/ann_0.mp4", "c/ann_1.mp4"), holdout=0.25)
    assert set(groups_in(catalog).values()) == set(PEOPLE)
    assert "ann" not in {video.group for video in catalog.splits["val"]}


def test_a_class_with_one_recording_of_its_own_can_still_be_scored(make):
    names = [
        f"{c}/{p}/{n}.mp4"
        for c, ps in {"a": PEOPLE, "b": ["eve"]}.items()
        for p in ps
        for n in range(4)
    ]
    val = load_catalog("folder", make(*names), holdout=0.25).splits["val"]
    assert [video.label for video in val] == [*"aaaab"]


@pytest.fixture
def listed(make, write):
    """Loads 16 videos whose folder, name and columns each group them in another way."""

    def listed(header="path,label,Speaker ID,room", **options):
        rows = [
            f"{c}/f{n // 8}/x{n}-r{n // 2 % 2}.mp4,{c},{PEOPLE[n // 4]},{n // 2}"
            for n, c in enumerate("ab" * 8)
        ]
        root = make(*(row.split(",")[0] for row in rows))
        file = write("all.csv", "\n".join([header, *rows]))
        return load_catalog("list", root, list=file, holdout=0.25, **options)

    return listed


@pytest.mark.parametrize(
    ("options", "groups", "way"),
    [
        ({}, PEOPLE, "the column 'Speaker ID'"),
        ({"header": "path,label,notes,room"}, ["f0", "f1"], "the first word"),
        ({"group": "room"}, [*"01234567"], "the column 'room'"),
        ({"group": "folder"}, ["f0", "f1"], "their folder"),
        ({"group_pattern": r"-(r\d)"}, ["r0", "r1"], "the pattern"),
    ],
)
def test_what_groups_a_list(listed, caplog, options, groups, way):
    caplog.set_level(logging.INFO)
    catalog = listed(**options)
    train, val = ({video.group for video in catalog.splits[s]} for s in ("train", "val"))
    assert sorted([*train, *val]) == groups
    assert f"{len(groups)} groups by {way}" in caplog.text


def test_groups_can_be_turned_off(listed):
    catalog = listed(group="none")
    assert (len(set(groups_in(catalog).values())), catalog.grouped_by) == (16, None)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"group": "site"}, "no 'site' column, only 'path', 'label'"),
        ({"group_pattern": "x1"}, "finds nothing in a/f0/x0-r0.mp4"),
        ({"group_pattern": "("}, "no regular expression"),
        ({"group": "room", "group_pattern": "x"}, "not both"),
        ({"group_pattern": "^."}, r"holds out nothing.* 2 groups by the pattern"),
    ],
)
def test_groups_that_cannot_be_used(listed, options, message):
    with pytest.raises(InputError, match=message):
        listed(**options)


def test_given_splits_have_groups_and_are_warned_of_sharing_one(make, write, caplog):
    rows = "path,label,person,split\n1,a,Ann,train\n2,b,3,train\n3,a,3.0,test\n4,b,cy,test"
    catalog = load_catalog("list", make(*(f"{n}.mp4" for n in "1234")), list=write("a.csv", rows))
    assert [video.group for video in catalog.splits["test"]] == ["3", "cy"]
    assert "1 groups, such as 3, have clips in both" in caplog.text


@pytest.mark.parametrize(("column", "group"), [("x", None), ("x", "none"), ("speaker", None)])
def test_segments_of_one_file_are_one_group(make, write, column, group):
    rows = [f"{f}.mp4,{'ab'[n % 2]},{n},{n + 1},{f}{n}" for f in PEOPLE for n in range(4)]
    file = write("a.csv", "\n".join([f"path,label,start,end,{column}", *rows]))
    root = make(*(f"{f}.mp4" for f in PEOPLE))
    groups = groups_in(load_catalog("list", root, list=file, holdout=0.25, group=group))
    assert partition(groups, groups.get) == partition(groups, lambda name: name.split("#")[0])


@pytest.mark.parametrize(
    ("name", "people", "part"), [("weizmann", 9, 0), ("miracl", 15, 0), ("utd-mhad", 8, 1)]
)
def test_real_folders_are_grouped_by_person(shared, name, people, part):
    groups = groups_in(load_catalog("folder", shared / "data" / name, holdout=0.2))
    assert all(group == n.split("/")[1].split("_")[part].lower() for n, group in groups.items())
    assert len(set(groups.values())) == people


def test_five_folds_by_speaker(shared):
    root = shared / "data/miracl"
    val = load_catalog("list", root, list="labels.csv", folds=5, fold=4).splits["val"]
    assert (len(val), len({video.group for video in val})) == (600, 3)
