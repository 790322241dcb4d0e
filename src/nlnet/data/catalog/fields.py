"""Finding the part of the paths that names a source, such as s3 in a01/a1_s3_t2.mp4.

No word means anything here. A field is a source if a video's closest look-alike shares it far more
often than chance. Each field is a regular expression or a list's column, which the user can give as
an option.
"""

import re
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from functools import reduce
from itertools import chain
from typing import NamedTuple

import numpy as np
from scipy.special import bdtrc

from nlnet.data.catalog.looks import Looks, joined

MIN_STRENGTH = 0.25  # of the way from chance to always
MAX_LUCK = 0.001  # the chance of such agreement from a field that means nothing
RIVAL_STRENGTH = 0.5  # of the best field's
NEARLY_ALL = 0.9
MIN_COVERED = 0.3  # of the paths, which must have a field
MAX_PLACES = 12  # words or folders, from either end

WORD, GAP = r"[^\W_]+", r"[\W_]+"
FILE_NAME = r"^(?:.*/)?+[\W_]*"  # all that comes before its first word
LETTERS = r"[^\W\d_]"
# A word, its leading letters (ann in ann2), and its last number (03 in fast03).
WORD_PARTS = (f"({WORD})", rf"({LETTERS}+)\d[^\W_]*", rf"{LETTERS}+(\d+)")
PIECE = r"(?>[A-Z]?[^\W\d_A-Z]+|[A-Z]+(?![a-z])|\d+)"  # each of Ann, Walk and 2 in AnnWalk2
LEADING_ZEROS = re.compile(r"(?<!\d)0+(?=\d)")
NUMBER_PREFIX = re.compile(rf"({LETTERS}+)[ _-]?\d")


class Agreement(NamedTuple):
    """Of so many videos, how many share a field with their closest look-alike."""

    videos: int = 0
    shared: int = 0
    by_chance: float = 0
    holds_across_classes: bool = False

    @property
    def strength(self) -> float:
        if self.videos <= self.by_chance:
            return 0
        return (self.shared - self.by_chance) / (self.videos - self.by_chance)

    def describe(self) -> str:
        return (
            f"{self.shared / self.videos:.0%} of videos share with their closest look-alike "
            f"({self.by_chance / self.videos:.0%} by chance)"
        )


class Field(NamedTuple):
    pattern: str
    values: list[str | None]  # for each video; None where its path lacks the field
    sets: np.ndarray  # the values as numbers. Each None has a number of its own.
    agreement: Agreement = Agreement()
    column: str | None = None  # of a list, in place of a pattern
    shows_alone: bool = True  # and not only together with a rival

    def describe(self, names: list[str]) -> str:
        if self.column:
            return f"the column {self.column!r}"
        video = int(np.argmax(np.bincount(self.sets)[self.sets] > 1))  # the first that shares it
        return f"the field {self.values[video]!r} in {names[video]}"


class Neighbours:
    """The closest look-alikes of some videos: one in the video's class, and one in another.

    Both count, since a person may do each action several times or only once.
    """

    def __init__(
        self,
        looks: Looks,
        classes: np.ndarray,
        apart_from: np.ndarray,
        across: tuple[np.ndarray, np.ndarray] | None = None,
    ) -> None:
        """Videos with one number in `apart_from` are not neighbours.

        `across` has two masks: the videos to find neighbours for, and those to find them among.
        """
        asking, offered = across or (looks.readable, looks.readable)
        self._queries = looks.queries(asking)
        self._pool = np.flatnonzero(looks.readable & offered)
        self._classes, self._apart_from = classes, apart_from
        self._nearest = looks.nearest(self._queries, self._pool, classes, apart_from)
        self._choices = self._count_sharing(np.zeros_like(classes))
        # Within one set of videos, two are often each other's neighbour, which is one finding.
        self._videos_a_finding = 1 if across else 2

    def agreement(self, sets: np.ndarray) -> Agreement | None:
        """The stronger of the two kinds of neighbour. None if both could be luck."""
        found = []
        for nearest, sharing, choices in zip(
            self._nearest, self._count_sharing(sets), self._choices, strict=True
        ):
            could_share = (sharing > 0) & (nearest.video >= 0)
            shares = could_share & (sets[nearest.video] == sets[self._queries])
            millionths = sharing[could_share] * 10**6 // choices[could_share]
            agreement = Agreement(
                int(could_share.sum()), int(shares.sum()), int(millionths.sum()) / 10**6
            )
            is_real = agreement.strength >= MIN_STRENGTH and self._luck(agreement) <= MAX_LUCK
            found.append(agreement if is_real else Agreement())
        best = max(found, key=lambda agreement: agreement.strength)
        if not best.strength:
            return None
        holds = found[1].strength >= RIVAL_STRENGTH * best.strength
        return best._replace(holds_across_classes=holds)

    def _luck(self, agreement: Agreement) -> float:
        findings = agreement.videos // self._videos_a_finding
        shared = agreement.shared // self._videos_a_finding
        return float(bdtrc(shared - 1, findings, agreement.by_chance / agreement.videos))

    def _count_sharing(self, sets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """How many possible neighbours are in each query's set: in its class, and in others."""

        def count(keys: np.ndarray) -> np.ndarray:
            return np.bincount(keys[self._pool], minlength=keys.max() + 1)[keys[self._queries]]

        class_sets = crossed(sets, self._classes)
        in_class = count(class_sets) - count(crossed(class_sets, self._apart_from))
        in_all = count(sets) - count(crossed(sets, self._apart_from))
        return in_class, in_all - in_class


def numbered(values: Iterable[Hashable]) -> np.ndarray:
    """A number from 0 for each different value, and for each None."""
    numbers: dict[Hashable, int] = {}
    keys = (object() if value is None else value for value in values)
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys], np.int64)


