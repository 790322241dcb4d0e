"""The names of a list's columns: those that are known, and those that the options give."""

import re
import shlex
from dataclasses import dataclass, field
from typing import Self

from nlnet.options.schema import DataOptions

_SECONDS = "(time|clip|segment|t)?({})(time|timestamp)?(seconds|secs?|s)?"
_FRAMES = "frames?({0})|({0})frames?(idx|index|no|number)?"
_WHO = "({})(id|name|no|number)?"
_PEOPLE = ("person", "subject", "speaker", "participant", "patient", "actor", "signer", "performer")
# Without a number, such a column may as well hold a species or a role.
_INDIVIDUALS = "(individual|animal|mouse|rat|child|infant|player|athlete|student|driver)(id|no)"
# In lower case without spaces or punctuation. Of each kind, the first pattern that fits counts.
HEADERS = {
    "path": [
        "path",
        "(video|file|clip)(path|name|file)?|name",
        "(video|youtube)?id",
        "media(file)?(path|name)?",
    ],
    "label": [
        "label",
        "labels|(label|class)(name)?|category|action|activity|tag|target",
        "(label|class)id",
        "tags|classes|actions",
        "behaviou?rs?",
    ],
    "split": ["split", "subset", "set", "partition"],
    "group": [_WHO.format(name) for name in _PEOPLE],
    # These may as well hold a condition or a visit's number, so the videos must bear them out.
    "possible group": [_WHO.format("group|user|session|recording|source") + f"|{_INDIVIDUALS}"],
    "start": [_SECONDS.format("start|begin|onset")],
    "end": [_SECONDS.format("end|stop|offset")],
}
FRAME_HEADERS = {
    "start": _FRAMES.format("start|begin|onset|first"),
    "end": _FRAMES.format("end|stop|offset|last"),
}
OPTION_OF = {
    "path": "data.path_column",
    "label": "data.label_column",
    "split": "data.split_column",
    "group": "data.group",
    "start": "data.start_column",
    "end": "data.end_column",
}


@dataclass(frozen=True)
class ListOptions:
    """How to read a list. `named` has the columns that the user chose, by kind."""

    named: dict[str, str | None] = field(default_factory=dict)
    ignore_columns: list[str] | str | None = None
    label_separator: str | None = None
    time_unit: str | None = None
    needs_labels: bool = True
    needs_groups: bool = True

    @classmethod
    def of(cls, data: DataOptions) -> Self:
        needs_groups = data.group not in ("folder", "none") and not data.group_pattern
        named = {
            "path": data.path_column,
            "label": data.label_column,
            "split": data.split_column,
            "group": data.group if needs_groups else None,
            "start": data.start_column,
            "end": data.end_column,
        }
        return cls(
            named,
            data.ignore_columns,
            data.label_separator,
            data.time_unit,
            needs_groups=needs_groups,
        )

    @property
    def ignores_all(self) -> bool:
        """Whether to pass over every column that neither its header nor an option gives a use."""
        return self.ignore_columns in ("all", ["all"])

    @property
    def ignored(self) -> list[str]:
        if self.ignore_columns is None or self.ignores_all:
            return []
        if isinstance(self.ignore_columns, str):  # Hydra leaves a list with accents as text.
            return [name.strip() for name in self.ignore_columns.strip("[]").split(",")]
        return self.ignore_columns

    def ignores(self, name: str) -> bool:
        return plain(name) in [plain(ignored) for ignored in self.ignored]

    def find(self, header: list[str], kind: str) -> list[int]:
        """The columns that could be of this kind."""
        wanted = self.named.get(kind)
        if wanted:
            if wanted in header:
                return [header.index(wanted)]
            names = [name or f"column {i + 1}" for i, name in enumerate(header)]
            return [i for i, name in enumerate(names) if plain(name) == plain(wanted)]

        taken = [plain(name) for name in [*self.named.values(), *self.ignored] if name]
        free = {i: plain(name) for i, name in enumerate(header) if plain(name) not in taken}
        patterns = HEADERS[kind]
        if self.time_unit == "frames" and kind in FRAME_HEADERS:
            patterns = [FRAME_HEADERS[kind], *patterns]
        for pattern in patterns:
            found = [i for i, name in free.items() if re.fullmatch(pattern, name)]
            if found:
                return found
        return []

    def option_to_ignore(self, names: list[str]) -> str:
        """What to type so that these columns are ignored too."""
        words = [as_typed(name) for name in dict.fromkeys([*self.ignored, *names])]
        value = words[0] if len(words) == 1 else f"[{','.join(words)}]"
        return shlex.quote(f"data.ignore_columns={value}")


def plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


def as_typed(name: str) -> str:
    """A spelling of a column's name that passes through a shell and Hydra as text."""
    word = re.sub(r"\W+", "_", name).strip("_")
    is_text = word[:1].isalpha() and word.lower() not in ("all", "null", "true", "false")
    return word if is_text else f"_{word}"
