"""What must stay on one side of a split: a person, a recording, or whatever the paths show.

Guesses from paths err towards large groups, since groups that are too small inflate the score.
"""

import logging
import os
import re
from collections import Counter, defaultdict

from nlnet.data.catalog.load import SOURCES
from nlnet.data.samples import Catalog, Purpose, Sample
from nlnet.data.sources.disk import without_suffix
from nlnet.data.sources.folder import SPLIT_OF_FOLDER
from nlnet.data.sources.table import PEOPLE
from nlnet.errors import InputError
from nlnet.options.schema import DataOptions

log = logging.getLogger(__name__)

BY_RECORDING = "the recording or person in each name"
BY_NAME = "their name"
BY_PATH = "the first word in which a class's paths differ"
BY_WORD = "a name in their paths"
# The part of a name that clips of one recording share: v_PushUps_g08_c01 in UCF101, and
# 50_FIRST_DATES_punch_f_nm_np1_ri_med_15 in HMDB51.
UCF101_GROUP = re.compile(r"v_[a-z]+_g\d+(?=_c\d+)")
HMDB51_GROUP = re.compile(r".+(?=_[a-z]_[cn]m_np\d+_[a-z]{2}_[a-z]{3}_\d+$)")
NTU_PERSON = re.compile(r"(?<=s\d{3}c\d{3})p\d{3}")  # P003 in NTU RGB+D's S001C002P003R002A013
# Splits, and the prefixes that cameras write, name no source.
NO_SOURCE = "|".join([*SPLIT_OF_FOLDER, "img|vid|mov|mvi|dsc|pxl|dji|video|clip"])
# The next word that may, and the rest.
WORD = re.compile(rf"(?:[\W_]|(?:{NO_SOURCE})(?![^\W_]))*+([^\W_]*)(.*)", re.DOTALL)
CODE = re.compile(r"([a-z]+\d+)([a-z].*)", re.DOTALL)  # s01 in s01e02
VIEWS = r"(cam|camera|view|angle|aug)[\W_]?\d+|rgb|depth|front|back|side|top|left|right"
VIEW = re.compile(rf"(?<![a-z])({VIEWS})(?![a-z])")
TAKES = "take|trial|rep|session|day|cam|camera|view"
TAKE, PERSON = re.compile(rf"({TAKES})\d+"), re.compile(rf"({PEOPLE})\d+")
APART = re.compile(rf"(?<![a-z])({TAKES}|{PEOPLE})[ _-](?=\d)")  # subject_3 is subject3
# A word with a digit in it. If its digits all come last, the group holds the letters.
NUMBERED = re.compile(r"(?<![^\W_])(?=[^\W_]*\d)(?:([^\W\d_]*)\d+(?![^\W_])|[^\W_]+)")
NEARLY_ALL = 0.9  # of a class. The rest would be too few to score.


def assign_groups(
    catalog: Catalog,
    data: DataOptions,
    twins: dict[str, str],
    *,
    will_divide_train: bool,
    purpose: Purpose = "train",
) -> None:
    """Give every sample its group. `twins` has one name for each set of identical files.

    The paths of training videos are searched only if val is taken from them, or they are scored.
    """
    if data.group and data.group_pattern:
        raise InputError("Set either data.group or data.group_pattern, and not both.")
    if data.group not in (None, "none", "folder") and data.name != "list":
        raise InputError(
            f"data.group={data.group} would be a column, which only data=list has. Choose folder "
            "or none, or take the group from each path with data.group_pattern."
        )
    is_benchmark = SOURCES[data.name].is_benchmark
    column = catalog.grouped_by
    values = (video.group for part in catalog.splits.values() for video in part)
    if column and not data.group and len(set(values) - {None}) < 2:
        column = None  # with one value, it tells nothing
    ways: list[str] = []
    for split, videos in catalog.splits.items():
        if column and videos[0].group:
            groups, way = _spelt_alike([str(video.group) for video in videos]), column
        elif data.group_pattern:
            groups = _spelt_alike(_by_pattern(videos, data.group_pattern))
            way = f"the pattern {data.group_pattern}"
        elif data.group == "folder":
            groups, way = _spelt_alike(_folders(videos)), "their folder"
        elif data.group == "none":
            groups, way = [video.name for video in videos], ""
        else:
            matters = will_divide_train or split != "train" or data.score_on == "train"
            groups, way = _from_paths(videos, twins, search=matters and not is_benchmark)
        if twins or any(video.segment for video in videos):  # a file is never divided
            groups = _joined(groups, [twins.get(video.name, video.name) for video in videos])
            way = way or ("their file" if any(video.segment for video in videos) else "")
        pairs = zip(videos, groups, strict=True)
        catalog.splits[split] = [video._replace(group=group) for video, group in pairs]
        ways.insert(0 if split == "train" else len(ways), way)
    catalog.grouped_by = (ways and ways[0]) or None
    names_tell = BY_RECORDING in ways and not is_benchmark
    are_certain = column or data.group_pattern or data.group or names_tell
    _warn_of_shared_groups(catalog, data, bool(are_certain))


