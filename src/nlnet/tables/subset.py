"""`--groups`: tables over the scored videos of some groups alone, such as a few people."""

from collections.abc import Sequence
from unicodedata import normalize

from nlnet.errors import InputError
from nlnet.runs.scores import Scores
from nlnet.tables.grouping import ResultTable
from nlnet.tables.runs import Run


def only_groups(tables: list[ResultTable], names: Sequence[str]) -> list[ResultTable]:
    """The tables that hold any of these groups, with every figure taken over them.

    The runs are already in their tables and rows, which all of their videos decided.
    """
    wanted = {_folded(name): name for name in names}
    known = {t: {group for run in t.runs for group in _narrow(run, set(wanted))} for t in tables}
    every = {_folded(group): group for groups in known.values() for group in groups}
    if unknown := [name for key, name in wanted.items() if key not in every]:
        some = ", ".join(sorted(every.values())[:20]) + ", …" * (len(every) > 20)
        raise InputError(
            f"--groups: no finished run scored the group “{unknown[0]}”. "
            f"Their groups are: {some or 'none'}."
        )
    for table in tables:
        found = set(map(_folded, known[table]))
        table.groups = [name for key, name in wanted.items() if key in found]
        empty = [run for run in table.runs if run.result and not run.result.videos_scored]
        if table.groups and (empty := [run for run in empty if not run.is_pooled]):
            raise InputError(
                f"--groups: {empty[0].folder} scored none of these groups, so its score cannot be "
                "averaged with the others. Add --by-fold."
            )
    return [table for table in tables if table.groups]


def _narrow(run: Run, wanted: set[str]) -> set[str]:
    """Give the run the result that these groups alone would have given. Returns all its groups."""
    if (result := run.result) is None:
        return set()
    if (scores := Scores.read(run.folder)) is None or scores.groups is None:
        raise InputError(
            f"--groups needs each video's score and group, which {run.folder} does not hold. "
            "Restore its scores.npz, or score its checkpoint again with `nlnet evaluate`."
        )
    groups = set(map(str, scores.groups))
    run.groups = {group for group in groups if _folded(group) in wanted}
    scores = scores.of_groups(run.groups)
    figures, count = scores.metrics(), len(scores.videos)
    lost = result.videos_expected - result.videos_scored  # which may be of these groups
    run.plan = result.model_copy(
        update={f"video_{key}": figures.get(key) for key in ("top1", "top5", "mean_class", "map")}
        | {"chance": scores.chance(), "uneven_classes": scores.uneven(), "groups": len(run.groups)}
        | {"videos_scored": count, "videos_expected": count + lost}
    )
    return groups


def _folded(name: str) -> str:
    """As in the catalog, Ann and ann are one person."""
    return normalize("NFC", name).casefold()
