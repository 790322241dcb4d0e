"""Finding the source of each file, from what the files show.

A field of the paths is the source if look-alikes share it. Where the paths say nothing, look-alikes
are linked. Near copies stay together in either case.
"""

from typing import NamedTuple

import numpy as np

from nlnet.data.catalog.fields import (
    Field,
    crossed,
    lies_within,
    numbered,
    readings,
    visible_fields,
)
from nlnet.data.catalog.looks import Links, Looks, joined
from nlnet.data.samples import Sample, names_of

# A larger group cannot be held out at a usual share. It is a setting, such as a room or a camera.
MAX_GROUP_SHARE = 0.4
# Look-alikes may join the groups of a field only while those stay this small.
MAX_JOINED_SHARE = 0.2
MIN_FILES_TO_ASK = 30  # Fewer are too little evidence to stop a run over.


class Files:
    """The different files of a data set, in sorted order. Identical files count as one.

    Args:
        given_split: the scored split, if the user gave it.
        divides_train: whether val will be drawn from the training videos.
    """

    def __init__(
        self,
        splits: dict[str, list[Sample]],
        twins: dict[str, str],
        given_split: str | None,
        divides_train: bool,
    ) -> None:
        listed = names_of(video for videos in splits.values() for video in videos)
        self.names = sorted({twins.get(name, name) for name in listed})
        numbers = {name: number for number, name in enumerate(self.names)}
        self.number_of = {name: numbers[twins.get(name, name)] for name in listed}

        labels: list[set[str]] = [set() for _ in self.names]
        self.is_trained = np.zeros(len(self.names), bool)
        self.is_scored = np.zeros(len(self.names), bool)
        self.has_segments = False
        for split, videos in splits.items():
            for video in videos:
                labels[self.number_of[video.name]].update(video.labels)
                self.has_segments |= video.segment is not None
            files = [self.number_of[video.name] for video in videos]
            self.is_trained[files] |= split == "train"
            self.is_scored[files] |= split == given_split
        self.is_divided = self.is_trained if divides_train else np.ones(len(self.names), bool)

        # The files with several labels count as one class.
        self.classes = numbered(min(each) if len(each) == 1 else "" for each in labels)
        self._files_of: dict[str, list[int]] = {}
        for file in np.flatnonzero(self.is_divided).tolist():
            for label in labels[file]:
                self._files_of.setdefault(label, []).append(file)

    def in_large_group(self, sets: np.ndarray, share: float = MAX_GROUP_SHARE) -> np.ndarray:
        """Mask of the files whose set has over this share of the files to divide."""
        sizes = np.bincount(sets[self.is_divided], minlength=sets.max() + 1)[sets]
        return sizes > max(share * self.is_divided.sum(), 1)

    def undivided_classes(self, sets: np.ndarray) -> list[str]:
        """The classes that have several files, but all in one set."""
        return sorted(
            label
            for label, files in self._files_of.items()
            if len(files) > 1 and np.ptp(sets[files]) == 0
        )

    def of_classes(self, labels: list[str]) -> np.ndarray:
        """Mask of the files to divide that have one of these labels."""
        mask = np.zeros(len(self.names), bool)
        for label in labels:
            mask[self._files_of[label]] = True
        return mask


class Sources(NamedTuple):
    sets: np.ndarray  # a number for each file, which the files of one source share
    links: Links
    field: Field | None
    doubtful: list[Field]  # the readings that the user must choose from, if there are any
    is_one_setting: bool  # no field, and so many files look alike that looks tell little apart
    divided_classes: list[str]  # those that had only one source, so that it had to be divided
    columns: list[Field]  # possible groups that looks did not bear out, but that are kept whole
    lacks_field: np.ndarray  # mask of the files that the field does not place


def find_sources(files: Files, looks: Looks, known: Field | None, columns: list[Field]) -> Sources:
    """`known` is a field that needs no evidence, but which some files lack.

    `columns` are a list's possible groups, which need evidence as the fields of the paths do.
    """
    links = looks.links(files.classes)
    in_long_chain = files.in_large_group(links.scenes) & files.is_divided
    is_one_chain = bool(2 * in_long_chain.sum() > files.is_divided.sum())
    by_looks = _link_look_alikes(files, links, is_one_chain=is_one_chain)

    # A copy shares every field of its original, or none. So the two first count as one video.
    fields, settings = _usable_fields(files, columns, looks, links, links.sure_copies)
    alone = np.arange(len(files.names))
    if not fields and links.sure_copies.max() < alone.max():
        fields, settings = _usable_fields(files, columns, looks, links, alone)
    fields = [_completed(known, fields)] if known else _choose(files, looks, fields, settings)
    if not fields:
        is_one_setting = is_one_chain or looks.has_one_background()
        divided = [] if is_one_setting else files.undivided_classes(links.scenes)
        sets, kept = _join_with_columns(files, by_looks, columns)
        return Sources(sets, links, None, [], is_one_setting, divided, kept, alone >= 0)

    field = fields[0]
    is_doubtful = len(fields) > 1 or files.in_large_group(field.sets).any()
    asks = is_doubtful and not known and files.is_divided.sum() >= MIN_FILES_TO_ASK
    # A value that no other file has tells nothing, and a copy of a named file needs none.
    is_named = np.bincount(field.sets)[field.sets] > 1
    if known:
        is_named = np.array([value is not None for value in field.values])
    lacks_field = ~np.isin(links.sure_copies, links.sure_copies[is_named])
    sets = _join_with_links(files, field, links, by_looks, lacks_field)
    divided = files.undivided_classes(sets)
    # A class with one source could not be both trained and scored, so its files go by looks.
    sets = _replace(sets, files.of_classes(divided), by_looks)
    sets, kept = _join_with_columns(files, sets, columns)
    return Sources(sets, links, field, fields if asks else [], False, divided, kept, lacks_field)