def _warn_of_shared_groups(catalog: Catalog, data: DataOptions, are_certain: bool) -> None:
    """Words from the paths are not certain: take1 recurs between honest splits too."""
    splits = ["test"] if data.folds else ["val", "test"]
    scored = [video for split in splits for video in catalog.splits.get(split, [])]

    def sources(videos: list[Sample]) -> set[str | None]:
        if are_certain:
            return {video.group for video in videos}
        return {video.name for video in videos if video.segment}

    if scored and (shared := sources(scored) & sources(catalog.splits.get("train", []))):
        problem = f"{len(shared)} groups, such as {min(map(str, shared))}, have clips in both"
        log.warning("%s training and evaluation, which inflates the score.", problem)


def _by_pattern(videos: list[Sample], pattern: str) -> list[str]:
    try:
        search = re.compile(pattern).search
    except re.error as error:
        raise InputError(
            f"data.group_pattern={pattern} is no regular expression: {error}."
        ) from None
    groups = []
    for video in videos:
        match = search(video.name)
        if not (group := match and "/".join(filter(None, match.groups() or [match[0]]))):
            problem = f"data.group_pattern={pattern} finds nothing in {video.name}."
            raise InputError(f"{problem} It must match a part of every path.")
        groups.append(group)
    return groups


def _spelt_alike(groups: list[str]) -> list[str]:
    """Ann and ann are one person."""
    spelling = {group.casefold(): group for group in sorted(set(groups))}
    return [spelling[group.casefold()] for group in groups]


def _folders(videos: list[Sample]) -> list[str]:
    """Without the class and split, so that walk/ann/ and run/ann/ are one group."""
    paths = [video.name.split("/")[:-1] for video in videos]
    fits = defaultdict(list)
    for video, path in zip(videos, paths, strict=True):
        for depth, folder in enumerate(path):
            fits[depth, folder].append(folder in video.labels)
    # Person 3's folder is not that of class 3, though some of its videos have that label.
    skipped = {key for key, fit in fits.items() if sum(fit) >= NEARLY_ALL * len(fit)}
    skipped |= {key for key in fits if key[1].lower() in SPLIT_OF_FOLDER}
    groups = []
    for path in paths:
        kept = [folder for depth, folder in enumerate(path) if (depth, folder) not in skipped]
        groups.append("/".join(kept) or "/".join([*path, ""]) or "./")
    return groups


