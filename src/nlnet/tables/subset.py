"""`--groups`: tables over the scored videos of some groups alone, such as a few people."""

from collections.abc import Sequence
from unicodedata import normalize

from nlnet.errors import InputError
from nlnet.runs.scores import Scores
from nlnet.tables.grouping import ResultTable
from nlnet.tables.rows import METRICS
from nlnet.tables.runs import Run


def only_groups(tables: list[ResultTable], names: Sequence[str]) -> list[ResultTable]:
    """The tables that hold any of these groups, with every figure taken over them.

    The runs are already in their tables and rows, which all of their videos decided.
    """
    wanted = {_folded(name): name for name in names}
    spellings: dict[str, str] = {}  # of every scored group, by its folded name
    for table in tables:
        found: dict[str, str] = {}
        for run in table.runs:
            found |= {_folded(group): group for group in _narrow(run, set(wanted))}
        table.groups = [name for key, name in wanted.items() if key in found]
        spellings |= found

    for key, name in wanted.items():
        if key not in spellings:
            known = sorted(spellings.values())
            if len(known) > 20:
                known = [*known[:20], "…"]
            raise InputError(
                f"--groups: no finished run scored the group “{name}”. "
                f"Their groups are: {', '.join(known) or 'none'}."
            )
    tables = [table for table in tables if table.groups]
    for table in tables:
        for run in table.runs:
            if run.result and not run.result.videos_scored and not run.is_pooled:
                raise InputError(
                    f"--groups: {run.folder} scored none of these groups, so its score cannot be "
                    "averaged with the others. Add --by-fold."
                )
    return tables


def _narrow(run: Run, wanted: set[str]) -> set[str]:
    """Give the run the result that these groups alone would have given. Returns all its groups."""
    result = run.result
    if result is None:
        return set()
    scores = Scores.read(run.folder)
    if scores is None or scores.groups is None:
        raise InputError(
            f"--groups needs each video's score and group, which {run.folder} does not hold. "
            "Restore its scores.npz, or score its checkpoint again with `nlnet evaluate`."
        )
    groups = set(map(str, scores.groups))
    run.groups = {group for group in groups if _folded(group) in wanted}
    scores = scores.of_groups(run.groups)
    figures = scores.metrics()
    lost = result.videos_expected - result.videos_scored  # which may be of these groups
    changes = {
        **{f"video_{metric}": figures.get(metric) for metric in METRICS},
        "chance": scores.chance(),
        "uneven_classes": scores.uneven(),
        "groups": len(run.groups),
        "videos_scored": len(scores.videos),
        "videos_expected": len(scores.videos) + lost,
    }
    run.record = result.model_copy(update=changes)
    return groups


def _folded(name: str) -> str:
    """As in the catalog, Ann and ann are one person."""
    return normalize("NFC", name).casefold()