def crossed(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The sets of videos that are together in both divisions."""
    return np.unique(first * (second.max() + 1) + second, return_inverse=True)[1]


def value_of(pattern: re.Pattern[str], name: str) -> str | None:
    """What the pattern's parentheses match, or all of the match if it has none."""
    match = pattern.search(name)
    if not match:
        return None
    parts = match.groups() or [match[0]]
    return "/".join(part for part in parts if part) or None


def spelt_alike(values: Sequence[str | None]) -> list[str | None]:
    """Ann and ann are one person, and so are s1 and s01."""
    key_of = {value: LEADING_ZEROS.sub("", value.casefold()) for value in set(values) if value}
    spelling = {key: value for value, key in sorted(key_of.items())}
    return [spelling[key_of[value]] if value else None for value in values]


def read_field(pattern: str, names: list[str]) -> Field:
    compiled = re.compile(pattern)
    found = (value_of(compiled, name) for name in names)
    values = spelt_alike([value.casefold() if value else None for value in found])
    return Field(pattern, values, numbered(values))


def visible_fields(
    names: list[str], columns: list[Field], looks: Looks, classes: np.ndarray, copies: np.ndarray
) -> list[Field]:
    """Every field that look-alikes share. The videos of one set of `copies` count as one."""
    neighbours = Neighbours(looks, classes, copies)
    fields, seen = [], set()
    for field in chain(columns, (read_field(pattern, names) for pattern in _patterns(names))):
        division = field.sets.tobytes()
        if division in seen:
            continue
        seen.add(division)
        agreement = neighbours.agreement(joined(field.sets, copies))
        if agreement:
            fields.append(field._replace(agreement=agreement))
    return fields


def readings(
    fields: list[Field], names: list[str], looks: Looks, classes: np.ndarray
) -> list[Field]:
    """The field that names the source. Several, best first, if looks cannot choose among them."""
    if len(fields) < 2:
        return fields

    def showing(candidates: list[Field], apart_from: np.ndarray) -> list[Field]:
        """Those that look-alikes share even if they are not in one of these sets."""
        beyond = Neighbours(looks, classes, apart_from) if candidates else None
        return [field for field in candidates if beyond and beyond.agreement(field.sets)]

    def widest(field: Field) -> list[Field]:
        """A recording lies within a person, who is the source if their recordings look alike."""
        wider = [other for other in fields if _is_wider(other, field)]
        shown = showing(wider, field.sets)
        if not shown:
            return [field]
        finest = max(shown, key=lambda other: other.sets.max())
        # It also lies within a camera, whose look may hide that of the person.
        crossing = showing([f for f in wider if not _are_nested(f, finest)], finest.sets)
        return [found for other in _rivals(finest, crossing, names) for found in widest(other)]

    # Start from the field that most videos share with their look-alike, beyond chance.
    best = max(fields, key=lambda field: field.agreement.shared - field.agreement.by_chance)
    rivals = _rivals(best, fields, names)

    # A month and a day are one date, unless one of them shows by itself, as a camera would.
    if len(rivals) > 1:
        shown = showing(rivals, reduce(crossed, [field.sets for field in rivals]))
        if shown:
            rivals = _by_evidence(rivals, shown + showing(rivals, shown[0].sets))
        elif not any(field.column for field in rivals):
            date = read_field("^" + "".join(f"(?=.*?{field.pattern})" for field in rivals), names)
            agreement = Neighbours(looks, classes, np.arange(len(names))).agreement(date.sets)
            rivals = [date._replace(agreement=agreement)] if agreement else rivals

    found = [wide for field in rivals for wide in widest(field)]
    return _rivals(found[0], found, names)


def _by_evidence(rivals: list[Field], shown: list[Field]) -> list[Field]:
    """Those that show by themselves come first. The others may be mere numbers of days or takes."""
    marked = [f._replace(shows_alone=any(f is other for other in shown)) for f in rivals]
    return sorted(marked, key=lambda field: not field.shows_alone)


def _rivals(best: Field, fields: list[Field], names: list[str]) -> list[Field]:
    """`best`, and the fields that show nearly as well and would give other splits."""
    least = RIVAL_STRENGTH * best.agreement.strength
    rivals = [best]
    for field in sorted(fields, key=lambda field: -field.sets.max()):
        if None in field.values or field.agreement.strength < least:
            continue
        if not any(_are_nested(field, r) or _read_same_text(field, r, names) for r in rivals):
            rivals.append(field)
    return rivals


def lies_within(narrow: np.ndarray, wide: np.ndarray) -> bool:
    """Whether videos in one of the narrow sets are nearly always in one of the wide sets."""
    cells = crossed(narrow, wide)
    largest_cell = np.zeros(narrow.max() + 1, np.int64)
    np.maximum.at(largest_cell, narrow, np.bincount(cells)[cells])
    return bool(largest_cell.sum() >= NEARLY_ALL * len(cells))


def _are_nested(first: Field, second: Field) -> bool:
    return lies_within(first.sets, second.sets) or lies_within(second.sets, first.sets)


def _read_same_text(first: Field, second: Field, names: list[str]) -> bool:
    """Whether many paths have both in one place, as when a prefix shifts the words of some."""
    if first.column or second.column:
        return False
    some, overlaps = _some(names), 0
    for name in some:
        one, other = re.search(first.pattern, name), re.search(second.pattern, name)
        if one and other and max(one.start(1), other.start(1)) < min(one.end(1), other.end(1)):
            overlaps += 1
    return overlaps > (1 - NEARLY_ALL) * len(some)


def _some(names: list[str]) -> list[str]:
    return names[:: len(names) // 500 + 1]


def _is_wider(wide: Field, narrow: Field) -> bool:
    is_coarser = wide.sets.max() < narrow.sets.max() and not lies_within(wide.sets, narrow.sets)
    return is_coarser and lies_within(narrow.sets, wide.sets)


def _patterns(names: list[str]) -> list[str]:
    """The fields that many paths have and that vary, with the simplest patterns first."""
    some = _some(names)
    prefixes = Counter(prefix for name in some for prefix in set(NUMBER_PREFIX.findall(name)))
    patterns = []
    for prefix, count in sorted(prefixes.items()):
        if count > MIN_COVERED * len(some):  # subject03, wherever it stands
            patterns.append(rf"(?<!{LETTERS})({prefix}[ _-]?\d+)")
    for place in range(MAX_PLACES):
        patterns.append(f"([^/]+)(?:/[^/]+){{{place + 1}}}$")  # folders, from the file upwards
        patterns.append(f"^(?:[^/]+/){{{place}}}([^/]+)/")
    # A shorter name lacks the field. Its suffix or its folder must not stand in for it.
    not_suffix = r"(?=.*\.)" if all("." in name.rpartition("/")[2] for name in some) else ""
    for part in WORD_PARTS:
        for place in range(MAX_PLACES):
            before, after = f"(?:{WORD}{GAP}){{{place}}}", f"(?:{GAP}{WORD}){{{place}}}"
            patterns.append(f"{FILE_NAME}{before}{not_suffix}{part}")
            for where in ("(?!.*/)", "(?=.*/)"):  # from the path's end: in the name, in a folder
                patterns.append(rf"(?<![^\W_]){where}{part}{after}[\W_]*$")
    pieces = rf"(?:{PIECE}[\W_]*)"
    for place in range(MAX_PLACES):
        patterns.append(f"{FILE_NAME}{pieces}{{{place}}}{not_suffix}({PIECE})")
        patterns.append(rf"{FILE_NAME}{pieces}*?({PIECE})[\W_]*{pieces}{{{place}}}$")

    useful = []
    for pattern in patterns:
        values = [value for value in read_field(pattern, some).values if value]
        if len(values) > MIN_COVERED * len(some) and len(set(values)) > 1:
            useful.append(pattern)
    return useful
