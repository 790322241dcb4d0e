"""Groups, on generated videos whose true sources are known."""

import itertools
import logging
import random
import re
import shlex
from collections import defaultdict

import av
import numpy as np
import pytest
from PIL import Image

from catalogs import load_catalog
from nlnet.data import content
from nlnet.data.catalog import groups as groups_module
from nlnet.data.catalog import looks
from nlnet.errors import InputError
from nlnet.options.compose import compose_values

PEOPLE = ["ann", "bob", "cy", "di", "eve"]
CLASSES = ["sit", "run"]


def partition(names, key):
    sets = defaultdict(set)
    for name in names:
        sets[key(name)].add(name)
    return sorted(map(sorted, sets.values()))


def groups_in(catalog):
    return {video.id: video.group for part in catalog.splits.values() for video in part}


def scene(seed, size=16):
    """A smooth background, as floats [size, size, 3]."""
    coarse = np.random.default_rng(seed).integers(40, 200, (5, 5, 3), dtype=np.uint8)
    return np.array(Image.fromarray(coarse).resize((size, size), Image.BICUBIC), float)


def filmed(background, seed, frames=4):
    """uint8 [frames, H, W, 3] of a white square, which each frame has somewhere else."""
    clip, side = np.stack([background] * frames), len(background) // 5
    for frame, (y, x) in zip(
        clip, np.random.default_rng(seed).integers(0, 4 * side, (frames, 2)), strict=True
    ):
        frame[y : y + side, x : x + side] = 250
    return clip.clip(0, 255).astype(np.uint8)


def in_one_room(person):
    """Mostly the room, and a little of the person."""
    return 0.8 * scene(99) + 0.2 * scene(person)


@pytest.fixture
def load(make, write, monkeypatch):
    """Lists empty files as if each showed its background, which spares encoding them."""

    def load(backgrounds, *arguments, columns=None, **options):
        """`columns` makes it a list. Each is a function from a name to its cell."""
        shown = {name: filmed(each, n) for n, (name, each) in enumerate(backgrounds.items())}
        monkeypatch.setattr(
            groups_module, "read_thumbnails", lambda _, names, __: map(shown.get, names)
        )
        if columns:
            rows = [["path", "label", *columns]]
            rows += [[n, n.split("/")[0], *(of(n) for of in columns.values())] for n in shown]
            options["list"] = write("a.csv", "\n".join(",".join(row) for row in rows))
        source = "list" if columns else "folder"
        return load_catalog(source, make(*shown), *arguments, **{"holdout": 0.2, **options})

    return load


def named(layout, source="{p}", takes=3):
    """Each name's source. c is the class and k its number, p a person and i theirs, n a take."""
    truth = {}
    for (k, c), (i, p), n in itertools.product(enumerate(CLASSES), enumerate(PEOPLE), range(takes)):
        counter = (15 * k + 3 * i + n) * 7 % 31
        words = {"c": c, "k": k, "p": p, "i": i, "n": n, "counter": counter}
        words |= {"trait": ["fast", "slow", "calm"][n], "prefix": ["", "flip_", "my_own_"][n]}
        words |= {"C": c.title(), "P": p.title(), "padded": f"{i:0{n + 1}}", "rank": (i + k) % 5}
        truth[layout.format(**words)] = source.format(**words)
    return truth


def backgrounds_of(truth, draw=scene):
    sources = sorted(set(truth.values()))
    return {name: draw(sources.index(source)) for name, source in truth.items()}