def _from_paths(
    videos: list[Sample], twins: dict[str, str], *, search: bool
) -> tuple[list[str], str]:
    """Each video's group, and what that is. Where the paths show nothing, it is the file's stem."""
    paths = [without_suffix(video.name).lower() for video in videos]
    stems = [path[path.rfind("/") + 1 :] for path in paths]
    found = [
        ("_c" in stem and UCF101_GROUP.search(stem))
        or ("m_np" in stem and HMDB51_GROUP.match(stem))
        or ("p" in stem and NTU_PERSON.search(stem))
        for stem in stems
    ]
    if 2 * sum(map(bool, found)) > len(stems):
        return [m[0] if m else stem for m, stem in zip(found, stems, strict=True)], BY_RECORDING
    if not search:
        return stems, ""

    if twins:  # Otherwise backup/ or "Copy of" would be a group that joins all the others.
        paths = [without_suffix(twins.get(video.name, video.name)).lower() for video in videos]
        stems = [path[path.rfind("/") + 1 :] for path in paths]
    classes, files = [video.label for video in videos], len(set(paths))
    if any(video.label is None or video.segment for video in videos):
        # A file can show several classes, so they count as one, and their folders as nothing.
        for place, video in enumerate(videos):
            labels = {label.lower() for label in video.labels}
            *folders, stem = paths[place].split("/")
            paths[place] = "/".join([*(f for f in folders if f not in labels), stem])
        classes = [None] * len(videos)
    some = paths[:: len(paths) // 100 + 1]
    if any(map(APART.search, some)):
        paths = [APART.sub(r"\1", path) for path in paths]
    if any(map(VIEW.search, some)):
        events = [VIEW.sub("", path) for path in paths]
        paths = events if len(set(events)) < 0.75 * files else paths  # several views of each

    groups = _first_differences(paths, stems, classes)
    # A name that recurs in a class but in no other, unlike 001 or take1, is one video's.
    if len(set(classes)) < len(set(stems)) < files:
        named = {
            (stem.replace(str(c).lower(), ""), c) for stem, c in zip(stems, classes, strict=True)
        }
        if len(set(classes)) > 1 and len(named) == len({stem for stem, _ in named}):
            groups = _joined(groups, stems)
            if min(Counter(c for c, _ in set(zip(classes, groups, strict=True))).values()) < 2:
                groups = _first_differences(stems, stems, classes)
    if (names := _names_instead(groups, paths, stems, classes)) and names != groups:
        return names, BY_WORD
    groups = [m[0] if m else group for m, group in zip(found, groups, strict=True)]
    if groups != stems:
        return groups, BY_PATH
    return groups, BY_NAME if len(set(zip(classes, stems, strict=True))) < files else ""


def _names_instead(
    groups: list[str], paths: list[str], stems: list[str], classes: list[str | None]
) -> list[str] | None:
    """Where those groups only count files or takes, as in 0025_ann, ann2 and take1/ann: ann."""
    are_takes = all(map(TAKE.fullmatch, set(groups)))
    sources, files = (len(set(zip(classes, each, strict=True))) for each in (groups, paths))
    if sources < files and not are_takes:
        return None

    def unnumbered(word: re.Match[str]) -> str:
        if PERSON.fullmatch(word[0]):
            return word[0]
        return "" if TAKE.fullmatch(word[0]) else word[1] or ""

    for end in (1000, len(paths)):  # most large data sets show at once that they have no names
        words = [NUMBERED.sub(unnumbered, path) for path in paths[:end]]
        names = _first_differences(words, stems[:end], classes[:end])
        if sum(map(str.__ne__, names, stems)) < NEARLY_ALL * len(names):
            return None
    ours, theirs = len(set(names)), len(set(groups))
    if all(map(PERSON.fullmatch, set(names))):
        return names
    # Two words are a trait, as in F01 and M01. And people tend to outnumber their takes.
    is_coarser = len(set(zip(groups, names, strict=True))) == theirs
    return names if ours > 2 and (is_coarser or (are_takes and ours > theirs)) else None


def _first_differences(paths: list[str], stems: list[str], classes: list[str | None]) -> list[str]:
    """For each path, the first word that not nearly all the paths of its class share.

    In bend/daria_bend that is daria, and in fall/fall3/cam0 it is fall3. The same word is one
    group in every class. A word that only counts files, or that one file alone has, is no source.
    """
    members = defaultdict(list)
    for place, label in enumerate(classes):
        members[label].append(place)
    groups, common_words, in_name = list(stems), {}, []
    for label, places in members.items():
        start = os.path.commonprefix([paths[p] for p in places])  # noqa: RUF071
        shared = re.sub(r"[^\W_]+$", "", start)  # whole words only
        common = re.findall(r"[^\W_]+", shared)
        rests = [paths[place][len(shared) :] for place in places]
        while places:
            pairs = [match.groups() for match in map(WORD.match, rests) if match]
            if all(CODE.match(word) for word, _ in pairs):
                pairs = [m.groups() for word, rest in pairs if (m := CODE.match(word + rest))]
            if all(word.isdecimal() and rest in ("", ")", "]") for word, rest in pairs):
                break
            ((top, count),) = Counter(word for word, _ in pairs).most_common(1)
            common.append(top := top if count >= NEARLY_ALL * len(pairs) else "")
            undecided, rests = [], []
            for place, (word, rest) in zip(places, pairs, strict=True):
                if word and word == top:
                    undecided.append(place)
                    rests.append(rest)
                elif word:
                    groups[place] = word
                    if "/" not in rest:
                        in_name.append(place)
            places = undecided
        common_words[label] = common

    # A class that one person alone performs must not be divided to give it something to score.
    sizes = Counter(groups)
    classes_with = Counter(group for group, _ in set(zip(groups, classes, strict=True)))
    for label, places in members.items():
        for word in common_words[label]:
            is_source = 2 * classes_with[word] > len(members) - 1 and word != str(label).lower()
            if is_source and not word.isdecimal() and 2 * (sizes[word] + len(places)) <= len(paths):
                sizes[word] += len(places)
                for place in places:
                    groups[place] = word
                break
    for place in in_name:
        if sizes[groups[place]] == 1:
            groups[place] = stems[place]
    return groups


def _joined(groups: list[str], keys: list[str]) -> list[str]:
    """The groups, with those that share a key made one."""
    parents: dict[str, str] = {}
    first: dict[str, str] = {}

    def top(group: str) -> str:
        while group in parents:
            group = parents[group]
        return group

    for group, key in zip(groups, keys, strict=True):
        low, high = sorted([top(group), top(first.setdefault(key, group))])
        if low != high:
            parents[high] = low
    return list(map(top, groups)) if parents else groups