def _completed(known: Field, fields: list[Field]) -> Field:
    """A file that lacks a known group takes that of the files whose fields it shares."""
    has_value = np.array([value is not None for value in known.values])
    sets = known.sets
    for field in fields:
        trial = joined(sets, field.sets)
        if lies_within(trial[has_value], sets[has_value]):  # and not across groups, as a camera
            sets = trial
    pairs = zip(sets.tolist(), known.values, strict=True)
    value_of = {number: value for number, value in pairs if value}
    return known._replace(sets=sets, values=[value_of.get(number) for number in sets.tolist()])


def _choose(files: Files, looks: Looks, fields: list[Field], settings: list[Field]) -> list[Field]:
    """The field that names the source, or several with the best first, or none."""
    fields = readings(fields, files.names, looks, files.classes) or settings[:1]

    # A split that the user gave shows which reading they mean, such as by person or by camera.
    for field in fields if files.is_scored.any() else []:
        if not np.isin(field.sets[files.is_scored], field.sets[files.is_trained]).any():
            return [field]
    return fields


def _usable_fields(
    files: Files, columns: list[Field], looks: Looks, links: Links, copies: np.ndarray
) -> tuple[list[Field], list[Field]]:
    """The fields that look-alikes share: those with small groups, and those of large scenes."""
    fields, settings = [], []
    for field in visible_fields(files.names, columns, looks, files.classes, copies):
        sets = field.sets
        if 2 * files.of_classes(files.undivided_classes(sets)).sum() > files.is_divided.sum():
            continue  # It names the class, or the split.
        if not files.in_large_group(sets).any():
            fields.append(field)
        elif lies_within(sets, links.scenes) and lies_within(links.scenes, sets):
            settings.append(field)  # as for two people, when nothing divides either further
    return fields, settings


def _link_look_alikes(files: Files, links: Links, *, is_one_chain: bool) -> np.ndarray:
    """The loosest links that leave groups small enough, chosen group by group."""
    ladder = [links.class_scenes, links.likely_copies, links.sure_copies]
    if not is_one_chain:  # The few files outside such a chain are linked only by chance.
        ladder = [links.scenes_and_colours, links.scenes, *ladder]
    sets = ladder[0]
    for finer in [*ladder[1:], np.arange(len(sets))]:
        too_wide = files.in_large_group(sets) | files.of_classes(files.undivided_classes(sets))
        sets = _replace(sets, too_wide, finer)
    return sets


def _join_with_links(
    files: Files, named: Field, links: Links, by_looks: np.ndarray, lacks_field: np.ndarray
) -> np.ndarray:
    """The field's groups, joined by as many of the links as leave them small enough."""
    with_scenes = joined(named.sets, links.scenes)
    if not files.in_large_group(with_scenes, MAX_JOINED_SHARE).any():
        return with_scenes
    alone = np.arange(len(by_looks))
    near_nameless = _replace(alone, np.isin(by_looks, by_looks[lacks_field]), by_looks)
    among_nameless = _replace(alone, lacks_field, by_looks)
    for linked in (near_nameless, among_nameless):
        sets = joined(named.sets, links.sure_copies, linked)
        if files.in_large_group(sets).sum() <= files.in_large_group(named.sets).sum():
            return sets
    return named.sets


def _join_with_columns(
    files: Files, sets: np.ndarray, columns: list[Field]
) -> tuple[np.ndarray, list[Field]]:
    """Looks cannot show every group, so a column is kept whole too where a split allows it."""
    kept, alone = [], np.arange(len(sets))
    for column in columns:
        undivided = files.of_classes(files.undivided_classes(joined(sets, column.sets)))
        wider = joined(sets, _replace(column.sets, undivided, alone))
        fits = files.in_large_group(wider).sum() <= files.in_large_group(sets).sum()
        if fits and wider.max() < sets.max():
            sets = wider
            kept.append(column)
    return sets, kept


def _replace(sets: np.ndarray, mask: np.ndarray, others: np.ndarray) -> np.ndarray:
    """`sets`, but the files in `mask` are divided as in `others`."""
    return crossed(np.where(mask, others, sets), mask.astype(np.int64))