def assert_true_groups(catalog, truth, caveats=0):
    assert partition(truth, groups_in(catalog).get) == partition(truth, truth.get)
    assert (len(catalog.splits["val"]), len(catalog.caveats)) == (len(truth) // 5, caveats)


@pytest.mark.parametrize(
    "layout",
    [
        "{c}/{p}_{c}_{n}.avi",
        "{c}/{c} - {p} ({n}).mov",
        "{c}/{trait}_subject{i:02}.mp4",
        "{c}/{trait}{i}.mp4",
        "{c}/trial{n}_mouse{i}.mp4",
        "{c}/{prefix}clip{i}.mp4",
        "{c}/{prefix}a{k}_s{i}_t{n}.mp4",
        "{c}/03-01-0{k}-0{n}-0{i}.mp4",
        "{c}/A00{k}R00{n}P00{i}.avi",
        "{c}/{p}{n}.mp4",
        "{c}/raw/{p}/day{n}/video.mp4",
        "{c}/take{n}/{p}.mp4",
        "{c}/{P}{C}{n}.mp4",
        "{c}/{trait}{P}{C}.mp4",
        "{c}/{prefix}{C}{P}Take{n}.mp4",
        "{c}/s{padded}_{trait}.mp4",
        "{c}/{counter}_受试者{i}.mp4",
    ],
)
def test_the_field_that_look_alikes_share_is_the_group(load, layout):
    truth = named(layout)
    catalog = load(backgrounds_of(truth, in_one_room))
    assert_true_groups(catalog, truth)
    assert re.match(r"the field .* share with their closest look-alike", catalog.grouped_by)


def test_a_person_who_does_each_action_once(load):
    truth = {f"{c}/{c}_{p}.avi": p for c in "abcd" for p in PEOPLE}
    assert set(groups_in(load(backgrounds_of(truth))).values()) == set(PEOPLE)


@pytest.mark.parametrize("layout", ["{c}/{counter}.mp4", "{c}/{trait}_{counter}.mp4"])
@pytest.mark.parametrize("source", ["{p}", "{c}{p}"])
def test_where_names_say_nothing_look_alikes_are_linked(load, layout, source):
    truth = named(layout, source)
    catalog = load(backgrounds_of(truth))
    assert_true_groups(catalog, truth, caveats=1)
    assert catalog.grouped_by.startswith("their looks")
    assert "looks can miss a person or an edited copy" in catalog.caveats[0]


@pytest.mark.parametrize("layout", ["{c}/{p}{c}_{n}.mp4", "{c}/s{rank}_{n}.mp4"])
def test_a_field_that_holds_only_within_each_class_has_a_caveat(load, layout):
    (caveat,) = load(backgrounds_of(named(layout), in_one_room)).caveats
    assert "only within each class" in caveat


def test_edited_copies_that_lack_the_field_have_a_caveat(load):
    videos = backgrounds_of(named("{c}/rec_{p}_{n}.mp4"), in_one_room)
    videos |= {f"sit/{n}.mp4": 1.3 * np.roll(in_one_room(n), 3, 0) for n in range(5)}
    assert "5 videos name no group" in load(videos).caveats[0]


def take(name):
    return name[-5]


@pytest.mark.parametrize("header", ["session", "group", "user", "recording_id", "source"])
@pytest.mark.parametrize(
    "cell",
    [take, lambda name: "pre" if take(name) == "0" else "post", lambda name: name[:3], str],
)
def test_a_column_that_is_no_source_does_not_hide_the_people(load, header, cell):
    truth = named("{c}/{p}_{n}.mp4")
    assert_true_groups(load(backgrounds_of(truth, in_one_room), columns={header: cell}), truth)


def test_an_honest_split_may_share_such_a_column(load):
    truth = named("{c}/{p}_{n}.mp4")
    columns = {"session": take, "split": lambda name: "test" if "eve" in name else "train"}
    assert load(backgrounds_of(truth), columns=columns, holdout=0).caveats == []


@pytest.mark.parametrize("header", ["user", "person", "mouse_id"])
def test_the_column_of_the_people_is_chosen_among_others(load, header):
    truth = named("{c}/{counter}_{n}.mp4")
    catalog = load(backgrounds_of(truth, in_one_room), columns={"group": take, header: truth.get})
    assert groups_in(catalog) == truth
    assert catalog.grouped_by.startswith(f"the column {header!r}")


def test_a_group_column_that_looks_cannot_confirm_stays_whole(load):
    truth = named("{c}/{counter}.mp4")
    videos = {name: scene(n) for n, name in enumerate(truth)}
    catalog = load(videos, columns={"group": truth.get})
    assert groups_in(catalog) == truth
    assert "do not confirm the column 'group'" in catalog.caveats[0]
    assert load(videos, columns={"group": truth.get}, group="group").caveats == []

    columns = {"group": truth.get, "split": lambda name: "test" if take(name) < "3" else "train"}
    assert "shares values of 'group'" in load(videos, columns=columns, holdout=0).caveats[-1]


def test_a_possible_group_that_cannot_stay_whole_gets_a_caveat(load):
    videos = {name: scene(n) for n, name in enumerate(named("{c}/{counter}.mp4"))}
    mouse = {name: f"m{n % 2}" for n, name in enumerate(videos)}
    columns = {"mouse_id": mouse.get}
    assert "Val may share values of 'mouse_id'" in load(videos, columns=columns).caveats[-1]
    columns["split"] = lambda name: "test" if take(name) < "3" else "train"
    assert "shares values of 'mouse_id'" in load(videos, columns=columns, holdout=0).caveats[-1]


@pytest.mark.parametrize("blank", ["", "Unknown", "N/A", "?"])
@pytest.mark.parametrize("options", [{}, {"group": "person"}])
def test_the_paths_fill_in_a_column_of_people(load, blank, options):
    truth = named("{c}/s{i}_{n}.mp4")
    columns = {"person": lambda name: blank if take(name) == "0" else truth[name]}
    catalog = load(backgrounds_of(truth, in_one_room), columns=columns, **options)
    assert (groups_in(catalog), catalog.caveats) == (truth, [])


def test_people_who_stay_unknown_have_a_caveat(load):
    truth = named("{c}/{counter}_{n}.mp4")
    columns = {"person": lambda name: "" if take(name) == "0" else truth[name]}
    catalog = load(backgrounds_of(truth), columns=columns)
    assert groups_in(catalog) == truth
    assert "10 videos name no group" in catalog.caveats[0]


def test_links_are_found_without_comparing_all_pairs(load, monkeypatch):
    monkeypatch.setattr(looks, "BLOCK", 32)
    order = random.Random(0).sample(range(160), 160)
    truth = {f"{'ab'[n // 4 % 2]}/{name}.mp4": n // 4 for n, name in enumerate(order)}
    assert partition(truth, groups_in(load(backgrounds_of(truth))).get) == partition(
        truth, truth.get
    )


def test_a_person_goes_before_their_recordings(load):
    backgrounds = {
        f"{c}/rec{i}{r}_{p}_{n}.mp4": 0.7 * in_one_room(i) + 0.1 * scene([i, r, 1])
        for c in CLASSES
        for i, p in enumerate(PEOPLE)
        for r in range(4)
        for n in range(2)
    }
    assert set(groups_in(load(backgrounds)).values()) == set(PEOPLE)


def test_a_date_in_several_fields_is_one_group(load):
    days = list(itertools.product(range(1, 6), range(1, 5)))
    truth = {f"{c}/{m}-{d}-{n}.mp4": (m, d) for c in "ab" for m, d in days for n in range(2)}
    assert_true_groups(load(backgrounds_of(truth)), truth)


def test_a_file_that_lacks_the_field_joins_its_look_alikes(load):
    truth = named("{c}/rec_{p}_{n}.mp4") | {"sit/extra.mp4": "ann"}
    assert groups_in(load(backgrounds_of(truth))) == truth


def crossed_cameras(cameras, layout="{c}/cam{camera}_{p}_{n}.mp4"):
    videos = {}
    for c, camera, (i, p), n in itertools.product(CLASSES, range(cameras), enumerate(PEOPLE), "01"):
        name = layout.format(c=c, camera=camera, p=p, P=p.title(), n=n, setup=5 * camera + i)
        videos[name] = 0.6 * scene([camera, 1]) + 0.4 * scene(i)
    return videos


def groups_by_each_option(load, videos, **columns):
    with pytest.raises(InputError, match="ways that give different splits") as error:
        load(videos, columns=columns)
    assert load(videos, "check", columns=columns).refusals == [str(error.value)]
    found = []
    for line in str(error.value).splitlines()[:-1]:
        if "data.group" in line:
            data = compose_values(shlex.split(line))["data"]
            options = {key: data[key] for key in ("group", "group_pattern")}
            groups = groups_in(load(videos, columns=columns, **options)).values()
            found.append(sorted({group.lower() for group in groups}))
    return sorted(found)


@pytest.mark.parametrize(
    "layout",
    [
        "{c}/cam{camera}_{p}_{n}.mp4",
        "{c}/cam{camera}{P}_{n}.mp4",
        "{c}/{setup}_cam{camera}_{p}_{n}.mp4",
    ],
)
def test_two_readings_stop_and_each_printed_option_works(load, layout):
    found = groups_by_each_option(load, crossed_cameras(4, layout))
    assert found == [PEOPLE, ["cam0", "cam1", "cam2", "cam3"]]


def test_a_reading_that_shows_only_within_another_comes_last_and_says_so(load):
    videos = {
        f"{c}/day{day}_{p}_{n}.mp4": 0.7 * scene(i) + 0.3 * scene([i, day, 1])
        for c, day, (i, p), n in itertools.product(CLASSES, range(6), enumerate(PEOPLE), "01")
    }
    with pytest.raises(InputError, match=r"(?s)\(ann, bob, cy, …\).*\(day0.*only within the"):
        load(videos)


def test_a_column_can_be_one_of_two_readings(load):
    videos = crossed_cameras(4, "{c}/{setup}x{n}_{p}.mp4")
    camera = {name: str(n // 10 % 4) for n, name in enumerate(videos)}
    assert groups_by_each_option(load, videos, source=camera.get) == [[*"0123"], PEOPLE]


def test_two_cameras_are_too_few_to_be_the_groups(load):
    assert set(groups_in(load(crossed_cameras(2))).values()) == set(PEOPLE)


def test_two_people_stop_a_run_unless_it_is_tiny(load):
    def videos(takes):
        names = itertools.product(CLASSES, PEOPLE[:2], range(takes))
        return backgrounds_of({f"{c}/{p}_{n}.mp4": p for c, p, n in names})

    assert set(groups_in(load(videos(6))).values()) == {"ann", "bob"}
    with pytest.raises(InputError, match=r"(?s)so few sources.*group_pattern.*data\.group=none"):
        load(videos(10))


def test_one_fixed_camera_is_split_near_the_share_and_says_how(load):
    catalog = load({f"{'ab'[n % 2]}/{n}.mp4": scene(0) for n in range(60)})
    assert 10 <= len(catalog.splits["val"]) <= 14
    assert "at random" in catalog.caveats[0]


def test_unrelated_videos_are_drawn_at_random_by_their_stems(load):
    catalog = load({f"{'ab'[n % 2]}/clip_{n}.mp4": scene(n) for n in range(20)})
    assert all(group == name[2:-4] for name, group in groups_in(catalog).items())
    assert catalog.grouped_by is None
    assert "drawn at random" in catalog.caveats[0]


@pytest.mark.parametrize("layout", ["{c}/{p}_{n}.mp4", "{c}/{counter}.mp4"])
def test_a_class_with_one_source_is_still_trained_and_scored(load, layout):
    truth = named(layout) | {f"hop/zoe_{n}.mp4": "zoe" for n in range(5)}
    catalog = load(backgrounds_of(truth))
    for split in ("train", "val"):
        assert {video.label for video in catalog.splits[split]} == {*CLASSES, "hop"}
    assert "such as 'hop', have only one source" in catalog.caveats[-1]


def encode(path, frames, quality="3"):
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w") as container:
        stream = container.add_stream("mpeg4", 30, {"qmin": quality, "qmax": quality})
        stream.height, stream.width = frames[0].shape[:2]
        for frame in frames:
            pixels = np.ascontiguousarray(frame)
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, format="rgb24")))
        container.mux(stream.encode())


@pytest.fixture
def with_copies(tmp_path):
    """Ten videos from one fixed camera, each with four near copies, under a shuffled counter."""
    rng, truth = np.random.default_rng(0), {}
    numbers = iter(rng.permutation(50))
    for source in range(10):
        clip = filmed(scene(0, 64), source)
        noisy = (clip + rng.normal(0, 8, clip.shape)).clip(0, 255).astype(np.uint8)
        smaller = [np.array(Image.fromarray(frame).resize((48, 40))) for frame in clip]
        for version in [(clip,), (clip[:, :, ::-1],), (clip, "12"), (noisy,), (smaller,)]:
            name = f"{'ab'[source % 2]}/{next(numbers)}.mp4"
            encode(tmp_path / "copies" / name, *version)
            truth[name] = source
    return tmp_path / "copies", truth


def test_near_copies_stay_with_their_original_and_are_decoded_once(with_copies, monkeypatch):
    root, truth = with_copies
    groups = groups_in(load_catalog("folder", root, holdout=0.2))
    assert partition(truth, groups.get) == partition(truth, truth.get)

    decoded, decode = [], content.thumbnail_frames
    monkeypatch.setattr(content, "thumbnail_frames", lambda p: decoded.append(p) or decode(p))
    assert groups_in(load_catalog("folder", root, holdout=0.2)) == groups
    assert decoded == []
    replaced = root / min(truth)
    encode(replaced, filmed(scene(1, 64), 0))
    load_catalog("folder", root, holdout=0.2)
    assert decoded == [replaced]


@pytest.mark.parametrize("copy", ["{folder}/flip_{file}", "{folder}/{n}.mp4"])
def test_mirrored_copies_neither_hide_the_field_nor_make_one(make, monkeypatch, copy):
    truth, shown = named("{c}/a{k}_s{i}_t{n}.mp4"), {}
    for n, (name, background) in enumerate(backgrounds_of(truth, in_one_room).items()):
        folder, file = name.split("/")
        mirrored = copy.format(folder=folder, file=file, n=n)
        shown[name], truth[mirrored] = filmed(background, n), truth[name]
        shown[mirrored] = shown[name][:, :, ::-1]
    monkeypatch.setattr(
        groups_module, "read_thumbnails", lambda _, names, __: map(shown.get, names)
    )
    assert_true_groups(load_catalog("folder", make(*shown), holdout=0.2), truth)


def test_similarity_is_exact_in_any_order_of_adding():
    values = np.random.default_rng(0).choice([-255, 255], (50, 768))
    vectors = looks._normalised(values, looks.SCENE_NOISE)
    assert np.array_equal(vectors @ vectors.T, vectors.astype(int) @ vectors.astype(int).T)
    assert np.abs(looks._similarity(vectors, vectors) - np.corrcoef(values)).max() < 0.01


def in_splits(truth, is_test):
    return {f"{'test' if is_test(n, s) else 'train'}/{n}": s for n, s in truth.items()}


@pytest.mark.parametrize(
    ("layout", "draw", "example"),
    [
        ("{c}/{trait}_{p}_t{n}.mp4", in_one_room, "calm_ann_t2.mp4 shares 'ann' with train/"),
        ("{c}/{counter}_t{n}.mp4", scene, r"_t2\.mp4 looks like train/"),
    ],
)
def test_a_given_split_that_shares_its_sources_stops(load, layout, draw, example):
    videos = backgrounds_of(in_splits(named(layout), lambda name, _: "_t2" in name), draw)
    with pytest.raises(InputError, match=f"(?s)of 10 test videos.*{example}.*data.group=none"):
        load(videos, holdout=0)
    assert len(load(videos, "check", holdout=0).refusals) == 1
    assert "accepted unchecked" in load(videos, holdout=0, group="none").caveats[0]


@pytest.mark.parametrize("layout", ["{c}/{p}_{n}.mp4", "{c}/{counter}.mp4"])
def test_an_honest_split_runs_with_its_groups(load, layout):
    truth = in_splits(named(layout), lambda _, source: source in ("ann", "bob"))
    catalog = load(backgrounds_of(truth), holdout=0)
    assert partition(truth, groups_in(catalog).get) == partition(truth, truth.get)
    assert len(catalog.caveats) == ("counter" in layout)


def test_a_counter_that_starts_again_in_each_split_is_no_leak(load):
    truth = {
        f"{split}/{c}/scene{i}_{n}.mp4": (split, i)
        for split, c, i, n in itertools.product(["train", "test"], CLASSES, range(5), range(3))
    }
    assert len(load(backgrounds_of(truth), holdout=0).splits["test"]) == 30


def test_a_split_by_person_may_share_its_cameras(load):
    videos = {("test/" if "eve" in n else "train/") + n: b for n, b in crossed_cameras(4).items()}
    assert set(groups_in(load(videos, holdout=0)).values()) == set(PEOPLE)


def test_a_given_split_from_one_fixed_camera_runs_and_says_what_was_checked(load):
    videos = {f"{'test' if n < 20 else 'train'}/{'ab'[n % 2]}/{n}.mp4": scene(0) for n in range(80)}
    assert "look too alike to tell people apart" in load(videos, holdout=0).caveats[0]


def test_near_copies_across_a_given_split_stop(with_copies, write):
    root, truth = with_copies
    rows = [f"{name},{name[0]},{'train' if n % 4 else 'test'}" for n, name in enumerate(truth)]
    with pytest.raises(InputError, match="is a near copy of"):
        load_catalog("list", root, list=write("a.csv", "\n".join(["path,label,split", *rows])))


def test_one_scored_video_of_a_training_person_stops(make, write):
    rows = [f"{n}.mp4,{'ab'[n % 2]},train,p{n // 2}" for n in range(10)]
    rows += [f"{n}.mp4,{'ab'[n % 2]},test,p{n // 2 if n > 10 else 0}" for n in range(10, 60)]
    root = make(*(f"{n}.mp4" for n in range(60)))
    listing = write("a.csv", "\n".join(["path,label,split,person", *rows]))
    with pytest.raises(InputError, match="1 of 50 test videos share a source"):
        load_catalog("list", root, list=listing)


def test_a_few_look_alikes_across_a_split_get_a_caveat(load):
    splits = ["train", "test"]
    videos = {f"{splits[n // 20]}/{'ab'[n % 2]}/{n}.mp4": scene(n) for n in range(40)}
    catalog = load(videos | {"test/a/20.mp4": scene(0), "test/b/21.mp4": scene(1)}, holdout=0)
    assert "2 of 20 test videos may share a source" in " ".join(catalog.caveats)


@pytest.mark.parametrize(
    ("layout", "source"),
    [
        ("{c}/v_{c}_g0{i}_c0{n}.avi", "{c}{p}"),
        ("{c}/film_{p}_{c}_f_nm_np1_ri_med_{n}.avi", "{c}{p}"),
        ("{c}/S00{n}C001P00{i}R001A00{k}_rgb.avi", "{p}"),
    ],
)
def test_published_names_need_no_decoding(make, monkeypatch, layout, source):
    monkeypatch.delattr(groups_module, "read_thumbnails")
    truth = named(layout, source)
    assert_true_groups(load_catalog("folder", make(*truth), holdout=0.2), truth)


@pytest.mark.parametrize("people", [("1", "2", "3"), ("Ann", "Bob", "Cy")])
def test_a_persons_folder_is_one_group_in_every_class(make, people):
    names = [f"1/{p}/{n}.mp4" for p in people for n in "ab"]
    names += [f"2/{p.lower()}/{n}.mp4" for p in people for n in "ab"]
    groups = groups_in(load_catalog("folder", make(*names), holdout=0.3, group="folder"))
    assert groups == {name: name.split("/")[1].lower() for name in names}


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
        ({}, PEOPLE[:4], "the column 'Speaker ID'"),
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
    assert "drawn at random" in catalog.caveats[0]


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


def test_a_named_group_on_both_sides_of_a_given_split_stops(make, write):
    rows = "path,label,person,split\n1,a,Ann,train\n2,b,3,train\n3,a,3.0,test\n4,b,cy,test"
    with pytest.raises(InputError, match=r"3\.mp4 shares the group '3' with 2\.mp4"):
        load_catalog("list", make(*(f"{n}.mp4" for n in "1234")), list=write("a.csv", rows))


@pytest.mark.parametrize(("column", "group"), [("x", None), ("x", "none"), ("speaker", None)])
def test_segments_of_one_file_are_one_group(make, write, column, group):
    rows = [f"{f}.mp4,{'ab'[n % 2]},{n},{n + 1},{f}{n}" for f in PEOPLE for n in range(4)]
    file = write("a.csv", "\n".join([f"path,label,start,end,{column}", *rows]))
    root = make(*(f"{f}.mp4" for f in PEOPLE))
    groups = groups_in(load_catalog("list", root, list=file, holdout=0.25, group=group))
    assert partition(groups, groups.get) == partition(groups, lambda name: name.split("#")[0])


@pytest.mark.slow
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
